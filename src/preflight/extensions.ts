import type { Graph } from "../catalog/graph.ts";
import type { Connection } from "../db/connection.ts";
import { catalog, sql } from "../db/sql.ts";
import { type Finding, finding } from "../findings/catalogue.ts";

/** Refuses the tables whose rows an extension keeps where a ctid does not reach them. They would be passed over without a word. */
export async function extensionFindings(tx: Connection, graph: Graph): Promise<Finding[]> {
  const oids = sql`${[...graph.tables].map(({ oid }) => oid)}::oid[]`;
  const compressed = sql`
    SELECT DISTINCT format('%I.%I', hypertable_schema, hypertable_name)
    FROM timescaledb_information.chunks, pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE is_compressed AND c.oid = ANY (${oids})
      AND (nspname, relname) IN ((hypertable_schema, hypertable_name), (chunk_schema, chunk_name))`;
  const distributed = sql`
    SELECT format('%I.%I', nspname, relname)
    FROM pg_dist_partition JOIN pg_class c ON c.oid = logicalrelid JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid = ANY (${oids}) AND NOT relispartition`;
  const findings: Finding[] = [];
  for (const [code, view, query] of [
    ["compressed_chunks", "timescaledb_information.chunks", compressed],
    ["citus_table", "pg_dist_partition", distributed],
  ] as const) {
    if (!(await tx.value(catalog`SELECT to_regclass(${view})`))) continue;
    for (const [table] of await tx.rows<[string]>(catalog`${query} ORDER BY 1`))
      findings.push(finding(code, { table }));
  }
  return findings;
}
