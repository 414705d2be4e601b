import type { Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { catalog, sql } from "../../db/sql.ts";
import { fromSelection, type Selection } from "../../rows/select.ts";

/** How many rows the planner expects. */
export async function plannedRows(tx: Connection, rows: Selection): Promise<number> {
  const plan = await tx.value(sql`EXPLAIN (FORMAT JSON) SELECT FROM ${fromSelection(rows)} WHERE ${rows.where}`);
  return JSON.parse(plan as string)[0].Plan["Plan Rows"];
}

/** Roughly how many rows each has. A table that was never analyzed is taken to have 100 in a block. */
export async function tableSizes(tx: Connection, physicalTables: readonly Table[]): Promise<Map<Table, number>> {
  const rows = await tx.rows<[string, string]>(catalog`
    SELECT oid, CASE WHEN reltuples > 0 THEN reltuples::bigint ELSE 100 * pg_relation_size(oid) / 8192 END
    FROM pg_class WHERE oid = ANY (${physicalTables.map(({ oid }) => oid)}::oid[])`);
  const sizes = new Map(rows);
  return new Map(physicalTables.map((physical) => [physical, Number(sizes.get(physical.oid) ?? 0)]));
}
