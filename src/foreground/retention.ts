import type { Engine } from "../drain/engine.ts";
import type { SliceOptions } from "../drain/types.ts";
import { DrainError } from "../errors.ts";
import { definitionOf, findPolicy } from "../retention/policy.ts";
import { type RunOutcome, runPolicy } from "../retention/run.ts";
import { recordForegroundRun, unfinishedRun } from "../store/runs.ts";
import type { Store } from "../store/store.ts";
import { openForeground } from "./open.ts";

export interface ForegroundRunOptions extends Omit<SliceOptions, "state"> {
  /** Ends the run as `signal` does, but as no failure: its error has the code `over_budget`. */
  readonly timeIsUp?: AbortSignal;
}

/** Runs a policy in this process. It is recorded only at its end, so that a killed run never holds up the next. */
export async function runInForeground(
  engine: Engine,
  policy: string,
  { timeIsUp, ...options }: ForegroundRunOptions,
): Promise<RunOutcome> {
  const foreground = await openForeground(engine, policy);
  if (foreground) await refuseBesideQueuedRun(foreground.store, policy);
  const startedAt = new Date();
  const ended = await runPolicy(engine, policy, {
    ...options,
    signal: AbortSignal.any([options.signal, timeIsUp].filter((signal) => signal !== undefined)),
    observer: foreground?.observing(options.observer) ?? options.observer,
    afterSlice: async () => foreground?.deliver(),
  });
  const isOverBudget = ended.error?.code === "interrupted" && timeIsUp?.aborted && !options.signal?.aborted;
  const error = isOverBudget
    ? new DrainError("failed", "over_budget", `Policy ${policy} ran out of time.`)
    : ended.error;
  const outcome = { ...ended, error };
  if (foreground)
    await recordForegroundRun(foreground.store, definitionOf(findPolicy(engine.config, policy)), startedAt, outcome);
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
