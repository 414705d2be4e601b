import { PROCESS_LOST } from "../archive/archives.ts";
import { getTableColumns, type SQL, sql } from "./drizzle.ts";
import { drains, runs } from "./schema.ts";
import type { DrainStatus, RunStatus, StoredError } from "./types.ts";

// Foreground work is stored with `finished_at` set from its start, so that no worker takes it up and no request joins it.
// Its process keeps moving `alive_until`. Nobody is left to note a kill, so each reader works out how the record stands.

export const IS_ALIVE = sql`(status = 'running' AND alive_until > statement_timestamp()) IS TRUE`;
const IS_SILENT = sql`(status = 'running' AND alive_until <= statement_timestamp()) IS TRUE`;
/** A record that newer work has superseded while its process may have been alive has that error ready. */
export const IS_LOST = sql`(${IS_SILENT} AND error IS NULL)`;
export const IS_UNFINISHED = sql`(finished_at IS NULL OR status = 'running' AND alive_until > statement_timestamp())`;

const LOST = sql.raw(`'${JSON.stringify(PROCESS_LOST)}'::jsonb`);

const STATUS = sql`CASE WHEN ${IS_LOST} THEN 'failed' WHEN ${IS_SILENT} THEN 'cancelled' ELSE status END`;
export const ERROR = sql`CASE WHEN ${IS_LOST} THEN ${LOST} WHEN NOT ${IS_ALIVE} THEN error END`;

export const HAS_CHANGED_ROWS = sql<boolean>`(deleted_by_table <> '{}' OR updated_by_table <> '{}')`;
export const IS_HALF_DONE = sql<boolean>`${HAS_CHANGED_ROWS} AND NOT is_parent_gone AND (bulk IS NULL OR half_emptied IS NOT NULL)`;

/** The first half is for the index. */
export function hasStatus(status: DrainStatus | SQL): SQL {
  return sql`status IN (${status}, 'running') AND ${STATUS} = ${status}`;
}

// Its type is drizzle's to infer.
const standing = <Status>() => ({
  status: sql<Status>`${STATUS}`.as("standing_status"),
  error: sql<StoredError | null>`${ERROR}`.as("standing_error"),
  finishedAt: (
    sql`CASE WHEN NOT ${IS_ALIVE} AND status <> 'paused' THEN finished_at END`.mapWith(
      drains.finishedAt,
    ) as SQL<Date | null>
  ).as("standing_finished_at"),
});

export const DRAIN_COLUMNS = {
  ...getTableColumns(drains),
  ...standing<DrainStatus>(),
  isHalfDone: sql<boolean>`is_half_done OR ${IS_LOST} AND ${IS_HALF_DONE}`.as("standing_is_half_done"),
};

/** Without the run's lists of keys, which can be large. */
export const RUN_COLUMNS = {
  ...getTableColumns(runs),
  ...standing<RunStatus>(),
  state: sql<null>`NULL`.as("no_state"),
};
