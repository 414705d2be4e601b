import { columnNames, pointsAt } from "../../catalog/expressions.ts";
import type { Graph } from "../../catalog/graph.ts";
import type { ForeignKey, Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { raw, type Sql, sql } from "../../db/sql.ts";
import type { Step } from "../../rows/level-query.ts";
import type { Root } from "../../rows/root.ts";
import { fromSelection, type Selection } from "../../rows/select.ts";

/** How many rows the planner expects. */
export async function plannedRows(tx: Connection, rows: Selection): Promise<number> {
  const plan = await tx.value(sql`EXPLAIN (FORMAT JSON) SELECT FROM ${fromSelection(rows)} WHERE ${rows.where}`);
  return JSON.parse(plan as string)[0].Plan["Plan Rows"];
}

/** Roughly how many rows each has. A table that was never analyzed is taken to have 100 in a block. */
export async function tableSizes(tx: Connection, physicalTables: readonly Table[]): Promise<Map<Table, number>> {
  const rows = await tx.rows<[string, string]>(sql`
    SELECT oid, CASE WHEN reltuples > 0 THEN reltuples::bigint ELSE 100 * pg_relation_size(oid) / 8192 END
    FROM pg_class WHERE oid = ANY (${physicalTables.map(({ oid }) => oid)}::oid[])`);
  const sizes = new Map(rows);
  return new Map(physicalTables.map((physical) => [physical, Number(sizes.get(physical.oid) ?? 0)]));
}

/** The rows that point at one row, for each of some foreign keys. They go by its values, as the planner knows which are common. */
export async function childrenOf(
  tx: Connection,
  row: Selection,
  foreignKeys: readonly ForeignKey[],
): Promise<Required<Step>[]> {
  const targets = ({ pairs }: ForeignKey): Sql =>
    sql`SELECT ${columnNames(pairs.map(({ parent }) => parent))} FROM ${fromSelection(row)} WHERE ${row.where}`;
  const results = await tx.all(foreignKeys.map(targets));
  return foreignKeys.map((foreignKey, i) => {
    const where = pointsAt(foreignKey, ({ type }, j) => sql`${results[i]?.rows[0]?.[j] ?? null}::${raw(type)}`);
    return { foreignKey, rows: { source: foreignKey.child, where } };
  });
}

/**
 * A guess at how many rows a drain deletes, from the planner's statistics alone: its estimate for the root's own
 * children, and for each table further down the same share as of the table above.
 */
export async function estimateRows(tx: Connection, graph: Graph, root: Root): Promise<number> {
  const sizes = await tableSizes(tx, [...graph.doomed]);
  const cascades = ({ role }: ForeignKey): boolean => role === "cascade";
  const direct = graph.foreignKeys.filter((key) => cascades(key) && key.parent.table === root.source.table);
  const children = new Map((await childrenOf(tx, root, direct)).map(({ foreignKey, rows }) => [foreignKey, rows]));
  const shares = new Map<Table, number>();
  let total = 1;
  for (const [physical, size] of sizes) {
    for (const foreignKey of graph.foreignKeysFrom(physical).filter(cascades)) {
      const rows = children.get(foreignKey);
      const share = rows
        ? (await plannedRows(tx, { ...rows, physical })) / Math.max(1, size)
        : Math.max(0, ...foreignKey.parent.physicalTables.map((parent) => shares.get(parent) ?? 0));
      shares.set(physical, Math.min(1, Math.max(share, shares.get(physical) ?? 0)));
    }
    total += size * (shares.get(physical) ?? 0);
  }
  return Math.round(total);
}
