import { isDeepStrictEqual } from "node:util";
import pTimeout from "p-timeout";
import { archiveOf } from "../archive/archives.ts";
import { TimeIsUp } from "../db/errors.ts";
import { sql } from "../db/sql.ts";
import { DrainError } from "../errors.ts";
import { showDrain } from "../store/drain-views.ts";
import { queryOwnTables } from "../store/parsers.ts";
import type { Store } from "../store/store.ts";
import type { StoredError } from "../store/types.ts";
import { pause } from "../timers.ts";
import type { ShownDrain } from "./types.ts";

// Reading a drain's record, for the commands and the library. Nothing here begins or ends a transaction.

const POLL_MS = 250;
/** A reading gets this long, however little is left of the timeout. */
export const READING_MS = 1_000;

export async function readDrain(store: Store, id: bigint): Promise<ShownDrain> {
  const drain = await showDrain(store, id);
  const found = sql`SELECT to_json(found) AS archive FROM (${archiveOf({ kind: "drain", id: drain.id })}) found`;
  const { text, values } = found.toQuery();
  const { rows } = await queryOwnTables(store.$client, text, values);
  return { ...drain, archive: rows[0]?.archive };
}

export interface Watch {
  read(): Promise<ShownDrain>;
  /** Whether to read again after this error. */
  isPassing(error: Error & { code?: string }): boolean;
  readonly timeoutMs?: number;
  readonly signal?: AbortSignal;
  onProgress?(drain: ShownDrain): unknown;
}

/** Gives the drain once it has ended, or as it stands at the timeout. Unless it has completed, it has an `error`. */
export async function watchDrain(id: bigint, watch: Watch): Promise<ShownDrain> {
  const { read, isPassing, timeoutMs = Number.POSITIVE_INFINITY, signal, onProgress } = watch;
  const deadline = performance.now() + timeoutMs;

  let drain: ShownDrain | undefined;
  for (; ; await pause(Math.min(POLL_MS, deadline - performance.now()), signal)) {
    signal?.throwIfAborted();
    const last = drain;
    // A timer cannot be set for more than 24 days.
    const milliseconds = Math.min(Math.max(deadline - performance.now(), READING_MS), 2 ** 30);
    drain = await pTimeout(read(), { milliseconds, signal, message: new TimeIsUp() }).catch((error) =>
      error instanceof TimeIsUp || isPassing(error) ? last : Promise.reject(error),
    );
    if (drain && !(last && isDeepStrictEqual(standing(drain), standing(last)))) await onProgress?.(drain);
    if (drain?.finishedAt || performance.now() >= deadline) break;
  }

  if (!drain) throw new DrainError("failed", "timeout", `The database did not show drain ${id} within the timeout.`);
  if (drain.status === "completed" || drain.error) return drain;
  const error: StoredError = drain.finishedAt
    ? { code: "cancelled", message: `Drain ${id} is ${drain.status}.` }
    : { code: "timeout", message: `Drain ${id} is ${drain.status} at the end of the timeout.` };
  return { ...drain, error };
}

/** Without the rate and the time left, which change with every reading. */
function standing({ status, waiting, progress }: ShownDrain): unknown[] {
  return [status, waiting?.reason, progress.rows, progress.estimatedRows];
}
