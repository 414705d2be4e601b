import { fromLeaf } from "../catalog/expressions.ts";
import type { Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { raw, type Sql, sql } from "../db/sql.ts";
import { atRows, byTable, type Row } from "./row.ts";
import { inLeaf, type LockMode, selectRows } from "./select.ts";

/** A row changed between being read and being locked. It counts as a lock conflict. */
export class RowChanged extends Error {}

/** Throws unless these row versions are still the current ones. */
export async function assertUnchanged(tx: Connection, table: Table, rows: readonly Row[]): Promise<void> {
  if (rows.length === 0) return;
  const current = await selectRows(tx, inLeaf(table, atRows(rows)));
  if (current.length < rows.length) throw new RowChanged();
}

/** Locks exactly these row versions, and reads `columns` of each, in order. All that was read of them then holds until commit. */
export async function lockVersions(
  tx: Connection,
  table: Table,
  rows: readonly Row[],
  lock: LockMode,
  columns: Sql = raw("NULL"),
): Promise<(string | null)[][]> {
  const locked = await tx.rows<(string | null)[]>(sql`
    SELECT ctid, xmin, ${columns} FROM ${fromLeaf(table)} WHERE ${atRows(rows)} ${raw(lock)}`);
  const versions = new Map(locked.map(([ctid, xmin, ...values]) => [ctid, { xmin, values }]));
  return rows.map(({ ctid, xmin }) => {
    const version = versions.get(ctid);
    if (version?.xmin !== xmin) throw new RowChanged();
    return version.values;
  });
}

/** FOR KEY SHARE would not do: it lets a row's foreign key change. */
export async function holdInPlace(tx: Connection, rows: Iterable<Row>): Promise<void> {
  for (const [table, group] of byTable(rows)) await lockVersions(tx, table, group, "FOR SHARE");
}
