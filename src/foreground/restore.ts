import type { RestorePlan } from "../archive/check.ts";
import type { RestoreResult } from "../archive/restore/outcome.ts";
import { type RestoreOptions, restore } from "../archive/restore.ts";
import { toDrainError } from "../db/errors.ts";
import { labelled } from "../db/label.ts";
import type { Engine } from "../drain/engine.ts";
import { archives } from "../store/archive-schema.ts";
import { and, inArray, type SQL, sql } from "../store/drizzle.ts";
import { rateLedger } from "../store/live-rate.ts";
import { outcomeOf } from "../store/records.ts";
import { storeOn } from "../store/store.ts";
import { aliveUntil, Lease, thisProcess } from "./lease.ts";

const recording = (fields: object): SQL => sql`coalesce(restore, '{}') || ${JSON.stringify(fields)}::jsonb`;

/** Restores under the shared rate. Each archive holds the record, which its last batch completes. */
export async function restoreInForeground(
  engine: Engine,
  plan: RestorePlan,
  options: RestoreOptions = {},
): Promise<RestoreResult> {
  const store = storeOn(engine.db.source);
  engine.throttle.heed(rateLedger(store));
  const ids = plan.archives.map(({ archiveId }) => BigInt(archiveId));
  const isOwn = inArray(archives.id, ids);
  const underWay = recording({ status: "running", foreground: thisProcess(), finishedAt: null, error: null });
  const opened = sql`${underWay} || jsonb_build_object('requestedBy', session_user, 'startedAt', now(),
    'rows', (SELECT coalesce(sum(row_count), 0) FROM pgdrain.archive_rows WHERE archive_id = archives.id))`;
  const held = { aliveUntil: aliveUntil(engine), restore: underWay };
  await store
    .update(archives)
    .set({ ...held, restore: opened })
    .where(isOwn);

  const lease = new Lease(engine, archives, isOwn);
  const recorded: RestoreOptions = {
    ...options,
    onWait(wait) {
      lease.waits(wait);
      return options.onWait?.(wait);
    },
    // A batch holds the archives' rows, which the heartbeat then passes over.
    async beforeCommit(client) {
      await storeOn(client).update(archives).set(held).where(isOwn);
      await options.beforeCommit?.(client);
    },
  };
  const label = `${plan.archives[0]?.kind}-${plan.archives[0]?.id}`;
  try {
    return await labelled({ restore: label }, () => restore(engine, plan, recorded));
  } catch (error) {
    // If this cannot be written, the record says that its process was lost.
    const ended = sql`${recording(outcomeOf(toDrainError(error)))} || jsonb_build_object('finishedAt', clock_timestamp())`;
    const isRunning = and(isOwn, sql`restore ->> 'status' = 'running'`);
    await store
      .update(archives)
      .set({ restore: ended })
      .where(isRunning)
      .catch(() => {});
    throw error;
  } finally {
    await lease.end();
    await engine.throttle.settle().catch(() => {});
  }
}
