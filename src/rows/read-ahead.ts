import { AsyncLocalStorage } from "node:async_hooks";
import type { Pool } from "pg";
import type { Graph } from "../catalog/graph.ts";
import type { ForeignKey, Table } from "../catalog/types.ts";
import type { Database } from "../db/database.ts";
import { isLockConflict, isTimeout } from "../db/errors.ts";
import { raw, sql } from "../db/sql.ts";
import { Disk } from "./disk.ts";
import { type Found, goes, hasIndex, levelQuery, mustList, type Step, stepsDown } from "./level-query.ts";
import type { RowSet } from "./row.ts";
import { tablesOf } from "./select.ts";

// A cascade waits for one block at a time. Readers fetch the same blocks side by side, so that it finds them cached.
// Nothing depends on what they find: they only read, and lock no row.

/** What some work is about to go through: these rows, and all below them. */
export interface Reach {
  readonly graph: Graph;
  readonly steps: readonly Step[];
  /** The work gives up at this many rows. */
  readonly limit: number;
  follows?(foreignKey: ForeignKey): boolean;
  /** It only counts, which an index may answer alone. */
  readonly onlyCounts?: boolean;
}

/** Work that ends sooner has not waited long for a disk. */
const SUSPICIOUS_MS = 30;
const LONGEST_WAIT_MS = 5_000;
const READ_LIMITS = { statementMs: 1_000, lockMs: 50 };
/** So many cold reads are short, since they show whether the disk is slow, and then whether it is busy. */
const FIRST_READS = 8;
const PARENTS_A_READ = { atFirst: 4, later: 32 };
/** A read locks each of its tables, partitions and indexes, and the server has room for only so many locks. */
const LOCKS_A_READ = 128;
/** One for the work itself, and one for whoever else uses the pool. */
const SPARED_CONNECTIONS = 2;

interface Readers {
  readonly db: Database;
  readonly pool: Pool;
  readonly most: number;
  readonly disk: Disk;
}

const readings = new AsyncLocalStorage<Reading>();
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
 * Runs `work`. On cold data it starts once the readers have been through its rows, so that its transaction is short.
 * Otherwise it starts at once, and if it is slow one reader looks whether the disk is why. No read outlasts it.
 */
export async function withReadAhead<Result>(db: Database, reach: Reach, work: () => Promise<Result>): Promise<Result> {
  const readers = readersOf.get(db);
  // The first rows come in one read, which gains nothing by itself.
  const goesDown = reach.steps.some(
    (step) => goes(step) && tablesOf(step.rows).some((table) => keysTo(reach, table).length > 0),
  );
  if (!readers || !goesDown || readers.disk.isResting) return work();
  const reading = new Reading(readers, reach, db.pool ? 1 : 0);
  const timer = setTimeout(() => reading.go(), SUSPICIOUS_MS);
  try {
    await reading.catchUp();
    return await readings.run(reading, work);
  } finally {
    clearTimeout(timer);
    await reading.end();
  }
}

/** For work that is about to lock rows, and whose count may have shown meanwhile that they are cold. */
export async function waitForReaders(): Promise<void> {
  await readings.getStore()?.catchUp();
}

/** Goes down from some rows, a few parents to a read. */
class Reading {
  #isOver = false;
  /** It has been through all that the work can reach, or cannot go on. */
  readonly #ready = Promise.withResolvers<void>();
  /** How many connections the work can lend. */
  readonly #own: number;
  readonly #readers: Readers;
  readonly #reach: Reach;
  readonly #steps: Step[];
  /** Rows whose children are still to be read: the first `left` of each set. Taking the last set keeps this short. */
  readonly #open: { set: RowSet; left: number }[] = [];
  readonly #running = new Set<Promise<void>>();
  #rows = 0;

  constructor(readers: Readers, reach: Reach, own: number) {
    this.#own = own;
    this.#readers = readers;
    this.#reach = reach;
    this.#steps = [...reach.steps];
  }

  /** Waits for the readers, if the data is cold. */
  async catchUp(): Promise<void> {
    if (!this.#readers.disk.isCold) return;
    const timer = setTimeout(this.#ready.resolve, LONGEST_WAIT_MS);
    connections.lent += this.#own;
    this.go();
    await this.#ready.promise;
    connections.lent -= this.#own;
    clearTimeout(timer);
  }

  /** Starts as many reads as it may. */
  go(): void {
    while (this.#steps.length + this.#open.length > 0 && this.#mayStart()) {
      if (this.#steps.length === 0) this.#steps.push(...this.#nextSteps());
      const steps = takeWithinLocks(this.#steps);
      if (steps.length === 0) continue;
      connections.reading++;
      const read: Promise<void> = this.#read(steps).finally(() => {
        this.#running.delete(read);
        connections.reading--;
        this.go();
      });
      this.#running.add(read);
    }
    if (this.#running.size === 0 || this.#rows > this.#reach.limit) this.#ready.resolve();
  }

  /** The caller gets its connections back, and no table stays locked. */
  async end(): Promise<void> {
    this.#isOver = true;
    await Promise.all(this.#running);
  }

  #mayStart(): boolean {
    const { pool, most, disk } = this.#readers;
    if (this.#isOver || disk.isResting || (!disk.isCold && this.#running.size > 0)) return false;
    const free = pool.options.max - pool.totalCount + pool.idleCount - pool.waitingCount;
    return free > SPARED_CONNECTIONS && connections.reading < most + connections.lent - Number(disk.isBusy);
  }

  /** Few open rows are shared out among the readers. */
  #nextSteps(): Step[] {
    const last = this.#open.at(-1) as { set: RowSet; left: number };
    const share = Math.ceil(this.#open.reduce((rows, { left }) => rows + left, 0) / (this.#readers.most + 1));
    const end = last.left;
    last.left = Math.max(
      0,
      end - Math.min(share, PARENTS_A_READ[this.#readers.disk.coldReads < FIRST_READS ? "atFirst" : "later"]),
    );
    if (last.left === 0) this.#open.pop();
    return keysTo(this.#reach, last.set.table).flatMap((foreignKey) => {
      const columns = foreignKey.pairs.map(({ parent }) => last.set.values.get(parent.name)?.slice(last.left, end));
      return stepsDown(
        foreignKey,
        columns.map((values) => sql`${values}`),
      );
    });
  }

  async #read(steps: readonly Step[]): Promise<void> {
    const { db, disk } = this.#readers;
    const read = disk.begin(connections.reading);
    try {
      const { found, blocks, milliseconds } = await readOnce(db, this.#reach, steps, read.prefetches);
      for (const { count } of found) this.#rows += count;
      for (const set of found.filter(goes).flatMap(({ sets }) => sets))
        if (keysTo(this.#reach, set.table).length > 0) this.#open.push({ set, left: set.ctids.length });
      disk.learn(read, blocks, milliseconds);
    } catch (error) {
      // The work itself reports what is wrong.
      if (!isTimeout(error) && !isLockConflict(error)) disk.rest();
    } finally {
      disk.end(read);
    }
  }
}

/** Without an index, each read would scan the table again. */
function keysTo({ graph, follows }: Reach, table: Table): ForeignKey[] {
  return graph.foreignKeysTo(table).filter((foreignKey) => hasIndex(foreignKey) && follows?.(foreignKey) !== false);
}

/** Removes the steps for one read. One that alone needs too many locks is left to the work. */
function takeWithinLocks(steps: Step[]): Step[] {
  const taken: Step[] = [];
  for (let room = LOCKS_A_READ; steps[0]; steps.shift()) {
    const locks = tablesOf(steps[0].rows).reduce((sum, { indexes }) => sum + 1 + indexes.length, 0);
    if (locks > LOCKS_A_READ) continue;
    if (locks > room) break;
    taken.push(steps[0]);
    room -= locks;
  }
  return taken;
}

/** In one round trip. `blocks` is how many blocks of the tables and their indexes were not in the server's cache. */
async function readOnce(
  db: Database,
  { graph, limit, onlyCounts }: Reach,
  steps: readonly Step[],
  prefetches: boolean,
): Promise<{ found: Found[]; blocks: number; milliseconds: number }> {
  const queries = steps.map((step) =>
    levelQuery(graph, step, { limit, lists: !onlyCounts || mustList(graph, step), omitsKeys: true }),
  );
  const oids = [...new Set(steps.flatMap(({ rows }) => tablesOf(rows).map(({ oid }) => oid)))];
  const meter = sql`
    SELECT sum(pg_catalog.pg_stat_get_xact_blocks_fetched(oid) - pg_catalog.pg_stat_get_xact_blocks_hit(oid)),
           1000 * extract(epoch FROM pg_catalog.clock_timestamp() - CURRENT_TIMESTAMP)
    FROM pg_catalog.unnest(${oids}::oid[] || ARRAY(
      SELECT indexrelid FROM pg_catalog.pg_index WHERE indrelid = ANY (${oids}::oid[]))) oid`;
  const statements = [
    raw(`SET LOCAL ${prefetches ? "enable_indexscan" : "enable_bitmapscan"} = off`),
    meter,
    ...queries.map(({ statement }) => statement),
    meter,
  ];
  const [, before, ...results] = await db.read((tx) => tx.all(statements, true), undefined, READ_LIMITS);
  const growth = (column: number): number =>
    Number(results.at(-1)?.rows[0]?.[column]) - Number(before?.rows[0]?.[column]);
  return {
    found: queries.map(({ read }, i) => read(results[i]?.rows ?? [])),
    blocks: growth(0),
    milliseconds: growth(1),
  };
}
