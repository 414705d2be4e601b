import type { ClientBase } from "pg";
import type { Graph } from "../../catalog/graph.ts";
import { Connection } from "../../db/connection.ts";
import { raw, sql } from "../../db/sql.ts";
import type { Counts } from "../../drain/types.ts";
import { takenBy } from "../tally.ts";
import type { Run } from "../types.ts";

/**
 * Counts go by a partitioned table's name, and VACUUM wants the partitions. This gives, inside a batch, the oids of
 * those that lost rows, or row versions to a `set`. The server's counters can add one from the session's last moments, which does no harm.
 */
export async function partitionsThatLostRows(
  client: ClientBase,
  graph: Graph,
  run: Run,
  batch: Counts,
): Promise<string[]> {
  const oids = [...graph.doomed]
    .filter(({ partitionOf, label }) => partitionOf.length > 0 && label in takenBy(run, batch))
    .map(({ oid }) => oid);
  if (oids.length === 0) return [];
  const counter = raw(`pg_catalog.pg_stat_get_xact_tuples_${run.isUpdate ? "updated" : "deleted"}`);
  const rows = await new Connection(client).rows(sql`
    SELECT oid FROM pg_catalog.unnest(${oids}::oid[]) oid WHERE ${counter}(oid) > 0`);
  return rows.flat();
}
