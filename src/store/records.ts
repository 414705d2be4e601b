import { type Owner, PROCESS_LOST } from "../archive/archives.ts";
import type { BatchReport } from "../drain/types.ts";
import type { DrainError } from "../errors.ts";
import { and, getTableColumns, type PgUpdateSetSource, type SQL, sql } from "./drizzle.ts";
import { drains, runs } from "./schema.ts";
import type { Store } from "./store.ts";
import type { DrainStatus, StoredError } from "./types.ts";

// The life of a record, for drains and runs, in the queue and in the foreground: how it stands, counts a batch, and ends.

export type RecordTable = typeof drains | typeof runs;
export type RecordValues = PgUpdateSetSource<typeof drains> | PgUpdateSetSource<typeof runs>;

/** The stored status, but `failed` once a foreground process has let its lease lapse. It may yet come back. */
const STATUS = sql`pgdrain.status_of(status, alive_until)`;
const IS_LOST = sql`(${STATUS} <> status)`;
export const IS_UNFINISHED = sql`(finished_at IS NULL AND NOT ${IS_LOST})`;

const LOST_AT = sql`coalesce(progress_at, started_at)`;
const FINISHED_AT = sql`CASE WHEN ${IS_LOST} THEN ${LOST_AT} ELSE finished_at END`;
export const ERROR = sql`CASE WHEN ${IS_LOST} THEN ${JSON.stringify(PROCESS_LOST)}::jsonb ELSE error END`;
export const HAS_CHANGED_ROWS = sql`(deleted_by_table <> '{}' OR updated_by_table <> '{}')`;
export const IS_HALF_DONE = sql`${HAS_CHANGED_ROWS} AND NOT is_parent_gone AND (bulk IS NULL OR half_emptied IS NOT NULL)`;

/** A request that was refused although it had a row. It needs someone to retry or cancel it, or to drain that row anew. */
export const STRANDED =
  "(status = 'refused' AND foreground IS NULL AND NOT is_parent_gone AND error ->> 'code' IS DISTINCT FROM 'not_found')";
export const IS_STRANDED = sql.raw(STRANDED);

/** The first half is for the index. */
export function hasStatus(status: DrainStatus | SQL): SQL {
  return sql`status IN (${status}, 'running') AND ${STATUS} = ${status}`;
}

const STANDING = {
  status: sql<DrainStatus>`${STATUS}`.as("standing_status"),
  error: sql<StoredError | null>`${ERROR}`.as("standing_error"),
  finishedAt: (FINISHED_AT.mapWith(drains.finishedAt) as SQL<Date | null>).as("standing_finished_at"),
};

export const DRAIN_COLUMNS = {
  ...getTableColumns(drains),
  ...STANDING,
  isHalfDone: sql<boolean>`is_half_done OR ${IS_LOST} AND ${IS_HALF_DONE}`.as("standing_is_half_done"),
};

/** Without the run's lists of keys, which can be large. */
export const RUN_COLUMNS = { ...getTableColumns(runs), ...STANDING, state: sql<null>`NULL`.as("no_state") };

export function addedTally(column: string, tally: Record<string, number>): SQL {
  return sql`pgdrain.add_tallies(${sql.identifier(column)}, ${JSON.stringify(tally)})`;
}

/** The columns in which a record counts a batch, inside that batch's transaction. */
export function countedBatch(batch: BatchReport): Record<string, SQL> {
  return {
    batches: sql`batches + 1`,
    deletedByTable: addedTally("deleted_by_table", batch.deletedByTable),
    updatedByTable: addedTally("updated_by_table", batch.updatedByTable),
    hookRows: addedTally("hook_rows", batch.hookRows ?? {}),
    partialRows: sql`partial_rows || ${JSON.stringify(batch.partialRows)}::jsonb`,
    progressAt: sql`clock_timestamp()`,
  };
}

export function storedError({ code, message }: DrainError): StoredError {
  return { code, message };
}

export const STARTED = { status: "running", startedAt: sql`coalesce(started_at, now())` } as const;

/** The new attempt number fences a slice that is still going. */
export const ENDED = { finishedAt: sql`clock_timestamp()`, waiting: null, attempt: sql`attempt + 1` } as const;

/** Someone or something has told the work to stop, and nothing is wrong with it. */
const CANCELLING = ["interrupted", "over_budget", "policy_changed"];

/** How any work ends: as completed, or by this error. */
export function outcomeOf(error?: DrainError): {
  status: "completed" | "cancelled" | "failed";
  error: StoredError | null;
} {
  if (!error) return { status: "completed", error: null };
  return { status: CANCELLING.includes(error.code) ? "cancelled" : "failed", error: storedError(error) };
}

/** The columns that end a record. Only a drain that can be retried keeps its state, and one that has changed nothing is `refused`. */
export function endedBy(
  table: RecordTable,
  error?: DrainError & { skippedByKey?: Record<string, number> },
): RecordValues {
  const ended = { ...ENDED, ...outcomeOf(error) };
  if (table === runs) return { ...ended, state: null };
  if (!error) return { ...ended, state: null, skippedByKey: {} };
  const isRefusal = ended.status === "failed" && error.kind !== "failed";
  const status = isRefusal ? sql`CASE WHEN ${HAS_CHANGED_ROWS} THEN 'failed' ELSE 'refused' END` : ended.status;
  return { ...ended, status, isHalfDone: IS_HALF_DONE, skippedByKey: error.skippedByKey };
}

/** Gives the status of each record that it has ended. */
export async function endRecords(
  tx: Store,
  table: RecordTable,
  which: SQL | undefined,
  values: RecordValues,
): Promise<string[]> {
  const ended = await tx.update(table).set(values).where(which).returning({ id: table.id, status: table.status });
  for (const { id, status } of ended)
    if (status !== "completed" && status !== "paused")
      await forgetEmptyArchive(tx, { kind: table === runs ? "run" : "drain", id: String(id) });
  return ended.map(({ status }) => status);
}

/** Writes down that foreground work was lost, after which it cannot come back. */
export async function closeLost(store: Store, table: RecordTable, which: SQL): Promise<void> {
  const lost = { ...ENDED, finishedAt: LOST_AT, status: "failed", error: PROCESS_LOST } as const;
  await endRecords(
    store,
    table,
    and(sql`finished_at IS NULL AND foreground IS NOT NULL AND alive_until <= statement_timestamp()`, which),
    lost,
  );
}

/** For work that has stopped before its first batch. An archive that is locked is getting one. */
async function forgetEmptyArchive(store: Store, { kind, id }: Owner): Promise<void> {
  await store.execute(sql`
    DELETE FROM pgdrain.archives WHERE id = (
      SELECT id FROM pgdrain.archives WHERE ${sql.identifier(`${kind}_id`)} = ${id} AND batches = 0 FOR UPDATE SKIP LOCKED)`);
}
