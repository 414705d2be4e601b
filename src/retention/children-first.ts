import { canBlock } from "../catalog/foreign-keys.ts";
import type { Graph } from "../catalog/graph.ts";
import type { Schema } from "../catalog/load.ts";
import { deleteTriggers, overlaps } from "../catalog/tables.ts";
import type { ForeignKey } from "../catalog/types.ts";
import { usageError } from "../errors.ts";
import type { Expiry } from "./policy.ts";
import { reads } from "./shifting.ts";

/** The keys whose rows are swept ahead of the expired rows that they point at. */
export function childForeignKeys({ graph }: Schema): ForeignKey[] {
  return graph.foreignKeys.filter(
    (foreignKey) =>
      foreignKey.role === "cascade" &&
      foreignKey.parent.table === graph.root.table &&
      !overlaps(foreignKey.child, graph.root),
  );
}

/** Sweeping children ahead is right only if nothing can keep their parent afterwards. `read` is from `otherRowsRead`. */
export function checkChildrenFirst({ graph }: Schema, expiry: Expiry, read: ReadonlySet<string>): void {
  const [obstacle] = obstacles(graph, expiry, read);
  if (!obstacle) return;
  const problem = `${obstacle}, so an expired row could stay without its children`;
  throw usageError(
    "invalid_config",
    `${expiry.setting}.childrenFirst: ${problem}. Change that, or remove childrenFirst.`,
  );
}

function obstacles(graph: Graph, expiry: Expiry, read: ReadonlySet<string>): string[] {
  const { source } = expiry;
  const triggers = deleteTriggers([source.table, ...source.physicalTables]);
  return [
    ...graph.foreignKeys.filter(canBlock).map((foreignKey) => `${foreignKey.label} can keep a row`),
    ...triggers.map(({ sqlName }) => `DELETE trigger ${sqlName} can keep a row`),
    ...[...graph.doomed, ...graph.foreignKeys.flatMap(({ child }) => child.physicalTables)]
      .filter(({ sqlName }) => read.has(sqlName))
      .map(({ label }) => `the policy's where reads ${label}, which the run changes`),
    ...graph.foreignKeys
      .filter(
        (foreignKey) =>
          overlaps(foreignKey.child, source) && foreignKey.setColumns.some((column) => reads(expiry, column)),
      )
      .map((foreignKey) => `${foreignKey.action} on ${foreignKey.label} changes a column that the policy reads`),
  ];
}
