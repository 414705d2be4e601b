import type { Graph } from "../catalog/graph.ts";
import { hasDeleteTriggers } from "../catalog/tables.ts";
import type { ForeignKey } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { type Ancestry, traceAncestry } from "../rows/ancestry.ts";
import type { Reference } from "../rows/references.ts";
import type { Row } from "../rows/row.ts";

// A native cascade is a queue of triggers. It runs level by level; within a level, row by row in the order in which
// the rows were deleted; and for one row, in order of trigger name.

const MOST_LEVELS_COMPARED = 12;

/** Of the references of one foreign key to rows at `depth`, those whose row may still be there when the server acts on that key. */
export async function lingering(
  tx: Connection,
  graph: Graph,
  roots: readonly Row[],
  foreignKey: ForeignKey,
  references: readonly Reference[],
  depth: number,
): Promise<readonly Reference[]> {
  if (!graph.canBeDoomed(foreignKey)) return references;
  const isDetached = foreignKey.action === "detach";
  // A trigger may leave a doomed row to the server's cascade, which comes after the update.
  if (isDetached && foreignKey.child.physicalTables.some(hasDeleteTriggers)) return references;
  const sparesDoomed = foreignKey.isDeferred || isDetached;
  const holders = references.map(({ child }) => child);
  const exactUpTo = sparesDoomed ? undefined : depth + 1;
  const ancestry = await traceAncestry(tx, graph, roots, holders, { exactUpTo });
  if (sparesDoomed) return references.filter(({ child }) => !ancestry.isDoomed(child));

  const late = references.filter(({ child }) => ancestry.depthOf(child) > depth);
  if (!late.some(({ child }) => ancestry.depthOf(child) === depth + 1)) return late;
  const ends = late.flatMap(({ child, parent }) => [child, parent]);
  const both = await traceAncestry(tx, graph, roots, ends, { exactUpTo: depth + 1 });
  const goesFirst = (blocking: Reference): boolean =>
    both.depthOf(blocking.child) === depth + 1 &&
    both.lastReferences(blocking.child).some((removal) => firesBefore(both, removal, blocking, MOST_LEVELS_COMPARED));
  return late.filter((blocking) => !goesFirst(blocking));
}

/** For two references to rows of one depth. False wherever the order hangs on how rows lie on disk. */
function firesBefore(ancestry: Ancestry, one: Reference, other: Reference, levels: number): boolean {
  if (one.parent.id === other.parent.id) return triggerName(one) < triggerName(other);
  const rivals = ancestry.lastReferences(other.parent);
  if (levels === 0 || rivals.length === 0) return false;
  const beatsAll = (reference: Reference): boolean =>
    rivals.every((rival) => firesBefore(ancestry, reference, rival, levels - 1));
  return ancestry.lastReferences(one.parent).some(beatsAll);
}

/** A link has no trigger, and counts as the first to act. */
function triggerName({ foreignKey, parent }: Reference): string {
  return foreignKey.triggerNames.get(parent.table.oid) ?? "";
}
