import { usageError } from "../../errors.ts";
import { retryDrain, retryFailedDrains } from "../../store/pauses.ts";
import { counted, sections } from "../output/format.ts";
import type { Session } from "../session.ts";
import { steerDrain } from "./show.ts";

export async function retry(session: Session, id: string | undefined, options: { allFailed?: boolean }): Promise<void> {
  if ((id === undefined) === (options.allFailed === undefined))
    throw usageError("invalid_usage", "Say what to retry: a drain's id, or --all-failed.");
  if (id !== undefined) return steerDrain(session, id, retryDrain);

  const { retried, skipped } = await retryFailedDrains(await session.store());
  const left = `Left ${counted(skipped, "drain")} whose row another drain is working on, or that changed meanwhile.`;
  session.print({ retried, skipped }, sections(`Retried ${counted(retried, "failed drain")}.`, skipped > 0 && left));
}
