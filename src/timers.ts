import { setTimeout as sleep } from "node:timers/promises";
import pTimeout from "p-timeout";

/** Rejects with `expired()` once the time is up. Nothing can stop `work` itself. */
export function withTimeout<Result>(
  work: () => Result | Promise<Result>,
  milliseconds: number,
  expired: () => Error,
): Promise<Result> {
  return pTimeout((async () => work())(), { milliseconds, fallback: () => Promise.reject<Result>(expired()) });
}

/** Resolves early when `signal` aborts. */
export async function pause(milliseconds: number, signal?: AbortSignal): Promise<void> {
  await sleep(Math.max(0, milliseconds), undefined, { signal }).catch(() => {});
}
