// How long a job waits before it follows the last one of its row, in seconds.

const LONGEST_BACKOFF = 600;
const LONGEST_LOOK = 60;

export function afterFailures(failures: number, longest = LONGEST_BACKOFF): number {
  return Math.min(longest, 2 ** (failures - 1));
}

/** The doublings up to the longest backoff, and then a day of that. */
export const FAILURES_IN_A_DAY = Math.ceil(Math.log2(LONGEST_BACKOFF)) + 86_400 / LONGEST_BACKOFF;

/** Looks less often as the wait grows, or an outage would cost a job a second for each drain that owes a call. */
export function whileWaiting(since: Date | null | undefined): number {
  const waited = since ? (Date.now() - since.getTime()) / 1000 : 0;
  return Math.min(LONGEST_LOOK, Math.max(1, Math.floor(waited / 10)));
}

/** With jitter, or the same worker could be first to every try. */
export function forAnotherWorker(): number {
  return 0.5 + Math.random();
}
