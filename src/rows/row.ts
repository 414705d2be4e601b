import { z } from "zod";
import { columnNames, equalsText, fromLeaf } from "../catalog/expressions.ts";
import { uniqueKeys } from "../catalog/indexes.ts";
import type { Column, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { join, raw, type Sql, sql } from "../db/sql.ts";

/** One version of a row. Its address holds within a transaction; across transactions, use a `RowName`. */
export interface Row {
  /** Unique among the rows that one snapshot sees. */
  readonly id: string;
  readonly table: Table;
  readonly ctid: string;
  readonly xmin: string;
}

export function makeRow(table: Table, ctid: string, xmin: string): Row {
  return { id: table.oid + ctid, table, ctid, xmin };
}

export function byTable<Item extends Row>(rows: Iterable<Item>): Map<Table, Item[]> {
  return Map.groupBy(rows, (row) => row.table);
}

export function uniqueRows<Item extends Row>(rows: readonly Item[]): Item[] {
  return [...new Map(rows.map((row) => [row.id, row])).values()];
}

export function atAddresses(ctids: readonly string[]): Sql {
  return sql`ctid = ANY (${ctids.length > 0 ? `{"${ctids.join('","')}"}` : "{}"}::tid[])`;
}

/** For rows of one table. */
export function atRows(rows: readonly Row[]): Sql {
  return atAddresses(rows.map((row) => row.ctid));
}

/** By column. Unlike z.record, this keeps a column called `__proto__`. */
export const keyValuesSchema = z.custom<Record<string, string>>(
  (values) => z.record(z.string(), z.string()).safeParse(values).success,
);

/** A row by its key, as text. It outlives updates of the row, and is plain JSON. */
export const rowNameSchema = z.object({ tableOid: z.string(), values: keyValuesSchema });
export type RowName = z.infer<typeof rowNameSchema>;

export const CTID: Column = {
  name: "ctid",
  sqlName: "ctid",
  type: "tid",
  typeCategory: "U",
  notNull: true,
  collation: null,
  isConstrained: false,
  isPartitionKey: false,
  generatedAs: null,
};

/** The columns that name a row; its address, where the table has no key. */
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

/** For a statement on `table`: the row's identity is one of `identities`. */
export function hasIdentity(table: Table, identities: readonly (readonly string[])[]): Sql {
  const columns = identityOf(table);
  const lists = columns.map((_, i) => sql`${identities.map((identity) => identity[i])}::text[]`);
  const names = columns.map((_, i) => raw(`pgdrain_${i}`));
  const matches = columns.map((column, i) => equalsText(column, names[i] as Sql));
  return sql`EXISTS (SELECT FROM unnest(${join(lists, ", ")}) pgdrain_wanted (${join(names, ", ")}) WHERE ${join(matches, " AND ")})`;
}

export async function nameOf(tx: Connection, row: Row): Promise<RowName | undefined> {
  const columns = identityOf(row.table);
  const [values] = await tx.rows(
    sql`SELECT ${columnNames(columns)} FROM ${fromLeaf(row.table)} WHERE ${atRows([row])}`,
  );
  if (!values) return undefined;
  return {
    tableOid: row.table.oid,
    values: Object.fromEntries(columns.map(({ name }, i) => [name, values[i] as string])),
  };
}

export function sameName(one: RowName, other: RowName): boolean {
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
