import type { Sql } from "../../db/sql.ts";
import { deleteStatement, updateStatement } from "../../rows/write.ts";
import type { Change, Executed, Executor } from "../batch/types.ts";

export function nothingExecuted(): Executed {
  return { picked: 0, hookBytes: 0, hooked: new Map(), deliveries: [] };
}

function statementFor({ rows, action }: Change): Sql {
  return action === "delete" ? deleteStatement(rows) : updateStatement(rows, [action]);
}

/** One statement for each change, and the server does the rest. */
export const byCascade: Executor = {
  async run(tx, _schema, { changes }): Promise<Executed> {
    const executed = nothingExecuted();
    for (const change of changes) tx.queue(statementFor(change), ({ rowCount }) => (executed.picked += rowCount));
    return executed;
  },
  explain: (_schema, { changes }) => changes.map(statementFor),
};
