import type { Graph } from "../catalog/graph.ts";
import type { ForeignKey } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { findParents, type Reference } from "./references.ts";
import { atRows, byTable, type Row, uniqueRows } from "./row.ts";
import { inTable, RowChanged, rowsQuery } from "./select.ts";

/** How some rows descend from the roots, as far as a walk up their cascading keys has shown. */
export class Ancestry {
  readonly #roots: readonly Row[];
  readonly #up = new Map<string, Reference[]>();
  readonly #down = new Map<string, Reference[]>();
  #depths: Map<string, number> | undefined;

  constructor(roots: readonly Row[]) {
    this.#roots = roots;
  }

  /** The length of the shortest cascade from a root, or Infinity for a row that is not doomed. */
  depthOf(row: Row): number {
    this.#depths ??= this.#measure();
    return this.#depths.get(row.id) ?? Number.POSITIVE_INFINITY;
  }

  isDoomed(row: Row): boolean {
    return Number.isFinite(this.depthOf(row));
  }

  /** The last references of the shortest cascades to a doomed row. */
  lastReferences(row: Row): Reference[] {
    return (this.#up.get(row.id) ?? []).filter((reference) => this.depthOf(reference.parent) === this.depthOf(row) - 1);
  }

  get references(): Reference[] {
    return [...this.#up.values()].flat();
  }

  /** Doomed `rows`, and one path from each up to a root. While these stay as they are, `rows` belong to the root. */
  pathsOf(rows: readonly Row[]): Row[] {
    const paths = [...rows];
    const climbed = new Set<string>();
    for (const row of paths) {
      const [reference] = climbed.has(row.id) ? [] : this.lastReferences(row);
      climbed.add(row.id);
      // Both ends go in, so that the lock checks the very versions that the reference was read from.
      if (reference) paths.push(reference.child, reference.parent);
    }
    return paths.slice(rows.length).filter((row) => this.depthOf(row) > 0);
  }

  hasFollowed(row: Row, foreignKey: ForeignKey): boolean {
    return this.#up.get(row.id)?.some((reference) => reference.foreignKey === foreignKey) ?? false;
  }

  add(reference: Reference): void {
    append(this.#up, reference.child.id, reference);
    append(this.#down, reference.parent.id, reference);
    this.#depths = undefined;
  }

  #measure(): Map<string, number> {
    const depths = new Map(this.#roots.map((root) => [root.id, 0]));
    for (const [id, depth] of depths) {
      for (const { child } of this.#down.get(id) ?? []) if (!depths.has(child.id)) depths.set(child.id, depth + 1);
    }
    return depths;
  }
}

function append<Name, Item>(lists: Map<Name, Item[]>, name: Name, item: Item): void {
  const list = lists.get(name);
  if (list) list.push(item);
  else lists.set(name, [item]);
}

export interface Trace {
  /** Find the shortest cascades, and take a row deeper than this for not doomed. */
  readonly exactUpTo?: number;
  /** Cascading foreign keys, unless given. */
  follows?(foreignKey: ForeignKey): boolean;
  /** Where to stop short of the top. */
  isWithin?(row: Row): boolean;
}

/** Walks up from `rows`, one round trip a level, until it is known which of them are doomed. */
export async function traceAncestry(
  tx: Connection,
  graph: Graph,
  roots: readonly Row[],
  rows: readonly Row[],
  { exactUpTo, follows = ({ role }) => role === "cascade", isWithin = () => true }: Trace = {},
): Promise<Ancestry> {
  const ancestry = new Ancestry(roots);
  const seen = new Set([...roots, ...rows].map((row) => row.id));
  let frontier = uniqueRows(rows).filter((row) => !ancestry.isDoomed(row));
  for (let round = 1; frontier.length > 0 && round <= (exactUpTo ?? round); round++) {
    // It looks ever further up a deep tree.
    const further = round > 2 ? 4 ** Math.min(round, 8) : 0;
    const lookups = [...byTable(frontier)].flatMap(([physical, group]) =>
      graph
        .foreignKeysFrom(physical)
        .filter(follows)
        .map((foreignKey) => ({
          foreignKey,
          further,
          rows: group.filter((row) => !ancestry.hasFollowed(row, foreignKey)),
        })),
    );
    const found: Row[] = [];
    for (const reference of await findParents(tx, lookups)) {
      if (!isWithin(reference.parent)) continue;
      ancestry.add(reference);
      if (!seen.has(reference.parent.id)) found.push(reference.parent);
      seen.add(reference.parent.id);
    }
    // A row that was updated since we found it has no parent at its old ctid, which proves nothing.
    const parentless = lookups.flatMap(({ foreignKey, rows: asked }) =>
      asked.filter((row) => !ancestry.hasFollowed(row, foreignKey)),
    );
    for (const [physical, group] of byTable(uniqueRows(parentless))) {
      tx.queue(rowsQuery(inTable(physical, atRows(group))), ({ rowCount }) => {
        if (rowCount < group.length) throw new RowChanged();
      });
    }
    const isSettled = (row: Row): boolean =>
      exactUpTo === undefined ? ancestry.isDoomed(row) : ancestry.depthOf(row) <= round;
    frontier = rows.every(isSettled) ? [] : found;
  }
  await tx.flush();
  return ancestry;
}
