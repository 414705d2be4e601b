import { uniqueKeys } from "../catalog/indexes.ts";
import type { Column, Table } from "../catalog/types.ts";
import { raw, type Sql, sql } from "../db/sql.ts";
import { fromSelection, type PhysicalSelection } from "./select.ts";
import { asText, type Shape } from "./shape.ts";
import { deleteStatement } from "./write.ts";

// The SQL that writes rows to an archive. `shape.ts` has the format, and reads it.

const RECORD_BYTES = 2 ** 20;

/** A cast to text gives what these print, and is the quicker way to it. */
const CASTS =
  /^(smallint|integer|bigint|numeric|real|double precision|uuid|jsonb?|text|character varying|bytea|date|time(stamp)? with(out)? time zone)(\[\])?$/;
/** Those whose text has a few dozen characters at most. */
const SHORT = /^(boolean|smallint|integer|bigint|real|double precision|uuid|date|time(stamp)? with(out)? time zone)$/;

export const rootOf = (physical: Table): Table => physical.partitionOf.at(-1) ?? physical;

/** The columns that an update of `set` leaves as they are. */
export function columnsBesides(physical: Table, set: readonly Column[]): Column[] {
  return physical.columns.filter(({ name, generatedAs }) => !generatedAs && !set.some((each) => each.name === name));
}

/** A key that finds a row again after an update of `set`. */
export function keyBesides(physical: Table, set: readonly Column[]): Column[] | undefined {
  const same = new Set(columnsBesides(physical, set).map(({ name }) => name));
  return uniqueKeys(rootOf(physical)).find((key) => key.every(({ name, notNull }) => notNull && same.has(name)));
}

export function shapeOf(table: Table, columns: readonly Column[], update?: Shape["update"]): Shape {
  const { sqlName, label } = rootOf(table);
  const short = columns.flatMap(({ type }, i) => (SHORT.test(type) ? [i] : []));
  return { format: 1, table: sqlName, label, columns: columns.map(({ name }) => name), short, update };
}

/** The SQL for what is stored of a column. A short one becomes text with its whole array. */
export function storedValue({ sqlName, type }: Column): string {
  if (SHORT.test(type)) return sqlName;
  return CASTS.test(type) ? `${sqlName}::text` : asText(sqlName);
}

/** It needs no `useExactText`. The categories are booleans, strings, enums, network addresses and bit strings. */
export function printsAlike({ type, typeCategory }: Column): boolean {
  return CASTS.test(type) || type === "tsvector" || "BSEIV".includes(typeCategory);
}

/** Some rows to store. `values` has the SQL for each value of one, and `from` may end in a WHERE. */
export interface Contents {
  readonly shape: Shape;
  readonly values: readonly string[];
  readonly from: Sql;
  readonly mostRows: number;
}

/** Writes records of about a megabyte. A few short rows make one, which saves a pass over them. */
export function insertRecords(archiveId: string, { shape, values, from, mostRows }: Contents): Sql {
  const short = shape.short.map((i) => `v${i}`);
  const long = values.map((_, i) => `v${i}`).filter((name) => !short.includes(name));
  const isOne = long.length === 0 && mostRows * values.length * 16 <= 4 * RECORD_BYTES;
  // The fence has a value turned into text once. One that is text already stays in its TOAST table until it is aggregated.
  const rows = sql`(SELECT ${raw(values.map((value, i) => `${value} AS v${i}`).join(", "))} FROM ${from} ${raw(isOne ? "" : "OFFSET 0")}) own`;
  const bytes = [`${16 * values.length}`, ...long.map((name) => `coalesce(octet_length(${name}), 0)`)].join(" + ");
  const record = raw(`sum(${bytes}) OVER (ROWS UNBOUNDED PRECEDING) / ${RECORD_BYTES}`);
  return sql`
    INSERT INTO pgdrain.archive_rows (archive_id, shape, row_count, short_values, long_values, bytes)
    SELECT ${archiveId}::int8, ${JSON.stringify(shape)}::jsonb, *, pg_column_size(short) + pg_column_size(long)
    FROM (SELECT count(*), ARRAY[${raw(short.map((name) => `array_agg(${name})::text`).join(", "))}]::text[] AS short,
                 ARRAY[${raw(long.map((name) => `array_agg(${name})`).join(", "))}]::text[] AS long
          FROM ${isOne ? sql`${rows} HAVING count(*) > 0` : sql`(SELECT *, ${record} AS record FROM ${rows}) numbered GROUP BY record`}) records`;
}

function insertWhole(archiveId: string, table: Table, from: Sql, mostRows: number): Sql {
  const { columns } = table;
  return insertRecords(archiveId, { shape: shapeOf(table, columns), values: columns.map(storedValue), from, mostRows });
}

/** For `pgdrain_found AS (DELETE … RETURNING …)`: more outputs, and one more item of its WITH. */
export function copyOfDeleted(
  { archiveId, limit }: { archiveId?: string; limit: number },
  table: Table,
): [outputs: Sql, item: Sql] {
  if (!archiveId) return [raw(""), raw("")];
  const outputs = raw(table.columns.map(({ sqlName }) => `, ${sqlName}`).join(""));
  return [outputs, sql`, pgdrain_copy AS (${insertWhole(archiveId, table, raw("pgdrain_found"), limit)})`];
}

/**
 * A DELETE that copies its rows by a second scan, which is quicker than RETURNING. The scan runs last, on the same
 * snapshot, and takes the versions that we have deleted. It misses a row that another session has just updated.
 */
export function deleteAndScan(archiveId: string, rows: PhysicalSelection, mostRows: number): Sql {
  const from = sql`${fromSelection(rows)} WHERE xmax = (SELECT pg_current_xact_id()::xid) AND (${rows.where})`;
  return sql`WITH pgdrain_copy AS (${insertWhole(archiveId, rows.physical, from, mostRows)}) ${deleteStatement(rows)}`;
}
