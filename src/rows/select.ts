import { columnValues, from, fromPhysical } from "../catalog/expressions.ts";
import type { Graph } from "../catalog/graph.ts";
import type { Source, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { raw, type Sql, sql } from "../db/sql.ts";
import { atRows, hasValues, identityOf, makeRow, type Row, type RowKey } from "./row.ts";

/** Some rows of a table, as a statement on that table would pick them. */
export interface Selection {
  readonly source: Source;
  /** Narrows `source` to one of its physical tables. */
  readonly physical?: Table;
  readonly where: Sql;
}

export interface PhysicalSelection extends Selection {
  readonly physical: Table;
}

export type LockMode = "FOR KEY SHARE" | "FOR SHARE" | "FOR NO KEY UPDATE" | "FOR UPDATE";

/** The graph no longer describes the database. Whoever catches this loads it again. */
export class SchemaChanged extends Error {}

/** A row changed between being read and being locked. It counts as a lock conflict. */
export class RowChanged extends Error {}

export function inTable(physical: Table, where: Sql): PhysicalSelection {
  return { source: { table: physical, only: true, physicalTables: [physical] }, physical, where };
}

export function tablesOf({ source, physical }: Selection): readonly Table[] {
  return physical ? [physical] : source.physicalTables;
}

/** `IS TRUE` hides the selection's condition from the planner, which must go by `place`. It still decides. */
export function narrowed(selection: PhysicalSelection, place: Sql): PhysicalSelection {
  return { ...selection, where: sql`${place} AND (${selection.where}) IS TRUE` };
}

export function fromSelection({ source, physical }: Selection): Sql {
  return physical ? fromPhysical(physical, source) : from(source);
}

export function tableOf(graph: Graph, oid: string): Table {
  const table = graph.table(oid);
  if (!table) throw new SchemaChanged();
  return table;
}

export function rowByKey(graph: Graph, { tableOid, values }: RowKey): PhysicalSelection {
  const table = tableOf(graph, tableOid);
  return inTable(table, hasValues(table, values));
}

export function rowsQuery(selection: Selection, lock?: LockMode): Sql {
  return sql`SELECT tableoid, ctid, xmin FROM ${fromSelection(selection)} WHERE ${selection.where} ${raw(lock ?? "")}`;
}

/** Makes a row of `source` from a query's tableoid, ctid and xmin. */
export function rowReader(source: Source): (values: readonly string[]) => Row {
  const physicalTables = new Map(source.physicalTables.map((physical) => [physical.oid, physical]));
  return ([oid = "", ctid = "", xmin]) => {
    const physical = physicalTables.get(oid);
    if (!physical) throw new SchemaChanged();
    return makeRow(physical, ctid, xmin);
  };
}

export async function selectRows(tx: Connection, selection: Selection, lock?: LockMode): Promise<Row[]> {
  return (await tx.rows(rowsQuery(selection, lock))).map(rowReader(selection.source));
}

/** The key of the one row in a selection, if it is still there. */
export async function selectKey(tx: Connection, selection: PhysicalSelection): Promise<RowKey | undefined> {
  const columns = identityOf(selection.physical);
  const [found] = await tx.rows(sql`
    SELECT ${columnValues(columns)} FROM ${fromSelection(selection)} WHERE ${selection.where} LIMIT 1`);
  const values = Object.fromEntries(columns.map(({ name }, i) => [name, found?.[i] as string]));
  return found && { tableOid: selection.physical.oid, values };
}

export function keyOfRow(tx: Connection, row: Row): Promise<RowKey | undefined> {
  return selectKey(tx, inTable(row.table, atRows([row])));
}

/** The rows of a selection that are in none of `others`. */
export function without<Rows extends Selection>(selection: Rows, others: readonly PhysicalSelection[]): Rows {
  const where = others
    .filter(({ physical }) => tablesOf(selection).includes(physical))
    .reduce(
      (kept, other) => sql`${kept} AND (tableoid = ${raw(other.physical.oid)} AND ${other.where}) IS NOT TRUE`,
      selection.where,
    );
  return { ...selection, where };
}
