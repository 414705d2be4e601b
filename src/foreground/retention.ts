import { openArchive } from "../archive/archives.ts";
import type { Engine } from "../drain/engine.ts";
import type { SliceOptions } from "../drain/types.ts";
import { DrainError } from "../errors.ts";
import { definitionOf, findPolicy } from "../retention/policy.ts";
import { type RunOutcome, runPolicy } from "../retention/run.ts";
import { recordForegroundRun, unfinishedRun } from "../store/runs.ts";
import type { Store } from "../store/store.ts";
import { needsSchema, openForeground } from "./open.ts";
import { forgetRun, recordRunStart } from "./record.ts";

export interface ForegroundRunOptions extends Omit<SliceOptions, "state"> {
  /** Ends the run as `signal` does, but as no failure: its error has the code `over_budget`. */
  readonly timeIsUp?: AbortSignal;
}

/** Runs a policy in this process. It is never recorded as unfinished, so that a killed run does not hold up the next. */
export async function runInForeground(
  engine: Engine,
  policy: string,
  { timeIsUp, ...options }: ForegroundRunOptions,
): Promise<RunOutcome> {
  const foreground = await openForeground(engine, policy);
  if (foreground) await refuseBesideQueuedRun(foreground.store, policy);
  const startedAt = new Date();
  const settings = findPolicy(engine.config, policy);
  if (settings.archive && !foreground) throw needsSchema("An archive needs pg-drain's tables.");
  const id =
    settings.archive && foreground ? await recordRunStart(foreground.store, policy, definitionOf(settings)) : undefined;
  const archiveId = id ? await openArchive(engine.db, { kind: "run", id: String(id) }, settings.archive) : undefined;
  const ended = await runPolicy(engine, policy, {
    ...options,
    signal: AbortSignal.any([options.signal, timeIsUp].filter((signal) => signal !== undefined)),
    observer: foreground?.observing(options.observer) ?? options.observer,
    archiveId,
    afterSlice: async () => foreground?.deliver(),
  }).catch(async (cause) => {
    // It was refused before its first phase.
    if (id && foreground) await forgetRun(foreground.store, id).catch(() => {});
    throw cause;
  });
  const isOverBudget = ended.error?.code === "interrupted" && timeIsUp?.aborted && !options.signal?.aborted;
  const error = isOverBudget
    ? new DrainError("failed", "over_budget", `Policy ${policy} ran out of time.`)
    : ended.error;
  const outcome = { ...ended, result: { ...ended.result, ...(id && { id: String(id) }) }, error };
  if (foreground) await recordForegroundRun(foreground.store, definitionOf(settings), startedAt, outcome, id);
  return outcome;
}

async function refuseBesideQueuedRun(store: Store, policy: string): Promise<void> {
  const queued = await unfinishedRun(store, policy);
  if (!queued) return;
  const remedy = `Let a worker finish it, or end it with: pg-drain cancel --policy ${policy}`;
  throw new DrainError(
    "refused",
    "already_running",
    `Run ${queued.id} of policy ${policy} is ${queued.status}. ${remedy}`,
  );
}
