import pg from "pg";
import { equalsText } from "../catalog/expressions.ts";
import type { Column, Table } from "../catalog/types.ts";
import { raw } from "../db/sql.ts";
import type { BatchReport } from "../drain/types.ts";
import { DrainError, usageError } from "../errors.ts";
import { and, eq, isNull, type SQL, sql } from "./drizzle.ts";
import { addToOutbox, owesNothing } from "./outbox.ts";
import { type DrainRecord, drains, type StoredError } from "./schema.ts";
import { DRAIN_COLUMNS, HAS_CHANGED_ROWS, IS_HALF_DONE } from "./standing.ts";
import type { Store } from "./store.ts";
import { afterBatch, type Claim, countedBatch, ENDED, hasIdAmong, isHeld, WORK } from "./work.ts";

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

interface ParentTable {
  readonly table: Table;
  readonly keys: readonly (readonly Column[])[];
}

/** For a statement on `drains`. */
function requestedRowExists({ table, keys }: ParentTable): SQL {
  const matches = (column: Column): SQL => {
    const value = raw(`(pgdrain.drains.parent_key ->> ${pg.escapeLiteral(column.name)})`);
    return sql.raw(equalsText(column, value).toQuery().text);
  };
  const byKey = keys.map(
    (key) => sql`EXISTS (SELECT FROM ${sql.raw(table.sqlName)} parent WHERE ${and(...key.map(matches))})`,
  );
  return sql.join(byKey, sql` OR `);
}

/** Starts the grace period of a table's new requests. With `parent`, it notes which of their rows exist now. */
export async function admitDrains(store: Store, table: string, delayMs: number, parent?: ParentTable): Promise<void> {
  // A row that a policy hides must be an error, and not a row that has gone.
  if (parent) await store.execute(sql`SET LOCAL lock_timeout = '1s'; SET LOCAL row_security = off`);
  const grace = sql`greatest(delay, ${delayMs}::float8 * interval '1 millisecond')`;
  // A bulk job lists only rows that were there, and looks for each in its turn.
  const exists = parent && sql`(bulk IS NOT NULL OR ${requestedRowExists(parent)})`;
  const next = store
    .select({ id: drains.id })
    .from(drains)
    .where(and(isNew, eq(drains.table, table)))
    .orderBy(drains.id)
    .limit(2_000);
  await store
    .update(drains)
    .set({
      dueAt: sql`requested_at + CASE WHEN is_parent_gone THEN '0' ELSE ${grace} END`,
      mayBeGone: exists && sql`may_be_gone OR (NOT is_parent_gone AND ${exists})`,
      isParentGone: exists && sql`is_parent_gone OR NOT ${exists}`,
    })
    .where(sql`id = ANY (ARRAY(${next.for("update", { skipLocked: true })}))`);
}

/** The requests that name their row by `key` and have a delay, their own or the configured one. */
export function isDelayedBy(key: readonly Column[], delayMs: number): SQL {
  const names = sql`${sql.param(key.map(({ name }) => name))}::text[]`;
  const given = sql`coalesce(parent_key, bulk -> 'columns')`;
  return sql`NOT is_parent_gone AND ${given} ?& ${names} AND ${given} - ${names} IN ('{}', '[]') AND (delay > '0' OR ${delayMs > 0})`;
}

/** Gives how many there were. */
export async function refuseNewDrains(store: Store, table: string, error: StoredError, only?: SQL): Promise<number> {
  const result = await store
    .update(drains)
    .set({ ...ENDED, status: "refused", error })
    .where(and(isNew, eq(drains.table, table), only));
  return result.rowCount ?? 0;
}

export async function claimDrain(store: Store, id: bigint): Promise<DrainRecord | undefined> {
  const claimed = {
    status: "running",
    attempt: sql`attempt + 1`,
    // Looking whether the hooks have returned is no slice of the drain.
    slices: sql`slices + (waiting ->> 'reason' IS DISTINCT FROM 'hook')::int`,
    startedAt: sql`coalesce(started_at, now())`,
  } as const;
  return (
    await store
      .update(drains)
      .set(claimed)
      .where(and(eq(drains.id, id), WORK.drains.isRunnable))
      .returning()
  )[0];
}

/** Runs inside the batch. Says whether the batch may commit; with `completes`, the drain ends with it. */
export async function recordDrainBatch(
  tx: Store,
  claim: Claim,
  batch: BatchReport,
  completes: boolean,
  halfEmptied?: string | null,
): Promise<boolean> {
  const { rowCount } = await tx
    .update(drains)
    .set({
      ...afterBatch(batch),
      ...countedBatch(batch),
      isParentGone: batch.isParentGone,
      halfEmptied,
      ...(completes ? COMPLETED : {}),
    })
    .where(and(isHeld(drains, claim), sql`pgdrain.may_commit(NULL)`));
  await addToOutbox(tx, batch.deliveries, { drainId: claim.id });
  return rowCount === 1;
}

const COMPLETED = { ...ENDED, status: "completed", state: null, error: null, skippedByKey: {} } as const;

/** Says whether it did: a drain that still owes a hook some rows is not complete. */
export async function completeDrain(tx: Store, claim: Claim): Promise<boolean> {
  const { rowCount } = await tx
    .update(drains)
    .set(COMPLETED)
    .where(and(isHeld(drains, claim), owesNothing({ drainId: claim.id })));
  return rowCount === 1;
}

/** A drain that has changed rows is never `refused`. Gives the status, or undefined if it had ended already. */
export async function failDrain(
  tx: Store,
  id: bigint,
  { kind, code, message, skippedByKey }: DrainError & { skippedByKey?: Record<string, number> },
): Promise<DrainRecord["status"] | undefined> {
  const status = kind === "failed" ? "failed" : sql`CASE WHEN ${HAS_CHANGED_ROWS} THEN 'failed' ELSE 'refused' END`;
  const [ended] = await tx
    .update(drains)
    .set({ ...ENDED, status, error: { code, message }, isHalfDone: IS_HALF_DONE, skippedByKey })
    .where(and(eq(drains.id, id), isNull(drains.finishedAt)))
    .returning({ status: drains.status });
  return ended?.status;
}
