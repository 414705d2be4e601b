import pg from "pg";
import type { Connection } from "../db/connection.ts";
import { raw, type Sql, sql } from "../db/sql.ts";

/** What the values of some archived rows are. It is stored with them, so a later release must go on reading it. */
export interface Shape {
  readonly format: 1;
  /** As SQL, with its schema. A partition goes by its root. */
  readonly table: string;
  readonly label: string;
  /** A row starts with these, as they were. `ctid` may be among them, and means nothing after its batch. */
  readonly columns: readonly string[];
  /** The positions in a row whose values are in `short_values`. The others are in `long_values`. */
  readonly short: readonly number[];
  /** Absent for deleted rows. */
  readonly update?: {
    /** The columns that were set. What each was set to follows the values of `columns`. */
    readonly set: readonly string[];
    /** Those columns, by foreign key. */
    readonly references: readonly (readonly string[])[];
    /** The rest of `columns` is a unique key. Otherwise it is the rest of the row. */
    readonly hasKey: boolean;
    /** Only from 0.2, without a key: the other columns that a trigger changed. Their new values come last. */
    readonly touched?: readonly string[];
  };
}

/** With those that every transaction of ours has, these make a value's text the same in any session. */
const EXACT = {
  intervalstyle: "postgres",
  lc_monetary: "C",
  bytea_output: "hex",
  xmloption: "content",
  array_nulls: "on",
};

/** Queues the settings under which values are written and read. Gives a function that queues their end. */
export function useExactText(tx: Connection, more: Record<string, string> = {}): () => void {
  const settings = Object.entries({ ...EXACT, ...more });
  const setAll = (assign: (name: string, value: string) => string): void =>
    tx.queue(raw(`SELECT ${settings.map(([name, value]) => `set_config(${assign(name, value)}, true)`).join(", ")}`));
  setAll((name) => `'pgdrain.old_${name}', current_setting('${name}')`);
  setAll((name, value) => `'${name}', '${value}'`);
  return () => setAll((name) => `'${name}', current_setting('pgdrain.old_${name}')`);
}

/** A value as its type prints it. A cast to text may trim it, and IS NULL also holds for a composite of NULLs. */
export function asText(expression: string): string {
  return `CASE num_nulls(${expression}) WHEN 0 THEN concat(${expression}) END`;
}

/** The column of each value in a row. */
export function storedNames({ columns, update }: Shape): string[] {
  return [...columns, ...(update?.set ?? []), ...(update?.touched ?? [])];
}

/** A subquery for the rows of one shape among the records that `where` picks, each as the text[] `pgdrain_values`. */
export function storedRows(shape: Shape, where: Sql): Sql {
  let longs = 0;
  const values = storedNames(shape).map((_, i) =>
    shape.short.includes(i)
      ? `unnest(short[${shape.short.indexOf(i) + 1}]::text[])`
      : `unnest(long[${++longs}:${longs}])`,
  );
  // The inner slices fetch each array from the TOAST table once, and not once for each column.
  return sql`(SELECT ARRAY[${raw(values.join(", "))}] AS pgdrain_values FROM (
    SELECT short_values[:] AS short, long_values[:] AS long FROM pgdrain.archive_rows
    WHERE ${where} AND shape = ${JSON.stringify(shape)}::jsonb OFFSET 0) records OFFSET 0)`;
}

export interface Part {
  readonly shape: Shape;
  readonly rows: number;
}

export function readParts(tx: Connection, where: Sql): Promise<Part[]> {
  return tx.objects(
    sql`SELECT shape, sum(row_count) AS rows FROM pgdrain.archive_rows WHERE ${where} GROUP BY shape ORDER BY shape ->> 'label'`,
  );
}

export const quoted = (name: string): string => pg.escapeIdentifier(name);
