import type { Archive } from "../archive/archives.ts";
import type { Restored } from "../archive/replay.ts";
import { type RestoreOptions, restore } from "../archive/restore.ts";
import { toDrainError } from "../db/errors.ts";
import type { Engine } from "../drain/engine.ts";
import { archives } from "../store/archive-schema.ts";
import { eq, sql } from "../store/drizzle.ts";
import { rateLedger } from "../store/live-rate.ts";
import { storedError } from "../store/runs.ts";
import { storeOn } from "../store/store.ts";
import { aliveUntil, Lease, thisProcess } from "./lease.ts";

/** Restores under the shared rate. The archive has the record: who restores it, and whether they still do. */
export async function restoreInForeground(
  engine: Engine,
  archive: Archive,
  options: RestoreOptions,
): Promise<Restored> {
  const store = storeOn(engine.db.source);
  engine.throttle.heed(rateLedger(store));
  const isIt = eq(archives.id, BigInt(archive.archiveId));
  const start = JSON.stringify({ foreground: thisProcess(), rows: archive.rows, error: null });
  const who = sql`jsonb_build_object('requestedBy', session_user, 'startedAt', now())`;
  await store
    .update(archives)
    .set({ aliveUntil: aliveUntil(engine), restore: sql`coalesce(restore, '{}') || ${start}::jsonb || ${who}` })
    .where(isIt);

  const lease = new Lease(engine, archives, isIt);
  let error: string | null = null;
  try {
    return await restore(engine, archive, {
      ...options,
      onWait(wait) {
        lease.waits(wait);
        return options.onWait?.(wait);
      },
      // A batch holds the archive's row, which the heartbeat then passes over.
      async beforeCommit(client) {
        await storeOn(client)
          .update(archives)
          .set({ aliveUntil: aliveUntil(engine) })
          .where(isIt);
        await options.beforeCommit?.(client);
      },
    });
  } catch (cause) {
    error = JSON.stringify(storedError(toDrainError(cause)));
    throw cause;
  } finally {
    await lease.end();
    const restore = sql`restore || jsonb_build_object('error', ${error}::jsonb)`;
    await store
      .update(archives)
      .set({ aliveUntil: null, waiting: null, restore })
      .where(isIt)
      .catch(() => {});
    await engine.throttle.settle().catch(() => {});
  }
}
