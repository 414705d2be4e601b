import { z } from "zod";
import { equalsAny, equalsText, isScalar } from "../catalog/expressions.ts";
import { uniqueKeys } from "../catalog/indexes.ts";
import { CTID } from "../catalog/tables.ts";
import type { Column, Table } from "../catalog/types.ts";
import { join, raw, type Sql, sql } from "../db/sql.ts";

/** One version of a row. Its ctid holds within a transaction; across transactions, use a `RowKey`. */
export interface Row {
  /** Unique among the rows that one snapshot sees. */
  readonly id: string;
  readonly table: Table;
  readonly ctid: string;
  /** Only where the very version matters. */
  readonly xmin?: string;
}

export function makeRow(table: Table, ctid: string, xmin?: string): Row {
  return { id: table.oid + ctid, table, ctid, xmin };
}

export function byTable<Item extends Pick<Row, "table">>(rows: Iterable<Item>): Map<Table, Item[]> {
  return Map.groupBy(rows, (row) => row.table);
}

export function uniqueRows<Item extends Row>(rows: readonly Item[]): Item[] {
  return [...new Map(rows.map((row) => [row.id, row])).values()];
}

export function atCtids(ctids: readonly string[]): Sql {
  return sql`ctid = ANY (${ctids.length > 0 ? `{"${ctids.join('","')}"}` : "{}"}::tid[])`;
}

/** For rows of one table. */
export function atRows(rows: readonly Row[]): Sql {
  return atCtids(rows.map((row) => row.ctid));
}

/** By column. Unlike z.record, this keeps a column called `__proto__`. */
export const keyValuesSchema = z.custom<Record<string, string>>(
  (values) => z.record(z.string(), z.string()).safeParse(values).success,
);

/** A row by its key, as text. It outlives updates of the row, and is plain JSON. */
export const rowKeySchema = z.object({ tableOid: z.string(), values: keyValuesSchema });
export type RowKey = z.infer<typeof rowKeySchema>;

export { CTID };

/** The columns that name a row; its ctid, where the table has no key. */
export function identityOf(table: Table): Column[] {
  return uniqueKeys(table).find((columns) => columns.every((column) => column.notNull)) ?? [CTID];
}

/** For a statement on `table`: the row has these values. */
export function hasValues(table: Table, values: Record<string, string>): Sql {
  const isGiven = ({ name }: Column): boolean => Object.hasOwn(values, name);
  // A table that inherits has its parent's columns, and not its key.
  const columns = [...uniqueKeys(table), [CTID, ...table.columns].filter(isGiven)].find(
    (key) => key.length === Object.keys(values).length && key.every(isGiven),
  );
  return join(columns?.map((column) => equalsText(column, sql`${values[column.name]}`)) ?? [raw("false")], " AND ");
}

/** For a statement on `table`: the row is one of some, given as a list of values for each column of its identity. */
export function hasIdentity(table: Table, values: readonly (readonly (string | null)[])[]): Sql {
  return isListed(identityOf(table), values);
}

function isListed(columns: readonly Column[], values: readonly (readonly (string | null)[])[]): Sql {
  const [first, second] = columns;
  if (first && !second && isScalar(first)) return equalsAny(first, values[0] ?? []);
  const lists = columns.map((_, i) => sql`${values[i] ?? []}::text[]`);
  const names = columns.map((_, i) => raw(`pgdrain_${i}`));
  const matches = columns.map((column, i) => equalsText(column, names[i] as Sql));
  return sql`EXISTS (SELECT FROM unnest(${join(lists, ", ")}) pgdrain_wanted (${join(names, ", ")}) WHERE ${join(matches, " AND ")})`;
}

/** Some rows of one physical table, column by column. */
export interface RowSet {
  readonly table: Table;
  /** By column name, as text: the identity, the columns that foreign keys point at, and `ctid`. */
  readonly values: ReadonlyMap<string, readonly (string | null)[]>;
  readonly ctids: readonly string[];
}

export function rowsOf({ table, ctids }: RowSet): Row[] {
  return ctids.map((ctid) => makeRow(table, ctid));
}

export function filterSet({ table, values, ctids }: RowSet, keeps: (ctid: string) => boolean): RowSet {
  const kept = ctids.map(keeps);
  if (!kept.includes(false)) return { table, values, ctids };
  const pick = <Value>(list: readonly Value[]): Value[] => list.filter((_, i) => kept[i]);
  return { table, ctids: pick(ctids), values: new Map([...values].map(([name, list]) => [name, pick(list)])) };
}

/** For a statement on the sets' table. Unlike their ctids, this finds the rows after an update too. */
export function isInSets(table: Table, sets: readonly RowSet[], columns = identityOf(table)): Sql {
  const values = columns.map(({ name }) => sets.flatMap((set) => set.values.get(name) ?? []));
  return isListed(columns, values);
}

export function keyInSet({ table, values }: RowSet, position: number): RowKey {
  const entries = identityOf(table).map(({ name }) => [name, values.get(name)?.at(position)]);
  return { tableOid: table.oid, values: Object.fromEntries(entries) };
}

export function hasAnyOf(set: RowSet, rows: readonly RowKey[]): boolean {
  const idOf = ({ values }: RowKey): string => JSON.stringify(identityOf(set.table).map(({ name }) => values[name]));
  const wanted = new Set(rows.filter(({ tableOid }) => tableOid === set.table.oid).map(idOf));
  return wanted.size > 0 && set.ctids.some((_, i) => wanted.has(idOf(keyInSet(set, i))));
}

export function sameRow(one: RowKey, other: RowKey): boolean {
  return (
    one.tableOid === other.tableOid && Object.entries(one.values).every(([name, value]) => other.values[name] === value)
  );
}

/** `public.projects 42`, or `public.boards tenant=a id=1`. */
export function describeRow(table: Table, values: Record<string, string>): string {
  const entries = Object.entries(values);
  const key = entries.map(([name, value]) => (entries.length > 1 || name === "ctid" ? `${name}=${value}` : value));
  return `${table.label} ${key.join(" ")}`;
}
