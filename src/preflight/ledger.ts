import type { Graph } from "../catalog/graph.ts";
import type { ForeignKey, Table } from "../catalog/types.ts";
import type { Database } from "../db/database.ts";
import { stepToEnd } from "../db/locks.ts";
import { CtidSet } from "../rows/ctid-set.ts";
import { type Found, goes, type Manner, type Step } from "../rows/level-query.ts";
import { findRoot, type Root } from "../rows/root.ts";
import { rowsOf } from "../rows/row.ts";
import { tablesOf } from "../rows/select.ts";
import { Census } from "./census.ts";
import { Spread } from "./spread.ts";

const ROWS_A_STEP = 50_000;

function add(tally: Record<string, number>, { label }: Table, rows: number): void {
  if (rows > 0) tally[label] = (tally[label] ?? 0) + rows;
}

/** The rows that would have gone so far, for work that only counts them. */
export class Ledger {
  readonly gone = new CtidSet();
  readonly spread = new Spread();
  readonly deletedByTable: Record<string, number> = {};
  /** A row that several foreign keys delete counts under the first to reach it. */
  readonly byKey = new Map<ForeignKey, number>();
  /** Updated rows that cannot go, and for each foreign key those that yet could. */
  readonly #staying: Record<string, number> = {};
  readonly #updated = new Map<ForeignKey, CtidSet>();
  readonly #remembers: (physical: Table) => boolean;

  /** Rows that can be reached twice are remembered anyway. */
  constructor(remembers: (physical: Table) => boolean = () => false) {
    this.#remembers = remembers;
  }

  /** For a walk whose rows are to be entered. */
  readonly rules = {
    isGone: (id: string): boolean => this.gone.has({ id }),
    manner: ({ rows }: Step): Partial<Manner> =>
      tablesOf(rows).some((physical) => this.#remembers(physical) || this.spread.wantsMore(physical))
        ? { lists: true }
        : {},
  };

  enter(graph: Graph, all: readonly Found[]): void {
    for (const found of all) {
      const { foreignKey, rows, sets, count } = found;
      const table = rows.physical ?? rows.source.table;
      for (const set of sets) this.spread.add(set);
      if (foreignKey) this.byKey.set(foreignKey, (this.byKey.get(foreignKey) ?? 0) + count);
      if (goes(found)) {
        add(table.tombstone ? this.#staying : this.deletedByTable, table, count);
        const canRecur = (physical: Table): boolean =>
          graph.foreignKeysFrom(physical).length > 1 || graph.isInCycle(physical) || this.#remembers(physical);
        for (const set of sets) if (canRecur(set.table)) for (const row of rowsOf(set)) this.gone.add(row);
      } else if (foreignKey?.setColumns.length && graph.canBeDoomed(foreignKey) && sets.length > 0) {
        const updated = this.#updated.get(foreignKey) ?? new CtidSet();
        for (const row of sets.flatMap(rowsOf)) updated.add(row);
        this.#updated.set(foreignKey, updated);
      } else if (foreignKey?.setColumns.length) add(this.#staying, table, count);
    }
  }

  /** The rows that would be updated, and stay. */
  get updatedByTable(): Record<string, number> {
    const tally = { ...this.#staying };
    for (const [{ child }, updated] of this.#updated)
      for (const table of child.physicalTables)
        for (const ctids of updated.ctidsIn(table))
          add(tally, table, ctids.filter((ctid) => !this.rules.isGone(table.oid + ctid)).length);
    return tally;
  }

  /** Enters a root with all that lies below it, however much that is. */
  async enterAll(db: Database, graph: Graph, root: Root): Promise<void> {
    for (const row of (await db.readAtLength((tx) => findRoot(tx, root))).rows) {
      this.gone.add(row);
      add(row.table.tombstone ? this.#staying : this.deletedByTable, row.table, 1);
    }
    const visit = (_: unknown, found: readonly Found[]): void => this.enter(graph, found);
    await stepToEnd(new Census(db, { graph, root, limit: ROWS_A_STEP, follows: () => true, ...this.rules, visit }, {}));
  }
}
