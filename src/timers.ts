import { setTimeout as sleep } from "node:timers/promises";

/** Rejects with `expired()` once the time is up. Nothing can stop `work` itself. */
export async function withTimeout<Result>(
  work: () => Result,
  milliseconds: number,
  expired: () => Error,
): Promise<Awaited<Result>> {
  const timeout = Promise.withResolvers<never>();
  const timer = setTimeout(() => timeout.reject(expired()), milliseconds);
  try {
    return await Promise.race([(async () => work())(), timeout.promise]);
  } finally {
    clearTimeout(timer);
  }
}

/** Resolves early when `signal` aborts. */
export async function pause(milliseconds: number, signal?: AbortSignal): Promise<void> {
  await sleep(Math.max(0, milliseconds), undefined, { signal }).catch(() => {});
}
