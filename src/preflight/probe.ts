import { deleteTriggers } from "../catalog/tables.ts";
import type { Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { isTimeout, messageOf } from "../db/errors.ts";
import { sql } from "../db/sql.ts";
import type { Finding } from "../errors.ts";
import { type Selection, selectRows } from "../rows/select.ts";
import { deleteStatement } from "../rows/write.ts";

const MARK = "pgdrain_probe_";

export function hasDeleteTriggers({ source }: Selection): boolean {
  return deleteTriggers([source.table, ...source.leaves]).length > 0;
}

export function rejectedDelete(cause: string): Finding {
  const remedy = "Remove that obstacle, and drain it again.";
  return { code: "delete_rejected", severity: "error", problem: `The server rejects the DELETE: ${cause}.`, remedy };
}

export function keptRow({ label }: Table): string {
  return `a trigger or rule on ${label} keeps the row`;
}

/** `unknown`: it timed out. A trigger that itself works through the rows below is slow only while they are there. */
export type Probed = "goes" | "kept" | "unknown" | Error;

/**
 * Sends the DELETE of some rows in a statement that then fails, with the number of those that went in its message.
 * So it meets every BEFORE trigger, and stops short of the cascade.
 */
export function probeDelete(db: Database, rows: Selection): Promise<Probed> {
  const statement = sql`
    WITH pgdrain_gone AS (${deleteStatement(rows)} RETURNING 1) SELECT (${MARK}::text || count(*))::int FROM pgdrain_gone`;
  const probe = async (tx: Connection): Promise<Probed> => {
    const error = (await tx.rehearse(() => tx.rows(statement))) as Error;
    const [, gone] = error.message.split(MARK);
    if (gone === undefined) return error;
    return Number.parseInt(gone, 10) < (await selectRows(tx, rows)).length ? "kept" : "goes";
  };
  return db.read(probe, "READ COMMITTED").catch((error) => (isTimeout(error) ? "unknown" : Promise.reject(error)));
}

export function probeFindings(probed: Probed, table: Table): Finding[] {
  if (probed instanceof Error) return [rejectedDelete(messageOf(probed))];
  return probed === "kept" ? [rejectedDelete(keptRow(table))] : [];
}
