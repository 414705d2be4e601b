import type { Table } from "../../catalog/types.ts";
import { DrainError, errorsAmong, refusal } from "../../errors.ts";
import { atRows, byTable } from "../../rows/row.ts";
import { inTable } from "../../rows/select.ts";
import { report } from "../attempt.ts";
import type { Remarks } from "../batch/run.ts";
import { addTallies, progressOf, total } from "../counts.ts";
import type { Engine } from "../engine.ts";
import { chunkSize, START_PACE } from "../pace.ts";
import { runSlice, type Stepper } from "../run-slice.ts";
import { Slice } from "../slice.ts";
import { foreseeLeftovers, leftoverQueries, leftoverSweep, planLeftovers } from "../sweep/leftovers.ts";
import { startSweep } from "../sweep/state.ts";
import { Sweep, type SweepTarget, type Witness } from "../sweep/sweep.ts";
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

/** For each range of keys: sweeps their rows, table by table, and then those rows' links once more. */
class Bulk implements Stepper {
  readonly #slice: Slice<BulkState>;
  readonly #ranges: KeyRanges;
  #inHand: { range: KeyRange; rows: FoundRow[] } | undefined;
  #sweep: Stepper | undefined;

  constructor(slice: Slice<BulkState>, job: BulkJob) {
    this.#slice = slice;
    this.#ranges = new KeyRanges(slice.schema, job);
  }

  async step(): Promise<boolean> {
    const { state } = this.#slice;
    if (state.isDone) return true;
    if (state.range?.isSwept) await this.#sweepLinks(state.range.end);
    else if (await this.#takeRange()) await this.#sweepRows();
    else if (state.range) state.range.isSwept = true;
    else return this.#endPass();
    return false;
  }

  /** Takes the next range in hand, or the one that the state has. Says whether there is one. */
  async #takeRange(): Promise<boolean> {
    if (this.#inHand) return true;
    const { state, engine, schema, chunkRows } = this.#slice;
    const size =
      state.range || isWide(state.passes) ? MOST_RANGE_KEYS : chunkSize(state.sweep.pace ?? START_PACE, chunkRows);
    const range = await this.#ranges.next(state.passes, Math.min(size, MOST_RANGE_KEYS), state.range?.end);
    if (!range) return false;
    const rows = await engine.db.read((tx) => range.find(tx, state.passes));
    for (const [physical, some] of byTable(rows))
      state.leftovers = await foreseeLeftovers(
        engine.db,
        schema.graph,
        inTable(physical, atRows(some)),
        state.leftovers,
      );
    if (!state.range) state.passes.skippedByKey = addTallies(state.passes.skippedByKey, guardedRows(rows));
    state.range ??= { end: range.end, swept: [], isSwept: false };
    this.#inHand = { range, rows };
    return true;
  }

  async #sweepRows(): Promise<void> {
    const { state, schema } = this.#slice;
    const inState = state.range as NonNullable<BulkState["range"]>;
    const { range, rows } = this.#inHand as { range: KeyRange; rows: FoundRow[] };
    const physical = state.table
      ? schema.graph.table(state.table.oid)
      : rows.find(({ table, isAllowed }) => isAllowed && !inState.swept.includes(table.oid))?.table;
    if (physical) {
      state.table = { oid: physical.oid, label: physical.label };
      this.#sweep ??= new Sweep(this.#slice, this.#target(range, rows, physical), state.sweep, this.#witness(range));
      if (!(await this.#sweep.step())) return;
    }
    inState.isSwept = !state.table;
    this.#leaveTable();
  }

  #leaveTable(): void {
    const { state } = this.#slice;
    const { pace, guarded } = state.sweep;
    Object.assign(state, { table: undefined, sweep: { ...startSweep(), pace, guarded } });
    this.#sweep = undefined;
  }

  #target(range: KeyRange, rows: readonly FoundRow[], physical: Table): SweepTarget {
    const { state, schema } = this.#slice;
    const swept = state.range?.swept as string[];
    return {
      source: schema.graph.root,
      physical,
      get guard(): SweepTarget["guard"] {
        return { condition: range.guard(state.passes), text: schema.parentSettings?.where ?? "it is on the list" };
      },
      range: async () => (swept.includes(physical.oid) ? undefined : placeOf(rows, physical)),
      nextRange: () => void swept.push(physical.oid),
    };
  }

  /** Each batch closes the keys of the rows that it takes, and notes their links. */
  #witness(range: KeyRange): Witness<BulkState> {
    const { graph } = this.#slice.schema;
    return {
      part: this.#slice.state,
      before: (rows) => leftoverQueries(graph, rows),
      staying: (where) => range.staying(where),
      note(state, { before = [], staying, skippedByKey = {} }): void {
        if (staying) range.keepOnly(state.passes, range.readStaying(staying));
        state.leftovers = planLeftovers(graph, before, state.leftovers);
        state.passes.skippedByKey = addTallies(state.passes.skippedByKey, skippedByKey);
      },
    };
  }

  async #sweepLinks(end: number): Promise<void> {
    const { state } = this.#slice;
    if (state.leftovers.length > 0) {
      this.#sweep ??= leftoverSweep(this.#slice, state.leftovers);
      if (!(await this.#sweep.step())) return;
      state.leftovers.shift();
    } else {
      state.passes.passed = end;
      state.range = undefined;
      this.#inHand = undefined;
    }
    this.#leaveTable();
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
