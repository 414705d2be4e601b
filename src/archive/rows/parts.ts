import type { Connection } from "../../db/connection.ts";
import { raw, type Sql, sql } from "../../db/sql.ts";
import { asRecords, RECORD_COLUMNS } from "../../rows/records.ts";
import { COMMIT_TIME, type Records, storedAt, storedNames } from "../../rows/shape.ts";
import { hasMark, IS_LEFT_OUT } from "./marks.ts";

/**
 * Archived rows that have one shape, in any number of archives. Rows are held against the parents in every archive, so
 * with a part for each the work would grow with the square of their number.
 */
export interface Part extends Records {
  readonly rows: number;
  /** Those of them that a restore leaves in the archive. */
  readonly leftOut: number;
  /** Without it, marks are not heeded. */
  readonly hasMarks: boolean;
  /** Some of them replace a later version. */
  readonly hasVersions: boolean;
  /** By a record's id. */
  readonly archiveIds: Readonly<Record<string, string>>;
  readonly batches: number;
}

/** `where` picks records of `pgdrain.archive_rows`. */
export function readParts(tx: Connection, where: Sql): Promise<Part[]> {
  return tx.objects(sql`
    SELECT shape, array_agg(id::text ORDER BY id) AS ids, sum(row_count) AS rows, bool_or(array_to_string(marks, '') <> '') IS TRUE AS "hasMarks",
           sum((SELECT count(*) FROM unnest(marks) pgdrain_marks WHERE ${raw(IS_LEFT_OUT)})) AS "leftOut",
           bool_or(EXISTS (SELECT FROM unnest(marks) pgdrain_marks WHERE ${raw(hasMark("replaces"))})) AS "hasVersions",
           json_object_agg(id, archive_id::text) AS "archiveIds", count(DISTINCT (archive_id, batch)) AS batches
    FROM pgdrain.archive_rows WHERE ${where} GROUP BY shape ORDER BY shape ->> 'label', min(id)`);
}

/** Which rows of a part to store again. `from` has the columns of `storedRows`, and `values` may differ from its own. */
interface Rewrite {
  readonly from: Sql;
  readonly values?: readonly string[];
  /** A restore has tried them. */
  readonly isPassed?: boolean;
}

/** Stores some rows of one batch's part in new records of that batch. The caller deletes the old ones. */
export function storeAgain({ shape, ids, rows }: Pick<Part, "shape" | "ids" | "rows">, rewrite: Rewrite): Sql {
  const { from, values = storedNames(shape).map((_, i) => storedAt(i)), isPassed } = rewrite;
  return sql`
    INSERT INTO pgdrain.archive_rows (archive_id, batch, written_at, ${RECORD_COLUMNS})
    SELECT * FROM (SELECT archive_id, ${raw(isPassed ? "-1 - batch" : "batch")}, ${COMMIT_TIME}
                   FROM pgdrain.archive_rows WHERE id = ${ids[0]}) old,
                  (${asRecords({ shape, values, from, mostRows: rows }, "pgdrain_marks")}) new`;
}
