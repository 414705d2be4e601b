import type { RestorePlan } from "../archive/check.ts";
import type { RestoreResult } from "../archive/outcome.ts";
import { type RestoreOptions, restore } from "../archive/restore.ts";
import { toDrainError } from "../db/errors.ts";
import { labelled } from "../db/label.ts";
import type { Engine } from "../drain/engine.ts";
import { archives } from "../store/archive-schema.ts";
import { inArray, sql } from "../store/drizzle.ts";
import { rateLedger } from "../store/live-rate.ts";
import { storedError } from "../store/records.ts";
import { storeOn } from "../store/store.ts";
import { aliveUntil, Lease, thisProcess } from "./lease.ts";

/** Restores under the shared rate. Each archive has the record: who restores it, and whether they still do. */
export async function restoreInForeground(
  engine: Engine,
  plan: RestorePlan,
  options: RestoreOptions = {},
): Promise<RestoreResult> {
  const store = storeOn(engine.db.source);
  engine.throttle.heed(rateLedger(store));
  const ids = plan.archives.map(({ archiveId }) => BigInt(archiveId));
  const isOwn = inArray(archives.id, ids);
  const start = JSON.stringify({ foreground: thisProcess(), error: null });
  const more = sql`jsonb_build_object('requestedBy', session_user, 'startedAt', now(),
    'rows', (SELECT coalesce(sum(row_count), 0) FROM pgdrain.archive_rows WHERE archive_id = archives.id))`;
  await store
    .update(archives)
    .set({ aliveUntil: aliveUntil(engine), restore: sql`coalesce(restore, '{}') || ${start}::jsonb || ${more}` })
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
      await storeOn(client)
        .update(archives)
        .set({ aliveUntil: aliveUntil(engine) })
        .where(isOwn);
      await options.beforeCommit?.(client);
    },
  };
  const label = `${plan.archives[0]?.kind}-${plan.archives[0]?.id}`;
  let error: string | null = null;
  try {
    return await labelled({ restore: label }, () => restore(engine, plan, recorded));
  } catch (cause) {
    error = JSON.stringify(storedError(toDrainError(cause)));
    throw cause;
  } finally {
    await lease.end();
    const restore = sql`restore || jsonb_build_object('error', ${error}::jsonb)`;
    await store
      .update(archives)
      .set({ aliveUntil: null, waiting: null, restore })
      .where(isOwn)
      .catch(() => {});
    await engine.throttle.settle().catch(() => {});
  }
}
