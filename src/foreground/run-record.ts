import type { Engine } from "../drain/engine.ts";
import type { BatchReport } from "../drain/types.ts";
import { DrainError } from "../errors.ts";
import type { RunOutcome } from "../retention/run.ts";
import { isSameStep } from "../retention/tally.ts";
import type { RunResult } from "../retention/types.ts";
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
import { inTransaction, type Store, storeOn } from "../store/store.ts";
import { pause } from "../timers.ts";
import { commitsLost, ForegroundRecord, REQUESTED, underWay } from "./record.ts";

const LOOK_MS = 200;

/** The record of a retention run in the foreground. */
export class RunRecorder extends ForegroundRecord {
  /** Refuses beside another run. One that may have been killed gets the rest of its lease to show that it was not. */
  static async open(engine: Engine, policy: string, signal?: AbortSignal): Promise<RunRecorder> {
    const store = storeOn(engine.db.source);
    const values = { ...underWay(engine), ...REQUESTED, ...(await policyVersion(store, engine.config, policy)) };
    for (let seen: RunRecord | undefined; ; await pause(LOOK_MS, signal)) {
      await closeLost(store, runs, eq(runs.policy, policy));
      const other = await unfinishedRun(store, policy);
      if (other && (!other.aliveUntil || Number(other.aliveUntil) > Number(seen?.aliveUntil) || signal?.aborted))
        throw alreadyRunning(other);
      seen = other;
      const [opened] = other ? [] : await store.insert(runs).values(values).onConflictDoNothing().returning();
      if (opened) return new RunRecorder(engine, runs, opened);
    }
  }

  async count(tx: Store, batch: BatchReport): Promise<void> {
    await this.write(tx, runBatch(batch));
  }

  /** A failover can lose the latest commits, whose rows are then back. The phase's tasks are done again, but no earlier one's. */
  async inPhase(start: PhaseStart, doTasks: () => Promise<void>): Promise<void> {
    const { claim, store } = this;
    const begin = async (tx: Store): Promise<number> => {
      const { schema } = start.phase;
      const isLeaving = schema !== undefined && schema !== (await this.#standing(tx)).phase?.schema;
      return this.write(tx, nextPhaseValues(start, isLeaving ? await findRun(tx, claim.id) : undefined));
    };
    while ((await inTransaction(store, begin)) >= claim.batches) {
      await doTasks();
      const { batches, phase } = await this.#standing(store);
      if (batches >= claim.batches) return;
      if (!isSameStep(phase, start.phase)) break;
      claim.batches = batches;
    }
    throw commitsLost();
  }

  /** Gives the result with the record's counts, which are of just those batches that the server still has. */
  async endRun({ run, result, error }: RunOutcome): Promise<RunResult> {
    const { overdueSeconds, findings } = result;
    await this.end({ ...endedBy(runs, error), frozen: run, overdueSeconds, findings: [...findings] });
    await supersedeRuns(this.store, this.claim.id).catch(() => {});
    const counted = await findRun(this.store, this.claim.id).then(runTally, () => undefined);
    return { ...result, ...counted, id: this.owner.id };
  }

  async #standing(store: Store): Promise<Pick<RunRecord, "batches" | "phase">> {
    const [found] = await store
      .select({ batches: runs.batches, phase: runs.phase })
      .from(runs)
      .where(eq(runs.id, this.claim.id));
    if (found) return found;
    throw commitsLost();
  }
}

/** For a run without a record. It reads only what every release has stored, since it does not wait for a migration. */
export async function refuseBesideAnother(store: Store, name: string): Promise<void> {
  const { id, policy, status } = runs;
  const isQueued = sql`policy = ${name} AND finished_at IS NULL AND to_jsonb(runs) ->> 'foreground' IS NULL`;
  const [other] = await store.select({ id, policy, status }).from(runs).where(isQueued);
  if (other) throw alreadyRunning(other);
}

function alreadyRunning({ id, policy, status, foreground }: Partial<RunRecord>): DrainError {
  const place = foreground ? `, in process ${foreground.pid} on ${foreground.host}` : "";
  const remedy = `Let ${foreground ? "it finish" : "a worker finish it"}, or end it with: pg-drain cancel --policy ${policy}`;
  return new DrainError("refused", "already_running", `Run ${id} of policy ${policy} is ${status}${place}. ${remedy}`);
}
