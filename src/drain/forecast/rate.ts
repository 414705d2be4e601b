/** How far a drain or a run has come. Rows are those deleted or updated. */
export interface Forecast {
  readonly rows: number;
  /** All of them, those done included. null until there is an estimate. */
  readonly estimatedRows: number | null;
  /** Over about the last minute, waits included. */
  readonly rowsPerSecond: number;
  /** null without an estimate or a rate. */
  readonly etaSeconds: number | null;
}

/** The rows done at one time, and sums of the rows and seconds before it in which the older ones weigh less. */
export interface RateSample {
  readonly atMs: number;
  readonly rows: number;
  readonly recentRows: number;
  readonly recentSeconds: number;
}

const MEMORY_SECONDS = 30;

export function firstSample(atMs: number): RateSample {
  return { atMs, rows: 0, recentRows: 0, recentSeconds: 0 };
}

/** The rows since `last` count as spread evenly, so the rate does not depend on how often it is sampled. */
export function nextSample(last: RateSample, rows: number, atMs: number): RateSample {
  const seconds = Math.max(0.001, (atMs - last.atMs) / 1000);
  const kept = Math.exp(-seconds / MEMORY_SECONDS);
  const weight = MEMORY_SECONDS * (1 - kept);
  return {
    atMs,
    rows,
    recentRows: last.recentRows * kept + (Math.max(0, rows - last.rows) / seconds) * weight,
    recentSeconds: last.recentSeconds * kept + weight,
  };
}

export function roundedRate(rows: number, seconds: number): number {
  return seconds > 0 ? Math.round((1000 * rows) / seconds) / 1000 : 0;
}

/** An estimate that the work has overtaken says nothing of the time that is left. */
export function forecastOf({ rows, recentRows, recentSeconds }: RateSample, estimate: number | undefined): Forecast {
  const rowsPerSecond = roundedRate(recentRows, recentSeconds);
  const isKnown = estimate !== undefined && estimate >= rows && rowsPerSecond > 0;
  return {
    rows,
    estimatedRows: estimate === undefined ? null : Math.max(estimate, rows),
    rowsPerSecond,
    etaSeconds: isKnown ? Math.ceil((estimate - rows) / rowsPerSecond) : null,
  };
}
