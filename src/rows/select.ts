import { assignments, from, fromLeaf } from "../catalog/expressions.ts";
import { movesRows } from "../catalog/keys.ts";
import type { Key, Source, Table } from "../catalog/types.ts";
import type { Connection } from "../db/database.ts";
import { raw, type Sql, sql } from "../db/sql.ts";
import { atRows, byTable, makeRow, nameOf, type Row, type RowName } from "./row.ts";

/** Some rows of a table, as a statement on that table would pick them. */
export interface Selection {
  readonly source: Source;
  /** Narrows `source` to one of its leaves. */
  readonly leaf?: Table;
  readonly where: Sql;
}

export interface LeafSelection extends Selection {
  readonly leaf: Table;
}

export type LockMode = "FOR SHARE" | "FOR UPDATE";

export function inLeaf(leaf: Table, where: Sql): LeafSelection {
  return { source: { table: leaf, only: true, leaves: [leaf] }, leaf, where };
}

export function fromSelection({ source, leaf }: Selection): Sql {
  return leaf ? fromLeaf(leaf, source) : from(source);
}

/** Makes rows of `source` from a query's tableoid, ctid and xmin. */
export function rowReader(source: Source): (oid: string, ctid: string, xmin: string) => Row {
  const leaves = new Map(source.leaves.map((leaf) => [leaf.oid, leaf]));
  return (oid, ctid, xmin) => {
    const leaf = leaves.get(oid);
    if (!leaf) throw new SchemaChanged();
    return makeRow(leaf, ctid, xmin);
  };
}

/** The graph no longer describes the database. Whoever catches this loads it again. */
export class SchemaChanged extends Error {}

/** A row changed between being read and being locked. It counts as a lock conflict. */
export class RowChanged extends Error {}

export async function selectRows(tx: Connection, selection: Selection, lock?: LockMode): Promise<Row[]> {
  const rows = await tx.rows<[string, string, string]>(sql`
    SELECT tableoid, ctid, xmin FROM ${fromSelection(selection)} WHERE ${selection.where} ${raw(lock ?? "")}`);
  const read = rowReader(selection.source);
  return rows.map((row) => read(...row));
}

/** The name of the one row in a selection, if it is still there. */
export async function selectName(tx: Connection, selection: Selection): Promise<RowName | undefined> {
  const [row] = await selectRows(tx, selection);
  return row && nameOf(tx, row);
}

/** Throws unless these row versions are still the current ones. */
export async function assertUnchanged(tx: Connection, table: Table, rows: readonly Row[]): Promise<void> {
  if (rows.length === 0) return;
  const current = await selectRows(tx, inLeaf(table, atRows(rows)));
  if (current.length < rows.length) throw new RowChanged();
}

/** Locks exactly these row versions, and reads `columns` of each. All that was read of them then holds until commit. */
export async function lockVersions(
  tx: Connection,
  table: Table,
  rows: readonly Row[],
  lock: LockMode,
  columns: Sql = raw("NULL"),
): Promise<(string | null)[][]> {
  const locked = await tx.rows<(string | null)[]>(sql`
    SELECT ctid, xmin, ${columns} FROM ${fromLeaf(table)} WHERE ${atRows(rows)} ${raw(lock)}`);
  const versions = new Map(locked.map(([ctid, xmin]) => [ctid, xmin]));
  if (rows.some((row) => versions.get(row.ctid) !== row.xmin)) throw new RowChanged();
  return locked.map((values) => values.slice(2));
}

/** FOR KEY SHARE would not do: it lets a row's foreign key change. */
export async function holdInPlace(tx: Connection, rows: Iterable<Row>): Promise<void> {
  for (const [table, group] of byTable(rows)) await lockVersions(tx, table, group, "FOR SHARE");
}

/**
 * A partition is written directly, so that its siblings are not read. This gives the partitioned table to write
 * instead, where a statement trigger above must fire or the rows may move to another partition.
 */
export function writtenThrough(leaf: Table, rowsMove: boolean): Table | undefined {
  return leaf.partitionOf.findLast((table) => rowsMove || table.triggers.some((trigger) => !trigger.perRow));
}

/** The table and condition for a DELETE or UPDATE. */
function writeTarget(selection: Selection, rowsMove = false): { table: Sql; where: Sql } {
  const { source, leaf, where } = selection;
  const root = leaf && writtenThrough(leaf, rowsMove);
  if (!root) return { table: fromSelection(selection), where };
  return { table: raw(`${root.sqlName} AS ${source.table.alias}`), where: sql`tableoid = ${leaf.oid} AND ${where}` };
}

export function deleteStatement(selection: Selection): Sql {
  const { table, where } = writeTarget(selection);
  return sql`DELETE FROM ${table} WHERE ${where}`;
}

/** Does what the keys' SET NULL or SET DEFAULT would. */
export function updateStatement(selection: Selection, keys: readonly Key[]): Sql {
  const { table, where } = writeTarget(selection, keys.some(movesRows));
  return sql`UPDATE ${table} SET ${assignments(keys)} WHERE ${where}`;
}
