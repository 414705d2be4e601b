import type { Config } from "../config/schema.ts";
import type { Forecast } from "../drain/forecast/rate.ts";
import { sql } from "./drizzle.ts";
import { pausedScopes } from "./pauses.ts";
import { recordViews } from "./record-views.ts";
import { IS_STRANDED, IS_UNFINISHED } from "./records.ts";
import { latestRuns } from "./run-views.ts";
import { drains, type RunRecord } from "./schema.ts";
import type { Store } from "./store.ts";

/** The state of the whole queue. Times are seconds since 1970. */
export interface Backlog {
  /** By status: drains that are unfinished, failed or refused. */
  readonly drains: Record<string, number>;
  /** By reason: drains, runs and tasks that stand still without being paused. */
  readonly waiting: Record<string, number>;
  /** By kind: drains that are due and unpaused, and what is left of runs. */
  readonly due: Record<string, number>;
  /** The rate that `pg-drain throttle` has set. */
  readonly rowsPerSecond: number | null;
  /** The policies whose runs have only VACUUMs left in their phase. */
  readonly vacuuming: readonly string[];
  readonly partialDrains: number;
  readonly strandedDrains: number;
  readonly archiveBytes: number;
  readonly oldestDueAt: number | null;
  readonly lastProgressAt: number | null;
  readonly pendingHooks: number;
  readonly oldestHookAt: number | null;
  /** By policy: when a worker first registered its schedule. */
  readonly scheduledSince: Record<string, number>;
  readonly paused: readonly string[];
  /** By kind: of the drains and runs that are running. */
  readonly forecasts: Record<string, readonly Forecast[]>;
  readonly latestRuns: readonly RunRecord[];
  readonly latestFinishedRuns: readonly RunRecord[];
  readonly latestSuccesses: readonly RunRecord[];
}

/** Foreground work answers to whoever started it. */
const QUEUED_DRAINS = sql`(SELECT * FROM pgdrain.drains WHERE foreground IS NULL) drains`;

// Paused work keeps the note of its last wait, which no longer says why it stands still. So does work that a throttle
// held in its last slice, and that now only waits for its turn.
const WAITS = sql`
  SELECT waiting ->> 'reason' AS reason, count(*) FROM (
    SELECT waiting, NULL AS policy FROM ${QUEUED_DRAINS} WHERE status IN ('queued', 'running')
    UNION ALL SELECT waiting, policy FROM pgdrain.runs WHERE finished_at IS NULL AND foreground IS NULL
    UNION ALL SELECT tasks.waiting, policy FROM pgdrain.tasks JOIN pgdrain.runs ON runs.id = run_id) work
  WHERE waiting IS NOT NULL AND NOT EXISTS (SELECT FROM pgdrain.pauses WHERE scope IN ('*', policy))
    AND NOT (waiting ? 'isBetweenSlices' AND waiting ->> 'reason' NOT IN ('lock', 'stalled'))
  GROUP BY 1`;

const DUE_AT = sql`coalesce(due_at, requested_at + delay, requested_at)`;

const SCHEDULED_SINCE = sql`
  SELECT coalesce(json_object_agg(key, extract(epoch FROM created_on)), '{}') AS since FROM pgdrain_boss.schedule`;

const SUMMARY = sql`
  SELECT json_build_object(
    'drains', (SELECT coalesce(json_object_agg(status, count), '{}') FROM (
                 SELECT status, count(*) FROM ${QUEUED_DRAINS}
                 WHERE status IN ('queued', 'running', 'paused', 'failed', 'refused') GROUP BY 1) statuses),
    'waiting', (SELECT coalesce(json_object_agg(reason, count), '{}') FROM (${WAITS}) waits),
    'due', json_build_object(
             'drain', (SELECT count(*) FROM ${QUEUED_DRAINS} WHERE status IN ('queued', 'running') AND ${DUE_AT} <= now()),
             'retention', (SELECT count(*) FROM pgdrain.runs LEFT JOIN pgdrain.tasks ON run_id = runs.id WHERE finished_at IS NULL AND foreground IS NULL)),
    'archiveBytes', pg_total_relation_size('pgdrain.archive_rows'),
    'rowsPerSecond', (SELECT rows_per_second FROM pgdrain.throttle),
    'vacuuming', ARRAY(SELECT policy FROM pgdrain.tasks JOIN pgdrain.runs ON runs.id = run_id
                       GROUP BY 1 HAVING bool_and(task ? 'vacuum')),
    'partialDrains', (SELECT count(*) FROM ${QUEUED_DRAINS} WHERE is_half_done OR partial_rows <> '[]'),
    'strandedDrains', (SELECT count(*) FROM pgdrain.drains WHERE ${IS_STRANDED}),
    'oldestDueAt', (SELECT extract(epoch FROM min(${DUE_AT})) FROM ${QUEUED_DRAINS}
                    WHERE status IN ('queued', 'running') AND ${DUE_AT} <= now()),
    'lastProgressAt', extract(epoch FROM greatest(
                 (SELECT max(finished_at) FROM ${QUEUED_DRAINS} WHERE status = 'completed'),
                 (SELECT max(progress_at) FROM ${QUEUED_DRAINS} WHERE status IN ('queued', 'running', 'paused', 'failed')))),
    'pendingHooks', (SELECT count(*) FROM pgdrain.deliveries),
    'oldestHookAt', (SELECT extract(epoch FROM min(created_at)) FROM pgdrain.deliveries),
    'scheduledSince', (${SCHEDULED_SINCE})) AS summary`;

const MOST_FORECASTS = 1_000;

async function runningForecasts(store: Store, latest: readonly RunRecord[]): Promise<Backlog["forecasts"]> {
  const isRunning = sql`status = 'running' AND foreground IS NULL`;
  const running = await store.select().from(drains).where(isRunning).orderBy(drains.id).limit(MOST_FORECASTS);
  const views = await recordViews(store, [...running, ...latest.filter(({ status }) => status === "running")]);
  const all = views.map(({ progress }) => progress);
  return { drain: all.slice(0, running.length), retention: all.slice(running.length) };
}

/** A fixed number of queries, whatever the queue holds. */
export async function readBacklog(store: Store, policies: readonly string[]): Promise<Backlog> {
  const { rows } = await store.execute<{ summary: Backlog }>(SUMMARY);
  const latest = await latestRuns(store, policies, sql`(foreground IS NULL OR NOT ${IS_UNFINISHED})`);
  return {
    ...(rows[0]?.summary as Backlog),
    paused: await pausedScopes(store),
    forecasts: await runningForecasts(store, latest),
    latestRuns: latest,
    latestFinishedRuns: await latestRuns(store, policies, sql`NOT ${IS_UNFINISHED}`),
    latestSuccesses: await latestRuns(store, policies, sql`status = 'completed'`),
  };
}

export async function scheduledSince(store: Store): Promise<Backlog["scheduledSince"]> {
  return (await store.execute<{ since: Backlog["scheduledSince"] }>(SCHEDULED_SINCE)).rows[0]?.since ?? {};
}

/** The policies that have a schedule in the configuration, and none in the database. */
export function unscheduledPolicies({ retention }: Config, scheduled: Backlog["scheduledSince"]): string[] {
  return Object.keys(retention).filter((name) => retention[name]?.schedule && !Object.hasOwn(scheduled, name));
}
