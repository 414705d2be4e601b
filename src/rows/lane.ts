import { fromLeaf, pointsAt } from "../catalog/expressions.ts";
import type { Graph, Lane } from "../catalog/graph.ts";
import { isIndexed } from "../catalog/indexes.ts";
import type { Table } from "../catalog/types.ts";
import type { Database } from "../db/database.ts";
import { raw, sql } from "../db/sql.ts";
import { type Cursor, Finder } from "./finder.ts";
import { hasValues, type RowName } from "./row.ts";
import { inLeaf, type LeafSelection, SchemaChanged } from "./select.ts";

export function tableOfName(graph: Graph, name: RowName): Table {
  for (const table of graph.tables) if (table.oid === name.tableOid) return table;
  throw new SchemaChanged();
}

export function namedRow(graph: Graph, name: RowName): LeafSelection {
  const table = tableOfName(graph, name);
  return inLeaf(table, hasValues(table, name.values));
}

/** The rows of a lane that point at the named row. */
export function laneRows(graph: Graph, { key, leaf }: Lane, name: RowName): LeafSelection {
  const parent = tableOfName(graph, name);
  const where = pointsAt(
    key,
    (column) =>
      sql`(SELECT ${raw(column.sqlName)} FROM ${fromLeaf(parent)} WHERE ${hasValues(parent, name.values)} LIMIT 1)`,
  );
  return { source: key.child, leaf, where };
}

export function laneFinder(
  db: Database,
  graph: Graph,
  lane: Lane,
  name: RowName,
  cursor: Cursor,
  byKey = false,
): Finder {
  return new Finder(db, laneRows(graph, lane, name), { hasIndex: isIndexed(lane.key, lane.leaf), byKey }, cursor);
}
