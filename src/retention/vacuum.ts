import pg from "pg";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { isConnectionLoss, isTimeout, messageOf, sqlState } from "../db/errors.ts";
import { raw, sql } from "../db/sql.ts";
import type { Finding } from "../errors.ts";

/** The tables, as SQL, among these oids whose dead rows have piled up. */
export async function cloggedTables(tx: Connection, oids: readonly string[]): Promise<string[]> {
  const tables = await tx.rows(sql`
    SELECT format('%I.%I', schemaname, relname) FROM pg_stat_user_tables
    WHERE relid = ANY (${oids}::oid[]) AND n_dead_tup > 1000 + 0.05 * n_live_tup`);
  return tables.flat();
}

/** The tables, as SQL, that counts know by these names. */
export async function tablesLabelled(tx: Connection, labels: readonly string[]): Promise<string[]> {
  const tables = await tx.rows(sql`
    SELECT format('%I.%I', nspname, relname) FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND nspname || '.' || relname = ANY (${labels}::text[]) ORDER BY 1`);
  return tables.flat();
}

/** Whether this server knows the privilege that lets a role other than the owner vacuum a table. */
export async function canGrantVacuum(tx: Connection): Promise<boolean> {
  return Number(await tx.value(raw("SHOW server_version_num"))) >= 170_000;
}

/** Autovacuum's default pace. */
const COST_DELAY_MS = 2;

const UNTHROTTLED: Finding = {
  code: "vacuum_unthrottled",
  severity: "warning",
  problem: "Behind a connection pooler, VACUUM cannot be slowed down for one session.",
  remedy: `ALTER ROLE CURRENT_USER SET vacuum_cost_delay = ${COST_DELAY_MS};`,
};

/** Gives what went wrong, or undefined if `signal` cut it short. A VACUUM that the server refuses is only a notice. */
export function vacuum(db: Database, table: string, signal?: AbortSignal): Promise<Finding[] | undefined> {
  const statement = `VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF, SKIP_LOCKED) ${table}`;
  const findings: Finding[] = [];
  const refused = (cause: string): void => {
    const remedy =
      "Run as the table's owner or with the MAINTAIN privilege, or set vacuum: false and leave it to autovacuum.";
    findings.push({
      code: "vacuum_refused",
      severity: "warning",
      problem: `VACUUM of ${table} did not run: ${cause}.`,
      remedy,
    });
  };
  const onNotice = (notice: { code?: string; message?: string }): void => {
    // The server skips a table with a warning. One that is locked is being vacuumed or rewritten already.
    if (notice.code === "01000") refused(notice.message ?? "");
  };
  const cancel = (): void => {
    const query =
      "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE query = $1 AND datname = current_database() AND usename = session_user";
    db.pool?.query(query, [statement]).catch(() => {});
  };

  return db.withConnection(async (connection) => {
    const [[pid, costDelay] = []] = await connection.rows(
      raw("SELECT pg_backend_pid(), current_setting('vacuum_cost_delay')"),
    );
    // VACUUM runs outside any transaction, so only a session can carry its settings, and a pooler would hand those on.
    const ownsSession = "processID" in connection.client && String(connection.client.processID) === pid;
    const [[timeout = "0"] = []] = await connection.rows(raw("SHOW statement_timeout"));
    const set = (delay: string, limit: string): Promise<unknown> =>
      connection.script(
        `SET vacuum_cost_delay = ${pg.escapeLiteral(delay)}; SET statement_timeout = ${pg.escapeLiteral(limit)}`,
      );
    if (ownsSession) await set(costDelay === "0" ? `${COST_DELAY_MS}` : (costDelay as string), "0");
    else if (costDelay === "0") findings.push(UNTHROTTLED);

    connection.client.on("notice", onNotice);
    signal?.addEventListener("abort", cancel);
    try {
      if (signal?.aborted) return undefined;
      await connection.script(statement);
    } catch (error) {
      if (isTimeout(error) && signal?.aborted) return undefined;
      if (!sqlState(error) || isConnectionLoss(error)) throw error;
      refused(messageOf(error));
    } finally {
      signal?.removeEventListener("abort", cancel);
      connection.client.off("notice", onNotice);
      if (ownsSession) await set(costDelay as string, timeout).catch(() => {});
    }
    return findings;
  });
}

/** Names whatever has held a snapshot since before transaction `xid`, and so keeps VACUUM from removing rows deleted since. */
export async function horizonFindings(tx: Connection, xid: string): Promise<Finding[]> {
  const holders = await tx.rows(sql`
    SELECT holder FROM (
      -- An open transaction holds everyone's snapshots back, so it comes before those that only follow it.
      SELECT 'the session with pid ' || pid, coalesce(backend_xid, backend_xmin) FROM pg_stat_activity
      WHERE (datname = current_database() OR datname IS NULL) AND pid <> pg_backend_pid()
        AND (backend_xid IS NOT NULL OR age(backend_xmin) > age(pg_snapshot_xmin(pg_current_snapshot())::xid))
        AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
      UNION ALL SELECT 'replication slot ' || slot_name, xmin FROM pg_replication_slots
      UNION ALL SELECT 'prepared transaction ' || gid, transaction FROM pg_prepared_xacts WHERE database = current_database()
    ) holders (holder, oldest)
    WHERE age(oldest) >= age(${xid}::xid8::xid) ORDER BY age(oldest) DESC LIMIT 3`);
  if (holders.length === 0) return [];
  const problem = `VACUUM cannot remove the deleted rows yet: ${holders.join(", ")} holds the xmin horizon.`;
  return [{ code: "old_snapshot", severity: "warning", problem, remedy: "End it; the next run then vacuums first." }];
}
