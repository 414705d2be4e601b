import { canKeepRows } from "../../catalog/tables.ts";
import type { Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import type { Sql } from "../../db/sql.ts";
import { DrainError, errorsAmong, type Finding, lacksGrant } from "../../errors.ts";
import { asWarning } from "../../findings/catalogue.ts";
import { protectionBy } from "../../preflight/blocking.ts";
import type { Stuck } from "../../rows/chunks.ts";
import type { Target } from "../../rows/cursor.ts";
import type { Care, Pace } from "../../rows/pace.ts";
import { rowRoot } from "../../rows/root.ts";
import { atRows, isInSets, type Row } from "../../rows/row.ts";
import type { Chunk } from "../../rows/scanner.ts";
import { inTable, type PhysicalSelection, type Selection, selectKey, selectRows } from "../../rows/select.ts";
import { attempt, type Draft, lookBelow, report } from "../attempt.ts";
import { Rollback } from "../batch/rollback.ts";
import type { Next } from "../batch/run.ts";
import type { Applied, Reading } from "../batch/types.ts";
import { total } from "../counts.ts";
import { decide } from "../decide.ts";
import { Descent } from "../descent/descent.ts";
import { startDescent } from "../descent/state.ts";
import type { Stepper } from "../run-slice.ts";
import type { Slice } from "../slice.ts";
import { among, type ChunkTaker, chunkTaker, rootsAt, type SweepTarget } from "./ranges.ts";
import type { SweepState } from "./state.ts";
import { judge, type Verdict } from "./verdict.ts";

/** How a sweep's owner takes part in its batches, to keep its own part of the state in step with them. */
export interface Witness extends Omit<Reading, "before"> {
  /** Queries to run while the rows are still there. `isExact`: all of them will go, and no query follows. */
  before(rows: Selection, isExact: boolean): Sql[];
  /** `reads` is absent if the batch deleted nothing. */
  note(reads: Applied["reads"] | undefined, isExact: boolean, skippedByKey: Record<string, number>): void;
}

/** For an owner that may skip no row: gives the error to end with, for the first that must stay. */
export type Stop = (finding: Finding) => DrainError;

const MOST_POSTPONED = 100;

/** A run sweeps one table in many tasks. Each starts at the pace that the one before has found. */
export const latestPaces = new WeakMap<Table, Pace | undefined>();

/** What stops one row must not stop the rest, but a broken hook or schema would stop them all. */
const ONE_ROW_CODES = new Set([
  "not_found",
  "guard_fails",
  "protected",
  "order_dependent",
  "update_fails",
  "set_fails",
  "placeholder_goes",
  "delete_rejected",
  "cascade_only",
  "cascade_only_blocks",
]);

/** Deletes every row of one table that meets a condition, each with all that lies below it, or else not at all. */
export class Sweep implements Stepper {
  readonly #slice: Slice;
  readonly #target: SweepTarget;
  readonly #state: SweepState;
  readonly #takeChunk: ChunkTaker;
  readonly #witness: Witness | undefined;
  readonly #stop: Stop | undefined;
  #descent: Stepper | undefined;
  /** The last count found rows that block, so the next chunk is counted too. */
  #hasBlockers = false;

  constructor(slice: Slice, target: SweepTarget, state: SweepState, witness?: Witness, stop?: Stop) {
    this.#stop = stop;
    this.#slice = slice;
    this.#witness = witness;
    this.#target = target;
    this.#state = state;
    state.pace ??= latestPaces.get(target.source.table);
    this.#takeChunk = chunkTaker(slice.engine.db, slice.schema.graph, target);
  }

  async step(): Promise<boolean> {
    const [slice, state] = [this.#slice, this.#state];
    if (state.single) return this.#drainSingle(state.single).then(() => false);
    this.#descent = undefined;
    const outcome = await this.#takeChunk(state, {
      rows: slice.chunkRows,
      // Each batch records its cursor and the rows that it skipped, so they go in order.
      connections: 1,
      // Only a count can show that a trigger has quietly kept a row.
      mustCount: canKeepRows(this.#target.ranges.physical),
      reading: {
        ahead: slice.readAhead,
        reachOf: (steps) => ({ graph: slice.schema.graph, steps, limit: slice.chunkRows }),
      },
      take: (chunk, care) => this.#take(chunk, care),
      notice: (finding) => slice.notice(finding),
    });
    if (typeof outcome === "object") await this.#afterRollback(outcome);
    // It goes in the pace, which outlasts this sweep: a list has one for each range of keys.
    if (this.#hasBlockers && state.pace) state.pace.doubt ||= 1;
    latestPaces.set(this.#target.source.table, state.pace);
    if (outcome !== "end") return false;
    const values = state.postponed.pop();
    state.single = values && { values, descent: startDescent() };
    return !values;
  }

  async #take(chunk: Chunk, care: Care): Promise<Applied | Rollback> {
    const { graph } = this.#slice.schema;
    const { source, ranges, guard } = this.#target;
    const { physical } = ranges;
    const { guarded } = this.#state;
    const draftFor = (rows: PhysicalSelection): Draft => ({
      changes: [{ rows, action: "delete", recheck: guard.condition }],
      guarded,
    });
    const listedAt = (place: Sql): PhysicalSelection => rootsAt(this.#target, among(ranges, place));
    const candidates = rootsAt(this.#target, chunk.parts[0]?.place as Sql);
    const needsCount =
      care.isCounted && (graph.foreignKeysTo(physical).length > 0 || canKeepRows(physical) || chunk.size === 1);
    const look = (tx: Connection, limit: number): Promise<Verdict> => {
      const rootsAmong = (rows: readonly Row[]): Promise<Row[]> => selectRows(tx, listedAt(atRows(rows)));
      return judge({ tx, graph, rules: { limit }, rootsAmong }, candidates);
    };
    const verdict = needsCount ? await lookBelow(this.#slice, draftFor(candidates), care, look) : undefined;
    if (verdict instanceof Rollback) return verdict;
    const obstacle = verdict?.obstacle;
    if (obstacle && this.#stop)
      throw this.#stop(await this.#slice.engine.db.read((tx) => protectionBy(tx, obstacle, this.#slice.schema)));
    // The one row that measures a fixed cost is too few to show that no more are blocked.
    const isMeasuring = chunk.size === 1 && !!this.#state.pace?.baseline;
    this.#hasBlockers = !!verdict && (isMeasuring || total(verdict.skippedByKey) + verdict.going.blockers.length > 0);

    const free = isInSets(physical, verdict?.going.levels[0]?.flatMap(({ sets }) => sets) ?? []);
    const rows = verdict ? listedAt(free) : candidates;
    const mustGo = canKeepRows(physical) ? inTable(physical, free) : undefined;
    const skippedByKey = verdict?.skippedByKey ?? {};
    const witness = this.#witness;
    const isExact = !!witness?.locksFirst;
    const reads = witness && { ...witness, before: (taken: Selection) => witness.before(taken, isExact) };
    const next: Next = (applied) => {
      this.#state.cursor = chunk.after();
      witness?.note(applied.reads, isExact, skippedByKey);
      return { skippedByKey };
    };
    const { engine, schema } = this.#slice;
    const conditionReads = await engine.readsOf(schema, source, guard.condition);
    return attempt(this.#slice, { ...draftFor(rows), mustGo, reads, conditionReads }, care, verdict?.going, next);
  }

  async #afterRollback({ chunk, rollback, pace, isAlone, shrink }: Stuck<Target, Rollback>): Promise<void> {
    const state = this.#state;
    const wasContended = state.postponed.length >= MOST_POSTPONED;
    const decision = decide(rollback, { at: isAlone ? "swept row" : "swept chunk", pace, wasContended });
    if (decision === "retry") state.pace = rollback.remedied(pace);
    else shrink();
    if (decision === "retry" || decision === "shrink") return;

    const rows = rootsAt(this.#target, chunk.parts[0]?.place as Sql);
    const name = await this.#slice.engine.db.read((tx) => selectKey(tx, rows));
    state.cursor = chunk.after();
    if (!name) return;
    if (decision === "postpone") state.postponed.push(name.values);
    else state.single = { values: name.values, descent: startDescent() };
  }

  async #drainSingle({ values, descent }: NonNullable<SweepState["single"]>): Promise<void> {
    const { source, ranges, guard } = this.#target;
    const { physical } = ranges;
    const root = rowRoot(source, physical, values, { ...guard, condition: among(ranges, guard.condition) });
    const state = this.#state;
    const end = (before: string[][][] | undefined, skippedByKey = {}): undefined => {
      state.guarded = [...new Set([...(state.guarded ?? []), ...(descent.guarded ?? [])])];
      state.single = undefined;
      this.#witness?.note(before && { before, after: [] }, true, skippedByKey);
    };
    const reads = this.#witness?.before(root, true) ?? [];
    this.#descent ??= new Descent(this.#slice, root, descent, { reads, apply: (results) => end(results) });
    try {
      await this.#descent.step();
    } catch (error) {
      const [finding] = error instanceof DrainError ? errorsAmong(error.findings) : [];
      if (!finding || !ONE_ROW_CODES.has(finding.code) || lacksGrant(error as DrainError)) throw error;
      const isSpared = !["not_found", "guard_fails"].includes(finding.code);
      if (isSpared && this.#stop) throw this.#stop(finding);
      if (isSpared && !finding.key) this.#slice.notice(asWarning(finding));
      const skippedByKey = isSpared ? { [finding.key ?? finding.code]: 1 } : {};
      await report(this.#slice, () => {
        end(undefined, skippedByKey);
        return { skippedByKey, partialRows: descent.commits > 0 ? [root.description] : [] };
      });
    }
  }
}
