import pg from "pg";
import type { Connection } from "../db/connection.ts";
import { exactText, hasOneText } from "../db/exact-text.ts";
import { switchTo } from "../db/settings.ts";
import { raw, type Sql, sql } from "../db/sql.ts";

export const FORMAT = 2;

/** What the values of some archived rows are. It is stored with them, so a later release must go on reading it. */
export interface Shape {
  readonly format: number;
  /** As SQL, with its schema. A partition goes by its root. */
  readonly table: string;
  readonly label: string;
  /** A row starts with these, as they were. `ctid` may be among them, and means nothing after its batch. */
  readonly columns: readonly string[];
  /** The positions in a row whose values are in `short_values`. The others are in `long_values`. */
  readonly short: readonly number[];
  /** From format 2 on: the table as it was, with a type and an attnum for each of `columns`. */
  readonly oid?: string;
  readonly types?: readonly string[];
  readonly numbers?: readonly number[];
  readonly uniqueIndexes?: readonly string[];
  /** Absent for deleted rows. */
  readonly update?: {
    /** The columns that were set. What each was set to follows the values of `columns`. */
    readonly set: readonly string[];
    /** Those columns, in the groups that go back together, such as those of one foreign key. */
    readonly references: readonly (readonly string[])[];
    /** The rest of `columns` is a unique key. Otherwise it is the rest of the row. */
    readonly hasKey: boolean;
    /** Only in format 1, without a key: the other columns that a trigger changed. Their new values come last. */
    readonly touched?: readonly string[];
  };
}

/** Queues the settings under which values are written and read. Gives a function that queues their end. */
export function useExactText(tx: Connection, more: Record<string, string> = {}): () => void {
  const { there, back } = switchTo({ lc_monetary: "C", xmloption: "content", ...more }, "archive");
  tx.queue(raw(`SELECT ${there.join(", ")}`));
  return () => tx.queue(raw(`SELECT ${back.join(", ")}`));
}

/** A value as its type prints it. A cast to text may trim it, and IS NULL also holds for a composite of NULLs. */
export function asText(expression: string, column: { type: string; typeCategory: string }): string {
  if (!hasOneText(column)) return exactText(expression);
  return `CASE num_nulls(${expression}) WHEN 0 THEN pg_catalog.concat(${expression}) END`;
}

/** A stored text as a value. A regclass is stored as `name#oid`, and where `hasSameOids` it outlasts its table. */
export function fromText(text: string, type: string, hasSameOids = true): string {
  if (type !== "regclass") return `${text}::${type}`;
  const name = `regexp_replace(${text}, '#[0-9]+$', '')`;
  if (!hasSameOids) return `${name}::regclass`;
  return `coalesce(to_regclass(${name}), substring(${text}, '#([0-9]+)$')::oid::regclass, ${name}::regclass)`;
}

/** The column of each value in a row. */
export function storedNames({ columns, update }: Shape): string[] {
  return [...columns, ...(update?.set ?? []), ...(update?.touched ?? [])];
}

/** The SQL for one value of a row of `storedRows`. */
export const storedAt = (position: number): string => `pgdrain_values[${position + 1}]`;

/** Some records of `pgdrain.archive_rows` that have one shape, by their ids. */
export interface Records {
  readonly shape: Shape;
  readonly ids: readonly string[];
}

/** More rows than any record has. */
export const ROWS_A_RECORD = 2 ** 20;

/**
 * A subquery for their rows. Each has its values as the text[] `pgdrain_values`, and its `pgdrain_marks`. `pgdrain_row`
 * tells its record and its place there, and `pgdrain_time` when its batch committed.
 */
export function storedRows({ shape, ids }: Records): Sql {
  let longs = 0;
  const values = storedNames(shape).map((_, i) =>
    shape.short.includes(i)
      ? `unnest(short[${shape.short.indexOf(i) + 1}]::text[])`
      : `unnest(long[${++longs}:${longs}])`,
  );
  // The inner slices fetch each array from the TOAST table once, and not once for each column.
  return sql`(
    SELECT ARRAY[${raw(values.join(", "))}]::text[] AS pgdrain_values, unnest(marks) AS pgdrain_marks, pgdrain_time,
           id * ${raw(String(ROWS_A_RECORD))} + generate_series(1, row_count) AS pgdrain_row
    FROM (SELECT id, row_count, marks, ${COMMIT_TIME} AS pgdrain_time, short_values[:] AS short, long_values[:] AS long
          FROM pgdrain.archive_rows WHERE id = ANY (${ids}::int8[]) OFFSET 0) records OFFSET 0)`;
}

/** For a record. 0.2 kept no time, and its records are older than all others. */
export const COMMIT_TIME = raw("coalesce(written_at, timestamptz 'epoch' + id * interval '1 microsecond')");

export const quoted = (name: string): string => pg.escapeIdentifier(name);
