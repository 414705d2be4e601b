import { parseShortDuration } from "../../config/duration.ts";
import { isConnectionLoss, isTimeout } from "../../db/errors.ts";
import { DrainError } from "../../errors.ts";
import { READING_MS, readDrain, watchDrain } from "../../library/records.ts";
import { parseId } from "../../store/drains.ts";
import { sql } from "../../store/drizzle.ts";
import { inTransaction } from "../../store/store.ts";
import { drainText } from "../output/record-text.ts";
import type { Session } from "../session.ts";

export async function wait(session: Session, idText: string, { timeout }: { timeout?: string }): Promise<void> {
  const id = parseId(idText);
  const timeoutMs = parseShortDuration(timeout, "--timeout");
  const store = await session.store();
  const drain = await watchDrain(id, {
    read: () =>
      inTransaction(store, async (tx) => {
        // The command ends only once its statements have.
        await tx.execute(sql.raw(`SET LOCAL statement_timeout = ${READING_MS}`));
        return readDrain(tx, id);
      }),
    isPassing: (error) => isConnectionLoss(error) || isTimeout(error),
    timeoutMs,
  });

  const { status, error } = drain;
  const kind = status === "refused" ? "refused" : "failed";
  session.print(drain, drainText(drain), error ? new DrainError(kind, error.code, error.message) : undefined);
}
