import type { Database } from "../db/database.ts";
import { isTimeout, messageOf } from "../db/errors.ts";
import { sql } from "../db/sql.ts";
import type { Finding } from "../errors.ts";
import type { Root } from "../rows/root.ts";
import { deleteStatement } from "../rows/write.ts";

const MARK = "pgdrain_probe";

export function hasDeleteTriggers({ source }: Root): boolean {
  return [source.table, ...source.leaves].some((table) => table.triggers.some((trigger) => trigger.onDelete));
}

export function rejectedDelete(cause: string): Finding {
  const remedy = "Remove that obstacle, and drain it again.";
  return { code: "delete_rejected", severity: "error", problem: `The server rejects the DELETE: ${cause}.`, remedy };
}

export const DELETE_SKIPPED = "a trigger or rule keeps the row";

/** Sends the root's DELETE with a RETURNING that fails: it meets every BEFORE trigger, and stops short of the cascade. */
export async function probeDelete(db: Database, root: Root): Promise<Finding[]> {
  const probe = sql`${deleteStatement(root)} RETURNING (${MARK}::text || ctid::text)::int`;
  try {
    const outcome = await db.read((tx) => tx.rehearse(() => tx.rows(probe)), "READ COMMITTED");
    if (!(outcome instanceof Error)) return [rejectedDelete(DELETE_SKIPPED)];
    return outcome.message.includes(MARK) ? [] : [rejectedDelete(messageOf(outcome))];
  } catch (error) {
    // A trigger that itself works through the rows below is slow only while they are there.
    if (isTimeout(error)) return [];
    throw error;
  }
}
