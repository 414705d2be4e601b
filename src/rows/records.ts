import pg from "pg";
import { uniqueKeys } from "../catalog/indexes.ts";
import { topOf } from "../catalog/tables.ts";
import type { Column, Table } from "../catalog/types.ts";
import { exactText, hasOneText } from "../db/exact-text.ts";
import { raw, type Sql, sql } from "../db/sql.ts";
import { CTID, identityOf } from "./row.ts";
import { fromSelection, type PhysicalSelection } from "./select.ts";
import { asText, FORMAT, type Shape } from "./shape.ts";
import { deleteStatement } from "./write.ts";

// The SQL that writes rows to an archive. `shape.ts` has the format, and reads it.

const RECORD_BYTES = 2 ** 20;

/** Its text is twice as long, and a value can have 1 GB. */
const MOST_BYTEA = 500_000_000;

/** A cast to text gives what these print, and is the quicker way to it. For xml it also keeps the declaration. */
const CASTS = /^(smallint|integer|bigint|numeric|uuid|jsonb?|text|character varying|xml)(\[\])?$/;
/** Those whose text has a few dozen characters at most. */
const SHORT = /^(boolean|smallint|integer|bigint|real|double precision|uuid|date|time(stamp)? with(out)? time zone)$/;

/** The columns that an update of `set` leaves as they are. */
export function columnsBesides(physical: Table, set: readonly Column[]): Column[] {
  return physical.columns.filter(({ name, generatedAs }) => !generatedAs && !set.some((each) => each.name === name));
}

/** A key that finds a row again after an update of `set`. */
export function keyBesides(physical: Table, set: readonly Column[]): Column[] | undefined {
  const same = new Set(columnsBesides(physical, set).map(({ name }) => name));
  return uniqueKeys(topOf(physical)).find((key) => key.every(({ name, notNull }) => notNull && same.has(name)));
}

/** A virtual column holds nothing, and reading it can fail. */
export function wholeRow(physical: Table): Column[] {
  return physical.columns.filter(({ isVirtual }) => !isVirtual);
}

/** The SQL for what is stored of a column. A short one becomes text with its whole array. */
function storedValue(column: Column): string {
  const { sqlName, type } = column;
  if (SHORT.test(type)) return sqlName;
  if (type === "regclass") return `CASE WHEN ${sqlName} IS NOT NULL THEN concat(${sqlName}, '#', ${sqlName}::oid) END`;
  if (type === "xml[]") return `${sqlName}::text[]::text`;
  return CASTS.test(type) ? `${sqlName}::text` : asText(sqlName, column);
}

/** It needs no `useExactText`. */
export function printsAlike(column: Column): boolean {
  const { type } = column;
  return hasOneText(column) || SHORT.test(type) || CASTS.test(type) || /^(bytea|interval|tsvector)$/.test(type);
}

/** Has the first bytea raise an error that names the row, before the server fails to print it. */
function withinLimit(table: Table, columns: readonly Column[], values: readonly string[]): readonly string[] {
  const sizes = columns.flatMap(({ sqlName, type }) =>
    type === "bytea" ? [`coalesce(octet_length(${sqlName}), 0)::int8`] : [],
  );
  const key = identityOf(table).flatMap((column) => (column === CTID ? [] : [column.sqlName]));
  const name = `concat_ws(' ', ${[pg.escapeLiteral(table.label), ...(key.length > 0 ? key : ["'(without a key)'"])]})`;
  const first = columns.findIndex(({ type }) => type === "bytea");
  const checked = `CASE WHEN ${sizes.join(" + ")} > ${MOST_BYTEA} THEN pgdrain.too_large_to_archive(${name}) ELSE ${values[first]} END`;
  return first < 0 ? values : values.with(first, checked);
}

/** Some rows to store. `values` has the SQL for each value of one, and `from` may end in a WHERE. */
export interface Contents {
  readonly shape: Shape;
  readonly values: readonly string[];
  /** The positions of the short values whose text depends on a setting. */
  readonly varying?: readonly number[];
  readonly from: Sql;
  readonly mostRows: number;
}

/** These columns of the rows of `from`. */
export function contentsOf(table: Table, columns: readonly Column[], from: Sql, mostRows: number): Contents {
  const { sqlName, label, oid } = topOf(table);
  const short = columns.flatMap(({ type }, i) => (SHORT.test(type) ? [i] : []));
  return {
    shape: { format: FORMAT, table: sqlName, label, oid, columns: columns.map(({ name }) => name), short },
    values: withinLimit(table, columns, columns.map(storedValue)),
    varying: short.filter((i) => !hasOneText(columns[i] as Column)),
    from,
    mostRows,
  };
}

/** A query for records of about a megabyte. A few short rows make one, which saves a pass over them. */
export function asRecords({ shape, values, varying, from, mostRows }: Contents, marks = "NULL"): Sql {
  const short = shape.short.map((i) =>
    varying?.includes(i) ? exactText(`array_agg(v${i})`) : `array_agg(v${i})::text`,
  );
  const long = values.flatMap((_, i) => (shape.short.includes(i) ? [] : [`v${i}`]));
  const isOne = long.length === 0 && mostRows * values.length * 16 <= 4 * RECORD_BYTES;
  const outputs = [...values.map((value, i) => `${value} AS v${i}`), `${marks}::text AS mark`];
  // The fence has a value turned into text once. One that is text already stays in its TOAST table until it is aggregated.
  const rows = sql`(SELECT ${raw(outputs.join(", "))} FROM ${from} ${raw(isOne ? "" : "OFFSET 0")}) own`;
  const bytes = [`${16 * (values.length || 1)}`, ...long.map((name) => `coalesce(octet_length(${name}), 0)`)].join(
    " + ",
  );
  const record = raw(`sum(${bytes}) OVER (ROWS UNBOUNDED PRECEDING) / ${RECORD_BYTES}`);
  return sql`
    SELECT ${JSON.stringify(shape)}::jsonb, *, pg_column_size(short) + pg_column_size(long)
    FROM (SELECT count(*), ARRAY[${raw(short.join(", "))}]::text[] AS short,
                 ARRAY[${raw(long.map((name) => `array_agg(${name})`).join(", "))}]::text[] AS long,
                 ${raw(marks === "NULL" ? "NULL::text[]" : "array_agg(mark)")}
          FROM ${isOne ? sql`${rows} HAVING count(*) > 0` : sql`(SELECT *, ${record} AS record FROM ${rows}) numbered GROUP BY record`}) records`;
}

/** Where the outputs of `asRecords` go. */
export const RECORD_COLUMNS = raw("shape, row_count, short_values, long_values, marks, bytes");

/** For a batch, which gives its records their number as it ends. */
export function insertRecords(archiveId: string, contents: Contents): Sql {
  return sql`
    INSERT INTO pgdrain.archive_rows (archive_id, ${RECORD_COLUMNS}) SELECT ${archiveId}::int8, * FROM (${asRecords(contents)}) new`;
}

function insertWhole(archiveId: string, table: Table, from: Sql, mostRows: number): Sql {
  return insertRecords(archiveId, contentsOf(table, wholeRow(table), from, mostRows));
}

/** For `pgdrain_found AS (DELETE … RETURNING …)`: more outputs, and one more item of its WITH. */
export function copyOfDeleted(
  { archiveId, limit }: { archiveId?: string; limit: number },
  table: Table,
): [outputs: Sql, item: Sql] {
  if (!archiveId) return [raw(""), raw("")];
  const outputs = raw(
    wholeRow(table)
      .map(({ sqlName }) => `, ${sqlName}`)
      .join(""),
  );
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
