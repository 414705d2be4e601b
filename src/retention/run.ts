import pLimit from "p-limit";
import { patternOf } from "../catalog/patterns.ts";
import { toDrainError } from "../db/errors.ts";
import { rowsChanged } from "../drain/counts.ts";
import type { Engine } from "../drain/engine.ts";
import type { DrainResult, Observer, SliceOptions } from "../drain/types.ts";
import { afterChanges, DrainError, type Finding } from "../errors.ts";
import { failureOf } from "./all-protected.ts";
import { refuseOnErrors } from "./check.ts";
import { limitFindings } from "./limit.ts";
import { overdueAfter } from "./overdue.ts";
import { nextPhase, startRun } from "./phases.ts";
import { findPolicy, resolveExpiries } from "./policy.ts";
import {
  engineIn,
  enterSchema,
  failureOfSchemas,
  faultOfSchema,
  mostOverdue,
  schemaAfter,
  withFailure,
} from "./schemas.ts";
import { addUp, tallyOf } from "./tally.ts";
import { runTask } from "./task.ts";
import type { Phase, PhaseResult, Run, RunResult, RunState, Task, TaskReport } from "./types.ts";

/** What a run does next: the tasks of a phase, or with none left its end. With `error` it could delete nothing. */
export type Step = { phase: Phase; tasks: Task[] } | { overdueSeconds: number | null; error?: DrainError };

/** Schemas with nothing to delete have no phase of their own, but a run must note its place and heed a signal. */
const LONGEST_STEP_MS = 2_000;
/** Those that a run carries from one schema to the next, and stores with each phase. */
const MOST_FINDINGS = 50;

/** Drives every run. A worker asks once a job, and `runPolicy` in a loop. With a pattern it moves `state` from schema to schema. */
export async function nextStep(
  engine: Engine,
  state: RunState,
  history: readonly PhaseResult[],
  isShared: boolean,
): Promise<Step> {
  const { policy } = state.run;
  if (!patternOf(findPolicy(engine.config, policy).table)) return nextStepOfTable(engine, state, history, isShared);
  const endsAt = performance.now() + LONGEST_STEP_MS;
  const giveUpSchema = (cause: unknown): undefined => {
    state.run = withFailure(state.run, faultOfSchema(cause));
  };

  for (;;) {
    const { schema, failed } = state.run;
    if (schema !== undefined && schema !== failed?.at(-1)?.schema) {
      const isNew = schema !== history.at(-1)?.phase.schema;
      if (isNew && performance.now() > endsAt) return { phase: { step: -1, name: "vacuum", schema }, tasks: [] };
      const own = history.filter(({ phase }) => phase.schema === schema);
      const step = await nextStepOfTable(engineIn(engine, state.run), state, own, isShared).catch(giveUpSchema);
      if (step && "phase" in step) return step;
      if (step)
        state.run = { ...state.run, overdueSeconds: mostOverdue(state.run.overdueSeconds, step.overdueSeconds) };
      if (step?.error) giveUpSchema(step.error);
    }

    const next = await schemaAfter(engine, state.run);
    if (next === undefined) {
      const error = failureOfSchemas(state.run);
      return { overdueSeconds: error ? null : mostOverdue(state.run.overdueSeconds), error };
    }
    state.run = { ...state.run, schema: next };
    state.lists.clear();
    state.hasLeftNone = undefined;
    state.findings.splice(MOST_FINDINGS);
    const started = await enterSchema(engine, policy, next)
      .then((own) => startRun(own, policy, state.run))
      .catch(giveUpSchema);
    if (!started) continue;
    state.run = started.run;
    state.findings.push(...started.findings);
    for (const [setting, lists] of started.lists) state.lists.set(setting, lists);
  }
}

async function nextStepOfTable(
  engine: Engine,
  state: RunState,
  history: readonly PhaseResult[],
  isShared: boolean,
): Promise<Step> {
  const all = await resolveExpiries(engine, state.run.policy);
  const next = await nextPhase(engine, state, history, isShared, all);
  if (next) return next;
  const overdueSeconds = await overdueAfter(engine.db, all[0].expiry, state, history);
  return { overdueSeconds, error: failureOf(state.run, all, history) };
}

export interface RunOptions extends Omit<SliceOptions, "state"> {
  /** Runs between slices. */
  afterSlice?(): Promise<void>;
  /** Runs around the tasks of each phase, which it may have done more than once. */
  inPhase?(start: { frozen: Run; findings: Finding[]; phase: Phase }, doTasks: () => Promise<void>): Promise<void>;
}

/** A run that got as far as its first phase. With `error` it stopped on its way, or could delete nothing. */
export interface RunOutcome {
  readonly run: Run;
  readonly result: RunResult;
  readonly error?: DrainError;
}

/** Runs a policy from start to end in this process, `connections` ranges at a time. */
export async function runPolicy(engine: Engine, policy: string, options: RunOptions = {}): Promise<RunOutcome> {
  const { observer, inPhase = (_, doTasks) => doTasks() } = options;
  const state = await startRun(engine, policy);
  const findings: Finding[] = [];
  const history: PhaseResult[] = [];
  const notice = (finding: Finding): void => {
    if (findings.some(({ problem }) => problem === finding.problem)) return;
    findings.push(finding);
    observer?.onNotice?.(finding);
  };

  // Another range's batch may commit at any moment once it has passed its own check.
  const committing = new Map<Task, PhaseResult>();
  const partitions = new Set<string>();
  const observerOf = (task: Task): Observer => ({
    ...observer,
    onNotice: notice,
    async beforeCommit(tx, batch): Promise<void> {
      committing.set(task, { ...batch, phase: task.phase });
      refuseOnErrors(state.run, limitFindings(state.run, [...history, ...committing.values()]));
      for (const oid of (batch as TaskReport).partitions ?? []) partitions.add(oid);
      await observer?.beforeCommit?.(tx, batch);
    },
    afterCommit(batch, seconds): void {
      committing.delete(task);
      const current = history.pop() as PhaseResult;
      history.push({ ...addUp(current, batch), phase: { ...current.phase, partitions: [...partitions] } });
      observer?.afterCommit?.(batch, seconds);
    },
  });
  const finish = async (task: Task, signal: AbortSignal): Promise<void> => {
    for (let slice: DrainResult | undefined; slice?.status !== "completed" && !signal.aborted; ) {
      slice = await runTask(engine, state.run, task, {
        ...options,
        state: slice?.state,
        signal,
        observer: observerOf(task),
      });
      await options.afterSlice?.();
    }
  };
  const limit = pLimit(engine.db.pool ? engine.config.connections : 1);
  const doTasks = async (phase: Phase, tasks: Task[]): Promise<void> => {
    history.push({ ...addUp(), phase });
    partitions.clear();
    const stop = new AbortController();
    const signal = AbortSignal.any([stop.signal, ...(options.signal ? [options.signal] : [])]);
    await limit.map(tasks, (task) => finish(task, signal).catch((error) => stop.abort(error)));
    committing.clear();
    stop.signal.throwIfAborted();
    if (signal.reason instanceof DrainError) throw signal.reason;
    if (signal.aborted)
      throw new DrainError("failed", "interrupted", `Policy ${policy} stopped after a batch. Run it again to go on.`);
  };
  const outcome = (overdueSeconds: number | null, error: DrainError | undefined): RunOutcome => {
    const { run } = state;
    return { run, error, result: { policy, cutoff: run.cutoff, ...tallyOf(history), overdueSeconds, findings } };
  };

  try {
    for (;;) {
      const step = await nextStep(engine, state, history, engine.config.connections > 1).finally(() =>
        state.findings.forEach(notice),
      );
      if (!("phase" in step)) return outcome(step.overdueSeconds, step.error);
      await inPhase({ frozen: state.run, findings: findings.slice(0, MOST_FINDINGS), phase: step.phase }, () =>
        doTasks(step.phase, step.tasks).catch((cause) => {
          if (state.run.schema === undefined || options.signal?.aborted) throw cause;
          state.run = withFailure(state.run, faultOfSchema(cause));
        }),
      );
    }
  } catch (cause) {
    const error = toDrainError(cause);
    return outcome(null, rowsChanged(tallyOf(history)) > 0 ? afterChanges(error) : error);
  }
}
