import { from, pointsAt } from "../../catalog/expressions.ts";
import type { Graph } from "../../catalog/graph.ts";
import type { ForeignKey, Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { raw, sql } from "../../db/sql.ts";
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

/**
 * A guess at how many rows a drain deletes, from the planner's statistics alone: its estimate for the root's own
 * children, and for each table further down the same share as of the table above.
 */
export async function estimateRows(tx: Connection, graph: Graph, root: Root): Promise<number> {
  const physicalTables = [...graph.doomed];
  const sizes = await tx.rows<[string, string]>(sql`
    SELECT oid, greatest(reltuples, 1) FROM pg_class WHERE oid = ANY (${physicalTables.map(({ oid }) => oid)}::oid[])`);
  const sizeOf = new Map(sizes.map(([oid, rows]) => [oid, Number(rows)]));
  const size = (physical: Table): number => sizeOf.get(physical.oid) ?? 1;

  const directShare = async (foreignKey: ForeignKey, physical: Table): Promise<number> => {
    const targets = raw(foreignKey.pairs.map(({ parent }) => parent.sqlName).join(", "));
    const [values = []] = await tx.rows(sql`SELECT ${targets} FROM ${from(root.source)} WHERE ${root.where}`);
    const where = pointsAt(foreignKey, ({ type }, i) => sql`${values[i] ?? null}::${raw(type)}`);
    return (await plannedRows(tx, { source: foreignKey.child, physical, where })) / size(physical);
  };

  const shares = new Map<Table, number>();
  for (const physical of physicalTables) {
    for (const foreignKey of graph.foreignKeysFrom(physical).filter(({ role }) => role === "cascade")) {
      const inherited = Math.max(0, ...foreignKey.parent.physicalTables.map((parent) => shares.get(parent) ?? 0));
      const share = foreignKey.parent.table === root.source.table ? await directShare(foreignKey, physical) : inherited;
      shares.set(physical, Math.min(1, Math.max(share, shares.get(physical) ?? 0)));
    }
  }
  return Math.round([...shares].reduce((rows, [physical, share]) => rows + share * size(physical), 1));
}
