import { DrainError, errorsAmong, refusal } from "../../errors.ts";
import { report } from "../attempt.ts";
import { progressOf, total } from "../counts.ts";
import type { Engine } from "../engine.ts";
import { listedSweep } from "../lists/listed-sweep.ts";
import { isWide, repeats, startPass } from "../lists/passes.ts";
import { runSlice, type Stepper } from "../run-slice.ts";
import { Slice } from "../slice.ts";
import type { DrainResult, SliceOptions } from "../types.ts";
import { type BulkJob, listedBy } from "./job.ts";
import { RowsSkipped } from "./skipped.ts";
import { type BulkState, halfEmptiedInBulk, openBulkState } from "./state.ts";

/** Runs one slice of a bulk job. Its last throws `RowsSkipped` if some rows had to stay. */
export async function bulkSlice(engine: Engine, job: BulkJob, options: SliceOptions = {}): Promise<DrainResult> {
  const slice = new Slice(engine, openBulkState(options.state, job.keys.count), options);
  const start = async (): Promise<Stepper> => {
    const findings = await slice.schemaFindings();
    slice.notice(...findings);
    if (errorsAmong(findings).length > 0)
      throw refusal(`drain rows of ${slice.schema.graph.root.table.label}`, findings);
    return allPasses(slice, job);
  };
  try {
    return await runSlice(slice, { table: [job.table] }, start);
  } catch (error) {
    if (error instanceof DrainError)
      error.progress = progressOf(slice.progress, [...slice.progress.partialRows, ...halfEmptiedInBulk(slice.state)]);
    throw error;
  }
}

function allPasses(slice: Slice<BulkState>, job: BulkJob): Stepper {
  const { state, schema } = slice;
  let pass: Stepper | undefined;
  return {
    async step(): Promise<boolean> {
      if (state.isDone) return true;
      pass ??= listedSweep(slice, listedBy(schema, job), state);
      if (!(await pass.step())) return false;
      pass = undefined;
      return endPass(slice);
    },
  };
}

/** Starts the next pass, or ends the job. */
async function endPass(slice: Slice<BulkState>): Promise<boolean> {
  const { state, schema } = slice;
  const { passes } = state;
  const [left, skipped] = [passes.open, total(passes.skippedByKey)];
  if (repeats(passes, { left, skipped, isIdle: isWide(passes) && left === passes.openAtStart })) {
    startPass(passes);
    return false;
  }
  const unexplained = left > skipped && { rows_left: left - skipped };
  if (left > 0) throw new RowsSkipped(schema.graph.root.table.label, { ...passes.skippedByKey, ...unexplained });
  return report(slice, () => {
    state.isDone = true;
    return { isLast: true };
  });
}
