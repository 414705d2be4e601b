import { hasDueWork } from "../store/agenda.ts";
import { untilWindow } from "../throttle/window.ts";
import { pause } from "../timers.ts";
import type { WorkerContext } from "./context.ts";
import { prune, requestDueRuns } from "./schedules.ts";
import { followRollout } from "./upkeep.ts";

const LOOK_MS = 250;

/** Resolves once the running worker has nothing left that is due, or is told to stop. */
export async function finishDueWork(context: WorkerContext): Promise<void> {
  const { store, engine, stopping } = context;
  const { window } = engine.config.throttle;
  const isBusy = (): Promise<boolean> => hasDueWork(store, !window || untilWindow(window, new Date()) === 0);
  await requestDueRuns(context);
  do {
    while (!stopping.aborted && (await isBusy())) await pause(LOOK_MS, stopping);
    if (stopping.aborted) return;
    // A run that this worker has just cancelled is due again.
    await followRollout(context);
  } while (await isBusy());
  await prune(context).catch((error) => (stopping.aborted ? undefined : Promise.reject(error)));
}
