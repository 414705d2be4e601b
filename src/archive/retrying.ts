import type { Connection } from "../db/connection.ts";
import { isConnectionLoss, isLockConflict } from "../db/errors.ts";
import { LONG_READ_LIMITS } from "../db/transaction.ts";
import { Backoff } from "../drain/backoff.ts";
import type { Engine } from "../drain/engine.ts";
import type { Observer } from "../drain/types.ts";
import { DrainError } from "../errors.ts";

export interface Waiting extends Pick<Observer, "onWait"> {
  readonly signal?: AbortSignal;
}

/**
 * Runs `work` in a transaction once the throttle allows, and again after a lock conflict or an outage. The earlier try
 * may have committed.
 */
export type Retrying = <Result>(work: (tx: Connection) => Promise<Result>) => Promise<Result>;

export function withBackoff({ db, throttle }: Engine, { signal, onWait }: Waiting): Retrying {
  const backoff = new Backoff({ onWait }, signal);
  const once: Retrying = (work) =>
    db.withConnection(async (tx) => {
      tx.begin("READ COMMITTED", LONG_READ_LIMITS);
      const result = await work(tx);
      await tx.commit();
      return result;
    });
  return async (work) => {
    while (!signal?.aborted) {
      try {
        const wait = await throttle.check();
        if (!wait) return await once(work).then((result) => backoff.end().then(() => result));
        await backoff.wait(wait, Number.POSITIVE_INFINITY);
      } catch (error) {
        if (!isLockConflict(error) && !(isConnectionLoss(error) && db.pool)) throw error;
        await backoff.after(isLockConflict(error) ? "lock" : "connection", Number.POSITIVE_INFINITY);
      }
    }
    throw new DrainError("failed", "interrupted", "Stopped after a batch. Run the same command again to finish.");
  };
}
