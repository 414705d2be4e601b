import { setTimeout as sleep } from "node:timers/promises";
import { parseDuration } from "../../config/duration.ts";
import { isConnectionLoss, isTimeout } from "../../db/errors.ts";
import { DrainError } from "../../errors.ts";
import { type DrainView, showDrain } from "../../store/drain-views.ts";
import { parseId } from "../../store/drains.ts";
import { sql } from "../../store/drizzle.ts";
import { inTransaction } from "../../store/store.ts";
import { reportError } from "../exit.ts";
import { drainText } from "../output/drain-text.ts";
import type { Session } from "../session.ts";

const POLL_MS = 250;

export async function wait(session: Session, idText: string, options: { timeout?: string }): Promise<void> {
  const id = parseId(idText);
  const timeout =
    options.timeout === undefined ? Number.POSITIVE_INFINITY : parseDuration(options.timeout, "--timeout");
  const deadline = performance.now() + timeout;
  const store = await session.store();
  const look = (): Promise<DrainView> =>
    inTransaction(store, async (tx) => {
      await tx.execute(sql`SET LOCAL statement_timeout = '1s'`);
      return showDrain(tx, id);
    });
  const isPassing = (error: unknown): boolean => isConnectionLoss(error) || isTimeout(error);

  let drain: DrainView | undefined;
  for (; ; await sleep(POLL_MS)) {
    drain = await look().catch((error) => (isPassing(error) ? drain : Promise.reject(error)));
    if (drain?.finishedAt || performance.now() >= deadline) break;
  }
  if (!drain) throw new DrainError("failed", "timeout", `The database did not show drain ${id} within the timeout.`);
  if (drain.status === "completed" || !session.wantsJson) session.print(drain, drainText(drain));
  if (drain.status === "completed") return;

  const standing = {
    code: drain.finishedAt ? drain.status : "timeout",
    message: `Drain ${id} is ${drain.status}${drain.finishedAt ? "" : " at the end of the timeout"}.`,
  };
  const { code, message } = drain.error ?? standing;
  reportError(
    new DrainError(drain.status === "refused" ? "refused" : "failed", code, message),
    session.wantsJson,
    drain,
  );
}
