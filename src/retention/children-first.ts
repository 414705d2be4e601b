import type { Graph } from "../catalog/graph.ts";
import { canBlock } from "../catalog/keys.ts";
import type { Schema } from "../catalog/load.ts";
import { deleteTriggers, overlaps, withPartitionedParents } from "../catalog/tables.ts";
import type { Column, Key, Table } from "../catalog/types.ts";
import { type Finding, usageError } from "../errors.ts";
import type { Expiry } from "./policy.ts";

/** The keys whose rows are swept ahead of the expired rows that they point at. */
export function childKeys({ graph }: Schema): Key[] {
  return graph.keys.filter(
    (key) => key.role === "cascade" && key.parent.table === graph.root.table && !overlaps(key.child, graph.root),
  );
}

/** Sweeping children ahead is right only if nothing can keep their parent afterwards. `read` is from `filterReads`. */
export function checkChildrenFirst({ graph }: Schema, expiry: Expiry, read: ReadonlySet<string>): void {
  const [obstacle] = obstacles(graph, expiry, read);
  if (!obstacle) return;
  const problem = `${obstacle}, so an expired row could stay without its children`;
  throw usageError(
    "invalid_config",
    `${expiry.setting}.childrenFirst: ${problem}. Change that, or remove childrenFirst.`,
  );
}

/** Code that runs as a child goes could revive its parent. With any, children go together with their parents. */
export function revivalFindings(schema: Schema, { setting }: Expiry): Finding[] {
  const { graph } = schema;
  const leaves = childKeys(schema).flatMap(({ child }) => child.leaves);
  const hasTrigger = (leaf: Table): boolean => deleteTriggers(withPartitionedParents(graph.below(leaf))).length > 0;
  const leaf = leaves.find((each) => hasTrigger(each) || graph.hasBeforeDeleteBelow(each));
  if (!leaf) return [];
  const problem = `${setting}.childrenFirst has no effect: a DELETE trigger or beforeDelete hook on or below ${leaf.label} could revive a row that has lost its children.`;
  return [{ code: "children_not_first", severity: "warning", problem, remedy: "Remove that, or childrenFirst." }];
}

function obstacles(graph: Graph, { source, time, where }: Expiry, read: ReadonlySet<string>): string[] {
  const decides = ({ name }: Column): boolean =>
    name === time.column.name || !!where?.toLowerCase().includes(name.toLowerCase());
  const triggers = deleteTriggers([source.table, ...source.leaves]);
  return [
    ...graph.keys.filter(canBlock).map((key) => `${key.label} can keep a row`),
    ...triggers.map(({ sqlName }) => `DELETE trigger ${sqlName} can keep a row`),
    ...[...graph.doomed, ...graph.keys.flatMap(({ child }) => child.leaves)]
      .filter(({ sqlName }) => read.has(sqlName))
      .map(({ label }) => `the policy's where reads ${label}, which the run changes`),
    ...graph.keys
      .filter((key) => overlaps(key.child, source) && key.setColumns.some(decides))
      .map((key) => `${key.action} on ${key.label} changes a column that the policy reads`),
  ];
}
