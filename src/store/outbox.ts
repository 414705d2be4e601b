import type { Owner } from "../archive/archives.ts";
import type { HookCall } from "../drain/types.ts";
import { and, getTableColumns, inArray, isNull, lte, or, type SQL, sql } from "./drizzle.ts";
import { addedTally } from "./records.ts";
import { deliveries, drains, type OutboxRecord, runs } from "./schema.ts";
import type { Store } from "./store.ts";
import { claim, WORK } from "./work.ts";

/** How long workers leave a foreground run's deliveries to that run. */
const FOREGROUND_LEASE = sql`now() + interval '2 minutes'`;

/** Foreground work makes its own calls, and is their owner only where it has a record. */
export async function addToOutbox(
  tx: Store,
  owed: readonly HookCall[],
  owner?: Owner,
  isForeground = false,
): Promise<bigint[]> {
  if (owed.length === 0) return [];
  const values = owed.map((delivery) => ({
    ...delivery,
    ...(owner && { [`${owner.kind}Id`]: BigInt(owner.id) }),
    ...(isForeground && { dueAt: FOREGROUND_LEASE }),
  }));
  return (await tx.insert(deliveries).values(values).returning({ id: deliveries.id })).map(({ id }) => id);
}

export function owesNothing(kind: Owner["kind"], id: bigint): SQL {
  return sql`NOT EXISTS (SELECT FROM pgdrain.deliveries WHERE hook IS NOT NULL AND ${sql.raw(kind)}_id = ${id})`;
}

export function claimHookCall(store: Store, id: bigint): Promise<OutboxRecord | undefined> {
  return claim(store, WORK.deliveries, id, getTableColumns(deliveries));
}

/** One of `own`, or else one that an earlier foreground run left behind for one of `hooks`. */
export async function nextForegroundCall(
  store: Store,
  own: readonly bigint[],
  hooks: string[],
  seesRecords: boolean,
): Promise<OutboxRecord | undefined> {
  const isOwnerless = and(isNull(deliveries.drainId), isNull(deliveries.runId));
  const isRecorded = sql`coalesce((SELECT foreground FROM pgdrain.drains WHERE drains.id = drain_id),
    (SELECT foreground FROM pgdrain.runs WHERE runs.id = run_id)) IS NOT NULL`;
  const isForeground = or(isOwnerless, seesRecords ? isRecorded : undefined);
  const isWanted = or(
    inArray(deliveries.id, [...own]),
    and(lte(deliveries.dueAt, sql`now()`), inArray(deliveries.hook, hooks)),
  );
  return (await store.select().from(deliveries).where(and(isForeground, isWanted)).orderBy(deliveries.id).limit(1))[0];
}

export async function releaseHookCalls(store: Store, ids: readonly bigint[]): Promise<void> {
  await store
    .update(deliveries)
    .set({ dueAt: sql`now()` })
    .where(inArray(deliveries.id, [...ids]));
}

/** Has a drain's failed calls made now. A new id frees each from the job that is sitting out its backoff. */
export async function restartHookCalls(tx: Store, drainId: bigint): Promise<void> {
  await tx.execute(sql`
    UPDATE pgdrain.deliveries SET id = DEFAULT, dispatched = false, failures = 0, waiting = NULL
    WHERE drain_id = ${drainId} AND failures > 0`);
}

/** For a call that has returned, which goes on its owner's receipt. */
export async function removeHookCall(store: Store, { id, hook, rows, drainId, runId }: OutboxRecord): Promise<void> {
  const remove = sql`DELETE FROM pgdrain.deliveries WHERE id = ${id}`;
  const hookRows = addedTally("hook_rows", { [hook === null ? "onFinished" : `afterDelete ${hook}`]: rows.length });
  const count = sql`
    WITH gone AS (${remove} RETURNING id)
    UPDATE ${drainId ? drains : runs} SET hook_rows = ${hookRows} WHERE id = ${drainId ?? runId} AND EXISTS (TABLE gone)`;
  await store.execute((drainId ?? runId) ? count : remove);
}

/** Takes note of drains that have ended, however they did, and with `hasHook` owes each a call of onFinished. */
export async function announceFinished(store: Store, hasHook: boolean): Promise<string[]> {
  const { rows } = await store.execute<{ id: string }>(sql`
    WITH ended AS (
      UPDATE pgdrain.drains SET announced = true WHERE id = ANY (ARRAY(
        SELECT id FROM pgdrain.drains WHERE finished_at IS NOT NULL AND NOT announced LIMIT 1000 FOR UPDATE SKIP LOCKED))
      RETURNING id),
    owed AS (INSERT INTO pgdrain.deliveries (drain_id) SELECT id FROM ended WHERE ${hasHook})
    SELECT id::text FROM ended`);
  return rows.map(({ id }) => id);
}
