import { DrainError, errorsAmong, refusal } from "../../errors.ts";
import { chunkSize, START_PACE } from "../../rows/pace.ts";
import { byTable } from "../../rows/row.ts";
import { report } from "../attempt.ts";
import type { Remarks } from "../batch/run.ts";
import { addTallies, progressOf, total } from "../counts.ts";
import type { Engine } from "../engine.ts";
import { runSlice, type Stepper } from "../run-slice.ts";
import { Slice } from "../slice.ts";
import { foreseeLeftovers, leftoverQueries, leftoverSweep, planLeftovers } from "../sweep/leftovers.ts";
import { startSweep } from "../sweep/state.ts";
import { Sweep } from "../sweep/sweep.ts";
import type { DrainResult, SliceOptions } from "../types.ts";
import { type BulkJob, type KeyRange, KeyRanges, MOST_RANGE_KEYS, passKeys } from "./key-range.ts";
import { endPass, isWide } from "./passes.ts";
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
    return new Bulk(slice, job);
  };
  try {
    return await runSlice(slice, { table: [job.table] }, start);
  } catch (error) {
    if (error instanceof DrainError)
      error.progress = progressOf(slice.progress, [...slice.progress.partialRows, ...halfEmptiedInBulk(slice.state)]);
    throw error;
  }
}

/** For each range of keys: sweeps their rows, table by table, and then those rows' links once more. */
class Bulk implements Stepper {
  readonly #slice: Slice<BulkState>;
  readonly #ranges: KeyRanges;
  #inHand: KeyRange | undefined;
  #sweep: Stepper | undefined;

  constructor(slice: Slice<BulkState>, job: BulkJob) {
    this.#slice = slice;
    this.#ranges = new KeyRanges(slice.schema, job);
  }

  async step(): Promise<boolean> {
    const { state, engine } = this.#slice;
    const { range, leftovers, passes } = state;
    if (state.isDone) return true;
    if (!range) return (await this.#takeRange()) ? false : this.#endPass();
    const todo = range.tables.length > 0 ? range.tables : leftovers;
    if (todo.length > 0) {
      this.#sweep ??= todo === leftovers ? leftoverSweep(this.#slice, leftovers) : await this.#rowSweep(range);
      if (this.#sweep && !(await this.#sweep.step())) return false;
      todo.shift();
      range.isSwept = false;
    } else {
      // Batches have closed the keys of the rows that went, so mostly there is nothing to look for.
      const rest = await this.#ranges.next(passes, MOST_RANGE_KEYS, range.end);
      passKeys(passes, range.end, rest ? await engine.db.read((tx) => rest.find(tx, passes)) : []);
      state.range = this.#inHand = undefined;
    }
    state.sweep = { ...startSweep(), pace: state.sweep.pace, guarded: state.sweep.guarded };
    this.#sweep = undefined;
    return false;
  }

  /** Takes the next range in hand, or the one that the state has. undefined if there is none. */
  async #takeRange(): Promise<KeyRange | undefined> {
    const { state, engine, schema, chunkRows } = this.#slice;
    const { passes } = state;
    const size = state.range || isWide(passes) ? MOST_RANGE_KEYS : chunkSize(state.sweep.pace ?? START_PACE, chunkRows);
    const range = await this.#ranges.next(passes, Math.min(size, MOST_RANGE_KEYS), state.range?.end);
    if (!range) return undefined;
    const { onlyTable } = range;
    const tables = onlyTable ? [onlyTable] : [...byTable(await engine.db.read((tx) => range.find(tx, passes))).keys()];
    for (const physical of tables)
      state.leftovers = await foreseeLeftovers(engine.db, schema.graph, range.rowsIn(physical), state.leftovers);
    state.range ??= { end: range.end, tables: tables.map(({ oid, label }) => ({ oid, label })), isSwept: false };
    this.#inHand = range;
    return range;
  }

  /** For the first of the range's tables. undefined if that has been dropped, or all the range's rows have gone. */
  async #rowSweep(saved: NonNullable<BulkState["range"]>): Promise<Stepper | undefined> {
    const { state, schema } = this.#slice;
    const { graph } = schema;
    const range = this.#inHand ?? (await this.#takeRange());
    const physical = graph.root.physicalTables.find(({ oid }) => oid === saved.tables[0]?.oid);
    if (!range || !physical) return undefined;
    // Each batch closes the keys of the rows that it takes, and notes their links.
    return new Sweep(this.#slice, range.target(physical, state.passes, saved), state.sweep, {
      rows: range.onlyTable && range.size,
      before: (roots) => leftoverQueries(graph, roots),
      staying: (where) => range.rowsQuery(where),
      note({ before = [], staying, skippedByKey = {} }): void {
        if (staying) range.keepFound(state.passes, staying);
        state.leftovers = planLeftovers(graph, before, state.leftovers);
        state.passes.skippedByKey = addTallies(state.passes.skippedByKey, skippedByKey);
      },
    });
  }

  async #endPass(): Promise<boolean> {
    const { state, schema } = this.#slice;
    const skipped = endPass(state.passes);
    if (!skipped) return false;
    if (total(skipped) > 0) throw new RowsSkipped(schema.graph.root.table.label, skipped);
    const apply = (): Remarks => {
      state.isDone = true;
      return { isLast: true };
    };
    return report(this.#slice, apply);
  }
}
