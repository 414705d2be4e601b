import type { Connection } from "../../db/connection.ts";
import { deleteAndScan } from "../../rows/records.ts";
import type { PhysicalSelection } from "../../rows/select.ts";
import { deleteOrBlank, updateStatement } from "../../rows/write.ts";
import type { OpenBatch } from "../batch/capture.ts";
import type { Executed } from "../batch/types.ts";

export function nothingExecuted(): Executed {
  return { picked: 0, hookBytes: 0, hooked: new Map(), walked: new Map(), deliveries: [] };
}

/** One statement for each change, and the server does the rest. */
export function byCascade(tx: Connection, { changes, capture, limits }: OpenBatch): Executed {
  const executed = nothingExecuted();
  for (const { rows, action } of changes) {
    const plain = action === "delete" ? deleteOrBlank(rows) : updateStatement(rows, [action]);
    const statement = capture ? deleteAndScan(capture.archiveId, rows as PhysicalSelection, limits.rows) : plain;
    tx.queue(statement, ({ rowCount }) => (executed.picked += rowCount));
  }
  return executed;
}
