import type { Graph } from "../catalog/graph.ts";
import type { ForeignKey, Table } from "../catalog/types.ts";
import { sql } from "../db/sql.ts";
import { CtidSet } from "./ctid-set.ts";
import { type Found, goes, hasIndex, type Step, stepsDown } from "./level-query.ts";
import { filterSet, makeRow, type RowSet } from "./row.ts";
import { tablesOf } from "./select.ts";

/** What some work is about to go through. */
export interface Reach {
  readonly steps: readonly Step[];
  /** With this, also all that lies below their rows. */
  readonly graph?: Graph;
  /** The work gives up at this many rows. */
  readonly limit: number;
  follows?(foreignKey: ForeignKey): boolean;
  /** Whether it only counts a step's rows, which an index may answer alone. */
  onlyCounts?(step: Step): boolean;
}

const PARENTS_A_READ = 16;
/** A row that it has forgotten is at worst read again, from the cache. */
const MOST_REMEMBERED = 100_000;
/** A read locks each of its tables, partitions and indexes, and the server has room for only so many locks. */
const LOCKS_A_READ = 128;

/** Rows whose children are still to be read: those of `set` after the first `taken`. */
interface Open {
  readonly set: RowSet;
  /** The reach starts from them. */
  readonly isStart: boolean;
  taken: number;
}

/** What is still to be read of a reach. It hands that out in pieces, depth first, which keeps it small. */
export class Frontier {
  /** How many rows have been read. */
  rows = 0;
  reach: Reach;
  #steps: Step[];
  /** How many rows these steps go down from. */
  #parents = 0;
  #open: Open[] = [];
  /** Two foreign keys can lead to one row, and a ring back to it. */
  #seen = new CtidSet();
  /** How many rows it has read for earlier reaches. */
  #earlierRows = 0;

  constructor(reach: Reach) {
    this.reach = reach;
    this.#steps = reach.steps.flatMap(withinLocks);
  }

  /** Starts from other rows. It finishes what lies below those that it has begun, and reads none of that twice. */
  turnTo(reach: Reach): this {
    for (const { set, taken } of this.#open.filter(({ isStart }) => isStart))
      for (const ctid of set.ctids.slice(taken)) this.#seen.delete(makeRow(set.table, ctid));
    this.#open = this.#open.filter(({ isStart }) => !isStart);
    this.#steps = [...this.#steps.filter(({ foreignKey }) => foreignKey), ...reach.steps.flatMap(withinLocks)];
    this.#earlierRows += this.rows;
    if (this.#earlierRows > MOST_REMEMBERED) [this.#seen, this.#earlierRows] = [new CtidSet(), 0];
    this.reach = reach;
    this.rows = 0;
    return this;
  }

  /** Until a read that is running adds to it. */
  get isEmpty(): boolean {
    return this.#steps.length + this.#open.length === 0;
  }

  /** The steps for one of `readers` reads: `shares` of the open rows, or below a single row a share of the tables. */
  take(readers: number, shares: number): Step[] {
    while (this.#steps.length === 0 && this.#open.length > 0) this.#goDown(readers, shares);
    let [count, locks] = [0, 0];
    // Tables differ widely in size, so each reader comes back for several shares.
    const share = Math.ceil(this.#steps.length / (this.#parents > 1 ? 1 : readers ** 2));
    for (const step of this.#steps.slice(0, share)) {
      locks += locksOf(step);
      if (locks <= LOCKS_A_READ) count++;
    }
    return this.#steps.splice(0, count);
  }

  add(found: Found): void {
    if (found.sets.length === 0) this.rows += found.count;
    for (const all of goes(found) ? found.sets : []) {
      const set = filterSet(all, (ctid) => this.#seen.add(makeRow(all.table, ctid)));
      this.rows += set.ctids.length;
      if (set.ctids.length > 0 && this.#keysTo(set.table).length > 0)
        this.#open.push({ set, isStart: !found.foreignKey, taken: 0 });
    }
  }

  #goDown(readers: number, shares: number): void {
    const last = this.#open.at(-1) as Open;
    const leftOf = ({ set, taken }: Open): number => set.ctids.length - taken;
    const share = Math.ceil(this.#open.reduce((rows, open) => rows + leftOf(open), 0) / readers);
    const start = last.taken;
    this.#parents = Math.min(leftOf(last), shares * share, shares * PARENTS_A_READ);
    last.taken += this.#parents;
    if (leftOf(last) === 0) this.#open.pop();
    for (const foreignKey of this.#keysTo(last.set.table)) {
      const arrays = foreignKey.pairs.map(
        ({ parent }) => sql`${last.set.values.get(parent.name)?.slice(start, last.taken)}`,
      );
      this.#steps.push(...stepsDown(foreignKey, arrays).flatMap(withinLocks));
    }
  }

  /** Without an index, each read would scan the table again. */
  #keysTo(table: Table): ForeignKey[] {
    const { graph, follows } = this.reach;
    return (graph?.foreignKeysTo(table) ?? []).filter((key) => hasIndex(key) && follows?.(key) !== false);
  }
}

function locksOf({ rows }: Step): number {
  return tablesOf(rows).reduce((sum, { indexes }) => sum + 1 + indexes.length, 0);
}

/** A table with many partitions is read some at a time. One with too many indexes by itself is left to the work. */
function withinLocks(step: Step): Step[] {
  if (locksOf(step) <= LOCKS_A_READ) return [step];
  const parts = tablesOf(step.rows).map((physical) => ({ ...step, rows: { ...step.rows, physical } }));
  return parts.filter((part) => locksOf(part) <= LOCKS_A_READ);
}
