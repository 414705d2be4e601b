import type { Engine } from "../drain/engine.ts";
import { findPolicy } from "../retention/policy.ts";
import { type RunOptions, type RunOutcome, runPolicy } from "../retention/run.ts";
import { needsSchema, openForeground } from "./open.ts";
import { RunRecorder, refuseBesideAnother } from "./run-record.ts";

/** Runs a policy in this process. Where it has a record, no other run of that policy overlaps it. */
export async function runInForeground(engine: Engine, policy: string, options: RunOptions): Promise<RunOutcome> {
  const foreground = await openForeground(engine, policy);
  const { archive } = findPolicy(engine.config, policy);
  const record = foreground?.keepsRecords ? await RunRecorder.open(engine, policy, options.signal) : undefined;
  if (!record && archive) throw needsSchema("An archive needs pg-drain's tables.");
  if (!record && foreground) await refuseBesideAnother(foreground.store, policy);
  try {
    const outcome = await runPolicy(engine, policy, {
      signal: options.signal,
      archiveId: archive ? await record?.openArchive(archive) : undefined,
      observer: foreground?.observing(options.observer, record) ?? options.observer,
      afterSlice: async () => foreground?.deliver(),
      inPhase: record?.inPhase.bind(record),
    });
    return record ? { ...outcome, result: await record.endRun(outcome) } : outcome;
  } catch (cause) {
    await record?.forget();
    throw cause;
  }
}
