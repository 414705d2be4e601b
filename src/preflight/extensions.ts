import type { Graph } from "../catalog/graph.ts";
import type { Connection } from "../db/connection.ts";
import { type Sql, sql } from "../db/sql.ts";
import type { Finding } from "../errors.ts";

/** An extension that keeps a table's rows where a ctid does not reach them. */
interface Extension {
  readonly catalog: string;
  /** The names of those among `oids` that are affected. */
  tablesAmong(oids: Sql): Sql;
  describe(table: string): Omit<Finding, "severity">;
}

const EXTENSIONS: readonly Extension[] = [
  {
    catalog: "timescaledb_information.chunks",
    tablesAmong: (oids) => sql`
      SELECT DISTINCT format('%I.%I', hypertable_schema, hypertable_name)
      FROM timescaledb_information.chunks, pg_class c JOIN pg_namespace n ON n.oid = relnamespace
      WHERE is_compressed AND c.oid = ANY (${oids})
        AND (nspname, relname) IN ((hypertable_schema, hypertable_name), (chunk_schema, chunk_name))`,
    describe: (table) => ({
      code: "compressed_chunks",
      problem: `${table} has compressed TimescaleDB chunks, whose rows cannot be deleted in batches.`,
      remedy: "Remove old chunks with TimescaleDB's drop_chunks, or decompress them with decompress_chunk.",
    }),
  },
  {
    catalog: "pg_dist_partition",
    tablesAmong: (oids) => sql`
      SELECT format('%I.%I', nspname, relname)
      FROM pg_dist_partition JOIN pg_class c ON c.oid = logicalrelid JOIN pg_namespace n ON n.oid = relnamespace
      WHERE c.oid = ANY (${oids}) AND NOT relispartition`,
    describe: (table) => ({
      code: "citus_table",
      problem: `${table} is a Citus table, whose rows lie in shards where a batch can neither find nor count them.`,
      remedy: "Delete its rows with plain SQL, or make it a local table with undistribute_table.",
    }),
  },
];

/** Refuses the tables of a graph in which rows would be passed over without a word. */
export async function extensionFindings(tx: Connection, graph: Graph): Promise<Finding[]> {
  const oids = sql`${[...graph.tables].map(({ oid }) => oid)}::oid[]`;
  const findings: Finding[] = [];
  for (const { catalog, tablesAmong, describe } of EXTENSIONS) {
    if (!(await tx.value(sql`SELECT to_regclass(${catalog})`))) continue;
    const tables = await tx.rows<[string]>(sql`${tablesAmong(oids)} ORDER BY 1`);
    findings.push(...tables.map(([table]): Finding => ({ ...describe(table), severity: "error" })));
  }
  return findings;
}
