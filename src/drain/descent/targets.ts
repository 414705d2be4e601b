import type { Graph } from "../../catalog/graph.ts";
import { type ChildTarget, childTargets } from "../../rows/children.ts";
import { firstRows } from "../../rows/chunks.ts";
import type { RowKey } from "../../rows/row.ts";
import { tableOf } from "../../rows/select.ts";
import type { DescentState } from "./state.ts";

/** What a pass over the rows that point at `row` goes through. Those that go only by cascade wait for its own DELETE. */
export function targetsBelow(graph: Graph, row: RowKey, { cascadeOnly }: DescentState): ChildTarget[] {
  const direct = graph
    .edgesTo(tableOf(graph, row.tableOid))
    .filter(({ foreignKey, physical }) => foreignKey.role !== "cascade" || !cascadeOnly?.includes(physical.label));
  return childTargets(graph, direct, row).map((target) => ({
    ...target,
    allowsRanges: true,
    firstRows: firstRows(graph, target.edge.physical),
  }));
}
