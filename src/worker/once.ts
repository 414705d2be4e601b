import type { Engine } from "../drain/engine.ts";
import { hasDueWork } from "../store/agenda.ts";
import { type Failure, failuresSince } from "../store/failures.ts";
import { storedError } from "../store/records.ts";
import { untilWindow } from "../throttle/window.ts";
import { pause } from "../timers.ts";
import type { WorkerContext } from "./context.ts";
import type { Dispatcher } from "./dispatcher.ts";
import { type LaunchOptions, launch } from "./launch.ts";
import { prune } from "./prune.ts";
import { requestDueRuns } from "./schedules.ts";
import { followRollout } from "./upkeep.ts";

export interface RunOnceResult {
  /** `failed` if there are any `failures`. Otherwise `over_budget` if the signal ended it before the work did. */
  readonly status: "completed" | "over_budget" | "failed";
  readonly failures: readonly Failure[];
}

// It looks often at first, since an application's test waits for it, and the work there takes moments.
const FIRST_LOOK_MS = 20;
const LONGEST_LOOK_MS = 500;

/** Resolves once the running worker has nothing left that is due, or with false once it is told to stop. */
async function finishDueWork(context: WorkerContext, dispatcher: Dispatcher): Promise<boolean> {
  const { store, engine, stopping } = context;
  const { window } = engine.config.throttle;
  const isBusy = (): Promise<boolean> => hasDueWork(store, !window || untilWindow(window, new Date()) === 0);
  await requestDueRuns(context);
  let lookMs = FIRST_LOOK_MS;
  do {
    while (!stopping.aborted && (await isBusy())) {
      dispatcher.nudge();
      await pause(lookMs, stopping);
      lookMs = Math.min(1.25 * lookMs, LONGEST_LOOK_MS);
    }
    if (stopping.aborted) return false;
    // A run that this worker has just cancelled is due again.
    await followRollout(context);
  } while (await isBusy());
  await prune(context).catch((error) => (stopping.aborted ? undefined : Promise.reject(error)));
  return true;
}

export async function workOnce(engine: Engine, options: LaunchOptions): Promise<RunOnceResult> {
  const { context, dispatcher, stop } = await launch(engine, options, false);
  const isDone = await finishDueWork(context, dispatcher).finally(stop);
  const { store, self, invalidPolicies } = context;
  const recorded = await failuresSince(store, self.startedAt);
  const invalid = [...invalidPolicies]
    .filter(([name]) => !recorded.some(({ policy }) => policy === name))
    .map(([policy, error]): Failure => ({ policy, status: "refused", error: storedError(error) }));
  const failures = [...recorded, ...invalid];
  if (failures.length > 0) return { status: "failed", failures };
  return { status: isDone ? "completed" : "over_budget", failures };
}
