import { sql } from "./drizzle.ts";
import { pausedScopes } from "./pauses.ts";
import { latestRuns } from "./run-views.ts";
import type { RunRecord } from "./schema.ts";
import type { Store } from "./store.ts";

/** The state of the whole queue. Times are seconds since 1970. */
export interface Backlog {
  /** By status: drains that are unfinished, failed or refused. */
  readonly drains: Record<string, number>;
  /** By reason: drains, runs and tasks that stand still without being paused. */
  readonly waiting: Record<string, number>;
  readonly partialDrains: number;
  readonly oldestDueAt: number | null;
  readonly lastProgressAt: number | null;
  readonly pendingHooks: number;
  readonly oldestHookAt: number | null;
  /** By policy: when a worker first registered its schedule. */
  readonly scheduledSince: Record<string, number>;
  readonly paused: readonly string[];
  readonly latestRuns: readonly RunRecord[];
  readonly latestFinishedRuns: readonly RunRecord[];
  readonly latestSuccesses: readonly RunRecord[];
}

// Paused work keeps the note of its last wait, which no longer says why it stands still.
const WAITS = sql`
  SELECT waiting ->> 'reason' AS reason, count(*) FROM (
    SELECT waiting, NULL AS policy FROM pgdrain.drains WHERE status IN ('queued', 'running')
    UNION ALL SELECT waiting, policy FROM pgdrain.runs WHERE finished_at IS NULL
    UNION ALL SELECT tasks.waiting, policy FROM pgdrain.tasks JOIN pgdrain.runs ON runs.id = run_id) work
  WHERE waiting IS NOT NULL AND NOT EXISTS (SELECT FROM pgdrain.pauses WHERE scope IN ('*', policy))
  GROUP BY 1`;

const DUE_AT = sql`coalesce(due_at, requested_at + delay, requested_at)`;

const SUMMARY = sql`
  SELECT json_build_object(
    'drains', (SELECT coalesce(json_object_agg(status, count), '{}') FROM (
                 SELECT status, count(*) FROM pgdrain.drains
                 WHERE status IN ('queued', 'running', 'paused', 'failed', 'refused') GROUP BY 1) statuses),
    'waiting', (SELECT coalesce(json_object_agg(reason, count), '{}') FROM (${WAITS}) waits),
    'partialDrains', (SELECT count(*) FROM pgdrain.drains WHERE is_half_done OR partial_rows <> '[]'),
    'oldestDueAt', (SELECT extract(epoch FROM min(${DUE_AT})) FROM pgdrain.drains
                    WHERE status IN ('queued', 'running') AND ${DUE_AT} <= now()),
    'lastProgressAt', extract(epoch FROM greatest(
                 (SELECT max(finished_at) FROM pgdrain.drains WHERE status = 'completed'),
                 (SELECT max(progress_at) FROM pgdrain.drains WHERE status IN ('queued', 'running', 'paused', 'failed')))),
    'pendingHooks', (SELECT count(*) FROM pgdrain.deliveries),
    'oldestHookAt', (SELECT extract(epoch FROM min(created_at)) FROM pgdrain.deliveries),
    'scheduledSince', (SELECT coalesce(json_object_agg(key, extract(epoch FROM created_on)), '{}')
                       FROM pgdrain_boss.schedule)) AS summary`;

/** A fixed number of queries, whatever the queue holds. */
export async function readBacklog(store: Store, policies: readonly string[]): Promise<Backlog> {
  const { rows } = await store.execute<{ summary: Backlog }>(SUMMARY);
  return {
    ...(rows[0]?.summary as Backlog),
    paused: await pausedScopes(store),
    latestRuns: await latestRuns(store, policies),
    latestFinishedRuns: await latestRuns(store, policies, sql`finished_at IS NOT NULL`),
    latestSuccesses: await latestRuns(store, policies, sql`status = 'completed'`),
  };
}
