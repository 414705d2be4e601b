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
export const NO_TRANSACTION_TIMEOUT = `CASE WHEN current_setting('transaction_timeout', true) <> '0'
       THEN set_config('transaction_timeout', '0', true) END`;

export type TransactionMode = "READ COMMITTED" | "REPEATABLE READ" | "REPEATABLE READ READ ONLY";

/** Giving up well before deadlock_timeout means that we yield, and the application does not. */
export function shortLockTimeout(milliseconds: number): string {
  return `set_config('lock_timeout', least(${milliseconds},
    ceil(100 * date_part('epoch', current_setting('deadlock_timeout')::interval)))::text, true)`;
}

/** For after a statement that was allowed a longer wait. */
export const USUAL_LOCK_TIMEOUT: Sql = raw(`SELECT ${shortLockTimeout(DEFAULT_LIMITS.lockMs)}`);

/** As `replica`, the server would enforce no foreign key. Only a role that may change the setting gets past this. */
const AS_ORIGIN = `CASE current_setting('session_replication_role')
    WHEN 'replica' THEN set_config('session_replication_role', 'origin', true) END`;

/** Everything is local to the transaction, so nothing outlives it on a pooled connection. */
export function beginStatements(mode: TransactionMode, limits: Limits): Sql[] {
  const settings = {
    statement_timeout: limits.statementMs,
    idle_in_transaction_session_timeout: IDLE_TRANSACTION_MS,
    // A row that a policy hides from us must be an error, not a row that we overlook.
    row_security: "off",
    // Left alone, the planner answers a LIMIT or a list of ctids with a scan of the whole table.
    enable_seqscan: "off",
    jit: "off",
    // Keys travel as text, and only these forms read back exactly.
    datestyle: "ISO",
    extra_float_digits: 1,
    max_parallel_workers_per_gather: 0,
  };
  const calls = [
    ...Object.entries(settings).map(([name, value]) => `set_config('${name}', '${value}', true)`),
    shortLockTimeout(limits.lockMs),
    NO_TRANSACTION_TIMEOUT,
    ...(mode.endsWith("READ ONLY") ? [] : [AS_ORIGIN]),
  ];
  return [raw(`BEGIN ISOLATION LEVEL ${mode}`), raw(`SELECT ${calls.join(", ")}`)];
}
