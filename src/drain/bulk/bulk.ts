import { DrainError, errorsAmong, refusal } from "../../errors.ts";
import { chunkSize, START_PACE } from "../../rows/pace.ts";
import { atRows, byTable } from "../../rows/row.ts";
import { inTable } from "../../rows/select.ts";
import { report } from "../attempt.ts";
import type { Remarks } from "../batch/run.ts";
import { addTallies, progressOf, total } from "../counts.ts";
import type { Engine } from "../engine.ts";
import { runSlice, type Stepper } from "../run-slice.ts";
import { Slice } from "../slice.ts";
import { foreseeLeftovers, leftoverQueries, leftoverSweep, planLeftovers } from "../sweep/leftovers.ts";
import { onlyRange } from "../sweep/ranges.ts";
import { startSweep } from "../sweep/state.ts";
import { Sweep, type SweepTarget } from "../sweep/sweep.ts";
import type { DrainResult, SliceOptions } from "../types.ts";
import {
  type BulkJob,
  type FoundRow,
  guardedRows,
  type KeyRange,
  KeyRanges,
  MOST_RANGE_KEYS,
  placeOf,
} from "./key-range.ts";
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

type InHand = { readonly range: KeyRange; readonly rows: readonly FoundRow[] };

/** For each range of keys: sweeps their rows, table by table, and then those rows' links once more. */
class Bulk implements Stepper {
  readonly #slice: Slice<BulkState>;
  readonly #ranges: KeyRanges;
  #inHand: InHand | undefined;
  #sweep: Stepper | undefined;

  constructor(slice: Slice<BulkState>, job: BulkJob) {
    this.#slice = slice;
    this.#ranges = new KeyRanges(slice.schema, job);
  }

  async step(): Promise<boolean> {
    const { state } = this.#slice;
    const { range, leftovers } = state;
    if (state.isDone) return true;
    if (!range) return (await this.#takeRange()) ? false : this.#endPass();
    const todo = range.tables.length > 0 ? range.tables : leftovers;
    if (todo.length > 0) {
      this.#sweep ??= todo === leftovers ? leftoverSweep(this.#slice, leftovers) : await this.#rowSweep(range);
      if (this.#sweep && !(await this.#sweep.step())) return false;
      todo.shift();
      range.isSwept = false;
    } else {
      state.passes.passed = range.end;
      state.range = this.#inHand = undefined;
    }
    state.sweep = { ...startSweep(), pace: state.sweep.pace, guarded: state.sweep.guarded };
    this.#sweep = undefined;
    return false;
  }

  /** Takes the next range in hand, or the one that the state has. undefined if there is none. */
  async #takeRange(): Promise<InHand | undefined> {
    const { state, engine, schema, chunkRows } = this.#slice;
    const { passes } = state;
    const size = state.range || isWide(passes) ? MOST_RANGE_KEYS : chunkSize(state.sweep.pace ?? START_PACE, chunkRows);
    const range = await this.#ranges.next(passes, Math.min(size, MOST_RANGE_KEYS), state.range?.end);
    if (!range) return undefined;
    const rows = await engine.db.read((tx) => range.find(tx, passes));
    for (const [physical, some] of byTable(rows)) {
      const roots = inTable(physical, atRows(some));
      state.leftovers = await foreseeLeftovers(engine.db, schema.graph, roots, state.leftovers);
    }
    if (!state.range) {
      const tables = [...byTable(rows.filter(({ isAllowed }) => isAllowed)).keys()];
      passes.skippedByKey = addTallies(passes.skippedByKey, guardedRows(rows));
      state.range = { end: range.end, tables: tables.map(({ oid, label }) => ({ oid, label })), isSwept: false };
    }
    this.#inHand = { range, rows };
    return this.#inHand;
  }

  /** For the first of the range's tables. undefined if that has been dropped, or all the range's rows have gone. */
  async #rowSweep(saved: NonNullable<BulkState["range"]>): Promise<Stepper | undefined> {
    const { state, schema } = this.#slice;
    const { graph } = schema;
    const { range, rows = [] } = this.#inHand ?? (await this.#takeRange()) ?? {};
    const physical = graph.root.physicalTables.find(({ oid }) => oid === saved.tables[0]?.oid);
    if (!range || !physical) return undefined;
    const target: SweepTarget = {
      source: graph.root,
      ranges: onlyRange(physical, placeOf(rows, physical), saved),
      get guard(): SweepTarget["guard"] {
        return { condition: range.guard(state.passes), text: schema.parentSettings?.where ?? "it is on the list" };
      },
    };
    // Each batch closes the keys of the rows that it takes, and notes their links.
    return new Sweep(this.#slice, target, state.sweep, {
      part: state,
      before: (roots) => leftoverQueries(graph, roots),
      staying: (where) => range.rowsQuery(where),
      note(part, { before = [], staying, skippedByKey = {} }): void {
        if (staying) range.keepOnly(part.passes, range.keysIn(staying));
        part.leftovers = planLeftovers(graph, before, part.leftovers);
        part.passes.skippedByKey = addTallies(part.passes.skippedByKey, skippedByKey);
      },
    });
  }

  async #endPass(): Promise<boolean> {
    const { state, schema } = this.#slice;
    const skipped = endPass(state.passes);
    if (!skipped) return false;
    if (total(skipped) > 0) throw new RowsSkipped(schema.graph.root.table.label, skipped);
    const apply = (part: BulkState): Remarks => {
      part.isDone = true;
      return { isLast: true };
    };
    return report(this.#slice, { part: state, apply });
  }
}
