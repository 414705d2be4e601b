import pLimit from "p-limit";
import { toDrainError } from "../db/errors.ts";
import { rowsChanged } from "../drain/counts.ts";
import type { Engine } from "../drain/engine.ts";
import type { DrainResult, Observer, SliceOptions } from "../drain/types.ts";
import { DrainError, type Finding } from "../errors.ts";
import { oldestOverdue, refuseOnErrors } from "./check.ts";
import { limitFindings } from "./limit.ts";
import { failureOf, nextPhase, startRun } from "./phases.ts";
import { addUp, tallyOf } from "./tally.ts";
import { runTask } from "./task.ts";
import type { PhaseResult, Run, RunResult, Task } from "./types.ts";

export interface RunOptions extends Omit<SliceOptions, "state"> {
  /** Runs between slices. */
  afterSlice?(): Promise<void>;
}

/** A run that got as far as its first phase. With `error` it stopped on its way, or could delete nothing. */
export interface RunOutcome {
  readonly result: RunResult;
  readonly error?: DrainError;
}

/** Runs a policy from start to end in this process, `connections` ranges at a time. */
export async function runPolicy(engine: Engine, policy: string, options: RunOptions = {}): Promise<RunOutcome> {
  const { run, findings } = await startRun(engine, policy);
  const history: PhaseResult[] = [];
  const stop = new AbortController();
  const signal = AbortSignal.any([stop.signal, ...(options.signal ? [options.signal] : [])]);
  const notice = (finding: Finding): void => {
    if (findings.some(({ problem }) => problem === finding.problem)) return;
    findings.push(finding);
    options.observer?.onNotice?.(finding);
  };
  findings.splice(0).forEach(notice);

  const observer: Observer = {
    ...options.observer,
    onNotice: notice,
    async beforeCommit(tx, batch): Promise<void> {
      refuseOnErrors(run, limitFindings(run, addUp(...history, batch)));
      await options.observer?.beforeCommit?.(tx, batch);
    },
    afterCommit(batch, seconds): void {
      const current = history.pop() as PhaseResult;
      history.push({ ...addUp(current, batch), phase: current.phase });
      options.observer?.afterCommit?.(batch, seconds);
    },
  };
  const finish = async (task: Task): Promise<void> => {
    for (let slice: DrainResult | undefined; slice?.status !== "completed" && !signal.aborted; ) {
      slice = await runTask(engine, run, task, { state: slice?.state, signal, observer });
      await options.afterSlice?.();
    }
  };

  const limit = pLimit(engine.db.pool ? engine.config.connections : 1);
  try {
    for (let next = await nextPhase(engine, run, history); next; next = await nextPhase(engine, run, history)) {
      history.push({ ...addUp(), phase: next.phase });
      await limit.map(next.tasks, (task) => finish(task).catch((error) => stop.abort(error)));
      stop.signal.throwIfAborted();
      if (signal.aborted)
        throw new DrainError("failed", "interrupted", `Policy ${policy} stopped after a batch. Run it again to go on.`);
    }
    return {
      result: resultOf(run, history, findings, await overdueSeconds(engine, run)),
      error: failureOf(run, history),
    };
  } catch (cause) {
    const result = resultOf(run, history, findings, null);
    const error = toDrainError(cause);
    const hasChanged = error.kind !== "failed" && rowsChanged(result) > 0;
    return { result, error: hasChanged ? new DrainError("failed", error.code, error.message, error.findings) : error };
  }
}

export async function overdueSeconds(engine: Engine, run: Run): Promise<number | null> {
  const seconds = await oldestOverdue(engine, run.policy, run.cutoff);
  return seconds === undefined ? 0 : seconds;
}

export function resultOf(
  run: Run,
  history: readonly PhaseResult[],
  findings: readonly Finding[],
  overdueSeconds: number | null,
): RunResult {
  const tally = tallyOf(history);
  return {
    policy: run.policy,
    cutoff: run.cutoff,
    ...tally,
    partial: tally.partialRows.length > 0,
    overdueSeconds,
    findings,
  };
}
