import type { Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { raw } from "../db/sql.ts";
import { DEFAULT_LIMITS, shortLockTimeout } from "../db/transaction.ts";

/** Below this, even many transactions at once leave the default lock table room. */
const FEW_LOCKS = 256;
const LONGEST_TURN_MS = 2_000;

/**
 * A cascade locks each partition and index below it, and the server's lock table holds only some thousands of locks.
 * So such transactions take turns, in as many slots as fill half of it. Call it first: it says whether it may wait.
 */
export function takeTurnForLocks(tx: Connection, tables: Iterable<Table>): boolean {
  const locks = [...tables].reduce((sum, { indexes }) => sum + 1 + indexes.length, 0);
  if (locks < FEW_LOCKS) return false;
  const capacity = "current_setting('max_locks_per_transaction')::int * current_setting('max_connections')::int";
  const slot = `pg_backend_pid() % greatest(1, ${capacity} / ${2 * locks})`;
  tx.queue(
    raw(
      `SELECT set_config('lock_timeout', '${LONGEST_TURN_MS}', true), set_config('statement_timeout', '${DEFAULT_LIMITS.statementMs}', true)`,
    ),
  );
  tx.queue(
    raw(
      `SELECT pg_advisory_xact_lock(hashtext('pgdrain lock table'), ${slot}), ${shortLockTimeout(DEFAULT_LIMITS.lockMs)}`,
    ),
  );
  return true;
}
