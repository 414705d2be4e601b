import type { Engine } from "../drain/engine.ts";
import type { SliceOptions } from "../drain/types.ts";
import { DrainError } from "../errors.ts";
import { definitionOf, findPolicy } from "../retention/policy.ts";
import { type RunOutcome, runPolicy } from "../retention/run.ts";
import { recordForegroundRun, unfinishedRun } from "../store/runs.ts";
import type { Store } from "../store/store.ts";
import { openForeground } from "./open.ts";

/** Runs a policy in this process. It is recorded only at its end, so that a killed run never holds up the next. */
export async function runInForeground(
  engine: Engine,
  policy: string,
  options: Omit<SliceOptions, "state">,
): Promise<RunOutcome> {
  const foreground = await openForeground(engine, policy);
  if (!foreground) return runPolicy(engine, policy, options);

  await refuseBesideQueuedRun(foreground.store, policy);
  const startedAt = new Date();
  const observer = foreground.observing(options.observer);
  const outcome = await runPolicy(engine, policy, { ...options, observer, afterSlice: () => foreground.deliver() });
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
