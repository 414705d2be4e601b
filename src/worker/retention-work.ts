import { openArchive } from "../archive/archives.ts";
import type { Config } from "../config/schema.ts";
import { DrainError } from "../errors.ts";
import { Meter } from "../observe/meter.ts";
import { refuseOnErrors } from "../retention/check.ts";
import { limitFindings } from "../retention/limit.ts";
import { startRun } from "../retention/phases.ts";
import { definitionOf, findPolicy } from "../retention/policy.ts";
import { nextStep } from "../retention/run.ts";
import { isFaultOfSchema, withFailure } from "../retention/schemas.ts";
import { tallyOf } from "../retention/tally.ts";
import { runTask } from "../retention/task.ts";
import { runWorkload } from "../retention/workload.ts";
import { endedBy } from "../store/records.ts";
import { loadLists } from "../store/run-lists.ts";
import {
  abandonPhase,
  addFinding,
  claimRun,
  endRun,
  findRun,
  historyOf,
  runOwesNothing,
  startPhase,
} from "../store/runs.ts";
import { type RunRecord, runs } from "../store/schema.ts";
import type { Store } from "../store/store.ts";
import { type ClaimedTask, claimTask, recordTaskBatch, removeTask } from "../store/tasks.ts";
import { WORK, type WorkSource } from "../store/work.ts";
import type { WorkerContext } from "./context.ts";
import { type Finish, WAITING_FOR_HOOKS, type Work } from "./work.ts";

/** A run was requested for one definition of its policy, and has no permission to delete by another. */
function requireUnchanged(config: Config, name: string, definition: string): void {
  const own = Object.hasOwn(config.retention, name) && definitionOf(findPolicy(config, name));
  if (own === definition) return;
  const problem = `A worker's configuration ${own ? "has another version of, or finds another table for," : "has no"} policy ${name}.`;
  const remedy = "After a change, restart every worker and request the run again.";
  throw new DrainError("refused", "policy_changed", `${problem} ${remedy}`);
}

async function giveUp(tx: Store, runId: bigint, error: DrainError): Promise<boolean> {
  await endRun(tx, runId, endedBy(runs, error));
  return false;
}

/** Takes a run from one phase to the next: it fans out the phase's tasks, or sums the run up. */
export function runWork({ engine, store }: WorkerContext): Work<RunRecord> {
  return {
    kind: "retention",
    source: WORK.runs,
    claim: (id) => claimRun(store, id),
    logFields: ({ id, policy }) => ({ runId: String(id), policy }),
    giveUp: (tx, { id }, error) => giveUp(tx, id, error),

    async run(record, _options, logger) {
      requireUnchanged(engine.config, record.policy, record.definition);
      const waitForHooks: Finish = async () => WAITING_FOR_HOOKS;
      // Planning counts the rows that are left, which is too much to repeat every second.
      if (record.waiting?.reason === "hook" && !(await runOwesNothing(store, record.id))) return waitForHooks;

      const stored = await loadLists(store, record.id);
      const state = record.frozen
        ? { run: record.frozen, findings: record.findings, lists: new Map(stored) }
        : await startRun(engine, record.policy);
      const history = historyOf(record);
      const step = await nextStep(engine, state, history, true);
      const { run, findings } = state;
      if ("phase" in step) {
        const isSame =
          state.lists.size === stored.size && [...state.lists].every(([key, now]) => now === stored.get(key));
        return async (tx) => {
          await startPhase(tx, record, { ...step, frozen: run, findings, lists: isSame ? undefined : state.lists });
          logger.info({ phase: step.phase.name, tasks: step.tasks.length, cutoff: run.cutoff }, "phase started");
        };
      }
      if (!(await runOwesNothing(store, record.id))) return waitForHooks;
      const { error, overdueSeconds } = step;
      return async (tx) => {
        await endRun(tx, record.id, { ...endedBy(runs, error), frozen: run, findings, overdueSeconds });
        const { deletedByTable, skippedByKey } = tallyOf(history);
        logger[error ? "error" : "info"]({ deletedByTable, skippedByKey }, error?.message ?? "run completed");
      };
    },
  };
}

/** The ranges of a phase, or its VACUUMs. */
export function taskWork({ engine, store }: WorkerContext, source: WorkSource): Work<ClaimedTask> {
  return {
    kind: "retention",
    source,
    claim: (id) => claimTask(store, source, id),
    logFields: ({ runId, run, task, attempt }) => ({
      runId: String(runId),
      policy: run.policy,
      phase: task.phase.name,
      slice: attempt,
    }),
    async record(tx, claimed, batch) {
      if (!(await recordTaskBatch(tx, claimed, batch))) return false;
      const { run, runId } = claimed;
      if (run.limit) refuseOnErrors(run, limitFindings(run, historyOf(await findRun(tx, runId))));
      return true;
    },
    noticed: ({ runId }, finding) => addFinding(store, runId, finding),
    async giveUp(tx, { runId, run }, error) {
      if (run.schema === undefined || !isFaultOfSchema(error)) return giveUp(tx, runId, error);
      await abandonPhase(tx, runId, withFailure(run, error));
      return false;
    },

    async run(claimed, options) {
      const { run, runId, task, definition } = claimed;
      const { policy, cutoff } = run;
      requireUnchanged(engine.config, policy, definition);
      const { archive } = findPolicy(engine.config, policy);
      const owner = { kind: "run", id: String(runId) } as const;
      const archiveId = archive ? await openArchive(engine.db, owner, archive) : undefined;
      const workload = runWorkload(engine, policy, cutoff);
      const meter = new Meter(engine, { policy, workload, queued: "later slice" }).recordedAs(owner.id);
      const result = await runTask(engine, run, task, { ...options, archiveId }).finally(() => meter.end());
      return result.status === "over_budget" ? result : (tx) => removeTask(tx, claimed).then(() => undefined);
    },
  };
}
