import {
  type Forecast,
  firstSample,
  forecastOf,
  nextSample,
  type RateSample,
  roundedRate,
} from "../drain/forecast/rate.ts";
import { sql } from "./drizzle.ts";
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
  readonly estimate?: number;
}

const IS_FRESH = sql`sampled_at > now() - interval '30 seconds'`;

/** One query, however many there are. */
export async function readProgress(
  store: Store,
  all: readonly Pick<Measured, "work" | "rows" | "startedAt">[],
): Promise<Reading[]> {
  type Found = { now: string; sample: RateSample | null; estimate: { rows: number } | null };
  const { rows } = await store.execute<Found>(sql`
    SELECT (1000 * extract(epoch FROM statement_timestamp()))::text AS now, sample, estimate
    FROM unnest(${sql.param(all.map(({ work }) => work))}::text[]) WITH ORDINALITY wanted (work, position)
    LEFT JOIN pgdrain.progress USING (work) ORDER BY position`);
  return all.map(({ rows: done, startedAt }, i) => {
    const { now, sample, estimate } = rows[i] as Found;
    const last = sample ?? firstSample(Number(startedAt ?? now));
    return { sample: nextSample(last, done, Number(now)), estimate: estimate?.rows };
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
    return forecastOf(status === "running" && !isPaused ? sample : { ...sample, recentRows: 0 }, estimate);
  });
}

/**
 * The sample is of this moment, and gets the server's time for it. A caller that brings an estimate, or finds the next
 * one due, puts that off by `dueInMs`, and so has the turn to make it.
 */
export async function saveProgress(
  store: Store,
  work: string,
  { sample, estimate }: Reading,
  dueInMs: number,
): Promise<{ estimate: number | undefined; hasTurn: boolean }> {
  const dueAt = sql`now() + make_interval(secs => ${dueInMs / 1000})`;
  const { rows } = await store.execute<{ estimate: string | null; turn: string }>(sql`
    INSERT INTO pgdrain.progress AS stored (work, sample, estimate, estimate_due_at)
    VALUES (${work}, ${JSON.stringify(sample)}::jsonb || jsonb_build_object('atMs', 1000 * extract(epoch FROM now())),
            ${estimate === undefined ? null : JSON.stringify({ rows: estimate })}::jsonb, ${dueAt})
    ON CONFLICT (work) DO UPDATE SET sample = excluded.sample, sampled_at = now(), estimate = coalesce(excluded.estimate, stored.estimate),
      estimate_due_at = CASE WHEN excluded.estimate IS NULL AND stored.estimate_due_at > now() THEN stored.estimate_due_at ELSE ${dueAt} END
    RETURNING estimate ->> 'rows' AS estimate, (estimate_due_at = ${dueAt})::text AS turn`);
  return { estimate: Number(rows[0]?.estimate) || undefined, hasTurn: rows[0]?.turn === "true" };
}

/** A failed drain may go on, and keeps its estimate. */
export async function pruneProgress(store: Store): Promise<void> {
  await store.delete(progress).where(sql`work IN (
    SELECT work FROM pgdrain.progress WHERE NOT ${IS_FRESH}
    EXCEPT SELECT 'drain ' || id FROM pgdrain.drains WHERE status IN ('queued', 'running', 'paused', 'failed')
    EXCEPT SELECT 'run ' || id FROM pgdrain.runs WHERE finished_at IS NULL)`);
}
