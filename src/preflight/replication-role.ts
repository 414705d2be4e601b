import type { Schema } from "../catalog/load.ts";
import type { Connection } from "../db/connection.ts";
import { setLocal } from "../db/settings.ts";
import { catalog, raw } from "../db/sql.ts";
import { type Finding, finding } from "../findings/catalogue.ts";

const SESSION = catalog`
  SELECT current_setting('session_replication_role'), quote_ident(current_user), current_setting('server_version_num')::int >= 150000`;

/** Batches must be able to run as `origin`, and with `fastCascade` as `replica`. Managed services differ, so it asks the server. */
export async function roleFindings(tx: Connection, { isFast }: Schema): Promise<Finding[]> {
  const [[setting, role = "", canGrant] = []] = await tx.rows(SESSION);
  if (setting !== "replica" && !isFast) return [];
  // Supabase allows SET and not set_config, so each is asked in the way that a batch uses.
  const statement =
    setting === "replica"
      ? `SELECT ${setLocal("session_replication_role", "'origin'")}`
      : "SET LOCAL session_replication_role = origin";
  const outcome = await tx.rehearse(() => tx.rows(raw(statement)));
  if (!(outcome instanceof Error)) return [];
  if (setting === "replica") return [finding("replica_session", { role })];
  return [finding("fast_cascade_denied", { role, canGrant: canGrant === "t" })];
}
