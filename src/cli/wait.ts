import { setTimeout as sleep } from "node:timers/promises";
import { parseDuration } from "../config/duration.ts";
import { isConnectionLoss } from "../db/errors.ts";
import { DrainError } from "../errors.ts";
import { showDrain } from "../store/drain-views.ts";
import { parseId } from "../store/drains.ts";
import { drainText } from "./drain-text.ts";
import { reportError } from "./exit.ts";
import type { Session } from "./session.ts";

const POLL_MS = 250;

export async function wait(session: Session, idText: string, options: { timeout?: string }): Promise<void> {
  const id = parseId(idText);
  const timeout =
    options.timeout === undefined ? Number.POSITIVE_INFINITY : parseDuration(options.timeout, "--timeout");
  const store = await session.store();
  const deadline = performance.now() + timeout;
  let drain = await showDrain(store, id);
  while (!drain.finishedAt && performance.now() < deadline) {
    await sleep(POLL_MS);
    drain = await showDrain(store, id).catch((error) => (isConnectionLoss(error) ? drain : Promise.reject(error)));
  }
  if (drain.status === "completed" || !session.wantsJson) session.print(drain, drainText(drain));
  if (drain.status === "completed") return;

  const standing = {
    code: drain.finishedAt ? drain.status : "timeout",
    message: `Drain ${id} is ${drain.status}.`,
  };
  const { code, message } = drain.error ?? standing;
  reportError(
    new DrainError(drain.status === "refused" ? "refused" : "failed", code, message),
    session.wantsJson,
    drain,
  );
}
