import { setTimeout as sleep } from "node:timers/promises";

/** Polls until `check` holds. A check that throws counts as "not yet", since the database may be away on purpose. */
export async function until(what: string, check: () => unknown, timeoutMs = 120_000): Promise<void> {
  const deadline = performance.now() + timeoutMs;
  let cause: unknown;
  while (performance.now() < deadline) {
    try {
      if (await check()) return;
    } catch (error) {
      cause = error;
    }
    await sleep(100);
  }
  throw new Error(`Gave up waiting for ${what}`, { cause });
}

/** Lets a fault land anywhere in a batch. */
export function randomMoment(atMostMs: number): Promise<void> {
  return sleep(Math.random() * atMostMs);
}
