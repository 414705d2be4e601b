import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import {
  isConnectionLoss,
  isLockConflict,
  isTimeout,
  isTransactionTimeout,
  messageOf,
  sqlState,
} from "../db/errors.ts";
import { currentComment } from "../db/label.ts";
import { catalog, raw } from "../db/sql.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import { pause } from "../timers.ts";
import { COST_DELAY_MS, prepareSession } from "./vacuum-session.ts";

/** The tables, as SQL, among these oids whose dead rows have piled up. */
export async function cloggedTables(tx: Connection, oids: readonly string[]): Promise<string[]> {
  const tables = await tx.rows(catalog`
    SELECT format('%I.%I', schemaname, relname) FROM pg_stat_user_tables
    WHERE relid = ANY (${oids}::oid[]) AND n_dead_tup > 1000 + 0.05 * n_live_tup`);
  return tables.flat();
}

/** The tables, as SQL, that counts know by these names. Where any of `partitions` belong to one, they take its place. */
export async function tablesLabelled(
  tx: Connection,
  labels: readonly string[],
  partitions: readonly string[],
): Promise<string[]> {
  if (labels.length === 0) return [];
  // Any dot of a label may be the one after its schema. Looking up each reading spares a scan of the catalog.
  const tables = await tx.rows(catalog`
    WITH parts AS (SELECT DISTINCT part, pg_partition_root(part) AS root FROM unnest(${partitions}::oid[]) part),
    named (oid) AS MATERIALIZED (
      SELECT (SELECT oid FROM pg_class WHERE relname = substr(label, dot + 1)::name
              AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = left(label, dot - 1)::name))
      FROM unnest(${labels}::text[]) label, generate_series(1, length(label)) dot WHERE substr(label, dot, 1) = '.')
    SELECT format('%I.%I', nspname, relname) FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND c.oid = ANY (ARRAY(SELECT coalesce(part, named.oid) FROM named LEFT JOIN parts ON root = named.oid))
    ORDER BY 1`);
  return tables.flat();
}

/** Whether this server knows the privilege that lets a role other than the owner vacuum a table. */
export async function canGrantVacuum(tx: Connection): Promise<boolean> {
  return Number(await tx.value(raw("SHOW server_version_num"))) >= 170_000;
}

/** Gives what went wrong, or undefined if `signal` cut it short. A VACUUM that the server refuses is only a notice. */
export function vacuum(db: Database, table: string, signal?: AbortSignal): Promise<Finding[] | undefined> {
  const statement = `VACUUM (INDEX_CLEANUP ON, TRUNCATE OFF, SKIP_LOCKED) ${table}`;
  const findings: Finding[] = [];
  const refused = (cause: string): void => void findings.push(finding("vacuum_refused", { table, cause }));
  const onNotice = (notice: { code?: string; message?: string }): void => {
    // The server skips a table with a warning.
    if (notice.code === "55P03") findings.push(finding("vacuum_skipped", { table }));
    if (notice.code === "01000") refused(notice.message ?? "");
  };
  const asSent = currentComment() + statement;
  const cancel = (): void => {
    const query =
      "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE query = $1 AND datname = current_database() AND usename = session_user";
    db.pool?.query(query, [asSent]).catch(() => {});
  };

  let timeouts: readonly string[] = [];
  const run = async (connection: Connection): Promise<Finding[] | undefined> => {
    const session = await prepareSession(connection);
    timeouts = session.timeouts;
    if (!session.isThrottled) findings.push(finding("vacuum_unthrottled", { costDelayMs: COST_DELAY_MS }));
    connection.client.on("notice", onNotice);
    signal?.addEventListener("abort", cancel);
    try {
      if (signal?.aborted) return undefined;
      await connection.script(statement);
      return findings;
    } finally {
      signal?.removeEventListener("abort", cancel);
      connection.client.off("notice", onNotice);
      await session.restore();
    }
  };

  return db.withConnection(run).catch((error) => {
    if (isTimeout(error) && signal?.aborted) return undefined;
    if (!sqlState(error) || isConnectionLoss(error)) throw error;
    const isCutOff = isTimeout(error) || isTransactionTimeout(error) || isLockConflict(error);
    if (isCutOff && timeouts.length > 0)
      findings.push(finding("vacuum_timeout", { table, cause: messageOf(error), timeouts }));
    else refused(messageOf(error));
    return findings;
  });
}

const PASSING_QUERY_MS = 200;

/** Names whatever has held a snapshot since before transaction `xid`, and so keeps VACUUM from removing rows deleted since. */
export async function horizonFindings(tx: Connection, xid: string): Promise<Finding[]> {
  // While an old transaction is open, in any database, every new snapshot is as old as it. So a session with such a
  // snapshot may be running a passing query, and is named only if a second look finds it in the same transaction.
  const look = (): Promise<string[][]> =>
    tx.rows(catalog`
      SELECT holder, since, is_cause OR age > age(pg_snapshot_xmin(pg_current_snapshot())::xid) FROM (
        SELECT 'the session with pid ' || pid, greatest(age(backend_xid), age(backend_xmin)), xact_start,
               coalesce(age(backend_xid) >= age(${xid}::xid8::xid), false)
        FROM pg_stat_activity WHERE (datname = current_database() OR datname IS NULL) AND pid <> pg_backend_pid()
          AND pid NOT IN (SELECT pid FROM pg_stat_progress_vacuum)
        UNION ALL SELECT 'replication slot ' || slot_name, age(xmin), NULL, true FROM pg_replication_slots
        UNION ALL SELECT 'prepared transaction ' || gid, age(transaction), NULL, true FROM pg_prepared_xacts
        WHERE database = current_database()
      ) holders (holder, age, since, is_cause)
      WHERE age >= age(${xid}::xid8::xid) ORDER BY age DESC, is_cause DESC, since`);
  let holders = await look();
  if (holders.some(([, , isCertain]) => isCertain !== "t")) {
    await pause(PASSING_QUERY_MS);
    await tx.script("SELECT pg_stat_clear_snapshot()");
    const lasting = new Set((await look()).map(String));
    holders = holders.filter((holder) => lasting.has(String(holder)));
  }
  if (holders.length === 0) return [];
  return [finding("old_snapshot", { holders: holders.slice(0, 3).map(([name = ""]) => name) })];
}
