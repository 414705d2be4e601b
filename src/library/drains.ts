import type { Queryable } from "../store/executor.ts";
import type { CancelOptions, Drain, DrainId, WaitOptions } from "./types.ts";

// Each loads its code when it is called, so that a producer that only enqueues does not pay for it.

/** A drain or a bulk job as it stands, as `pg-drain show --json` prints it. An unknown id throws a `DrainError`. */
export async function getDrain(db: Queryable, id: DrainId): Promise<Drain> {
  return (await import("./queue.ts")).show(db, id);
}

/**
 * Resolves once a worker has ended the drain, with what `pg-drain wait --json` prints. It resolves also if the drain
 * failed, was refused or was cancelled: `error` is null only if it completed.
 */
export async function waitForDrain(db: Queryable, id: DrainId, options: WaitOptions = {}): Promise<Drain> {
  return (await import("./queue.ts")).wait(db, id, options);
}

/** Withdraws a drain, in the caller's transaction if `db` is one. Once that has committed, no further batch does. */
export async function cancelDrain(db: Queryable, id: DrainId, options: CancelOptions = {}): Promise<Drain> {
  return (await import("./queue.ts")).cancel(db, id, options);
}
