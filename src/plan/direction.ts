import type { Schema } from "../catalog/load.ts";
import { reach } from "../catalog/order.ts";
import { overlaps } from "../catalog/tables.ts";
import type { ForeignKey, Source } from "../catalog/types.ts";

// A reference can point down, as users.current_project_id does. A suggestion to delete its rows would take more than
// the parent owns.

function isNullable({ pairs }: ForeignKey): boolean {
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

/** Whether the parent's table depends on the one that holds this key, or refers to it. */
function mayOwnParent(schema: Schema, { child }: ForeignKey): boolean {
  return (
    schema.allForeignKeys.some((key) => overlaps(key.child, schema.graph.root) && overlaps(key.parent, child)) ||
    leadsToRoot(schema, child, ({ role }) => role === "cascade" || role === "protect")
  );
}

/** Whether the rows that hold this key belong elsewhere: each must have another parent, or they point at their like. */
function isCrossReference({ allForeignKeys }: Schema, { id, child, parent }: ForeignKey): boolean {
  return (
    overlaps(child, parent) ||
    allForeignKeys.some((key) => key.id !== id && overlaps(key.child, child) && !isNullable(key))
  );
}

/** The setting that gets a drain past a blocking foreign key. Undefined where only its user can decide. */
export function cureFor(schema: Schema, foreignKey: ForeignKey): "follow" | "detach" | undefined {
  const canDetach = isNullable(foreignKey) && foreignKey.role === "protect";
  if (isNullable(foreignKey) && mayOwnParent(schema, foreignKey)) return canDetach ? "detach" : undefined;
  if (canDetach && isCrossReference(schema, foreignKey)) return "detach";
  return takesOtherParents(schema, foreignKey) ? undefined : "follow";
}
