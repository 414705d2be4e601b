import { z } from "zod";
import { parentsOfRow } from "../catalog/expressions.ts";
import { condition, join, sql } from "../db/sql.ts";
import type { Engine } from "../drain/engine.ts";
import { headwaySchema } from "../drain/headway.ts";
import { findSaved } from "../drain/lists/key-list.ts";
import { listedSweep } from "../drain/lists/listed-sweep.ts";
import { type ListedState, listedStateSchema, startPasses } from "../drain/lists/passes.ts";
import { runSlice, type Stepper } from "../drain/run-slice.ts";
import { Slice } from "../drain/slice.ts";
import { linkWitness, withLinks } from "../drain/sweep/leftovers.ts";
import { onlyRange } from "../drain/sweep/ranges.ts";
import { startSweep } from "../drain/sweep/state.ts";
import { Sweep } from "../drain/sweep/sweep.ts";
import type { DrainResult, Observer, SliceOptions } from "../drain/types.ts";
import { refuseOnErrors } from "./check.ts";
import { childForeignKeys } from "./children-first.ts";
import { listedRows } from "./listing.ts";
import { dropPartitions, dropStateSchema } from "./partitions/drop.ts";
import { partitionsThatLostRows } from "./partitions/lost-rows.ts";
import { type Expiry, expiryRequest, findPolicy, isExpired, isStillExpired } from "./policy.ts";
import { engineIn } from "./schemas.ts";
import type { ListTask, RangeTask, Run, Task, TaskReport, VacuumTask } from "./types.ts";
import { sparingUnexpired } from "./unexpired.ts";
import { horizonFindings, vacuum } from "./vacuum.ts";
import { windowStateSchema, windows } from "./windows.ts";

const stateSchema = listedStateSchema.partial({ passes: true }).extend({
  format: z.literal(1),
  window: windowStateSchema,
  /** For a child table. */
  isSwept: z.boolean().optional(),
  drop: dropStateSchema.optional(),
  ...headwaySchema.shape,
});
type TaskState = z.infer<typeof stateSchema>;

/** Runs one slice of a task. A VACUUM cannot be sliced, and takes as long as it takes. */
export function runTask(shared: Engine, run: Run, task: Task, options: SliceOptions = {}): Promise<DrainResult> {
  const engine = engineIn(shared, run);
  const state: TaskState = options.state
    ? stateSchema.parse(options.state)
    : { format: 1, window: {}, sweep: startSweep(), leftovers: [] };
  const beforeCommit: Observer["beforeCommit"] = async (tx, batch) => {
    const isWanted = findPolicy(engine.config, run.policy).vacuum && !("drop" in task);
    const partitions = isWanted ? await partitionsThatLostRows(tx, slice.schema.graph, run, batch) : [];
    const report: TaskReport = { ...batch, partitions };
    await options.observer?.beforeCommit?.(tx, report);
  };
  const observer = { ...options.observer, beforeCommit };
  const slice: Slice<TaskState> = new Slice(engine, state, { ...options, observer }, "retention");
  const request = expiryRequest(engine.config, run.policy, task.phase.orphan);
  return runSlice(slice, request, async (): Promise<Stepper> => {
    if ("vacuum" in task) return { step: () => vacuumStep(slice, run, task, options.signal) };
    const findings = await slice.schemaFindings();
    slice.notice(...findings);
    refuseOnErrors(run, findings);
    const expiry = request.resolve(slice.schema);
    if ("drop" in task) {
      state.drop ??= { passed: [], waitedMs: 0 };
      return dropPartitions(slice, { schema: slice.schema, expiry }, run, state.drop);
    }
    const { schema } = slice;
    slice.schema = await sparingUnexpired(engine, run, { schema, expiry });
    // A row that may have to wait must keep its children, so they go with it and not first.
    if ("key" in task && slice.schema !== schema) return { step: async () => true };
    if ("list" in task) return listSweep(slice, expiry, run, task);
    const sweep = "key" in task ? childSweep(slice, expiry, run, task) : await rangeSweep(slice, expiry, run, task);
    // A partition that has been dropped has taken its rows with it.
    return sweep ?? { step: () => slice.requireCurrentSchema().then(() => true) };
  });
}

async function vacuumStep(
  slice: Slice<TaskState>,
  run: Run,
  task: VacuumTask,
  signal: AbortSignal | undefined,
): Promise<boolean> {
  const { db, config } = slice.engine;
  const findings = await vacuum(db, task.vacuum, signal);
  if (findings?.some(({ code }) => code === "vacuum_skipped")) {
    if (task.phase.step === 0) return true;
    // Queueing for the lock would cancel an autovacuum, however far it had come.
    if ((slice.state.idleMs ?? 0) < config.budget.time) return slice.waitForLock().then(() => false);
  }
  if (findings && task.phase.step > 0) findings.push(...(await db.read((tx) => horizonFindings(tx, run.firstXid))));
  for (const finding of findings ?? []) slice.notice(finding);
  return findings !== undefined;
}

/** undefined for a partition that has been dropped. */
async function rangeSweep(
  slice: Slice<TaskState>,
  expiry: Expiry,
  run: Run,
  task: RangeTask,
): Promise<Stepper | undefined> {
  const { state, schema, engine } = slice;
  const physical = findSaved(expiry.source, task);
  if (!physical) return undefined;
  // Rows point at older rows, so going newest first removes the blocking rows before those that they protect.
  const range = { ...task, expiry, physical, cutoff: run.cutoff, newestFirst: task.phase.name === "revisit" };
  const ranges = windows(engine.db, range, state.window);
  const unchecked = ranges.includes ? { ...expiry, time: undefined } : expiry;
  const expired = await engine.db.readAtLength((tx) => isStillExpired(tx, unchecked, run.cutoff));
  const target = { source: expiry.source, ranges, guard: { condition: expired, text: expiry.setting } };
  return withLinks(slice, state, new Sweep(slice, target, state.sweep, linkWitness(schema.graph, state)));
}

async function listSweep(slice: Slice<TaskState>, expiry: Expiry, run: Run, task: ListTask): Promise<Stepper> {
  const { list, phase } = task;
  const expired = await slice.engine.db.readAtLength((tx) => isStillExpired(tx, expiry, run.cutoff, list));
  // A task that 0.2 began has no `passes`, and starts its list again.
  const start = { passes: { ...startPasses(list.rows), pass: phase.pass ?? 0 }, sweep: startSweep() };
  const state = Object.assign(slice.state, slice.state.passes ? {} : start) as ListedState;
  return listedSweep(slice, listedRows(expiry, [list], expired), state, true);
}

/** A child table from end to end, in physical order. */
function childSweep(slice: Slice<TaskState>, expiry: Expiry, { cutoff }: Run, task: RangeTask): Stepper | undefined {
  const keys = childForeignKeys(slice.schema).filter(({ label }) => label === task.key);
  const physical = keys[0] && findSaved(keys[0].child, task);
  if (!keys[0] || !physical) return undefined;
  const tests = keys.map(
    (key) => sql`(${condition(key.where)} AND EXISTS (SELECT ${parentsOfRow(key, isExpired(expiry, cutoff))}))`,
  );
  const where = sql`(${join(tests, " OR ")})`;
  const ranges = onlyRange(physical, { where, hasIndex: false }, slice.state);
  const target = { source: keys[0].child, ranges, guard: { condition: where, text: expiry.setting } };
  return new Sweep(slice, target, slice.state.sweep);
}
