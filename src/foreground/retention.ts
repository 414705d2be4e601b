import type { Engine } from "../drain/engine.ts";
import { DrainError } from "../errors.ts";
import { findPolicy } from "../retention/policy.ts";
import { type RunOptions, type RunOutcome, runPolicy } from "../retention/run.ts";
import { isSameStep } from "../retention/tally.ts";
import { eq, sql } from "../store/drizzle.ts";
import { closeLost, endedBy } from "../store/records.ts";
import {
  findRun,
  nextPhaseValues,
  type PhaseStart,
  policyVersion,
  runBatch,
  runTally,
  supersedeRuns,
  unfinishedRun,
} from "../store/runs.ts";
import { type RunRecord, runs } from "../store/schema.ts";
import { inTransaction, type Store } from "../store/store.ts";
import { pause } from "../timers.ts";
import { needsSchema, openForeground } from "./open.ts";
import { commitsLost, ForegroundRecord, REQUESTED, underWay } from "./record.ts";

const LOOK_MS = 200;

/** Runs a policy in this process. Where it has a record, no other run of that policy overlaps it. */
export async function runInForeground(engine: Engine, policy: string, options: RunOptions): Promise<RunOutcome> {
  const foreground = await openForeground(engine, policy);
  const { archive } = findPolicy(engine.config, policy);
  const afterSlice = async (): Promise<void> => foreground?.deliver();
  if (!foreground?.keepsRecords) {
    if (archive) throw needsSchema("An archive needs pg-drain's tables.");
    if (foreground) await refuseBesideAnother(foreground.store, policy);
    const observer = foreground?.observing(options.observer) ?? options.observer;
    return runPolicy(engine, policy, { ...options, observer, afterSlice });
  }

  const { store } = foreground;
  const record = await openRecord(engine, store, policy, options.signal);
  const { id } = record.claim;
  try {
    if (archive) await record.openArchive(archive);
    const counting = record.observing(options.observer, (tx, batch) => record.write(tx, runBatch(batch)));
    const outcome = await runPolicy(engine, policy, {
      signal: options.signal,
      observer: foreground.observing(counting, record.owner),
      archiveId: record.archiveId,
      afterSlice,
      inPhase: (start, doTasks) => recordPhase(store, record, start, doTasks),
    });
    const { overdueSeconds, findings } = outcome.result;
    await record.end({ ...endedBy(runs, outcome.error), frozen: outcome.run, overdueSeconds, findings: [...findings] });
    await supersedeRuns(store, id).catch(() => {});
    // The record has counted just those batches that the server still has.
    const counted = await findRun(store, id).then(runTally, () => undefined);
    return { ...outcome, result: { ...outcome.result, ...counted, id: String(id) } };
  } catch (cause) {
    await record.forget();
    throw cause;
  }
}

/** A failover can lose the latest commits, whose rows are then back. The phase's tasks are done again, but no earlier one's. */
async function recordPhase(
  store: Store,
  record: ForegroundRecord,
  start: PhaseStart,
  doTasks: () => Promise<void>,
): Promise<void> {
  const { claim } = record;
  const standing = async (db: Store) =>
    (await db.select({ batches: runs.batches, phase: runs.phase }).from(runs).where(eq(runs.id, claim.id)))[0];
  const begin = async (tx: Store): Promise<number> => {
    const isInOtherSchema =
      start.phase.schema !== undefined && start.phase.schema !== (await standing(tx))?.phase?.schema;
    return record.write(tx, nextPhaseValues(start, isInOtherSchema ? await findRun(tx, claim.id) : undefined));
  };
  for (;;) {
    if ((await inTransaction(store, begin)) < claim.batches) break;
    await doTasks();
    const { batches = 0, phase } = (await standing(store)) ?? {};
    if (batches >= claim.batches) return;
    if (!isSameStep(phase, start.phase)) break;
    claim.batches = batches;
  }
  throw commitsLost();
}

/** Refuses beside another run. One that may have been killed gets the rest of its lease to show that it was not. */
async function openRecord(
  engine: Engine,
  store: Store,
  policy: string,
  signal?: AbortSignal,
): Promise<ForegroundRecord> {
  const values = { ...underWay(engine), ...REQUESTED, ...(await policyVersion(store, engine.config, policy)) };
  for (let seen: RunRecord | undefined; ; await pause(LOOK_MS, signal)) {
    await closeLost(store, runs, eq(runs.policy, policy));
    const other = await unfinishedRun(store, policy);
    if (other && (!other.aliveUntil || Number(other.aliveUntil) > Number(seen?.aliveUntil) || signal?.aborted))
      throw alreadyRunning(other);
    seen = other;
    const { id, attempt, batches } = runs;
    const [claim] = other
      ? []
      : await store.insert(runs).values(values).onConflictDoNothing().returning({ id, attempt, batches });
    if (claim) return new ForegroundRecord(engine, runs, claim);
  }
}

/** For a run without a record. It reads only what every release has stored, since it does not wait for a migration. */
async function refuseBesideAnother(store: Store, name: string): Promise<void> {
  const { id, policy, status } = runs;
  const isQueued = sql`policy = ${name} AND finished_at IS NULL AND to_jsonb(runs) ->> 'foreground' IS NULL`;
  const [other] = await store.select({ id, policy, status }).from(runs).where(isQueued);
  if (other) throw alreadyRunning(other);
}

function alreadyRunning(other: Partial<RunRecord>): DrainError {
  const { id, policy, status, foreground } = other;
  const place = foreground ? `, in process ${foreground.pid} on ${foreground.host}` : "";
  const remedy = `Let ${foreground ? "it finish" : "a worker finish it"}, or end it with: pg-drain cancel --policy ${policy}`;
  return new DrainError("refused", "already_running", `Run ${id} of policy ${policy} is ${status}${place}. ${remedy}`);
}
