import { openArchive } from "../archive/archives.ts";
import type { Engine } from "../drain/engine.ts";
import type { SliceOptions } from "../drain/types.ts";
import { DrainError } from "../errors.ts";
import { findPolicy } from "../retention/policy.ts";
import { type RunOutcome, runPolicy } from "../retention/run.ts";
import { needsSchema, openForeground } from "./open.ts";
import { endRunRecord, forgetRun, observingRun, recordRun, refuseBesideQueuedRun } from "./run-record.ts";

export interface ForegroundRunOptions extends Omit<SliceOptions, "state"> {
  /** Ends the run as `signal` does, but as no failure: its error has the code `over_budget`. */
  readonly timeIsUp?: AbortSignal;
}

/** Runs a policy in this process. Where it has a record, no other run of that policy overlaps it. */
export async function runInForeground(
  engine: Engine,
  policy: string,
  { timeIsUp, ...options }: ForegroundRunOptions,
): Promise<RunOutcome> {
  const foreground = await openForeground(engine, policy);
  const settings = findPolicy(engine.config, policy);
  if (settings.archive && !foreground?.keepsRecords) throw needsSchema("An archive needs pg-drain's tables.");
  const signal = AbortSignal.any([options.signal, timeIsUp].filter((each) => each !== undefined));
  if (foreground && !foreground.keepsRecords) await refuseBesideQueuedRun(foreground.store, policy);
  const record = foreground?.keepsRecords ? await recordRun(engine, policy, signal) : undefined;

  let archiveId: string | undefined;
  const run = async (): Promise<RunOutcome> => {
    if (record && settings.archive)
      archiveId = await openArchive(engine.db, { kind: "run", id: record.id }, settings.archive);
    const recorded = record ? observingRun(record, options.observer) : options.observer;
    const observer = foreground?.observing(recorded, record?.owner) ?? recorded;
    return runPolicy(engine, policy, {
      ...options,
      signal,
      observer,
      archiveId,
      afterSlice: async () => foreground?.deliver(),
    });
  };
  const ended = await run().catch(async (cause) => {
    if (record && foreground) await forgetRun(record, foreground.store, archiveId).catch(() => {});
    throw cause;
  });
  const isOverBudget = ended.error?.code === "interrupted" && timeIsUp?.aborted && !options.signal?.aborted;
  const error = isOverBudget
    ? new DrainError("failed", "over_budget", `Policy ${policy} ran out of time.`)
    : ended.error;
  const outcome = { ...ended, result: { ...ended.result, ...(record && { id: record.id }) }, error };
  if (record) await endRunRecord(record, outcome);
  return outcome;
}
