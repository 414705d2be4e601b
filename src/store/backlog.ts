import { sql } from "drizzle-orm";
import { pausedScopes } from "./brakes.ts";
import { latestRuns } from "./run-views.ts";
import type { RunRecord } from "./schema.ts";
import { inTransaction, type Store } from "./store.ts";

/** The state of the whole queue. Times are seconds since 1970. */
export interface Backlog {
  /** Drains that are unfinished, failed or refused. */
  readonly drains: readonly { status: string; reason: string | null; count: number }[];
  readonly partialDrains: number;
  readonly oldestDueAt: number | null;
  readonly lastProgressAt: number | null;
  readonly waitingTasks: Record<string, number> | null;
  readonly pendingHooks: number;
  readonly oldestHookAt: number | null;
  readonly paused: readonly string[];
  readonly latestRuns: readonly RunRecord[];
  readonly latestFinishedRuns: readonly RunRecord[];
  readonly latestSuccesses: readonly RunRecord[];
}

const SUMMARY = sql`
  SELECT json_build_object(
    'drains', ARRAY(SELECT json_build_object('status', status, 'reason', waiting ->> 'reason', 'count', count(*)) FROM pgdrain.drains
                    WHERE status IN ('queued', 'running', 'paused', 'failed', 'refused') GROUP BY status, waiting ->> 'reason'),
    'partialDrains', (SELECT count(*) FROM pgdrain.drains WHERE is_half_done OR partial_rows <> '[]'),
    'oldestDueAt', (SELECT extract(epoch FROM min(coalesce(due_at, requested_at))) FROM pgdrain.drains
                    WHERE status IN ('queued', 'running') AND coalesce(due_at, requested_at) <= now()),
    'lastProgressAt', extract(epoch FROM greatest(
                    (SELECT max(finished_at) FROM pgdrain.drains),
                    (SELECT max(progress_at) FROM pgdrain.drains WHERE status IN ('queued', 'running')))),
    'waitingTasks', (SELECT json_object_agg(reason, count) FROM (
                    SELECT waiting ->> 'reason' AS reason, count(*) FROM pgdrain.tasks WHERE waiting IS NOT NULL GROUP BY 1) waits),
    'pendingHooks', (SELECT count(*) FROM pgdrain.deliveries),
    'oldestHookAt', (SELECT extract(epoch FROM min(created_at)) FROM pgdrain.deliveries)) AS summary`;

/** A fixed number of queries, whatever the queue holds. */
export function readBacklog(store: Store, policies: readonly string[], timeoutMs: number): Promise<Backlog> {
  return inTransaction(store, async (tx) => {
    await tx.execute(sql`SELECT set_config('statement_timeout', ${String(timeoutMs)}, true)`);
    const { rows } = await tx.execute<{ summary: Backlog }>(SUMMARY);
    return {
      ...(rows[0]?.summary as Backlog),
      paused: await pausedScopes(tx),
      latestRuns: await latestRuns(tx, policies),
      latestFinishedRuns: await latestRuns(tx, policies, sql`finished_at IS NOT NULL`),
      latestSuccesses: await latestRuns(tx, policies, sql`status = 'completed'`),
    };
  });
}
