import { canBlock } from "./foreign-keys.ts";
import { childrenFirst, reach } from "./order.ts";
import { blocksOnPurpose } from "./protect.ts";
import { canKeepRows, topOf } from "./tables.ts";
import type { ForeignKey, Hook, Source, Table } from "./types.ts";

/** A foreign key, and one of the physical tables whose rows hold it. */
export interface Edge {
  readonly foreignKey: ForeignKey;
  readonly physical: Table;
}

/** All that a DELETE from one physical table can reach. */
export interface Subgraph {
  /** The physical tables that can lose rows. */
  readonly doomed: ReadonlySet<Table>;
  /** The foreign keys that point at them. */
  readonly foreignKeys: readonly ForeignKey[];
  /** Those physical tables, and the ones that hold those foreign keys. */
  readonly tables: ReadonlySet<Table>;
}

/** Each item under every physical table of its source. */
function groupByTable<Item>(items: readonly Item[], sourceOf: (item: Item) => Source): Map<Table, Item[]> {
  const groups = new Map<Table, Item[]>();
  for (const item of items)
    for (const physical of sourceOf(item).physicalTables) groups.set(physical, [...(groups.get(physical) ?? []), item]);
  return groups;
}

function heldIn(foreignKeys: readonly ForeignKey[]): ReadonlySet<Table> {
  return new Set(foreignKeys.filter(({ origin }) => origin === "hold").map(({ child }) => topOf(child.table)));
}

/** The tables and foreign keys below one table. Its nodes are physical tables: a partitioned one holds no rows. */
export class Graph {
  readonly root: Source;
  /** The physical tables that can lose rows, nearest to the root first. */
  readonly doomed: ReadonlySet<Table>;
  /** The foreign keys that point at them. */
  readonly foreignKeys: readonly ForeignKey[];
  /** Every table that a drain reads or changes, with the partitioned tables above it. */
  readonly tables: ReadonlySet<Table>;
  /** The doomed tables, each after those that point at it; a cycle is one group, as are the partitions of a table. */
  readonly groups: readonly (readonly Table[])[];
  /** The doomed tables with a BEFORE DELETE trigger, which must find the rows below its own still in place. */
  readonly triggeredParents: ReadonlySet<Table>;
  /** The tables that can lose rows below those. */
  readonly belowTriggers: ReadonlySet<Table>;
  /** The tables in which `protect` keeps rows, also beyond the graph. A partition goes by its root. */
  readonly held: ReadonlySet<Table>;
  readonly #hookList: readonly Hook[];
  readonly #byOid: Map<string, Table>;
  readonly #hooks: Map<Table, Hook[]>;
  readonly #foreignKeysTo: Map<Table, ForeignKey[]>;
  readonly #foreignKeysFrom: Map<Table, ForeignKey[]>;
  readonly #below = new Map<Table, Subgraph>();
  readonly #edges = new Map<Table, Edge[]>();

  constructor(
    root: Source,
    allForeignKeys: readonly ForeignKey[],
    hooks: readonly Hook[],
    held = heldIn(allForeignKeys),
  ) {
    this.root = root;
    this.held = held;
    this.#hookList = hooks;
    this.#hooks = groupByTable(hooks, ({ source }) => source);
    this.#foreignKeysTo = groupByTable(allForeignKeys, ({ parent }) => parent);
    this.doomed = this.#reach(root.physicalTables).doomed;
    this.foreignKeys = allForeignKeys.filter((foreignKey) =>
      foreignKey.parent.physicalTables.some((physical) => this.doomed.has(physical)),
    );
    this.#foreignKeysFrom = groupByTable(this.foreignKeys, ({ child }) => child);
    const triggered = [...this.doomed].filter((table) => canKeepRows(table) && this.foreignKeysTo(table).length > 0);
    const cascades = this.#reach(triggered).foreignKeys.filter(({ role }) => role === "cascade");
    this.triggeredParents = new Set(triggered);
    this.belowTriggers = new Set(cascades.flatMap(({ child }) => child.physicalTables));
    const sources = [root, ...this.foreignKeys.map((foreignKey) => foreignKey.child)];
    const tables = sources.flatMap(({ table, physicalTables }) => [table, ...physicalTables]);
    this.tables = new Set(tables.flatMap((table) => [table, ...table.partitionOf]));
    this.#byOid = new Map([...this.tables].map((table) => [table.oid, table]));
    const members = Map.groupBy(this.doomed, topOf);
    const childrenOf = (top: Table): Table[] =>
      [...new Set(members.get(top)?.flatMap((physical) => this.foreignKeysTo(physical)))].flatMap(({ child }) =>
        child.physicalTables.filter((physical) => this.doomed.has(physical)).map(topOf),
      );
    this.groups = childrenFirst(members.keys(), childrenOf).map((tops) =>
      tops.flatMap((top) => members.get(top) ?? []),
    );
  }

  /** The same graph, in which these rows may not be reached either. Unlike with `protect`, a trigger may take them. */
  sparing(holds: readonly ForeignKey[]): Graph {
    return new Graph(this.root, [...this.foreignKeys, ...holds], this.#hookList, this.held);
  }

  table(oid: string): Table | undefined {
    return this.#byOid.get(oid);
  }

  foreignKeysTo(physical: Table): readonly ForeignKey[] {
    return this.#foreignKeysTo.get(physical) ?? [];
  }

  /** The foreign keys by which a row of this table can point at a doomed row. */
  foreignKeysFrom(physical: Table): readonly ForeignKey[] {
    return this.#foreignKeysFrom.get(physical) ?? [];
  }

  below(physical: Table): Subgraph {
    const below = this.#below.get(physical) ?? this.#reach([physical]);
    this.#below.set(physical, below);
    return below;
  }

  /** Whether a row of this table can descend from another of its rows. */
  isInCycle(physical: Table): boolean {
    return this.below(physical).foreignKeys.some(
      (foreignKey) => foreignKey.role === "cascade" && this.foreignKeysFrom(physical).includes(foreignKey),
    );
  }

  /** Blocking foreign keys come first, so that a protected row is noticed before it is emptied; then children first. */
  edgesTo(physical: Table): readonly Edge[] {
    let edges = this.#edges.get(physical);
    if (!edges) {
      const ranks = new Map(this.groups.flat().map((table, rank) => [table, rank]));
      const rank = ({ role, child }: ForeignKey): number =>
        role === "protect" ? -1 : (ranks.get(child.physicalTables[0] as Table) ?? ranks.size);
      const foreignKeys = this.foreignKeysTo(physical).toSorted((one, other) => rank(one) - rank(other));
      edges = foreignKeys.flatMap((foreignKey) =>
        foreignKey.child.physicalTables.map((child) => ({ foreignKey, physical: child })),
      );
      this.#edges.set(physical, edges);
    }
    return edges;
  }

  hooksOn(physical: Table): readonly Hook[] {
    return this.#hooks.get(physical) ?? [];
  }

  get hookedTables(): Table[] {
    return [...this.#hooks.keys()];
  }

  /** Whether a hook, link or followed key acts before a row of this table goes, and could be what its trigger demands. */
  hasWorkBefore(physical: Table): boolean {
    const acts = (foreignKey: ForeignKey): boolean => foreignKey.origin !== "server" && !blocksOnPurpose(foreignKey);
    const { doomed, foreignKeys } = this.below(physical);
    const hooks = [...doomed].flatMap((table) => this.hooksOn(table));
    return hooks.some(({ beforeDelete }) => beforeDelete) || foreignKeys.some(acts);
  }

  /** Whether a batch on this table can delete from `triggeredParents`. A doomed row that blocks joins it, from any table. */
  reachesTrigger(physical: Table): boolean {
    const { doomed, foreignKeys } = this.below(physical);
    const adopts = foreignKeys.some((foreignKey) => canBlock(foreignKey) && this.canBeDoomed(foreignKey));
    return !this.triggeredParents.isDisjointFrom(adopts ? this.doomed : doomed);
  }

  /** Whether a change to these tables can set off a trigger, a rule or a hook. */
  runsCode(tables: Iterable<Table>): boolean {
    return [...tables].some((table) => table.triggers.length + table.rules.length + this.hooksOn(table).length > 0);
  }

  /** Whether the rows that hold this foreign key can be among the doomed. */
  canBeDoomed(foreignKey: ForeignKey): boolean {
    return foreignKey.child.physicalTables.some((physical) => this.doomed.has(physical) && !physical.tombstone);
  }

  /** Whether a plain DELETE from this table does all that is needed: no configured rule or hook lies below. */
  serverCascades(physical: Table): boolean {
    const { doomed, foreignKeys } = this.below(physical);
    const isEnforced = (key: ForeignKey): boolean =>
      key.origin === "server" ||
      (key.origin === "protect" && ["RESTRICT", "NO ACTION"].includes(key.action) && !this.canBeDoomed(key));
    const protectsOthers = (table: Table): boolean =>
      this.foreignKeysFrom(table).some(({ origin }) => origin === "protect");
    return doomed.isDisjointFrom(this.#hooks) && foreignKeys.every(isEnforced) && ![...doomed].some(protectsOthers);
  }

  #reach(start: readonly Table[]): Subgraph {
    const foreignKeys = new Set<ForeignKey>();
    const doomed = reach(start, (physical) => {
      const unseen = this.foreignKeysTo(physical).filter(
        (foreignKey) => !foreignKeys.has(foreignKey) && foreignKeys.add(foreignKey),
      );
      return unseen.flatMap((foreignKey) => (foreignKey.role === "cascade" ? foreignKey.child.physicalTables : []));
    });
    return {
      doomed,
      foreignKeys: [...foreignKeys],
      tables: new Set([...doomed, ...[...foreignKeys].flatMap((foreignKey) => foreignKey.child.physicalTables)]),
    };
  }
}
