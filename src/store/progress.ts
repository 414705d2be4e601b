import type { Estimate } from "../drain/forecast/estimate.ts";
import {
  type Forecast,
  firstSample,
  forecastOf,
  nextSample,
  type RateSample,
  roundedRate,
} from "../drain/forecast/rate.ts";
import { eq, sql } from "./drizzle.ts";
import { progress } from "./progress-schema.ts";
import type { Store } from "./store.ts";

/** A drain or a run, as far as its progress goes. */
export interface Measured {
  /** Its name in `progress`. */
  readonly work: string;
  readonly rows: number;
  readonly status: string;
  readonly startedAt: Date | null;
  readonly finishedAt: Date | null;
  readonly isPaused?: boolean;
}

export interface Reading {
  /** Brought up to now, by the server's clock. */
  readonly sample: RateSample;
  readonly estimate?: Estimate;
}

const IS_FRESH = sql`sampled_at > now() - interval '30 seconds'`;

/** One query, however many there are. */
export async function readProgress(store: Store, all: readonly Measured[]): Promise<Reading[]> {
  type Found = { now: string; sample: RateSample | null; estimate: Estimate | null };
  const { rows } = await store.execute<Found>(sql`
    SELECT (1000 * extract(epoch FROM statement_timestamp()))::text AS now, sample, estimate
    FROM unnest(${sql.param(all.map(({ work }) => work))}::text[]) WITH ORDINALITY wanted (work, position)
    LEFT JOIN pgdrain.progress USING (work) ORDER BY position`);
  return all.map(({ rows: done, startedAt }, i) => {
    const { now, sample, estimate } = rows[i] as Found;
    const last = sample ?? firstSample(Number(startedAt ?? now));
    return { sample: nextSample(last, done, Number(now)), estimate: estimate ?? undefined };
  });
}

export async function forecastsOf(store: Store, all: readonly Measured[]): Promise<Forecast[]> {
  const readings = await readProgress(store, all);
  return all.map(({ rows, status, startedAt, finishedAt, isPaused }, i) => {
    const { sample, estimate } = readings[i] as Reading;
    if (status === "completed") {
      const seconds = (Number(finishedAt) - Number(startedAt ?? finishedAt)) / 1000;
      return { rows, estimatedRows: rows, rowsPerSecond: roundedRate(rows, seconds), etaSeconds: 0 };
    }
    return forecastOf(status === "running" && !isPaused ? sample : { ...sample, recentRows: 0 }, estimate?.rows);
  });
}

export interface Sampled {
  readonly work: string;
  readonly sample: RateSample;
  readonly estimate?: Estimate;
}

/**
 * In one order, so that two workers cannot deadlock. An estimate that is left out stays as it is.
 * Each sample is of this moment, and gets the server's time for it.
 */
export async function saveSamples(store: Store, samples: readonly Sampled[]): Promise<void> {
  await store.execute(sql`
    INSERT INTO pgdrain.progress (work, sample, estimate)
    SELECT work, sample || jsonb_build_object('atMs', 1000 * extract(epoch FROM statement_timestamp())), estimate
    FROM jsonb_to_recordset(${JSON.stringify(samples)}::jsonb) AS given (work text, sample jsonb, estimate jsonb) ORDER BY work
    ON CONFLICT (work) DO UPDATE SET sample = excluded.sample, sampled_at = now(),
      estimate = coalesce(excluded.estimate, progress.estimate)`);
}

/** Takes the estimate that has been due longest among these, so that no other worker makes it too. */
export async function takeDueEstimate(store: Store, works: readonly string[]): Promise<string | undefined> {
  const { rows } = await store.execute<{ work: string }>(sql`
    UPDATE pgdrain.progress SET estimate_due_at = now() + interval '10 seconds'
    WHERE work = (SELECT work FROM pgdrain.progress WHERE work = ANY (${sql.param(works)}::text[]) AND estimate_due_at <= now()
                  ORDER BY estimate_due_at LIMIT 1 FOR UPDATE SKIP LOCKED)
    RETURNING work`);
  return rows[0]?.work;
}

export async function saveEstimate(
  store: Store,
  work: string,
  estimate: Estimate | undefined,
  dueInMs: number,
): Promise<void> {
  const estimateDueAt = sql`now() + make_interval(secs => ${dueInMs / 1000})`;
  await store.update(progress).set({ estimate, estimateDueAt }).where(eq(progress.work, work));
}

/** A failed drain may go on, and keeps its estimate. */
export async function pruneProgress(store: Store): Promise<void> {
  await store.delete(progress).where(sql`work IN (
    SELECT work FROM pgdrain.progress WHERE NOT ${IS_FRESH}
    EXCEPT SELECT 'drain ' || id FROM pgdrain.drains WHERE status IN ('queued', 'running', 'paused', 'failed')
    EXCEPT SELECT 'run ' || id FROM pgdrain.runs WHERE finished_at IS NULL)`);
}
