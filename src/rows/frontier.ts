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
/** A read locks each of its tables, partitions and indexes, and the server has room for only so many locks. */
const LOCKS_A_READ = 128;

/** What is still to be read of a reach. It hands that out in pieces, depth first, which keeps it small. */
export class Frontier {
  /** How many rows have been read. */
  rows = 0;
  readonly #reach: Reach;
  readonly #steps: Step[];
  /** How many rows these steps go down from. */
  #parents = 0;
  /** Rows whose children are still to be read: the first `left` of each set. */
  readonly #open: { set: RowSet; left: number }[] = [];
  /** Two foreign keys can lead to one row, and a ring back to it. */
  readonly #seen = new CtidSet();

  constructor(reach: Reach) {
    this.#reach = reach;
    this.#steps = reach.steps.flatMap(withinLocks);
  }

  /** Until a read that is running adds to it. */
  get isEmpty(): boolean {
    return this.#steps.length + this.#open.length === 0;
  }

  /** The steps for one of `readers` reads: a share of the open rows, or below a single row a share of the tables. */
  take(readers: number): Step[] {
    while (this.#steps.length === 0 && this.#open.length > 0) this.#goDown(readers);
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
      if (set.ctids.length > 0 && this.#keysTo(set.table).length > 0) this.#open.push({ set, left: set.ctids.length });
    }
  }

  #goDown(readers: number): void {
    const last = this.#open.at(-1) as { set: RowSet; left: number };
    const share = Math.ceil(this.#open.reduce((rows, { left }) => rows + left, 0) / readers);
    const end = last.left;
    this.#parents = Math.min(end, share, PARENTS_A_READ);
    last.left -= this.#parents;
    if (last.left === 0) this.#open.pop();
    for (const foreignKey of this.#keysTo(last.set.table)) {
      const arrays = foreignKey.pairs.map(
        ({ parent }) => sql`${last.set.values.get(parent.name)?.slice(last.left, end)}`,
      );
      this.#steps.push(...stepsDown(foreignKey, arrays).flatMap(withinLocks));
    }
  }

  /** Without an index, each read would scan the table again. */
  #keysTo(table: Table): ForeignKey[] {
    const { graph, follows } = this.#reach;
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
