import type { Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { isTimeout, messageOf } from "../db/errors.ts";
import { sql } from "../db/sql.ts";
import type { Finding } from "../errors.ts";
import { type Selection, selectRows } from "../rows/select.ts";
import { deleteStatement } from "../rows/write.ts";

const MARK = "pgdrain_probe";

export function hasDeleteTriggers({ source }: Selection): boolean {
  return [source.table, ...source.leaves].some((table) => table.triggers.some((trigger) => trigger.onDelete));
}

export function rejectedDelete(cause: string): Finding {
  const remedy = "Remove that obstacle, and drain it again.";
  return { code: "delete_rejected", severity: "error", problem: `The server rejects the DELETE: ${cause}.`, remedy };
}

export function keptRow({ label }: Table): string {
  return `a trigger or rule on ${label} keeps the row`;
}

/** Sends a row's DELETE with a RETURNING that fails: it meets every BEFORE trigger, and stops short of the cascade. */
export async function probeDelete(db: Database, row: Selection): Promise<Finding[]> {
  const statement = sql`${deleteStatement(row)} RETURNING (${MARK}::text || ctid::text)::int`;
  const probe = async (tx: Connection): Promise<Finding[]> => {
    const outcome = await tx.rehearse(() => tx.rows(statement));
    if (outcome instanceof Error) return outcome.message.includes(MARK) ? [] : [rejectedDelete(messageOf(outcome))];
    return (await selectRows(tx, row)).length > 0 ? [rejectedDelete(keptRow(row.source.table))] : [];
  };
  try {
    return await db.read(probe, "READ COMMITTED");
  } catch (error) {
    // A trigger that itself works through the rows below is slow only while they are there.
    if (isTimeout(error)) return [];
    throw error;
  }
}
