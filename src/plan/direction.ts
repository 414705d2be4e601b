import type { Graph } from "../catalog/graph.ts";
import type { Schema } from "../catalog/load.ts";
import { reach } from "../catalog/order.ts";
import { overlaps } from "../catalog/tables.ts";
import type { ForeignKey, Source, Table } from "../catalog/types.ts";

// A reference can point down, as users.current_project_id does, or sideways, as boards.label_id does. A suggestion to
// delete its rows would take more than the parent owns. This is what the catalog says of that.

export function isNullable({ pairs }: ForeignKey): boolean {
  return pairs.some(({ child }) => !child.notNull && child.generatedAs === null);
}

function leadsToRoot({ graph, allForeignKeys }: Schema, start: Source, passes: (key: ForeignKey) => boolean): boolean {
  const foreignKeys = allForeignKeys.filter(passes);
  const below = (source: Source): ForeignKey[] => foreignKeys.filter(({ parent }) => overlaps(parent, source));
  const reached = [...reach(below(start), ({ child }) => below(child))].map(({ child }) => child);
  return [start, ...reached].some((source) => overlaps(source, graph.root));
}

/** Whether deleting the rows that hold this key could only end in deleting other rows of the parent's table. */
export function takesOtherParents(schema: Schema, { child }: ForeignKey): boolean {
  return leadsToRoot(schema, child, (key) => key.role === "cascade" || (key.role === "protect" && !isNullable(key)));
}

/** Whether this key is optional, and the parent's table depends on the one that holds it, or refers to it. */
export function mayOwnParent(schema: Schema, foreignKey: ForeignKey): boolean {
  const { child } = foreignKey;
  const isReferredTo = (key: ForeignKey): boolean =>
    overlaps(key.child, schema.graph.root) && overlaps(key.parent, child);
  return (
    isNullable(foreignKey) &&
    (schema.allForeignKeys.some(isReferredTo) ||
      leadsToRoot(schema, child, ({ role }) => role === "cascade" || role === "protect"))
  );
}

/** The keys of the same table, this one included, that point at doomed rows. */
export function keysBeside(graph: Graph, { child }: ForeignKey): ForeignKey[] {
  return [...new Set(child.physicalTables.flatMap((physical) => graph.foreignKeysFrom(physical)))];
}

const depths = new WeakMap<Graph, Map<Table, number>>();

/** How many cascades lie between the parent's table and the one that this key points at. */
export function depthOf(graph: Graph, { parent }: ForeignKey): number {
  const known = depths.get(graph) ?? new Map(graph.root.physicalTables.map((physical) => [physical, 0]));
  for (const [physical, depth] of depths.has(graph) ? [] : known)
    for (const { role, child } of graph.foreignKeysTo(physical))
      for (const each of child.physicalTables) if (role === "cascade" && !known.has(each)) known.set(each, depth + 1);
  depths.set(graph, known);
  return Math.min(...parent.physicalTables.map((physical) => known.get(physical) ?? Number.POSITIVE_INFINITY));
}

/**
 * The keys that say better than this one whose rows its table holds: one that is nearer to the parent, or as near and
 * NOT NULL where this one is not. Between equals, one that cascades has the say, and two links share it.
 */
export function ownerKeys(graph: Graph, foreignKey: ForeignKey): ForeignKey[] {
  const rank = (key: ForeignKey): number => 2 * depthOf(graph, key) + Number(isNullable(key));
  // An optional key that only protects, as issues.assignee_id does, has no say against a required one.
  const hasSay = (key: ForeignKey): boolean =>
    key.role === "cascade" || (key.role === "protect" && (!isNullable(key) || isNullable(foreignKey)));
  const winsTie = ({ role, origin }: ForeignKey): boolean =>
    role === "cascade" && (origin !== "link" || foreignKey.origin !== "link");
  return keysBeside(graph, foreignKey)
    .filter((key) => key.id !== foreignKey.id && hasSay(key))
    .filter((key) => rank(key) < rank(foreignKey) || (rank(key) === rank(foreignKey) && winsTie(key)));
}
