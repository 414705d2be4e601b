import type { Database } from "../../db/database.ts";
import { isConnectionLoss, sqlState } from "../../db/errors.ts";
import { sql } from "../../db/sql.ts";

/** Whether a transaction whose COMMIT got no answer took effect. Undefined while it is in progress. */
async function hasCommitted(db: Database, transactionId: string): Promise<boolean | undefined> {
  try {
    const status = await db.withConnection((tx) => tx.value(sql`SELECT pg_xact_status(${transactionId})`));
    return status === "in progress" ? undefined : status === "committed";
  } catch (error) {
    // After a crash, the id of a transaction that never reached the disk lies in the future.
    if (sqlState(error) === "22023") return false;
    throw error;
  }
}

/** Asks until the server knows. The counts depend on the answer, so this outlasts the budget, though not the signal. */
export async function awaitOutcome(
  db: Database,
  transactionId: string,
  backOff: () => Promise<void>,
  signal: AbortSignal | undefined,
): Promise<boolean> {
  const canAskAgain = (error: unknown): boolean => isConnectionLoss(error) && !!db.pool && !signal?.aborted;
  for (; ; await backOff()) {
    const outcome = await hasCommitted(db, transactionId).catch((error) =>
      canAskAgain(error) ? undefined : Promise.reject(error),
    );
    if (outcome !== undefined) return outcome;
  }
}
