import type { Schema } from "../catalog/load.ts";
import type { Connection } from "../db/connection.ts";
import { setLocal } from "../db/settings.ts";
import { catalog, raw, sql } from "../db/sql.ts";
import { type Finding, finding } from "../findings/catalogue.ts";

const FACTS = catalog`
  SELECT quote_ident(current_user) AS role, current_setting('track_counts')::bool AS "tracksCounts",
         current_setting('session_replication_role') = 'replica' AS "isReplica",
         current_setting('server_version_num')::int >= 150000 AS "canGrant", EXISTS (SELECT FROM pg_publication) AS publishes,
         to_regclass('timescaledb_information.chunks') IS NOT NULL AS "hasTimescale",
         to_regclass('pg_dist_partition') IS NOT NULL AS "hasCitus"`;

type Flag = "tracksCounts" | "isReplica" | "canGrant" | "publishes" | "hasTimescale" | "hasCitus";
type Server = Record<Flag, boolean> & { readonly role: string };

export async function readServer(tx: Connection): Promise<Server> {
  return (await tx.objects<Server>(FACTS))[0] as Server;
}

/** Batches must be able to run as `origin`, and with `fastCascade` as `replica`. Managed services differ, so it asks the server. */
export async function roleFindings(tx: Connection, { isFast }: Schema, server: Server): Promise<Finding[]> {
  const { isReplica, role, canGrant } = server;
  if (!isReplica && !isFast) return [];
  // Supabase allows SET and not set_config, so each is asked in the way that a batch uses.
  const statement = isReplica
    ? `SELECT ${setLocal("session_replication_role", "'origin'")}`
    : "SET LOCAL session_replication_role = origin";
  const outcome = await tx.rehearse(() => tx.rows(raw(statement)));
  if (!(outcome instanceof Error)) return [];
  return [isReplica ? finding("replica_session", { role }) : finding("fast_cascade_denied", { role, canGrant })];
}

/** Refuses the tables whose rows an extension keeps where a ctid does not reach them. They would be passed over without a word. */
export async function extensionFindings(tx: Connection, { graph }: Schema, server: Server): Promise<Finding[]> {
  const oids = sql`${[...graph.tables].map(({ oid }) => oid)}::oid[]`;
  const compressed = catalog`
    SELECT DISTINCT format('%I.%I', hypertable_schema, hypertable_name)
    FROM timescaledb_information.chunks, pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE is_compressed AND c.oid = ANY (${oids})
      AND (nspname, relname) IN ((hypertable_schema, hypertable_name), (chunk_schema, chunk_name)) ORDER BY 1`;
  const distributed = catalog`
    SELECT format('%I.%I', nspname, relname)
    FROM pg_dist_partition JOIN pg_class c ON c.oid = logicalrelid JOIN pg_namespace n ON n.oid = relnamespace
    WHERE c.oid = ANY (${oids}) AND NOT relispartition ORDER BY 1`;
  const hypertables = server.hasTimescale ? await tx.rows(compressed) : [];
  const sharded = server.hasCitus ? await tx.rows(distributed) : [];
  return [
    ...hypertables.flat().map((table) => finding("compressed_chunks", { table })),
    ...sharded.flat().map((table) => finding("citus_table", { table })),
  ];
}
