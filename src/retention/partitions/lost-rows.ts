import type { ClientBase } from "pg";
import type { Graph } from "../../catalog/graph.ts";
import { Connection } from "../../db/connection.ts";
import { sql } from "../../db/sql.ts";
import type { Counts } from "../../drain/types.ts";

/**
 * Counts go by a partitioned table's name, and VACUUM wants the partitions. This gives, inside a batch, the oids of
 * those that lost rows. The server's counters can add one from the session's last moments, which does no harm.
 */
export async function partitionsThatLostRows(client: ClientBase, graph: Graph, batch: Counts): Promise<string[]> {
  const oids = [...graph.doomed]
    .filter(({ partitionOf, label }) => partitionOf.length > 0 && label in batch.deletedByTable)
    .map(({ oid }) => oid);
  if (oids.length === 0) return [];
  const rows = await new Connection(client).rows(sql`
    SELECT oid FROM pg_catalog.unnest(${oids}::oid[]) oid WHERE pg_catalog.pg_stat_get_xact_tuples_deleted(oid) > 0`);
  return rows.flat();
}
