import { z } from "zod";

/** What one chunk took. `load` is the rows that it changed. */
const sampleSchema = z.object({ rows: z.number(), load: z.number(), milliseconds: z.number() });
export type Sample = z.infer<typeof sampleSchema>;

/** How large the next chunk should be. A batch is taken to cost `fixed + rows × each`. */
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
});
export type Pace = z.infer<typeof paceSchema>;

export const START_PACE: Pace = { size: 1_000, weight: 1, doubt: 0 };
export const TARGET_MS = 60;
export const MOST_GROWTH = 4;
/** A rollback halves the fill, and each commit gives a little back. */
const FILL = { least: 0.3, most: 0.85, recovery: 1.01 };
const CHUNKS_IN_DOUBT = 4;
const CHUNKS_A_MEASUREMENT = 50;

/** The size of a chunk that should change no more than `rows`. */
export function chunkSize({ size, weight, fill = FILL.most }: Pace, rows: number): number {
  const fitting = weight > 1 ? (fill * rows) / weight : rows;
  return Math.max(1, Math.floor(Math.min(size, fitting)));
}

/** The pace after a chunk that has committed. `mostRows` is the most that one should change. */
export function afterCommit(pace: Pace, sample: Sample, mostRows: number): Pace {
  const { baseline } = pace;
  const doubt = Math.max(0, pace.doubt - 1);
  const fill = pace.fill && Math.min(FILL.most, pace.fill * FILL.recovery);
  const fixed = baseline
    ? { milliseconds: fixedCost(baseline, sample), chunksLeft: CHUNKS_A_MEASUREMENT }
    : aged(pace, sample);
  const { rows, load, milliseconds } = baseline && baseline.rows > sample.rows ? baseline : sample;
  const weight = load / Math.max(1, rows);
  // Before time holds the size down, find out whether a smaller batch is any shorter.
  if (!fixed && milliseconds > TARGET_MS / 2 && load < mostRows / 2 && doubt <= 1)
    return { size: rows >= MOST_GROWTH ? 1 : rows * MOST_GROWTH, weight, fill, doubt, baseline: sample };

  // A fixed cost is worth spreading until it is half of the batch.
  const fixedMs = fixed?.milliseconds ?? 0;
  const inTime = (rows * Math.max(TARGET_MS - fixedMs, fixedMs)) / Math.max(milliseconds - fixedMs, 0.1);
  // The cause of a rollback lies somewhere in the next four chunks, and growing would only run into it again.
  const grown = pace.doubt > 1 ? pace.size : Math.max(pace.size, Math.min(inTime, rows * MOST_GROWTH));
  return { size: Math.max(1, inTime < rows ? inTime : grown), weight, fill, doubt, fixed };
}

export function afterRollback({ weight, fixed, baseline, fill = FILL.most }: Pace, rows: number): Pace {
  // Where the larger of two chunks does not go, the cost was not fixed.
  const measured = baseline && baseline.rows < rows ? { milliseconds: 0, chunksLeft: CHUNKS_A_MEASUREMENT } : fixed;
  return {
    size: Math.max(1, Math.floor(rows / 4)),
    weight,
    fill: Math.max(FILL.least, fill / 2),
    doubt: CHUNKS_IN_DOUBT,
    fixed: measured,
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
