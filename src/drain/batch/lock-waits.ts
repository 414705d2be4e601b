import type { Sql } from "../../db/sql.ts";
import { DEFAULT_LIMITS } from "../../db/transaction.ts";

const GROWTH = 10;
const LONGEST_WAIT_MS = 2_000;
const MOST_REMEMBERED = 100;

/** The statement that locks one row. `chunk` is the only row of a chunk. */
export interface RowLock {
  readonly of: "root" | "path" | "chunk";
  readonly query: Sql;
}

const idOf = ({ query }: RowLock): string => JSON.stringify(query.toQuery());

/**
 * A row that sessions queue for is never free within the usual wait. A batch holds no row while it waits for its first,
 * so that wait cannot deadlock: it starts with the lock that has timed out, and waits longer each time.
 */
export class LockWaits {
  /** The latest last. */
  readonly #waitsMs = new Map<string, number>();

  timedOut(lock: RowLock): void {
    const id = idOf(lock);
    const waitMs = Math.min(LONGEST_WAIT_MS, GROWTH * (this.#waitsMs.get(id) ?? DEFAULT_LIMITS.lockMs));
    for (const old of [id, ...[...this.#waitsMs.keys()].slice(0, -MOST_REMEMBERED)]) this.#waitsMs.delete(old);
    this.#waitsMs.set(id, waitMs);
  }

  /** Which of a batch's locks to take first, and how long to wait for it. */
  first(locks: readonly RowLock[]): { lock: RowLock; waitMs: number } | undefined {
    if (this.#waitsMs.size === 0) return undefined;
    const byId = new Map(locks.map((lock) => [idOf(lock), lock]));
    const latest = [...this.#waitsMs].findLast(([id]) => byId.has(id));
    return latest && { lock: byId.get(latest[0]) as RowLock, waitMs: latest[1] };
  }
}
