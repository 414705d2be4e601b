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

/**
 * Runs `work`. Unless the readers are resting, one first samples its rows. If those are cold, the work starts once the
 * readers have been through them all, so that its transaction is short. No read outlasts it.
 */
export async function withReadAhead<Result>(db: Database, reach: Reach, work: () => Promise<Result>): Promise<Result> {
  const readers = readersOf.get(db);
  if (readers) await sample(readers, reach);
  if (!readers?.disk.isCold) return work();

  const reading = new Reading(readers, reach);
  try {
    await reading.catchUp(db.pool ? 1 : 0);
    return await work();
  } finally {
    await reading.end();
  }
}

async function sample(readers: Readers, reach: Reach): Promise<void> {
  if (readers.disk.isResting) return;
  const frontier = new Frontier(reach);
  while (!readers.disk.isCold && !frontier.isEmpty && mayRead(readers)) await read(readers, reach, frontier, true);
}

function hasRoom(pool: Pool): boolean {
  return pool.options.max - pool.totalCount + pool.idleCount - pool.waitingCount > SPARED_CONNECTIONS;
}

function mayRead({ pool, most, disk }: Readers): boolean {
  const allowed = most + connections.lent - Number(disk.isBusy);
  return !disk.isResting && hasRoom(pool) && connections.reading < allowed;
}

/** One read of what is next. It never fails. */
async function read({ db, most, disk }: Readers, reach: Reach, frontier: Frontier, isSample: boolean): Promise<void> {
  const steps = frontier.take(isSample ? 1 : most + 1);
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

/** Goes through one reach, with as many reads at a time as it may. */
class Reading {
  readonly #readers: Readers;
  readonly #reach: Reach;
  readonly #frontier: Frontier;
  readonly #running = new Set<Promise<void>>();
  /** It has been through all that the work can reach, or cannot go on. */
  readonly #ready = Promise.withResolvers<void>();
  #isOver = false;

  constructor(readers: Readers, reach: Reach) {
    this.#readers = readers;
    this.#reach = reach;
    this.#frontier = new Frontier(reach);
  }

  /** `own` is how many connections the work can lend meanwhile. */
  async catchUp(own: number): Promise<void> {
    const timer = setTimeout(this.#ready.resolve, LONGEST_WAIT_MS);
    connections.lent += own;
    this.#go();
    await this.#ready.promise;
    connections.lent -= own;
    clearTimeout(timer);
  }

  /** The caller gets its connections back, and no table stays locked. */
  async end(): Promise<void> {
    this.#isOver = true;
    await Promise.all(this.#running);
  }

  #go(): void {
    const [readers, frontier] = [this.#readers, this.#frontier];
    while (!this.#isOver && !frontier.isEmpty && readers.disk.isCold && mayRead(readers)) {
      const running: Promise<void> = read(readers, this.#reach, frontier, false).finally(() => {
        this.#running.delete(running);
        this.#go();
      });
      this.#running.add(running);
    }
    if (this.#running.size === 0 || frontier.rows > this.#reach.limit) this.#ready.resolve();
  }
}
