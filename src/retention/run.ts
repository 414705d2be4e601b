import pLimit from "p-limit";
import { toDrainError } from "../db/errors.ts";
import { rowsChanged, total } from "../drain/counts.ts";
import type { Engine } from "../drain/engine.ts";
import type { DrainResult, Observer, SliceOptions } from "../drain/types.ts";
import { afterChanges, DrainError, type Finding } from "../errors.ts";
import { failureOf } from "./all-protected.ts";
import { oldestOverdue, refuseOnErrors } from "./check.ts";
import { limitFindings, type PhaseCounts } from "./limit.ts";
import { nextPhase, startRun } from "./phases.ts";
import { findPolicy } from "./policy.ts";
import { addUp, tallyOf } from "./tally.ts";
import { runTask } from "./task.ts";
import type { PhaseResult, Run, RunResult, Task, TaskReport } from "./types.ts";

export interface RunOptions extends Omit<SliceOptions, "state"> {
  /** Runs between slices. */
  afterSlice?(): Promise<void>;
}

/** A run that got as far as its first phase. With `error` it stopped on its way, or could delete nothing. */
export interface RunOutcome {
  readonly run: Run;
  readonly history: readonly PhaseResult[];
  readonly result: RunResult;
  readonly error?: DrainError;
}

/** Runs a policy from start to end in this process, `connections` ranges at a time. */
export async function runPolicy(engine: Engine, policy: string, options: RunOptions = {}): Promise<RunOutcome> {
  const state = await startRun(engine, policy);
  const { run } = state;
  const findings: Finding[] = [];
  const history: PhaseResult[] = [];
  const stop = new AbortController();
  const signal = AbortSignal.any([stop.signal, ...(options.signal ? [options.signal] : [])]);
  const notice = (finding: Finding): void => {
    if (findings.some(({ problem }) => problem === finding.problem)) return;
    findings.push(finding);
    options.observer?.onNotice?.(finding);
  };
  const plan = (): ReturnType<typeof nextPhase> =>
    nextPhase(engine, state, history, engine.config.connections > 1).finally(() =>
      state.findings.splice(0).forEach(notice),
    );

  // Another range's batch may commit at any moment once it has passed its own check.
  const committing = new Map<Task, PhaseCounts>();
  const observerOf = (task: Task): Observer => ({
    ...options.observer,
    onNotice: notice,
    async beforeCommit(tx, batch: TaskReport): Promise<void> {
      committing.set(task, { ...batch, phase: task.phase });
      refuseOnErrors(run, limitFindings(run, [...history, ...committing.values()]));
      const current = history.pop() as PhaseResult;
      const partitions = [...new Set([...(current.phase.partitions ?? []), ...(batch.partitions ?? [])])];
      history.push({ ...current, phase: { ...current.phase, partitions } });
      await options.observer?.beforeCommit?.(tx, batch);
    },
    afterCommit(batch, seconds): void {
      committing.delete(task);
      const current = history.pop() as PhaseResult;
      history.push({ ...addUp(current, batch), phase: current.phase });
      options.observer?.afterCommit?.(batch, seconds);
    },
  });
  const finish = async (task: Task): Promise<void> => {
    for (let slice: DrainResult | undefined; slice?.status !== "completed" && !signal.aborted; ) {
      slice = await runTask(engine, run, task, { ...options, state: slice?.state, signal, observer: observerOf(task) });
      await options.afterSlice?.();
    }
  };

  const outcome = (overdueSeconds: number | null, error: DrainError | undefined): RunOutcome => {
    const result = { policy, cutoff: run.cutoff, ...tallyOf(history), overdueSeconds, findings };
    return { run, history, result, error };
  };

  const limit = pLimit(engine.db.pool ? engine.config.connections : 1);
  try {
    for (let next = await plan(); next; next = await plan()) {
      history.push({ ...addUp(), phase: next.phase });
      await limit.map(next.tasks, (task) => finish(task).catch((error) => stop.abort(error)));
      stop.signal.throwIfAborted();
      if (signal.aborted)
        throw new DrainError("failed", "interrupted", `Policy ${policy} stopped after a batch. Run it again to go on.`);
    }
    const overdue = state.hasLeftNone ? 0 : await overdueAfter(engine, run, history, findings);
    return outcome(overdue, await failureOf(engine, run, history));
  } catch (cause) {
    const error = toDrainError(cause);
    return outcome(null, rowsChanged(tallyOf(history)) > 0 ? afterChanges(error) : error);
  }
}

/** For a run that is through. Where no index gives the oldest row, it knows already whether it has left any. */
export async function overdueAfter(
  engine: Engine,
  run: Run,
  history: readonly PhaseResult[],
  findings: readonly Finding[],
): Promise<number | null> {
  const { keepNewest, olderThan, expiresAt, where } = findPolicy(engine.config, run.policy);
  const mayHaveLeft =
    total(tallyOf(history).skippedByKey) > 0 ||
    findings.some(({ code }) => code === "list_full" || code === "rows_not_counted");
  if (keepNewest || olderThan === "any") return mayHaveLeft ? null : 0;
  return expiresAt !== undefined && where === undefined && !mayHaveLeft ? 0 : overdueSeconds(engine, run);
}

export async function overdueSeconds(engine: Engine, run: Run): Promise<number | null> {
  const seconds = await oldestOverdue(engine, run.policy, run.cutoff);
  return seconds === undefined ? 0 : seconds;
}
