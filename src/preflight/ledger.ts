import type { Graph } from "../catalog/graph.ts";
import type { ForeignKey, Table } from "../catalog/types.ts";
import type { Database } from "../db/database.ts";
import { stepToEnd } from "../db/locks.ts";
import { CtidSet } from "../rows/ctid-set.ts";
import { type Found, goes, type Manner, type Step } from "../rows/level-query.ts";
import { findRoot, type Root } from "../rows/root.ts";
import { tablesOf } from "../rows/select.ts";
import { Census, type Level } from "./census.ts";

const ROWS_A_STEP = 50_000;

/** The rows that would have gone so far, for work that only counts them. */
export class Ledger {
  readonly gone = new CtidSet();
  readonly deletedByTable: Record<string, number> = {};
  readonly updatedByTable: Record<string, number> = {};
  /** A row that several foreign keys delete counts under the first to reach it. */
  readonly byKey = new Map<ForeignKey, number>();
  /** The updated rows that could yet go, for each foreign key that updates them. */
  readonly #updated = new Map<ForeignKey, CtidSet>();
  readonly #remembers: (physical: Table) => boolean;

  /** Rows that can be reached twice are remembered anyway. */
  constructor(remembers: (physical: Table) => boolean = () => false) {
    this.#remembers = remembers;
  }

  /** For a walk whose rows are to be entered. */
  readonly rules = {
    isGone: (id: string): boolean => this.gone.has({ id }),
    manner: ({ rows }: Step): Partial<Manner> => (tablesOf(rows).some(this.#remembers) ? { lists: true } : {}),
  };

  enter(graph: Graph, all: readonly Found[]): void {
    const add = (tally: Record<string, number>, { rows }: Found, count: number): void => {
      const { label } = rows.physical ?? rows.source.table;
      if (count > 0) tally[label] = (tally[label] ?? 0) + count;
    };
    for (const found of all.filter(goes)) {
      add(this.deletedByTable, found, found.count);
      for (const { table, ctids } of found.sets) {
        const canRecur = graph.foreignKeysFrom(table).length > 1 || graph.isInCycle(table);
        if (canRecur || this.#remembers(table)) for (const ctid of ctids) this.gone.add({ id: table.oid + ctid });
      }
    }
    for (const found of all) {
      if (found.foreignKey) this.byKey.set(found.foreignKey, (this.byKey.get(found.foreignKey) ?? 0) + found.count);
      if (!found.foreignKey?.setColumns.length) continue;
      const ids = found.sets.flatMap(({ table, ctids }) => ctids.map((ctid) => table.oid + ctid));
      const staying = ids.filter((id) => !this.rules.isGone(id));
      add(this.updatedByTable, found, found.count - ids.length + staying.length);
      if (!graph.canBeDoomed(found.foreignKey)) continue;
      const updated = this.#updated.get(found.foreignKey) ?? new CtidSet();
      for (const id of staying) updated.add({ id });
      this.#updated.set(found.foreignKey, updated);
    }
  }

  /** `updatedByTable`, without the rows that were found to go after their update was entered. */
  lastingUpdates(): Record<string, number> {
    const tally = { ...this.updatedByTable };
    for (const [{ child }, updated] of this.#updated)
      for (const table of child.physicalTables)
        for (const ctids of updated.ctidsIn(table))
          tally[table.label] =
            (tally[table.label] ?? 0) - ctids.filter((ctid) => this.rules.isGone(table.oid + ctid)).length;
    return Object.fromEntries(Object.entries(tally).filter(([, rows]) => rows > 0));
  }

  /** Enters a root with all that lies below it, however much that is. */
  async enterAll(db: Database, graph: Graph, root: Root): Promise<void> {
    for (const { table, ctid } of (await db.readAtLength((tx) => findRoot(tx, root))).rows) {
      this.gone.add({ id: table.oid + ctid });
      this.deletedByTable[table.label] = (this.deletedByTable[table.label] ?? 0) + 1;
    }
    const visit = (_: unknown, levels: readonly Level[]): void =>
      this.enter(
        graph,
        levels.flatMap(({ found }) => found),
      );
    await stepToEnd(new Census(db, { graph, root, limit: ROWS_A_STEP, follows: () => true, ...this.rules, visit }, {}));
  }
}
