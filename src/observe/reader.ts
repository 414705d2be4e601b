import pLimit from "p-limit";
import { isTimeout } from "../db/errors.ts";
import { DrainError } from "../errors.ts";
import { sql } from "../store/drizzle.ts";
import { inTransaction, type Store } from "../store/store.ts";
import { withTimeout } from "../timers.ts";

export type Reader = <Result>(read: (tx: Store) => Promise<Result>) => Promise<Result>;

/** A scrape or a probe must be answered well inside its caller's own timeout. */
export const PROBE_TIMEOUT_MS = 2_000;

/**
 * Reads for an outside caller, on one connection at a time and within `timeoutMs`. The pool is the one that the
 * slices use, so neither a burst of requests nor a locked table may fill it.
 */
export function boundedReader(store: Store, timeoutMs: number): Reader {
  const oneAtATime = pLimit(1);
  const tooSlow = (): DrainError =>
    new DrainError("failed", "database_unreachable", `The database did not answer within ${timeoutMs} ms.`);

  return <Result>(read: (tx: Store) => Promise<Result>): Promise<Result> => {
    const deadline = performance.now() + timeoutMs;
    return oneAtATime(async () => {
      const msLeft = Math.ceil(deadline - performance.now());
      if (msLeft <= 0) throw tooSlow();
      const limitedRead = async (tx: Store): Promise<Result> => {
        await tx.execute(sql`SELECT set_config('statement_timeout', ${String(msLeft)}, true)`);
        return read(tx);
      };
      // The server's timeout frees the connection. Ours ends the turn even if the server has gone silent.
      return withTimeout(() => inTransaction(store, limitedRead), msLeft, tooSlow).catch((error) =>
        Promise.reject(isTimeout(error) ? tooSlow() : error),
      );
    });
  };
}
