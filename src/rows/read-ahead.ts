import type { Pool } from "pg";
import type { Database } from "../db/database.ts";
import { isLockConflict, isTimeout } from "../db/errors.ts";
import { raw } from "../db/sql.ts";
import { withTimeout } from "../timers.ts";
import { Disk } from "./disk.ts";
import { Frontier, type Reach } from "./frontier.ts";
import { meteredRead } from "./metered-read.ts";

// A cascade waits for one block at a time. Readers fetch the same blocks side by side, so that it finds them cached.
// Nothing depends on what they find: they only read, and lock no row.

/** So many rows of each table show whether it is cold. */
const SAMPLE_ROWS = 16;
/** A read that prefetches is about so many times as fast, but only after a slow start. So it takes a larger share. */
const PREFETCHED_SHARES = 3;
const LONGEST_WAIT_MS = 5_000;
/** Readers that connect later than this join the work on its way. */
const CONNECT_MS = 250;
/** One for the work itself, and one for whoever else uses the pool. */
const SPARED_CONNECTIONS = 2;

interface Readers {
  readonly db: Database;
  readonly pool: Pool;
  readonly most: number;
  readonly disk: Disk;
}

const disks = new WeakMap<Pool, Disk>();
const readersOf = new WeakMap<Database, Readers>();
/** For the whole process. Work that waits for its readers lends them its own connection. */
const connections = { reading: 0, lent: 0 };

/** Lets work on `db` have up to `most` readers. They come from the pool of `from`, so a lone client has none. */
export function allowReadAhead(db: Database, most: number, from: Database = db): void {
  const { pool } = from;
  if (!pool || most === 0) return;
  const disk = disks.get(pool) ?? new Disk();
  disks.set(pool, disk);
  readersOf.set(db, { db: from, pool, most, disk });
}

/**
 * The same for work that keeps a transaction open on one of `from`'s connections. A pooler may have no other to give until
 * that ends, and the work would wait for readers that wait for it. So there are none until a second connection has answered.
 */
export async function allowReadAheadBeside(held: Database, most: number, from: Database): Promise<void> {
  if (!from.pool || most === 0 || !hasRoom(from.pool)) return;
  const allowed = from.readAll([raw("SELECT")]).then(() => allowReadAhead(held, most, from));
  await withTimeout(() => allowed, CONNECT_MS, Error).catch(() => {});
}

/** For one piece of work. No read outlasts it. */
export function withReadAhead<Result>(db: Database, reach: Reach, work: () => Promise<Result>): Promise<Result> {
  return new ReadAhead(db).around(reach, work);
}

/** Keeps readers ahead of one piece of work after another. */
export class ReadAhead {
  readonly #db: Database;
  readonly #running = new Set<Promise<void>>();
  /** What they were reading for this piece while the last one ran. */
  #begun: Frontier | undefined;
  /** Absent between two pieces, where a pause or throttle may hold the work. */
  #startReads: (() => void) | undefined;

  constructor(db: Database) {
    this.#db = db;
  }

  /**
   * Runs `work`. Unless the readers are resting, one first samples its rows. If those are cold, the work starts once the
   * readers have been through them all, so that its transaction is short. Meanwhile they go on with what is `following`.
   */
  async around<Result>(reach: Reach, work: () => Promise<Result>, following?: () => Promise<Reach>): Promise<Result> {
    const readers = readersOf.get(this.#db);
    const begun = this.#begun;
    this.#begun = undefined;
    if (readers) await sample(readers, reach);
    if (!readers?.disk.isCold) return work();

    const frontier = begun?.turnTo(reach) ?? new Frontier(reach);
    await this.#catchUp(readers, frontier);
    const isThrough = frontier.isEmpty && this.#running.size === 0;
    const next = isThrough && (await following?.().catch(() => {}));
    if (next) {
      this.#begun = frontier.turnTo(next);
      void this.#goThrough(readers, this.#begun);
    }
    try {
      return await work();
    } finally {
      this.#startReads = undefined;
      if (!next) await this.end();
    }
  }

  /** Waits for the reads that outlast the last piece of work. The caller then has its connections back, and no table stays locked. */
  async end(): Promise<void> {
    await Promise.all(this.#running);
  }

  /** Work that has a pool lends the readers its own connection meanwhile. */
  async #catchUp(readers: Readers, frontier: Frontier): Promise<void> {
    const own = this.#db.pool ? 1 : 0;
    connections.lent += own;
    await withTimeout(() => this.#goThrough(readers, frontier), LONGEST_WAIT_MS, Error).catch(() => {});
    connections.lent -= own;
  }

  /** Runs as many reads at a time as it may. Resolves once they have been through all that the work can reach, or cannot go on. */
  #goThrough(readers: Readers, frontier: Frontier): Promise<void> {
    const { promise, resolve } = Promise.withResolvers<void>();
    const { limit } = frontier.reach;
    this.#startReads = (): void => {
      // The work takes its rows in another order before it gives up, so some more are still of use.
      while (!frontier.isEmpty && frontier.rows <= 2 * limit && readers.disk.isCold && mayRead(readers)) {
        const running: Promise<void> = read(readers, frontier, false).finally(() => {
          this.#running.delete(running);
          this.#startReads?.();
        });
        this.#running.add(running);
      }
      if (this.#running.size === 0 || frontier.rows > limit) resolve();
    };
    this.#startReads();
    return promise;
  }
}

async function sample(readers: Readers, reach: Reach): Promise<void> {
  if (readers.disk.isResting) return;
  const frontier = new Frontier(reach);
  while (!readers.disk.isCold && !frontier.isEmpty && mayRead(readers)) await read(readers, frontier, true);
}

function hasRoom(pool: Pool): boolean {
  return pool.options.max - pool.totalCount + pool.idleCount - pool.waitingCount > SPARED_CONNECTIONS;
}

function mayRead({ pool, most, disk }: Readers): boolean {
  return !disk.isResting && hasRoom(pool) && connections.reading < disk.readersOf(most + connections.lent);
}

/** One read of what is next. It never fails. */
async function read({ db, most, disk }: Readers, frontier: Frontier, isSample: boolean): Promise<void> {
  const { reach } = frontier;
  const steps = frontier.take(isSample ? 1 : most + 1, disk.mayPrefetch(false) ? PREFETCHED_SHARES : 1);
  if (steps.length === 0) return;
  // With no other read to share the disk, it takes the other readers' places.
  const isAlone = !isSample && frontier.isEmpty && connections.reading === 0;
  const processes = isAlone ? most : 1;
  connections.reading += processes;
  const begun = disk.begin(connections.reading, isAlone);
  const scan = { limit: isSample ? SAMPLE_ROWS : reach.limit, isSample, prefetches: begun.prefetches, processes };
  try {
    const { found, blocks, waitedMs } = await meteredRead(db, reach, steps, scan);
    for (const each of found) frontier.add(each);
    disk.learn(begun, blocks, waitedMs);
  } catch (error) {
    // The work itself reports what is wrong.
    if (isSample || !(isTimeout(error) || isLockConflict(error))) disk.rest();
  } finally {
    connections.reading -= processes;
    disk.end(begun);
  }
}
