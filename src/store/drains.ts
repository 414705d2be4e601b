import type { Column } from "../catalog/types.ts";
import { halfEmptiedInBulk, unmatchedInBulk } from "../drain/bulk/state.ts";
import type { BatchReport } from "../drain/types.ts";
import { DrainError, usageError } from "../errors.ts";
import { and, eq, getTableColumns, isNull, type SQL, sql } from "./drizzle.ts";
import { addToOutbox, owesNothing } from "./outbox.ts";
import {
  countedBatch,
  DRAIN_COLUMNS,
  ERROR,
  endedBy,
  endRecords,
  HAS_CHANGED_ROWS,
  IS_STRANDED,
  type RecordValues,
  STARTED,
} from "./records.ts";
import { type DrainRecord, drains, type StoredWait } from "./schema.ts";
import type { Store } from "./store.ts";
import { afterBatch, type Claim, claim, hasIdAmong, isHeld, WORK } from "./work.ts";

const LARGEST_ID = 2n ** 63n - 1n;

export function parseId(text: string): bigint {
  if (/^\d{1,19}$/.test(text) && BigInt(text) <= LARGEST_ID) return BigInt(text);
  throw usageError("invalid_id", `${JSON.stringify(text)} is not an id. Use the number that enqueue or list printed.`);
}

export async function findDrain(store: Store, id: bigint, lock?: "update"): Promise<DrainRecord> {
  const query = store.select(DRAIN_COLUMNS).from(drains).where(eq(drains.id, id));
  const [drain] = await (lock ? query.for(lock) : query);
  if (drain) return drain;
  throw new DrainError(
    "refused",
    "unknown_drain",
    `There is no drain ${id}. See pg-drain list; old records are pruned.`,
  );
}

export async function markMayBeGone(store: Store, ids: readonly bigint[]): Promise<void> {
  await store.update(drains).set({ mayBeGone: true }).where(hasIdAmong(ids));
}

/** Those of these drains that this transaction did not request. */
export async function requestedEarlier(tx: Store, ids: readonly bigint[]): Promise<bigint[]> {
  const isEarlier = and(hasIdAmong(ids), sql`requested_at <> now()`);
  return (await tx.select({ id: drains.id }).from(drains).where(isEarlier)).map(({ id }) => id);
}

const isNew = and(isNull(drains.dueAt), isNull(drains.finishedAt), sql`NOT dispatched`) as SQL;

/** Starts the grace period of a table's new requests. One whose row was missing has nothing to wait for. */
export async function admitDrains(store: Store, table: string, delayMs: number): Promise<void> {
  const grace = sql`greatest(delay, ${delayMs}::float8 * interval '1 millisecond')`;
  const next = sql`SELECT id FROM ${drains} WHERE ${isNew} AND parent_table = ${table} ORDER BY id LIMIT 2000 FOR UPDATE SKIP LOCKED`;
  await store
    .update(drains)
    .set({ dueAt: sql`requested_at + CASE WHEN is_parent_gone THEN '0' ELSE ${grace} END`, failures: 0, waiting: null })
    .where(sql`id = ANY (ARRAY(${next}))`);
}

/** Notes why a table's new requests cannot be admitted yet. Says whether that is news for any. */
export async function holdNewDrains(store: Store, table: string, waiting: StoredWait): Promise<boolean> {
  const isNews = and(isNew, eq(drains.table, table), sql`waiting IS DISTINCT FROM ${JSON.stringify(waiting)}::jsonb`);
  return !!(await store.update(drains).set({ waiting, failures: 1 }).where(isNews)).rowCount;
}

/** The requests that name their row by `key` and have a delay, their own or the configured one. */
export function isDelayedBy(key: readonly Column[], delayMs: number): SQL {
  const names = sql`${sql.param(key.map(({ name }) => name))}::text[]`;
  const given = sql`coalesce(parent_key, bulk -> 'columns')`;
  return sql`NOT is_parent_gone AND ${given} ?& ${names} AND ${given} - ${names} IN ('{}', '[]') AND (delay > '0' OR ${delayMs > 0})`;
}

/** Gives how many there were. */
export async function refuseNewDrains(store: Store, table: string, error: DrainError, only?: SQL): Promise<number> {
  const isMeant = and(isNew, eq(drains.table, table), only);
  return (await store.update(drains).set(endedBy(drains, error)).where(isMeant)).rowCount ?? 0;
}

/** With the id of its archive, which saves each small drain a round trip. */
export type ClaimedDrain = DrainRecord & { readonly archiveId: string | null };

export function claimDrain(store: Store, id: bigint): Promise<ClaimedDrain | undefined> {
  // Looking whether the hooks have returned is no slice of the drain.
  const slices = sql`slices + (waiting ->> 'reason' IS DISTINCT FROM 'hook')::int`;
  const archiveId = sql`(SELECT archives.id FROM pgdrain.archives WHERE drain_id = ${id})`;
  return claim(store, WORK.drains, id, { ...getTableColumns(drains), archiveId }, { ...STARTED, slices });
}

/** The columns in which a drain or a bulk job counts a batch. */
export function drainBatch(batch: BatchReport, isBulk: boolean): RecordValues {
  const common = { ...afterBatch(batch), ...countedBatch(batch), isParentGone: batch.isParentGone };
  if (!isBulk) return common;
  const bulk = sql`bulk || ${JSON.stringify({ unmatchedRows: unmatchedInBulk(batch.state) })}::jsonb`;
  return { ...common, bulk, halfEmptied: halfEmptiedInBulk(batch.state)[0] ?? null };
}

/** Runs inside a worker's batch. Says whether the batch may commit; with `completes`, the drain ends with it. */
export async function recordDrainBatch(
  tx: Store,
  drain: DrainRecord,
  batch: BatchReport,
  completes: boolean,
): Promise<boolean> {
  const { rowCount } = await tx
    .update(drains)
    .set({ ...drainBatch(batch, drain.bulk !== null), ...(completes && endedBy(drains)) })
    .where(and(isHeld(drains, drain), sql`pgdrain.may_commit(NULL)`));
  await addToOutbox(tx, batch.deliveries, { kind: "drain", id: String(drain.id) });
  return rowCount === 1;
}

/** Says whether it did: a drain that still owes a hook some rows is not complete. */
export async function completeDrain(tx: Store, held: Claim): Promise<boolean> {
  const isDone = and(isHeld(drains, held), owesNothing("drain", held.id));
  return (await endRecords(tx, drains, isDone, endedBy(drains))).length > 0;
}

/** Gives the status, or undefined if it had ended already. */
export async function failDrain(tx: Store, id: bigint, error: DrainError): Promise<string | undefined> {
  return (await endRecords(tx, drains, and(eq(drains.id, id), isNull(drains.finishedAt)), endedBy(drains, error)))[0];
}

/**
 * Closes the drains that stopped on their way, and whose work these newer ones have done: they have removed its row, or
 * were the same request in the foreground. It fences nothing, so a process that is still at work just goes on.
 */
export async function supersedeDrains(tx: Store, newer: readonly string[]): Promise<void> {
  // With is_parent_gone, a retry cannot take a new row that has the same key.
  await tx.execute(sql`
    UPDATE pgdrain.drains older
    SET status = 'cancelled', superseded_by = newer.id, finished_at = coalesce(finished_at, clock_timestamp()),
        announced = foreground IS NOT NULL OR status = 'cancelled' AND announced, waiting = NULL,
        is_parent_gone = is_parent_gone OR has_removed, is_half_done = false, partial_rows = '[]',
        error = jsonb_build_object('code', 'superseded', 'message', concat(
          'Drain ', newer.id, CASE WHEN has_removed THEN ' has removed its row.' ELSE ' has repeated it, and completed.' END,
          ' It had stopped with: ' || (${ERROR} ->> 'message'), ' It had half emptied ' || half_emptied || '.'))
    FROM (SELECT id, parent_table, parent_key, request,
                 bulk IS NULL AND is_parent_gone AND may_be_gone AND (request -> 'keepParent' = 'true') IS NOT TRUE AS has_removed
          FROM pgdrain.drains WHERE ${hasIdAmong(newer)} AND status = 'completed') newer
    WHERE (status = 'failed' OR ${IS_STRANDED} OR status = 'cancelled' AND ${HAS_CHANGED_ROWS}
        OR status IN ('running', 'paused') AND foreground IS NOT NULL)
      AND superseded_by IS NULL AND older.id < newer.id AND older.parent_table = newer.parent_table
      AND (older.parent_key = newer.parent_key AND has_removed AND NOT is_parent_gone
        OR older.request = newer.request AND older.parent_key IS NOT DISTINCT FROM newer.parent_key)
      AND NOT EXISTS (SELECT FROM pgdrain.archives WHERE drain_id = older.id AND archives.status = 'restored')`);
}
