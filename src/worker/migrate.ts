import type { Pool } from "pg";
import { rejectUnknownKeys, usageError } from "../errors.ts";
import { sql } from "../store/drizzle.ts";
import { isMigrated, migrateStore } from "../store/migrations.ts";
import { refusePublished } from "../store/publications.ts";
import { inTransaction, storeOn, takeLock } from "../store/store.ts";
import { WORK } from "../store/work.ts";
import { createBoss, PRUNE_QUEUE, TICK_QUEUE } from "./boss.ts";

const QUEUE_OPTIONS = {
  // Heartbeats detect a dead worker, so a job may take as long as pg-boss allows; a VACUUM cannot be sliced.
  heartbeatSeconds: 10,
  expireInSeconds: 23 * 3_600,
  // These retries are for crashes only. A failure is counted in the work's own row.
  retryLimit: 20,
  retryDelay: 0,
  deleteAfterSeconds: 3_600,
};

export interface MigrateOptions {
  /** Publications that may carry our tables, because their subscribers have them or need none. */
  readonly allowPublications?: readonly string[];
}

/** Installs or upgrades both of our schemas. Several may run at once. The pool needs two connections. */
export async function migrate(pool: Pool, options: MigrateOptions = {}): Promise<void> {
  rejectUnknownKeys(options, ["allowPublications"], "migrate()'s options");
  if (pool.options.max < 2) throw usageError("invalid_connection", "migrate needs a pool of two connections or more.");
  const store = storeOn(pool);
  // A transaction's lock, held on a connection of its own, works through a pooler too.
  await inTransaction(store, async (lock) => {
    await lock.execute(
      sql`SET LOCAL idle_in_transaction_session_timeout = 0; SET LOCAL search_path = pg_catalog, pg_temp`,
    );
    await takeLock(lock, "migrate");
    if (!(await isMigrated(store))) await refusePublished(lock, [options.allowPublications ?? []].flat());
    await inTransaction(store, (tx) => migrateStore(tx));

    const boss = createBoss(store, { supervise: false, schedule: false, registerInstance: false });
    boss.on("error", () => {});
    try {
      await boss.start();
      for (const queue of [...Object.values(WORK).map((source) => source.queue), TICK_QUEUE, PRUNE_QUEUE]) {
        // One job for each singleton key, whether queued or active. createQueue ignores new options for an old queue.
        await boss.createQueue(queue, { policy: "exclusive", ...QUEUE_OPTIONS });
        await boss.updateQueue(queue, QUEUE_OPTIONS);
      }
    } finally {
      await boss.stop();
    }
  });
}
