import { deleteStatement, updateStatement } from "../../rows/write.ts";
import type { Executed, Executor } from "../batch/types.ts";

export function nothingExecuted(): Executed {
  return { picked: 0, hookBytes: 0, hooked: new Map(), deliveries: [] };
}

/** One statement for each change, and the server does the rest. */
export const byCascade: Executor = async (tx, _graph, { changes }) => {
  const executed = nothingExecuted();
  for (const { rows, action } of changes) {
    const statement = action === "delete" ? deleteStatement(rows) : updateStatement(rows, [action]);
    tx.queue(statement, ({ rowCount }) => (executed.picked += rowCount));
  }
  return executed;
};
