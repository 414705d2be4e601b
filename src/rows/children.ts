import { fromPhysical, pointsAt } from "../catalog/expressions.ts";
import type { Edge, Graph } from "../catalog/graph.ts";
import { isIndexed } from "../catalog/indexes.ts";
import { raw, sql } from "../db/sql.ts";
import type { Target } from "./cursor.ts";
import type { RowKey } from "./row.ts";
import { type PhysicalSelection, rowByKey } from "./select.ts";

export interface ChildTarget extends Target {
  readonly edge: Edge;
}

/** The rows that point at one row along an edge. */
export function childRows(graph: Graph, { foreignKey, physical }: Edge, parent: RowKey): PhysicalSelection {
  const row = rowByKey(graph, parent);
  const where = pointsAt(
    foreignKey,
    (column) => sql`(SELECT ${raw(column.sqlName)} FROM ${fromPhysical(row.physical)} WHERE ${row.where} LIMIT 1)`,
  );
  return { source: foreignKey.child, physical, where };
}

/** For a scanner: all the rows that point at one row, edge by edge. */
export function childTargets(graph: Graph, edges: readonly Edge[], parent: RowKey): ChildTarget[] {
  return edges.map((edge) => ({
    edge,
    name: edge.foreignKey.id,
    rows: childRows(graph, edge, parent),
    hasIndex: isIndexed(edge.foreignKey, edge.physical),
  }));
}
