import type { Column, Table } from "../catalog/types.ts";
import { raw, type Sql, sql } from "../db/sql.ts";
import { asText, type Shape } from "./shape.ts";

// The SQL that writes rows to an archive. `shape.ts` has the format, and reads it.

const RECORD_BYTES = 2 ** 20;

/** A cast to text gives what these print, and is the quicker way to it. */
const CASTS =
  /^(smallint|integer|bigint|numeric|real|double precision|uuid|jsonb?|text|character varying|bytea|date|time(stamp)? with(out)? time zone)(\[\])?$/;
/** Those whose text has a few dozen characters at most. */
const SHORT = /^(boolean|smallint|integer|bigint|real|double precision|uuid|date|time(stamp)? with(out)? time zone)$/;

export const rootOf = (physical: Table): Table => physical.partitionOf.at(-1) ?? physical;

export function shapeOf(table: Table, columns: readonly Column[], update?: Shape["update"]): Shape {
  const { sqlName, label } = rootOf(table);
  return { format: 1, table: sqlName, label, columns: columns.map(({ name }) => name), update };
}

function textOf({ sqlName, type }: Column): string {
  return CASTS.test(type) ? `${sqlName}::text` : asText(sqlName);
}

/** It needs no `useExactText`. The categories are booleans, strings, enums, network addresses and bit strings. */
export function printsAlike({ type, typeCategory }: Column): boolean {
  return CASTS.test(type) || type === "tsvector" || "BSEIV".includes(typeCategory);
}

/** The output column `pgdrain_line`. `more` has the SQL for the text of further values. */
export function lineOf(columns: readonly Column[], more: readonly string[] = []): Sql {
  return raw(`ARRAY[${[...columns.map(textOf), ...more].join(", ")}]::text[]::text AS pgdrain_line`);
}

/** Some rows to store: a FROM item with `pgdrain_line`. */
interface Lines {
  readonly from: Sql;
  readonly columns: readonly Column[];
  readonly mostRows: number;
}

/** Writes records of about a megabyte. A few short rows make one, which saves a pass over them. */
export function insertRecords(archiveId: string, shape: Shape, { from, columns, mostRows }: Lines): Sql {
  const isOne = columns.every(({ type }) => SHORT.test(type)) && mostRows * columns.length * 16 <= 4 * RECORD_BYTES;
  const record = raw(`sum(octet_length(pgdrain_line)) OVER (ROWS UNBOUNDED PRECEDING) / ${RECORD_BYTES}`);
  return sql`
    INSERT INTO pgdrain.archive_rows (archive_id, shape, row_count, bytes, rows)
    SELECT ${archiveId}::int8, ${JSON.stringify(shape)}::jsonb, count(*), sum(octet_length(pgdrain_line)), array_agg(pgdrain_line)
    FROM ${isOne ? sql`${from} HAVING count(*) > 0` : sql`(SELECT pgdrain_line, ${record} AS record FROM ${from}) numbered GROUP BY record`}`;
}

/** For `pgdrain_found AS (DELETE … RETURNING …)`: one more output, and one more item of its WITH. */
export function copyOfDeleted(
  { archiveId, limit }: { archiveId?: string; limit: number },
  table: Table,
): [output: Sql, item: Sql] {
  if (!archiveId) return [raw(""), raw("")];
  const { columns } = table;
  const insert = insertRecords(archiveId, shapeOf(table, columns), {
    from: raw("pgdrain_found"),
    columns,
    mostRows: limit,
  });
  return [sql`, ${lineOf(columns)}`, sql`, pgdrain_copy AS (${insert})`];
}
