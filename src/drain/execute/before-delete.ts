import pLimit from "p-limit";
import type { QueryResult, QueryResultRow } from "pg";
import type { Hook } from "../../catalog/types.ts";
import type { HookRow, HookTransaction } from "../../config/hooks.ts";
import type { Connection } from "../../db/connection.ts";
import { isRejection, messageOf } from "../../db/errors.ts";
import { IDLE_TRANSACTION_MS } from "../../db/transaction.ts";
import { DrainError } from "../../errors.ts";
import { finding } from "../../findings/catalogue.ts";
import { withTimeout } from "../../timers.ts";
import { Rollback } from "../batch/rollback.ts";

const BEFORE_DELETE_TIMEOUT_MS = 5_000;
const SHORTEST_QUERY_TIMEOUT_MS = 750;

/** A hook has a timeout of its own, and its time is not the batch's. */
export function runBeforeDelete(tx: Connection, hook: Hook, rows: HookRow[], queryMs: number): Promise<void> {
  const { timeout = BEFORE_DELETE_TIMEOUT_MS } = hook;
  tx.set("idle_in_transaction_session_timeout", Math.ceil(timeout) + IDLE_TRANSACTION_MS);
  return tx.offTheClock(Math.ceil(Math.max(queryMs, SHORTEST_QUERY_TIMEOUT_MS)), () => call(tx, hook, rows, timeout));
}

async function call(tx: Connection, hook: Hook, rows: HookRow[], timeout: number): Promise<void> {
  // The connection goes back to the pool, so a hook that runs on must lose the use of it.
  let isOpen = true;
  const inTurn = pLimit(1);
  let queryError: unknown;
  const lent: HookTransaction = {
    async query<Row extends QueryResultRow>(text: string, values?: unknown[]): Promise<QueryResult<Row>> {
      if (!isOpen) throw new Error("The batch is over: its transaction can no longer be used.");
      const [outcome] = await Promise.allSettled([inTurn(() => tx.client.query<Row>(text, values))]);
      // Nothing awaits a query that the hook left running, so an error from it would end the process.
      if (!isOpen) return new Promise(() => {});
      if (outcome.status === "fulfilled") return outcome.value;
      queryError ??= outcome.reason;
      throw outcome.reason;
    },
  };

  try {
    await withTimeout(
      () => hook.beforeDelete?.(rows, lent),
      timeout,
      () => new Rollback("timeout", { finding: finding("hook_timeout", { hook: hook.name, timeoutMs: timeout }) }),
    );
    if (inTurn.activeCount + inTurn.pendingCount > 0)
      throw new Error("it returned before its queries had ended. Await each tx.query");
    if (queryError) await tx.script("SELECT");
  } catch (error) {
    if (error instanceof Rollback) throw error;
    // A lock wait or a lost connection is the batch's to handle, however the hook wrapped it.
    if (queryError && !isRejection(queryError)) throw queryError;
    throw new DrainError(
      "failed",
      "hook_failed",
      `The beforeDelete hook of ${hook.name} failed: ${messageOf(queryError ?? error)}. Its batch was rolled back.`,
    );
  } finally {
    isOpen = false;
    inTurn.clearQueue();
  }
}
