import { canKeepRows } from "../../catalog/tables.ts";
import type { Source, Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import type { Sql } from "../../db/sql.ts";
import { DrainError, errorsAmong } from "../../errors.ts";
import { Finder, startCursor, withAddresses } from "../../rows/finder.ts";
import { rowRoot } from "../../rows/root.ts";
import { atRows, type Row } from "../../rows/row.ts";
import { type LeafSelection, selectName, selectRows } from "../../rows/select.ts";
import { deleteStatement } from "../../rows/write.ts";
import { deleteLeavesFirst } from "../batch/leaves-first.ts";
import { Miss } from "../batch/miss.ts";
import { type Pace, pageSize, slowDown, speedUp, startPace } from "../batch/pace.ts";
import type { Done, Report } from "../batch/plan.ts";
import type { BatchTransaction } from "../batch/transaction.ts";
import { Descent } from "../descent/descent.ts";
import { startDescent } from "../descent/state.ts";
import type { Stepper } from "../run-slice.ts";
import type { Slice } from "../slice.ts";
import type { SweepState } from "./state.ts";
import { dependsOnOrder, judge, type Verdict } from "./verdict.ts";

/** A stretch of a table that holds the next candidates. */
export interface Stretch {
  readonly where: Sql;
  readonly hasIndex: boolean;
}

export interface SweepTarget {
  readonly source: Source;
  readonly leaf: Table;
  /** Which rows go. It is checked in the transaction that deletes them. */
  readonly guard: { readonly condition: Sql; readonly text: string };
  /** undefined when there are no more. It is the same stretch until `nextStretch` is called. */
  stretch(pageRows: number): Promise<Stretch | undefined>;
  nextStretch(): void;
}

type Accept = (done: Done, spared: Verdict["spared"]) => Report;

const MOST_POSTPONED = 100;

/** What stops one row must not stop the rest, but a broken hook or schema would stop them all. */
const ROW_FINDINGS = new Set([
  "not_found",
  "guard_fails",
  "protected",
  "order_dependent",
  "update_fails",
  "delete_rejected",
]);

/** Deletes every row of one table that meets a condition, each with all that lies below it, or else not at all. */
export class Sweep implements Stepper {
  readonly #slice: Slice;
  readonly #target: SweepTarget;
  readonly #state: SweepState;
  #finder: Finder | undefined;
  #descent: Descent | undefined;

  constructor(slice: Slice, target: SweepTarget, state: SweepState) {
    this.#slice = slice;
    this.#target = target;
    this.#state = state;
    // A table that has been rewritten has its rows at other addresses.
    if (state.version !== slice.schema.version)
      Object.assign(state, { version: slice.schema.version, cursor: startCursor() });
  }

  async step(): Promise<boolean> {
    const state = this.#state;
    if (state.single) return this.#drainSingle(state.single).then(() => false);
    this.#finder ??= await this.#openStretch();
    if (this.#finder) await this.#sweepPage(this.#finder);
    else if (state.postponed.length === 0) return true;
    else state.single = { values: state.postponed.pop() as Record<string, string>, descent: startDescent() };

    if (this.#finder?.isExhausted) {
      this.#finder = undefined;
      state.cursor = startCursor();
      this.#target.nextStretch();
    }
    return false;
  }

  get #pace(): Pace {
    this.#state.pace ??= startPace(this.#slice.schema.graph.keysTo(this.#target.leaf).length > 0);
    return this.#state.pace;
  }

  get #pageSize(): number {
    return pageSize(this.#pace, this.#slice.pageRows);
  }

  async #openStretch(): Promise<Finder | undefined> {
    const { source, leaf } = this.#target;
    const stretch = await this.#target.stretch(this.#pageSize);
    return (
      stretch && new Finder(this.#slice.engine.db, { source, leaf, where: stretch.where }, stretch, this.#state.cursor)
    );
  }

  async #sweepPage(finder: Finder): Promise<void> {
    const pace = this.#pace;
    const [candidates] = await finder.pages(this.#pageSize);
    if (!candidates) return;
    const size = candidates.size as number;
    const page = this.#rootsAt(candidates.addresses);

    const wasCounted = pace.doubt > 0;
    const outcome = await this.#deletePage(page, wasCounted, (done, spared) => {
      finder.pass(candidates, size);
      speedUp(pace, size, done.changedRows, done.workMs);
      if (spared.size > 0) pace.doubt = Math.max(pace.doubt, 1);
      const byKey = Map.groupBy(spared.values(), (key) => key.label);
      return { skippedByKey: Object.fromEntries([...byKey].map(([label, keys]) => [label, keys.length])) };
    });
    if (!(outcome instanceof Miss)) return;
    slowDown(pace, size);
    if (size > 1 || !wasCounted) return;

    const name = await this.#slice.engine.db.read((tx) => selectName(tx, page));
    finder.pass(candidates, size);
    if (!name) return;
    const { postponed } = this.#state;
    if (outcome.reason === "locked" && postponed.length < MOST_POSTPONED) postponed.push(name.values);
    else this.#state.single = { values: name.values, descent: startDescent() };
  }

  #deletePage(page: LeafSelection, isInDoubt: boolean, accept: Accept): Promise<Done | Miss> {
    if (!this.#slice.schema.graph.serverCascades(page.leaf)) return this.#deleteLeavesFirst(page, accept);
    // Only a count can show that a trigger has quietly kept a row.
    return isInDoubt || canKeepRows(page.leaf) ? this.#countThenDelete(page, accept) : this.#tryDelete(page, accept);
  }

  #tryDelete(page: LeafSelection, accept: Accept): Promise<Done | Miss> {
    return this.#slice.batch({
      table: page.leaf.label,
      patience: "trying",
      work: (batch) => batch.change(deleteStatement(page)),
      accept: (done) => accept(done, new Map()),
    });
  }

  async #countThenDelete(page: LeafSelection, accept: Accept): Promise<Done | Miss> {
    const verdict = await this.#slice.count("counted", async (tx) => this.#judge(tx, await selectRows(tx, page)));
    if (verdict instanceof Miss) return verdict;
    const work = async (batch: BatchTransaction): Promise<number> => {
      const deleted = await batch.change(deleteStatement(this.#rootsAt(atRows(verdict.free))));
      if (canKeepRows(page.leaf) && deleted < verdict.free.length) throw new Miss("rejected");
      return deleted;
    };
    return this.#slice.batch({
      table: page.leaf.label,
      patience: "counted",
      work,
      accept: (done) => accept(done, verdict.spared),
    });
  }

  #deleteLeavesFirst(page: LeafSelection, accept: Accept): Promise<Done | Miss> {
    let verdict: Verdict;
    const work = async (batch: BatchTransaction): Promise<number> => {
      verdict = await this.#judge(batch.tx, await selectRows(batch.tx, page, "FOR UPDATE"));
      if (dependsOnOrder(verdict)) throw new Miss("violation");
      const kept = await deleteLeavesFirst(batch, this.#slice.schema.graph, verdict.going);
      if (verdict.free.some(({ id }) => kept.has(id))) throw new Miss("rejected");
      return verdict.free.length;
    };
    return this.#slice.batch({
      table: page.leaf.label,
      patience: "counted",
      work,
      accept: (done) => accept(done, verdict.spared),
    });
  }

  #rootsAt(addresses: Sql): LeafSelection {
    const { source, leaf, guard } = this.#target;
    return withAddresses({ source, leaf, where: guard.condition }, addresses);
  }

  #judge(tx: Connection, roots: readonly Row[]): Promise<Verdict> {
    const rootsAmong = (rows: readonly Row[]): Promise<Row[]> => selectRows(tx, this.#rootsAt(atRows(rows)));
    return judge({ tx, graph: this.#slice.schema.graph, limit: this.#slice.lightRows, rootsAmong }, roots);
  }

  async #drainSingle({ values, descent }: NonNullable<SweepState["single"]>): Promise<void> {
    const { source, leaf, guard } = this.#target;
    const root = rowRoot(source, leaf, values, guard);
    const onDone = (): undefined => {
      this.#state.single = undefined;
      this.#descent = undefined;
    };
    this.#descent ??= new Descent(this.#slice, root, descent, { onDone });
    try {
      await this.#descent.step();
    } catch (error) {
      const [finding] = error instanceof DrainError ? errorsAmong(error.findings) : [];
      if (!finding || !ROW_FINDINGS.has(finding.code)) throw error;
      const isSpared = !["not_found", "guard_fails"].includes(finding.code);
      if (isSpared && !finding.key) this.#slice.notice({ ...finding, severity: "warning" });
      await this.#slice.report(leaf.label, () => {
        onDone();
        const skippedByKey = isSpared ? { [finding.key ?? finding.code]: 1 } : {};
        return { skippedByKey, partialRows: descent.commits > 0 ? [root.description] : [] };
      });
    }
  }
}
