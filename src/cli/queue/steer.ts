import { parseShortDuration } from "../../config/duration.ts";
import { DrainError, usageError } from "../../errors.ts";
import { findPolicy } from "../../retention/policy.ts";
import { showDrain } from "../../store/drain-views.ts";
import { parseId } from "../../store/drains.ts";
import {
  cancelDrain,
  describeTerms,
  drainsToRetry,
  EVERYTHING,
  type PauseTerms,
  pauseDrain,
  pausedScopes,
  pauseScope,
  resumeDrain,
  resumeScope,
  retryDrain,
} from "../../store/pauses.ts";
import { ENDED } from "../../store/records.ts";
import { latestRuns } from "../../store/run-views.ts";
import { endRun, unfinishedRun } from "../../store/runs.ts";
import { readPauses } from "../../store/status.ts";
import { inTransaction, type Store } from "../../store/store.ts";
import { counted, printable, sections } from "../output/format.ts";
import { drainsText } from "../output/record-text.ts";
import type { Session } from "../session.ts";
import { steerDrain } from "./show.ts";

interface Scope {
  readonly all?: boolean;
  readonly policy?: string;
}

export function pause(
  session: Session,
  id: string | undefined,
  options: Scope & { reason?: string; for?: string },
): Promise<void> {
  const terms = { reason: options.reason, forMs: parseShortDuration(options.for, "--for") };
  if (terms.forMs === 0) throw usageError("invalid_duration", "--for must be longer than zero.");
  return setPause(session, id, options, terms);
}

export function resume(session: Session, id: string | undefined, scope: Scope): Promise<void> {
  return setPause(session, id, scope, undefined);
}

/** A mistyped name must not look like a pause that is in force. A policy with a record needs no configuration to be known. */
async function requireKnownPolicy(session: Session, store: Store, name: string): Promise<void> {
  const isOnRecord =
    (await latestRuns(store, [name])).length > 0 || (name !== EVERYTHING && (await pausedScopes(store)).includes(name));
  if (!isOnRecord) findPolicy(await session.config(), name);
}

/** Without `terms`, it lifts the pause. */
async function setPause(session: Session, id: string | undefined, scope: Scope, terms?: PauseTerms): Promise<void> {
  const { all, policy } = scope;
  if ([id, all, policy].filter((given) => given !== undefined).length !== 1) {
    const verb = terms ? "pause" : "resume";
    throw usageError("invalid_usage", `Say what to ${verb}: a drain's id, --policy <name>, or --all.`);
  }
  if (id !== undefined)
    return steerDrain(session, id, terms ? (store, drain) => pauseDrain(store, drain, terms) : resumeDrain);

  const store = await session.store();
  if (policy !== undefined) await requireKnownPolicy(session, store, policy);
  await (terms ? pauseScope(store, policy ?? EVERYTHING, terms) : resumeScope(store, policy ?? EVERYTHING));
  const now = await readPauses(store);
  const names = now.pauses.map(
    (each) => `${each.scope === EVERYTHING ? "everything" : `policy ${each.scope}`}${describeTerms(each)}`,
  );
  const text = names.length > 0 ? `Paused now: ${names.join(", ")}.` : "Nothing is paused by --all or --policy.";
  session.print(now, printable(text));
}

export async function cancel(
  session: Session,
  id: string | undefined,
  { force = false, policy }: { force?: boolean; policy?: string },
): Promise<void> {
  if ((id === undefined) === (policy === undefined))
    throw usageError("invalid_usage", "Say what to cancel: a drain's id, or --policy <name>.");
  if (id !== undefined)
    return steerDrain(session, id, (store, drain) => inTransaction(store, (tx) => cancelDrain(tx, drain, force)));

  const store = await session.store();
  await requireKnownPolicy(session, store, policy as string);
  const run = await unfinishedRun(store, policy as string);
  const problem = `Policy ${policy} has no unfinished run. To stop later ones, pause it.`;
  if (!run) throw new DrainError("refused", "wrong_status", problem);
  await inTransaction(store, (tx) => endRun(tx, run.id, { ...ENDED, status: "cancelled", state: null }));
  session.print({ id: String(run.id), policy, status: "cancelled" }, `Cancelled run ${run.id} of policy ${policy}.`);
}

interface RetryOptions {
  readonly allFailed?: boolean;
  readonly allRefused?: boolean;
}

export async function retry(session: Session, ids: string[], { allFailed, allRefused }: RetryOptions): Promise<void> {
  const statuses = (["failed", "refused"] as const).filter((status) => (status === "failed" ? allFailed : allRefused));
  if (ids.length > 0 === statuses.length > 0)
    throw usageError("invalid_usage", "Say what to retry: the ids of drains, or --all-failed or --all-refused.");
  if (ids.length === 1) return steerDrain(session, ids[0] as string, retryDrain);

  const named = [...new Set(ids.map(parseId))];
  const store = await session.store();
  const wanted = ids.length > 0 ? named : await drainsToRetry(store, statuses);
  const retried: bigint[] = [];
  const refusals: DrainError[] = [];
  // One that cannot be retried does not hold up the others.
  for (const id of wanted) {
    await retryDrain(store, id, ids.length > 0 ? undefined : statuses).then(
      () => retried.push(id),
      (error) =>
        error instanceof DrainError && error.kind === "refused" ? refusals.push(error) : Promise.reject(error),
    );
  }

  if (ids.length === 0) {
    const done = `Retried ${counted(retried.length, `${statuses.join(" or ")} drain`)}.`;
    const left = `Left ${counted(refusals.length, "drain")} whose row another drain is working on, or that changed meanwhile.`;
    return session.print({ retried: retried.length, skipped: refusals.length }, sections(done, refusals[0] && left));
  }
  const drains = await Promise.all(retried.map((id) => showDrain(store, id)));
  const message = refusals.map((each) => each.message).join(" ");
  const problem = refusals[0] && new DrainError("refused", refusals[0].code, message);
  session.print({ drains }, drains.length > 0 ? drainsText(drains) : "", problem);
}
