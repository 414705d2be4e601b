import { DrainError, usageError } from "../../errors.ts";
import { cancelDrain } from "../../store/pauses.ts";
import { ENDED } from "../../store/records.ts";
import { endRun, unfinishedRun } from "../../store/runs.ts";
import { inTransaction } from "../../store/store.ts";
import type { Session } from "../session.ts";
import { requireKnownPolicy } from "./pause.ts";
import { steerDrain } from "./show.ts";

interface CancelOptions {
  readonly force?: boolean;
  readonly policy?: string;
}

export async function cancel(
  session: Session,
  id: string | undefined,
  { force = false, policy }: CancelOptions,
): Promise<void> {
  if ((id === undefined) === (policy === undefined))
    throw usageError("invalid_usage", "Say what to cancel: a drain's id, or --policy <name>.");
  if (id !== undefined)
    return steerDrain(session, id, (store, drain) => inTransaction(store, (tx) => cancelDrain(tx, drain, force)));

  const store = await session.store();
  await requireKnownPolicy(session, policy as string);
  const run = await unfinishedRun(store, policy as string);
  if (!run)
    throw new DrainError(
      "refused",
      "wrong_status",
      `Policy ${policy} has no unfinished run. To stop later ones, pause it.`,
    );
  await inTransaction(store, (tx) => endRun(tx, run.id, { ...ENDED, status: "cancelled", state: null }));
  session.print({ id: String(run.id), policy, status: "cancelled" }, `Cancelled run ${run.id} of policy ${policy}.`);
}
