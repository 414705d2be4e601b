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

/** Everything is LOCAL, so nothing outlives the transaction on a pooled connection. */
export function beginScript(mode: TransactionMode, limits: Limits): string {
  return [
    `BEGIN ISOLATION LEVEL ${mode}`,
    `SET LOCAL statement_timeout = ${limits.statementMs}`,
    `SET LOCAL idle_in_transaction_session_timeout = ${IDLE_TRANSACTION_MS}`,
    // A row that a policy hides from us must be an error, not a row that we overlook.
    "SET LOCAL row_security = off",
    // Left alone, the planner answers a LIMIT or a list of addresses with a scan of the whole table.
    "SET LOCAL enable_seqscan = off",
    "SET LOCAL jit = off",
    // Keys travel as text, and only these forms read back exactly.
    "SET LOCAL datestyle = ISO",
    "SET LOCAL extra_float_digits = 1",
    "SET LOCAL max_parallel_workers_per_gather = 0",
    // Giving up well before deadlock_timeout means that we yield, and the application does not.
    `SELECT set_config('lock_timeout', least(${limits.lockMs},
       ceil(100 * extract(epoch FROM current_setting('deadlock_timeout')::interval)))::text, true),
       ${NO_TRANSACTION_TIMEOUT}`,
  ].join("; ");
}
