import type { Graph } from "../catalog/graph.ts";
import type { Key } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { type Ancestry, traceAncestry } from "../rows/ancestry.ts";
import type { Edge } from "../rows/hop.ts";
import type { Row } from "../rows/row.ts";

// A native cascade is a queue of triggers. It runs level by level; within a level, row by row in the order in which
// the rows were deleted; and for one row, in order of trigger name.

const MOST_LEVELS_COMPARED = 12;

/** Of the edges of one key to rows at `depth`, those whose row may still be there when the server acts on that key. */
export async function lingering(
  tx: Connection,
  graph: Graph,
  roots: readonly Row[],
  key: Key,
  edges: readonly Edge[],
  depth: number,
): Promise<readonly Edge[]> {
  if (!graph.canBeDoomed(key)) return edges;
  const holders = edges.map(({ child }) => child);
  const ancestry = await traceAncestry(tx, graph, roots, holders, key.isDeferred ? undefined : depth + 1);
  if (key.isDeferred) return edges.filter(({ child }) => !ancestry.isDoomed(child));

  const late = edges.filter(({ child }) => ancestry.depthOf(child) > depth);
  if (!late.some(({ child }) => ancestry.depthOf(child) === depth + 1)) return late;
  const both = await traceAncestry(
    tx,
    graph,
    roots,
    late.flatMap(({ child, parent }) => [child, parent]),
    depth + 1,
  );
  const goesFirst = (claim: Edge): boolean =>
    both.depthOf(claim.child) === depth + 1 &&
    both.shortestEdges(claim.child).some((removal) => firesBefore(both, removal, claim, MOST_LEVELS_COMPARED));
  return late.filter((claim) => !goesFirst(claim));
}

/** For two edges to rows of one depth. False wherever the order hangs on how rows lie on disk. */
function firesBefore(ancestry: Ancestry, one: Edge, other: Edge, levels: number): boolean {
  if (one.parent.id === other.parent.id) return triggerName(one) < triggerName(other);
  const rivals = ancestry.shortestEdges(other.parent);
  if (levels === 0 || rivals.length === 0) return false;
  const beatsAll = (edge: Edge): boolean => rivals.every((rival) => firesBefore(ancestry, edge, rival, levels - 1));
  return ancestry.shortestEdges(one.parent).some(beatsAll);
}

/** A link has no trigger, and counts as the first to act. */
function triggerName({ key, parent }: Edge): string {
  return key.triggerNames.get(parent.table.oid) ?? "";
}
