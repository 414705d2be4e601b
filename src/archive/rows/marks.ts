import { raw, type Sql, sql } from "../../db/sql.ts";
import { ROWS_A_RECORD } from "../../rows/shape.ts";

// The check before a restore notes on each archived row what is to become of it. A row's marks are one text.

/**
 * `missing`: its parent has gone. `duplicate`: an earlier row has its key, or it lies below such a row.
 * `replaces`: a later version of it comes back first. `null 3`: the column with this attnum comes back as NULL.
 */
export type Mark = "missing" | "duplicate" | "replaces" | `null ${number}`;

/** For a row of `storedRows`. */
export function hasMark(mark: Mark): string {
  return `(strpos(pgdrain_marks, '[${mark}]') > 0) IS TRUE`;
}

/** The same for values of `pgdrain_row`. */
export function isAmong(ids: Iterable<string>): string {
  return `(pgdrain_row IN (SELECT unnest('{${[...ids]}}'::int8[]))) IS TRUE`;
}

/** The row stays in the archive. */
export const IS_LEFT_OUT = `(${hasMark("missing")} OR ${hasMark("duplicate")})`;

/** `rows` is a query for values of `pgdrain_row`. The statement gives how many it has marked in each record. */
export function addMarks(rows: Sql, marks: readonly Mark[]): Sql {
  const size = raw(String(ROWS_A_RECORD));
  return sql`
    UPDATE pgdrain.archive_rows SET marks = ARRAY(
      SELECT concat(old, CASE WHEN (position IN (SELECT unnest(positions))) IS TRUE THEN ${marks.map((mark) => `[${mark}]`).join("")} END)
      FROM ROWS FROM (unnest(marks), generate_series(1, row_count)) every (old, position))
    FROM (SELECT found / ${size} AS record, array_agg(found % ${size}) AS positions FROM (${rows}) one (found) GROUP BY 1) marked
    WHERE id = record RETURNING cardinality(positions)`;
}

/**
 * For a new check. A restore that has ended begins again with the rows that it left, and one that was stopped goes on.
 * Which of two rows with one key is the earlier can no longer be told once the other is back, so those marks last.
 */
export function resetMarks(archiveId: string, status: string): Sql {
  return sql`
    UPDATE pgdrain.archive_rows SET batch = greatest(batch, -1 - batch), marks = CASE WHEN ${status !== "kept"} THEN ARRAY(
      SELECT regexp_replace(mark, '[[](missing|null [0-9]+)]', '', 'g') FROM unnest(marks) mark) END
    WHERE archive_id = ${archiveId} AND CASE WHEN batch < 0 THEN ${status === "restored"} ELSE marks IS NOT NULL END`;
}
