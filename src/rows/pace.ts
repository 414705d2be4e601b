import { z } from "zod";

/** What one chunk took. `load` is the rows that it changed. */
const sampleSchema = z.object({ rows: z.number(), load: z.number(), milliseconds: z.number() });
export type Sample = z.infer<typeof sampleSchema>;

/** All that batches have learnt for the next: its size, its time limit, and how to run it. One costs `fixed + rows × each`. */
export const paceSchema = z.object({
  size: z.number().min(1),
  /** Rows changed for each row of the last chunk. */
  weight: z.number(),
  /** The share of a batch to aim for. Cascades vary from chunk to chunk, and one row too many costs the whole batch. */
  fill: z.number().optional(),
  /** How many more chunks to count before trusting one to fit. */
  doubt: z.number(),
  /** The time that no smaller batch would save, and for how many more chunks that figure stands. */
  fixed: z.object({ milliseconds: z.number(), chunksLeft: z.number() }).optional(),
  /** The chunk before one of a very different size, which together with it gives the fixed cost. */
  baseline: sampleSchema.optional(),
  /** What each changed row of the last chunk took besides that. */
  eachMs: z.number().optional(),
  /** The next batch is for one row that has timed out, and cannot be split. */
  isSlowRow: z.boolean().optional(),
  /** What the server said against a batch that used `fastCascade`. Batches do without it. */
  objection: z.string().optional(),
  /** A batch has changed the schema itself, so each locks its tables and checks them first. */
  locksTables: z.boolean().optional(),
});
export type Pace = z.infer<typeof paceSchema>;

export const START_PACE: Pace = { size: 1_000, weight: 1, doubt: 0 };

/** How long all the statements of a batch may take together, in milliseconds, besides twice what one row is known to take. */
export const TIME_LIMITS = {
  /** For rows that are only expected to fit: cut off early, before they have written much. */
  tried: 200,
  /** Under the default deadlock_timeout, so that no deadlock check finds us waiting. */
  counted: 750,
  slowRow: 60_000,
} as const;
/** A long statement outlasts the deadlock check of whoever waits for it, so it must not be found waiting itself. */
const SLOW_BATCH_LOCK_MS = 1;

export const TARGET_MS = 60;
const SHORT_MS = 85;
export const MOST_GROWTH = 4;
/** A rollback halves the fill, and each commit gives a little back. */
const FILL = { least: 0.3, most: 0.85, recovery: 1.01 };
const CHUNKS_IN_DOUBT = 4;
const CHUNKS_A_MEASUREMENT = 50;

/** How to run one batch. */
export interface Care extends Pick<Pace, "objection" | "locksTables"> {
  /** What lies below its rows is counted first. */
  readonly isCounted: boolean;
  readonly milliseconds: number;
  /** Where a lock wait must be even shorter than usual. */
  readonly lockMs?: number;
}

export function careOf(pace: Pace, mustCount: boolean): Care {
  const { fixed, baseline, eachMs = 0, isSlowRow, objection, locksTables } = pace;
  const isCounted = mustCount || pace.doubt > 0;
  const oneRowMs = fixed ? fixed.milliseconds + eachMs : (baseline?.milliseconds ?? eachMs);
  const usualMs = (isCounted ? TIME_LIMITS.counted : TIME_LIMITS.tried) + 2 * oneRowMs;
  return {
    isCounted,
    milliseconds: isSlowRow ? TIME_LIMITS.slowRow : Math.min(usualMs, TIME_LIMITS.slowRow),
    lockMs: isSlowRow || oneRowMs > TIME_LIMITS.counted ? SLOW_BATCH_LOCK_MS : undefined,
    objection,
    locksTables,
  };
}

/** The size of a chunk that should change no more than `rows`. */
export function chunkSize({ size, weight, fill = FILL.most, isSlowRow }: Pace, rows: number): number {
  const fitting = weight > 1 ? (fill * rows) / weight : rows;
  return isSlowRow ? 1 : Math.max(1, Math.floor(Math.min(size, fitting)));
}

/** For the first chunk of another table, of which the times so far say nothing. */
export function forNewTable({ size, weight, fill, doubt, isSlowRow, objection, locksTables }: Pace): Pace {
  return { size, weight, fill, doubt, isSlowRow, objection, locksTables };
}

/** The pace after a chunk that has committed. `mostRows` is the most that one should change. */
export function afterCommit(pace: Pace, sample: Sample, mostRows: number): Pace {
  const { baseline, objection, locksTables } = pace;
  const doubt = pace.isSlowRow ? 0 : Math.max(0, pace.doubt - 1);
  const fill = pace.fill && Math.min(FILL.most, pace.fill * FILL.recovery);
  const fixed = baseline
    ? { milliseconds: fixedCost(baseline, sample), chunksLeft: CHUNKS_A_MEASUREMENT }
    : aged(pace, sample);
  const fixedMs = fixed?.milliseconds ?? 0;
  const { rows, load, milliseconds } = baseline && baseline.rows > sample.rows ? baseline : sample;
  const weight = load / Math.max(1, rows);
  const eachMs = Math.max(0, milliseconds - fixedMs) / Math.max(1, load);
  const learnt = { weight, fill, doubt, eachMs, objection, locksTables };

  // Before time holds the size down, find out whether a smaller batch is any shorter.
  const hadFixedCost = (pace.fixed?.milliseconds ?? 0) > TARGET_MS / 2;
  const isHeldDown = milliseconds > TARGET_MS / 2 && (hadFixedCost || (load < mostRows / 2 && doubt <= 1));
  if (pace.isSlowRow || (!fixed && isHeldDown))
    return { ...learnt, size: rows >= MOST_GROWTH ? 1 : Math.max(1, rows) * MOST_GROWTH, baseline: sample };

  // A fixed cost is worth spreading until it is half of the batch, or less than that while the batch stays short.
  const rowsMs = Math.max(TARGET_MS - fixedMs, fixedMs, Math.min(2 * fixedMs, SHORT_MS - fixedMs));
  const inTime = (rows * rowsMs) / Math.max(milliseconds - fixedMs, 0.1);
  // The cause of a rollback lies somewhere in the next four chunks, and growing would only run into it again.
  const grown = pace.doubt > 1 ? pace.size : Math.max(pace.size, Math.min(inTime, rows * MOST_GROWTH));
  return { ...learnt, size: Math.max(1, inTime < rows ? inTime : grown), fixed };
}

/** For a smaller chunk than that of `rows`. If it failed without `fastCascade` too, that was not the cause. */
export function afterRollback(pace: Pace, rows: number): Pace {
  const { weight, fixed, baseline, eachMs, locksTables, fill = FILL.most } = pace;
  // Where the larger of two chunks does not go, the cost was not fixed.
  const measured = baseline && baseline.rows < rows ? { milliseconds: 0, chunksLeft: CHUNKS_A_MEASUREMENT } : fixed;
  return {
    size: Math.max(1, Math.floor(rows / 4)),
    weight,
    fill: Math.max(FILL.least, fill / 2),
    // With one row, the cause has been found.
    doubt: rows > 1 ? CHUNKS_IN_DOUBT : 1,
    fixed: measured,
    eachMs,
    locksTables,
  };
}

function fixedCost(one: Sample, other: Sample): number {
  const each = (one.milliseconds - other.milliseconds) / (one.load - other.load);
  const fixed = Number.isFinite(each) ? one.milliseconds - each * one.load : 0;
  return Math.max(0, Math.min(fixed, one.milliseconds, other.milliseconds));
}

function aged({ fixed }: Pace, { milliseconds }: Sample): Pace["fixed"] {
  if (!fixed?.chunksLeft) return undefined;
  // Where the cost jitters, one lucky batch must not set it: the rest would look like the rows' doing, and shrink to one.
  const excess = Math.max(0, fixed.milliseconds - milliseconds);
  return { milliseconds: fixed.milliseconds - excess / 10, chunksLeft: fixed.chunksLeft - 1 };
}
