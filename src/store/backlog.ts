import type { Config } from "../config/schema.ts";
import type { Forecast } from "../drain/forecast/rate.ts";
import { type SQL, sql } from "./drizzle.ts";
import { pausedScopes } from "./pauses.ts";
import { recordViews } from "./record-views.ts";
import { IS_STRANDED, IS_UNFINISHED } from "./records.ts";
import { latestRuns } from "./run-views.ts";
import { drains, type RunRecord } from "./schema.ts";
import { type Selected, type Store, selectValues } from "./store.ts";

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

const DUE_DRAINS = sql`${QUEUED_DRAINS} WHERE status IN ('queued', 'running') AND ${DUE_AT} <= now()`;

type Numbers = Record<string, number>;
const countOf = (rows: SQL): SQL<number> => sql`(SELECT count(*)::int FROM ${rows})`;
/** From a query for a name and a number. */
const byName = (query: SQL): SQL<Numbers> =>
  sql`(SELECT coalesce(json_object_agg(name, n), '{}') FROM (${query}) found (name, n))`;
/** Seconds since 1970, and 0 for none. */
const timestampOf = (time: SQL): SQL<number> => sql`coalesce(extract(epoch FROM (${time})), 0)::float8`;

/** By policy: when a worker first registered its schedule. */
const SCHEDULED_SINCE = byName(sql`SELECT key, extract(epoch FROM created_on) FROM pgdrain_boss.schedule`);

const SUMMARY = {
  drains: byName(sql`
    SELECT status, count(*) FROM ${QUEUED_DRAINS} WHERE status IN ('queued', 'running', 'paused', 'failed', 'refused') GROUP BY 1`),
  waiting: byName(WAITS),
  dueDrains: countOf(DUE_DRAINS),
  runJobs: countOf(
    sql`pgdrain.runs LEFT JOIN pgdrain.tasks ON run_id = runs.id WHERE finished_at IS NULL AND foreground IS NULL`,
  ),
  archiveBytes: sql<number>`pg_total_relation_size('pgdrain.archive_rows')::float8`,
  rowsPerSecond: sql<number>`coalesce((SELECT rows_per_second FROM pgdrain.throttle), 0)`,
  /** The policies whose runs have only VACUUMs left in their phase. */
  vacuuming: sql<string[]>`ARRAY(
    SELECT policy FROM pgdrain.tasks JOIN pgdrain.runs ON runs.id = run_id GROUP BY 1 HAVING bool_and(task ? 'vacuum'))`,
  partialDrains: countOf(sql`${QUEUED_DRAINS} WHERE is_half_done OR partial_rows <> '[]'`),
  strandedDrains: countOf(sql`pgdrain.drains WHERE ${IS_STRANDED}`),
  oldestDueAt: timestampOf(sql`SELECT min(${DUE_AT}) FROM ${DUE_DRAINS}`),
  lastProgressAt: timestampOf(sql`greatest(
    (SELECT max(finished_at) FROM ${QUEUED_DRAINS} WHERE status = 'completed'),
    (SELECT max(progress_at) FROM ${QUEUED_DRAINS} WHERE status IN ('queued', 'running', 'paused', 'failed')))`),
  pendingHooks: countOf(sql`pgdrain.deliveries`),
  oldestHookAt: timestampOf(sql`SELECT min(created_at) FROM pgdrain.deliveries`),
  scheduledSince: SCHEDULED_SINCE,
};

/** The state of the whole queue. */
export interface Backlog extends Selected<typeof SUMMARY> {
  readonly paused: readonly string[];
  /** By kind: of the drains and runs that are running. */
  readonly forecasts: Record<string, readonly Forecast[]>;
  readonly latestRuns: readonly RunRecord[];
  readonly latestFinishedRuns: readonly RunRecord[];
  readonly latestSuccesses: readonly RunRecord[];
}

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
  const latest = await latestRuns(store, policies, sql`(foreground IS NULL OR NOT ${IS_UNFINISHED})`);
  return {
    ...(await selectValues(store, SUMMARY)),
    paused: await pausedScopes(store),
    forecasts: await runningForecasts(store, latest),
    latestRuns: latest,
    latestFinishedRuns: await latestRuns(store, policies, sql`NOT ${IS_UNFINISHED}`),
    latestSuccesses: await latestRuns(store, policies, sql`status = 'completed'`),
  };
}

export async function scheduledSince(store: Store): Promise<Numbers> {
  return (await selectValues(store, { since: SCHEDULED_SINCE })).since;
}

/** The policies that have a schedule in the configuration, and none in the database. */
export function unscheduledPolicies({ retention }: Config, scheduled: Numbers): string[] {
  return Object.keys(retention).filter((name) => retention[name]?.schedule && !Object.hasOwn(scheduled, name));
}
