import { type DrainView, drainViews } from "./drain-views.ts";
import { sql } from "./drizzle.ts";
import { liveRate } from "./live-rate.ts";
import { EVERYTHING, pausesInForce } from "./pauses.ts";
import { DRAIN_COLUMNS, hasStatus, IS_STRANDED, IS_UNFINISHED, RUN_COLUMNS } from "./records.ts";
import { type RestoreView, unfinishedRestores } from "./restores.ts";
import { type RunView, runViews } from "./run-views.ts";
import { IS_OUR_SCHEMAS } from "./runs.ts";
import { drains, type Pause, runs } from "./schema.ts";
import { type Store, selectValues } from "./store.ts";

/** In the order in which they are listed. */
const OPEN_STATUSES = ["running", "failed", "refused", "paused", "queued"] as const;
/** Of each status, so that many of one hide none of another. */
const MOST_DRAINS = 25;

/** All that runs, waits, is paused or has failed, and the refused requests whose rows are still there. */
export interface Status {
  /** The oldest few of each status. `drainCounts` has them all. */
  readonly drains: readonly DrainView[];
  readonly drainCounts: Record<(typeof OPEN_STATUSES)[number], number>;
  /** Each policy's latest run, if it is unfinished or has failed. */
  readonly runs: readonly RunView[];
  readonly restores: readonly RestoreView[];
  readonly workers: number;
  readonly pendingHookCalls: number;
  readonly paused: { readonly all: boolean; readonly policies: readonly string[] };
  /** The same, each with its reason and its end. */
  readonly pauses: readonly Pause[];
  /** The rate that `pg-drain throttle` has set. */
  readonly throttle: { readonly rowsPerSecond: number | null };
}

const STATUSES = sql`unnest(${sql.param(OPEN_STATUSES)}::text[]) wanted`;

const IS_WANTED = sql`${hasStatus(sql`wanted`)} AND (status <> 'refused' OR ${IS_STRANDED})`;

const SHOWN_DRAINS = sql`
  SELECT id FROM ${STATUSES}, LATERAL (SELECT id FROM pgdrain.drains WHERE ${IS_WANTED} ORDER BY id LIMIT ${MOST_DRAINS}) oldest`;

// A policy's latest run is never pruned, so the failure of one that has been removed must drop out by itself.
const SHOWN_RUNS = sql`
  SELECT id FROM (SELECT DISTINCT ON (policy) * FROM pgdrain.runs WHERE ${IS_OUR_SCHEMAS} ORDER BY policy DESC, finished_at DESC, id DESC) latest
  WHERE ${hasStatus("failed")} AND (coalesce(finished_at, alive_until) > now() - interval '7 days'
    OR EXISTS (SELECT FROM pgdrain.workers WHERE alive_until > now() AND policies ? policy))
  UNION SELECT id FROM pgdrain.runs WHERE ${IS_UNFINISHED}`;

const COUNTS = {
  drainCounts: sql<Status["drainCounts"]>`(
    SELECT json_object_agg(wanted, (SELECT count(*) FROM pgdrain.drains WHERE ${IS_WANTED})) FROM ${STATUSES})`,
  workers: sql<number>`(SELECT count(*)::int FROM pgdrain.workers WHERE alive_until > now())`,
  pendingHookCalls: sql<number>`(SELECT count(*)::int FROM pgdrain.deliveries)`,
};

export async function readPauses(store: Store): Promise<Pick<Status, "paused" | "pauses">> {
  const pauses = await pausesInForce(store);
  const policies = pauses.map(({ scope }) => scope).filter((scope) => scope !== EVERYTHING);
  return { paused: { all: policies.length < pauses.length, policies }, pauses };
}

/** A fixed number of queries, whatever the queue holds. */
export async function readStatus(store: Store): Promise<Status> {
  const drainRecords = await store
    .select(DRAIN_COLUMNS)
    .from(drains)
    .where(sql`id IN (${SHOWN_DRAINS})`)
    .orderBy(drains.id);
  const runRecords = await store
    .select(RUN_COLUMNS)
    .from(runs)
    .where(sql`id IN (${SHOWN_RUNS})`)
    .orderBy(runs.policy, runs.id);
  const views = await drainViews(store, drainRecords);
  return {
    drains: OPEN_STATUSES.flatMap((wanted) => views.filter(({ status }) => status === wanted)),
    runs: await runViews(store, runRecords),
    restores: await unfinishedRestores(store),
    ...(await selectValues(store, COUNTS)),
    ...(await readPauses(store)),
    throttle: { rowsPerSecond: (await liveRate(store))?.rowsPerSecond ?? null },
  };
}
