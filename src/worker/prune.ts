import type { Pool } from "pg";
import { pruneArchives } from "../archive/archives.ts";
import { type Config, parseConfig } from "../config/schema.ts";
import { toDrainError } from "../db/errors.ts";
import { Engine } from "../drain/engine.ts";
import { runPolicy } from "../retention/run.ts";
import { sql } from "../store/drizzle.ts";
import { pruneProgress } from "../store/progress.ts";
import { closeLost, STRANDED } from "../store/records.ts";
import { drains, runs } from "../store/schema.ts";
import { storeOn } from "../store/store.ts";
import { pause } from "../timers.ts";
import type { WorkerContext } from "./context.ts";

const NEWER_RUN = `SELECT FROM pgdrain.runs newer
  WHERE newer.policy = runs.policy AND runs.table_schema IN ('', newer.table_schema)
    AND (newer.finished_at, newer.id) > (runs.finished_at, runs.id)`;

/** An archive needs its record for as long as it can be restored. */
function hasNoArchive(owner: "drain" | "run"): string {
  return `NOT EXISTS (SELECT FROM pgdrain.archives WHERE ${owner}_id = ${owner}s.id AND archives.status IN ('kept', 'restoring'))`;
}

/** Waits for the throttle between two batches. */
export function pruneExpiredArchives({ db, throttle }: Engine, signal: AbortSignal): Promise<void> {
  return pruneArchives(db, async () => {
    for (let wait = await throttle.check(); wait && !signal.aborted; wait = await throttle.check()) {
      // The next round starts again, so nothing has to wait for a window to open.
      if (wait.reason !== "rate") return false;
      await pause(wait.retryInMs, signal);
    }
    return !signal.aborted;
  });
}

/** Deletes finished records by retention policies of our own. A failed or stranded drain of the queue stays until it is retried or cancelled. */
export async function pruneRecords(pool: Pool, { keepRecords, throttle }: Config, signal?: AbortSignal): Promise<void> {
  const common = { column: "finished_at", olderThan: `${keepRecords} ms`, vacuum: false };
  const retention = {
    drains: {
      ...common,
      table: "pgdrain.drains",
      where: `(status <> 'failed' OR foreground IS NOT NULL) AND NOT ${STRANDED} AND announced AND NOT EXISTS (SELECT FROM pgdrain.deliveries WHERE drain_id = drains.id) AND ${hasNoArchive("drain")}`,
    },
    // A policy's latest run and latest success feed its metrics.
    runs: {
      ...common,
      table: "pgdrain.runs",
      where: `EXISTS (${NEWER_RUN} AND (newer.status = 'completed' OR runs.status <> 'completed')) AND ${hasNoArchive("run")}`,
    },
  };
  // With the default throttle it would wait for ever for a standby that the user has excluded.
  const { replicaLag, ignoreReplicas, logicalReplicas } = throttle;
  const own = parseConfig({ retention });
  const engine = new Engine(pool, {
    ...own,
    throttle: { ...own.throttle, replicaLag, ignoreReplicas, logicalReplicas },
  });
  const store = storeOn(pool);
  const isAbandoned = sql`alive_until < now() - make_interval(secs => ${keepRecords / 1000})`;
  await closeLost(store, drains, sql`${isAbandoned} AND ${sql.raw(hasNoArchive("drain"))}`);
  await closeLost(store, runs, isAbandoned);
  for (const policy of Object.keys(retention)) {
    const { error } = await runPolicy(engine, policy, { signal });
    if (error) throw error;
  }
  await pruneProgress(store);
}

/** Expired archives first, since each keeps its record. */
export async function prune({ store, engine, logger, stopping }: WorkerContext): Promise<void> {
  try {
    await pruneExpiredArchives(engine, stopping);
    await pruneRecords(store.$client as Pool, engine.config, stopping);
  } catch (cause) {
    const error = toDrainError(cause);
    if (!stopping.aborted) logger.error({ code: error.code }, `cannot prune records: ${error.message}`);
    throw error;
  }
}
