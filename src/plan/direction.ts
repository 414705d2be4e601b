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

/** The setting that gets a drain past a blocking foreign key. Undefined where only its user can decide. */
export function cureFor(schema: Schema, foreignKey: ForeignKey): "follow" | "detach" | undefined {
  if (isNullable(foreignKey) && mayOwnParent(schema, foreignKey))
    return foreignKey.role === "protect" ? "detach" : undefined;
  return takesOtherParents(schema, foreignKey) ? undefined : "follow";
}
