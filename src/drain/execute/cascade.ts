import { deleteAndScan } from "../../rows/records.ts";
import type { PhysicalSelection } from "../../rows/select.ts";
import { deleteOrBlank, updateStatement } from "../../rows/write.ts";
import type { Executed } from "../batch/types.ts";
import type { Executor } from "./executor.ts";

export function nothingExecuted(): Executed {
  return { picked: 0, hookBytes: 0, hooked: new Map(), walked: new Map(), deliveries: [] };
}

/** One statement for each change, and the server does the rest. */
export const byCascade: Executor = async (tx, _graph, { changes, capture, limits }) => {
  const executed = nothingExecuted();
  for (const { rows, action } of changes) {
    const plain = action === "delete" ? deleteOrBlank(rows) : updateStatement(rows, [action]);
    const statement = capture ? deleteAndScan(capture.archiveId, rows as PhysicalSelection, limits.rows) : plain;
    tx.queue(statement, ({ rowCount }) => (executed.picked += rowCount));
  }
  return executed;
};
