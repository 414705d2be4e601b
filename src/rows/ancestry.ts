import type { Graph } from "../catalog/graph.ts";
import type { Key } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { type Edge, hop } from "./hop.ts";
import { assertUnchanged } from "./lock.ts";
import { byTable, type Row, uniqueRows } from "./row.ts";

/** How some rows descend from the roots, as far as a walk up their cascading keys has shown. */
export class Ancestry {
  readonly #roots: readonly Row[];
  readonly #up = new Map<string, Edge[]>();
  readonly #down = new Map<string, Edge[]>();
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

  /** The last edges of the shortest cascades to a doomed row. */
  shortestEdges(row: Row): Edge[] {
    return (this.#up.get(row.id) ?? []).filter((edge) => this.depthOf(edge.parent) === this.depthOf(row) - 1);
  }

  /** Doomed `rows`, and one path from each up to a root. While these stay as they are, `rows` belong to the root. */
  proofOf(rows: readonly Row[]): Row[] {
    const proof = [...rows];
    const climbed = new Set<string>();
    for (const row of proof) {
      const [edge] = climbed.has(row.id) ? [] : this.shortestEdges(row);
      climbed.add(row.id);
      // Both ends go in, so that the lock checks the very versions that the edge was read from.
      if (edge) proof.push(edge.child, edge.parent);
    }
    return proof.filter((row) => this.depthOf(row) > 0);
  }

  hasFollowed(row: Row, key: Key): boolean {
    return this.#up.get(row.id)?.some((edge) => edge.key === key) ?? false;
  }

  add(edge: Edge): void {
    append(this.#up, edge.child.id, edge);
    append(this.#down, edge.parent.id, edge);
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

/**
 * Walks up from `rows` until it is known which of them are doomed.
 * With `exactUpTo`, it finds the shortest cascades, and takes a row deeper than that for not doomed.
 */
export async function traceAncestry(
  tx: Connection,
  graph: Graph,
  roots: readonly Row[],
  rows: readonly Row[],
  exactUpTo?: number,
): Promise<Ancestry> {
  const ancestry = new Ancestry(roots);
  const seen = new Set([...roots, ...rows].map((row) => row.id));
  let frontier = uniqueRows(rows).filter((row) => !ancestry.isDoomed(row));
  for (let round = 1; frontier.length > 0 && round <= (exactUpTo ?? round); round++) {
    const found: Row[] = [];
    for (const [leaf, group] of byTable(frontier)) {
      const keys = graph.keysFrom(leaf).filter(({ role }) => role === "cascade");
      for (const key of keys) {
        const open = group.filter((row) => !ancestry.hasFollowed(row, key));
        // A foreign key has one parent a row, so this limit covers the next level, and looks ever further up a deep tree.
        const lookAhead =
          key.origin === "link" ? {} : { repeat: round > 2, limit: open.length + 4 ** Math.min(round, 8) };
        for (const edge of await hop(tx, { key, toward: "parent", leaf, rows: open, ...lookAhead })) {
          ancestry.add(edge);
          if (!seen.has(edge.parent.id)) found.push(edge.parent);
          seen.add(edge.parent.id);
        }
      }
      // A row that was updated since we found it has no parent at its old address, which proves nothing.
      await assertUnchanged(
        tx,
        leaf,
        group.filter((row) => keys.some((key) => !ancestry.hasFollowed(row, key))),
      );
    }
    const isSettled = (row: Row): boolean =>
      exactUpTo === undefined ? ancestry.isDoomed(row) : ancestry.depthOf(row) <= round;
    frontier = rows.every(isSettled) ? [] : found;
  }
  return ancestry;
}
