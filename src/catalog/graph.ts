import { fingerprintQuery } from "./fingerprint.ts";
import { leavesFirst, reach } from "./order.ts";
import type { Hook, Key, Source, Table } from "./types.ts";

/** A key and one of the tables that hold its rows: the unit in which the rows below a row are paged. */
export interface Lane {
  readonly key: Key;
  readonly leaf: Table;
}

function groupByLeaf(keys: readonly Key[], side: "parent" | "child"): Map<Table, Key[]> {
  const groups = new Map<Table, Key[]>();
  for (const key of keys) for (const leaf of key[side].leaves) groups.set(leaf, [...(groups.get(leaf) ?? []), key]);
  return groups;
}

/** The tables and keys below one table. Its nodes are leaves: the tables that hold rows. */
export class Graph {
  readonly root: Source;
  /** The leaves that can lose rows, nearest to the root first. */
  readonly doomed: ReadonlySet<Table>;
  /** The keys that point at them. */
  readonly keys: readonly Key[];
  /** Every table that a drain reads or changes, with the partitioned tables above it. */
  readonly tables: ReadonlySet<Table>;
  /** The doomed leaves, each after those that point at it; a cycle is one group. */
  readonly groups: readonly (readonly Table[])[];
  readonly hookedLeaves: readonly Table[];
  readonly fingerprintQuery: string;
  readonly #hooks: readonly Hook[];
  readonly #keysTo: Map<Table, Key[]>;
  readonly #keysFrom: Map<Table, Key[]>;
  readonly #below = new Map<Table, Set<Table>>();
  readonly #lanes = new Map<Table, Lane[]>();

  constructor(root: Source, allKeys: readonly Key[], hooks: readonly Hook[]) {
    this.root = root;
    this.#hooks = hooks;
    this.#keysTo = groupByLeaf(allKeys, "parent");
    this.doomed = reach(root.leaves, (leaf) => this.#cascadesTo(leaf));
    this.keys = allKeys.filter((key) => key.parent.leaves.some((leaf) => this.doomed.has(leaf)));
    this.#keysFrom = groupByLeaf(this.keys, "child");
    const sources = [root, ...this.keys.map((key) => key.child)];
    const tables = sources.flatMap(({ table, leaves }) => [table, ...leaves]);
    this.tables = new Set(tables.flatMap((table) => [table, ...table.partitionOf]));
    this.groups = leavesFirst(this.doomed, (leaf) =>
      this.keysTo(leaf).flatMap((key) => key.child.leaves.filter((child) => this.doomed.has(child))),
    );
    this.hookedLeaves = [...new Set(hooks.flatMap((hook) => hook.source.leaves))];
    this.fingerprintQuery = fingerprintQuery(this.tables);
  }

  keysTo(leaf: Table): readonly Key[] {
    return this.#keysTo.get(leaf) ?? [];
  }

  /** The keys by which a row of `leaf` can point at a doomed row. */
  keysFrom(leaf: Table): readonly Key[] {
    return this.#keysFrom.get(leaf) ?? [];
  }

  /** `leaf`, and the leaves that its rows cascade to. */
  below(leaf: Table): ReadonlySet<Table> {
    const below = this.#below.get(leaf) ?? reach([leaf], (table) => this.#cascadesTo(table));
    this.#below.set(leaf, below);
    return below;
  }

  keysBelow(leaf: Table): Key[] {
    return [...this.below(leaf)].flatMap((table) => this.keysTo(table));
  }

  /** Protectors come first, so that a protected row is noticed before it is emptied; then leaves first. */
  lanesTo(leaf: Table): readonly Lane[] {
    let lanes = this.#lanes.get(leaf);
    if (!lanes) {
      const ranks = new Map(this.groups.flat().map((table, rank) => [table, rank]));
      const rank = (lane: Lane): number => (lane.key.role === "protect" ? -1 : (ranks.get(lane.leaf) ?? ranks.size));
      lanes = this.keysTo(leaf).flatMap((key) => key.child.leaves.map((child) => ({ key, leaf: child })));
      this.#lanes.set(
        leaf,
        lanes.sort((one, other) => rank(one) - rank(other)),
      );
    }
    return lanes;
  }

  hooksOn(leaf: Table): Hook[] {
    return this.#hooks.filter((hook) => hook.source.leaves.includes(leaf));
  }

  hasBeforeDeleteBelow(leaf: Table): boolean {
    return [...this.below(leaf)].some((table) => this.hooksOn(table).some(({ beforeDelete }) => beforeDelete));
  }

  /** Whether the rows that hold this key can be among the doomed. */
  canBeDoomed(key: Key): boolean {
    return key.child.leaves.some((leaf) => this.doomed.has(leaf));
  }

  /** Whether a plain DELETE from `leaf` does all that is needed: no `follow`, link or hook lies below. */
  serverCascades(leaf: Table): boolean {
    const isHooked = this.hookedLeaves.some((table) => this.below(leaf).has(table));
    return !isHooked && this.keysBelow(leaf).every((key) => key.origin === "server");
  }

  #cascadesTo(leaf: Table): Table[] {
    return this.keysTo(leaf).flatMap((key) => (key.role === "cascade" ? key.child.leaves : []));
  }
}
