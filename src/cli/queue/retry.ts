import { DrainError, usageError } from "../../errors.ts";
import { showDrain } from "../../store/drain-views.ts";
import { parseId } from "../../store/drains.ts";
import { retryAll, retryDrain } from "../../store/pauses.ts";
import { counted, sections } from "../output/format.ts";
import { drainsText } from "../output/record-text.ts";
import type { Session } from "../session.ts";
import { steerDrain } from "./show.ts";

interface RetryOptions {
  readonly allFailed?: boolean;
  readonly allRefused?: boolean;
}

export async function retry(session: Session, ids: string[], { allFailed, allRefused }: RetryOptions): Promise<void> {
  const statuses = (["failed", "refused"] as const).filter((status) => (status === "failed" ? allFailed : allRefused));
  if (ids.length > 0 === statuses.length > 0)
    throw usageError("invalid_usage", "Say what to retry: the ids of drains, or --all-failed or --all-refused.");
  if (ids.length === 1) return steerDrain(session, ids[0] as string, retryDrain);
  if (ids.length > 1) return retrySeveral(session, [...new Set(ids.map(parseId))]);

  const { retried, skipped } = await retryAll(await session.store(), statuses);
  const done = `Retried ${counted(retried, `${statuses.join(" or ")} drain`)}.`;
  const left = `Left ${counted(skipped, "drain")} whose row another drain is working on, or that changed meanwhile.`;
  session.print({ retried, skipped }, sections(done, skipped > 0 && left));
}

/** One that cannot be retried does not hold up the others. */
async function retrySeveral(session: Session, ids: readonly bigint[]): Promise<void> {
  const store = await session.store();
  const drains = [];
  const refusals: DrainError[] = [];
  for (const id of ids) {
    try {
      await retryDrain(store, id);
      drains.push(await showDrain(store, id));
    } catch (error) {
      if (!(error instanceof DrainError && error.kind === "refused")) throw error;
      refusals.push(error);
    }
  }
  const message = refusals.map((each) => each.message).join(" ");
  const problem = refusals[0] && new DrainError("refused", refusals[0].code, message);
  session.print({ drains }, drains.length > 0 ? drainsText(drains) : "", problem);
}
