import type { Connection } from "../db/connection.ts";
import { type Label, labelled } from "../db/label.ts";
import { type Done, estimateWork, nextEstimateInMs, type Workload } from "../drain/forecast/estimate.ts";
import { bulkWorkload, drainWorkload } from "../drain/forecast/workloads.ts";
import { tallyOf } from "../retention/tally.ts";
import { runWorkload } from "../retention/workload.ts";
import { storedKeys } from "../store/bulk.ts";
import { measuredDrain } from "../store/drain-views.ts";
import { findDrain } from "../store/drains.ts";
import { eq, type SQL, sql } from "../store/drizzle.ts";
import {
  type Measured,
  type Reading,
  readProgress,
  saveEstimate,
  saveSamples,
  takeDueEstimate,
} from "../store/progress.ts";
import { measuredRun } from "../store/run-views.ts";
import { historyOf } from "../store/runs.ts";
import { type DrainRecord, drains, type RunRecord, runs } from "../store/schema.ts";
import { RUN_COLUMNS } from "../store/standing.ts";
import { storeOn } from "../store/store.ts";
import { pause } from "../timers.ts";
import type { WorkerContext } from "./context.ts";
import { definitionIn } from "./retention-work.ts";

/** An early estimate is the cheapest: a later one first steps over the index entries of all the rows that have gone. */
export const FIRST_FORECAST_MS = 250;
const FORECAST_MS = 2_000;
const MOST_AT_ONCE = 50;

interface Subject extends Measured {
  readonly label: Label;
  /** Absent if this worker cannot estimate it. */
  readonly workload?: Workload;
  readDone(tx: Connection): Promise<Done>;
}

function drainSubject({ engine }: WorkerContext, drain: DrainRecord): Subject {
  const { id, table, key, bulk } = drain;
  const schema = engine.knownSchema({ table: [table] });
  const workload = (): Workload | undefined => {
    // Whatever row has the key of a parent that has gone is another one.
    if (!schema || drain.isParentGone) return undefined;
    if (bulk) return bulkWorkload(schema, (tx) => ({ table, keys: storedKeys(storeOn(tx.client), id, bulk) }));
    return drainWorkload(schema, key ?? {});
  };
  return {
    ...measuredDrain(drain),
    label: { drain: id, table },
    workload: workload(),
    readDone: (tx) => findDrain(storeOn(tx.client), id),
  };
}

function runSubject({ engine }: WorkerContext, run: RunRecord): Subject {
  const { id, policy, frozen, definition } = run;
  const isOurs = definitionIn(engine.config, policy) === definition;
  return {
    ...measuredRun(run),
    label: { run: id, policy },
    workload: isOurs && frozen ? runWorkload(engine, policy, frozen.cutoff) : undefined,
    async readDone(tx): Promise<Done> {
      const [now = run] = await storeOn(tx.client).select(RUN_COLUMNS).from(runs).where(eq(runs.id, id));
      return tallyOf(historyOf(now));
    },
  };
}

/** Work that has only just begun may be over in a moment, and is not worth a statement. */
async function runningWork(context: WorkerContext): Promise<Subject[]> {
  const { store } = context;
  const isUnderWay = sql`finished_at IS NULL AND status = 'running' AND started_at < now() - make_interval(secs => ${FIRST_FORECAST_MS / 1000})`;
  const sampledLongestAgo = (kind: string): SQL =>
    sql`(SELECT sampled_at FROM pgdrain.progress WHERE work = ${kind}::text || ' ' || id) NULLS FIRST`;
  const someDrains = await store
    .select()
    .from(drains)
    .where(isUnderWay)
    .orderBy(sampledLongestAgo("drain"))
    .limit(MOST_AT_ONCE);
  const someRuns = await store
    .select(RUN_COLUMNS)
    .from(runs)
    .where(isUnderWay)
    .orderBy(sampledLongestAgo("run"))
    .limit(MOST_AT_ONCE);
  return [
    ...someDrains.map((drain) => drainSubject(context, drain)),
    ...someRuns.map((run) => runSubject(context, run)),
  ];
}

/** Makes the one estimate that has been due longest. */
async function estimateOne(context: WorkerContext, subjects: Subject[], readings: Reading[]): Promise<void> {
  const { engine, store, stopping } = context;
  const due = await takeDueEstimate(
    store,
    subjects.flatMap(({ work, workload }) => (workload ? work : [])),
  );
  const position = subjects.findIndex(({ work }) => work === due);
  const subject = subjects[position];
  if (!subject?.workload || stopping.aborted) return;
  const { work, workload, label, readDone } = subject;
  const startedAt = performance.now();
  const estimate = await labelled(label, () =>
    estimateWork(engine.db, workload, readDone, readings[position]?.estimate),
  );
  await saveEstimate(store, work, estimate, nextEstimateInMs(performance.now() - startedAt));
}

/** Samples the rate of running work, and estimates its size. A worker without a slice sends nothing. */
export async function keepForecasts(context: WorkerContext): Promise<void> {
  const { store, slices, stopping } = context;
  if (slices.running === 0 && performance.now() - slices.endedAt > FIRST_FORECAST_MS) return;
  const subjects = await runningWork(context);
  if (subjects.length === 0) return;
  const readings = await readProgress(store, subjects);
  await saveSamples(
    store,
    subjects.map(({ work }, i) => ({ work, sample: (readings[i] as Reading).sample })),
  );

  const startedAt = performance.now();
  await estimateOne(context, subjects, readings);
  // However many drains run, a worker estimates for a fifth of its time at most.
  await pause(Math.max(FORECAST_MS, 4 * (performance.now() - startedAt)) - FIRST_FORECAST_MS, stopping);
}
