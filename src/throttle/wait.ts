/** Why the work is standing still. */
export interface Wait {
  readonly reason: "lock" | "replica_lag" | "window" | "rate" | "query" | "connection" | "stalled";
  readonly detail: string;
  /** For a lock, the session that holds it, where it could be seen. */
  readonly blockingPid?: number;
  /** How long it makes sense to leave the work alone. */
  readonly retryInMs: number;
}

/** Other work can use up the rate between two tries for a lock. It is still the lock that keeps this work back. */
export function hidesLock(wait: Wait | undefined, earlier: { readonly reason: string } | null | undefined): boolean {
  return wait?.reason === "rate" && earlier?.reason === "lock";
}
