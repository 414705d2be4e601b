import { current, setLocal } from "./settings.ts";
import { raw, type Sql } from "./sql.ts";

export interface Limits {
  readonly statementMs: number;
  readonly lockMs: number;
}

export const DEFAULT_LIMITS: Limits = { statementMs: 5_000, lockMs: 50 };

export const LONG_READ_LIMITS: Limits = { ...DEFAULT_LIMITS, statementMs: 120_000 };

/** How long the server lets a frozen client keep its locks. */
export const IDLE_TRANSACTION_MS = 15_000;

/** For a SELECT list. A role's transaction_timeout would end the session; before PostgreSQL 17 there is none. */
export const NO_TRANSACTION_TIMEOUT = `CASE WHEN pg_catalog.current_setting('transaction_timeout', true) <> '0'
       THEN ${setLocal("transaction_timeout", "'0'")} END`;

export type TransactionMode = "READ COMMITTED" | "REPEATABLE READ" | "REPEATABLE READ READ ONLY";

/** Giving up well before deadlock_timeout means that we yield, and the application does not. */
export function shortLockTimeout(milliseconds: number): string {
  const tenth = `pg_catalog.ceil(100 * extract(epoch FROM ${current("deadlock_timeout")}::interval))`;
  return setLocal("lock_timeout", `least(${milliseconds}, ${tenth})::text`);
}

/** For after a statement that was allowed a longer wait. */
export const USUAL_LOCK_TIMEOUT: Sql = raw(`SELECT ${shortLockTimeout(DEFAULT_LIMITS.lockMs)}`);

/** As `replica`, the server would enforce no foreign key. Only a role that may change the setting gets past this. */
const AS_ORIGIN = `CASE ${current("session_replication_role")}
    WHEN 'replica' THEN ${setLocal("session_replication_role", "'origin'")} END`;

/**
 * Everything is local to the transaction, so nothing outlives it on a pooled connection.
 * The user's SQL runs under these too: a setting that changes what SQL means belongs in `settings.ts`.
 */
export function beginStatements(mode: TransactionMode, limits: Limits): Sql[] {
  const settings = {
    statement_timeout: limits.statementMs,
    idle_in_transaction_session_timeout: IDLE_TRANSACTION_MS,
    // A row that a policy hides from us must be an error, not a row that we overlook.
    row_security: "off",
    // Left alone, the planner answers a LIMIT or a list of ctids with a scan of the whole table.
    enable_seqscan: "off",
    enable_tidscan: "on",
    jit: "off",
    // Otherwise a NULL in a list of keys is read as the key 'NULL'.
    array_nulls: "on",
    // A rehearsal expects errors.
    exit_on_error: "off",
    max_parallel_workers_per_gather: 0,
  };
  const calls = [
    ...Object.entries(settings).map(([name, value]) => setLocal(name, `'${value}'`)),
    shortLockTimeout(limits.lockMs),
    NO_TRANSACTION_TIMEOUT,
    ...(mode.endsWith("READ ONLY") ? [] : [AS_ORIGIN]),
  ];
  return [raw(`BEGIN ISOLATION LEVEL ${mode}`), raw(`SELECT ${calls.join(", ")}`)];
}
