import { from, fromLeaf } from "../catalog/expressions.ts";
import type { Source, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { raw, type Sql, sql } from "../db/sql.ts";
import { makeRow, nameOf, type Row, type RowName } from "./row.ts";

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
