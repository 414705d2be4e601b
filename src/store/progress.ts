import type { ClientBase, Pool } from "pg";
import type { Owner } from "../archive/archives.ts";
import { rowsChanged } from "../drain/counts.ts";
import { firstSample, nextSample, type RateSample } from "../drain/forecast/rate.ts";
import { findDrain } from "./drains.ts";
import { sql } from "./drizzle.ts";
import { progress } from "./fleet-schema.ts";
import { findRun, runTally } from "./runs.ts";
import type { DrainRecord, RunRecord } from "./schema.ts";
import { type Store, storeOn } from "./store.ts";

export interface Reading {
  /** Brought up to now, by the server's clock. */
  readonly sample: RateSample;
  readonly estimate?: number;
}

/** A run has the counts of all its phases here. */
export function withTotals(record: DrainRecord | RunRecord): DrainRecord | RunRecord {
  const { deletedByTable, updatedByTable } = "policy" in record ? runTally(record) : record;
  return { ...record, deletedByTable, updatedByTable };
}

export async function findTotals(db: Pool | ClientBase, { kind, id }: Owner): Promise<DrainRecord | RunRecord> {
  return withTotals(await (kind === "run" ? findRun : findDrain)(storeOn(db), BigInt(id)));
}

/** For records with their totals. One query, however many there are. */
export async function readProgress(store: Store, records: readonly (DrainRecord | RunRecord)[]): Promise<Reading[]> {
  type Found = { now: string; sample: RateSample | null; estimate: { rows: number } | null };
  const names = records.map((record) => `${"policy" in record ? "run" : "drain"} ${record.id}`);
  const { rows } = await store.execute<Found>(sql`
    SELECT (1000 * extract(epoch FROM statement_timestamp()))::text AS now, sample, estimate
    FROM unnest(${sql.param(names)}::text[]) WITH ORDINALITY wanted (work, position)
    LEFT JOIN pgdrain.progress USING (work) ORDER BY position`);
  return records.map((record, i) => {
    const { now, sample, estimate } = rows[i] as Found;
    const last = sample ?? firstSample(Number(record.startedAt ?? now));
    return { sample: nextSample(last, rowsChanged(record), Number(now)), estimate: estimate?.rows };
  });
}

/**
 * The sample is of this moment, and gets the server's time for it. Without one, it is taken from the record. A caller
 * that brings an estimate, or finds the next one due, puts that off by `dueInMs`, and so has the turn to make it.
 */
export async function saveProgress(
  db: Pool | ClientBase,
  owner: Owner,
  { sample, estimate }: Partial<Reading>,
  dueInMs: number,
): Promise<{ estimate: number | undefined; hasTurn: boolean }> {
  const store = storeOn(db);
  sample ??= (await readProgress(store, [await findTotals(db, owner)]))[0]?.sample;
  const dueAt = sql`now() + make_interval(secs => ${dueInMs / 1000})`;
  const { rows } = await store.execute<{ estimate: string | null; turn: string }>(sql`
    INSERT INTO pgdrain.progress AS stored (work, sample, estimate, estimate_due_at)
    VALUES (${`${owner.kind} ${owner.id}`}, ${JSON.stringify(sample)}::jsonb || jsonb_build_object('atMs', 1000 * extract(epoch FROM now())),
            ${estimate === undefined ? null : JSON.stringify({ rows: estimate })}::jsonb, ${dueAt})
    ON CONFLICT (work) DO UPDATE SET sample = excluded.sample, sampled_at = now(), estimate = coalesce(excluded.estimate, stored.estimate),
      estimate_due_at = CASE WHEN excluded.estimate IS NULL AND stored.estimate_due_at > now() THEN stored.estimate_due_at ELSE ${dueAt} END
    RETURNING estimate ->> 'rows' AS estimate, (estimate_due_at = ${dueAt})::text AS turn`);
  return { estimate: Number(rows[0]?.estimate) || undefined, hasTurn: rows[0]?.turn === "true" };
}

/** A failed drain may go on, and keeps its estimate. */
export async function pruneProgress(store: Store): Promise<void> {
  await store.delete(progress).where(sql`work IN (
    SELECT work FROM pgdrain.progress WHERE sampled_at <= now() - interval '30 seconds'
    EXCEPT SELECT 'drain ' || id FROM pgdrain.drains WHERE status IN ('queued', 'running', 'paused', 'failed')
    EXCEPT SELECT 'run ' || id FROM pgdrain.runs WHERE finished_at IS NULL)`);
}
