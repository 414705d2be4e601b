import type { Lane } from "../../catalog/graph.ts";
import { type Finder, type Page, startCursor } from "../../rows/finder.ts";
import { laneFinder, tableOfName } from "../../rows/lane.ts";
import type { RowName } from "../../rows/row.ts";
import { selectName } from "../../rows/select.ts";
import { Miss } from "../batch/miss.ts";
import { type Pace, pageSize, slowDown, speedUp, startPace } from "../batch/pace.ts";
import type { Done } from "../batch/plan.ts";
import type { Slice } from "../slice.ts";
import type { Attempts } from "./attempts.ts";
import type { Chain } from "./chain.ts";
import { isPlain } from "./plain.ts";
import type { Frame, Pass } from "./state.ts";

/** A miss that no smaller page cures, with the single row that caused it, where that could be emptied. */
export interface Stop {
  readonly miss: Miss;
  readonly row?: RowName;
}

/** After this many locked rows in a row, the rest of the lane is left for the next pass. */
const MOST_LOCKED_ROWS = 3;

/** Takes a pass through the rows that point at a heavy row, one round of pages a step. */
export class Pager {
  readonly #slice: Slice;
  readonly #attempts: Attempts;
  readonly #chain: Chain;
  readonly #finders = new WeakMap<Pass, Finder>();
  #lockedRows = 0;

  constructor(slice: Slice, attempts: Attempts, chain: Chain) {
    this.#slice = slice;
    this.#attempts = attempts;
    this.#chain = chain;
  }

  /** Clears the frame's pass once it is through. */
  async step(frame: Frame, pass: Pass): Promise<Stop | undefined> {
    const { engine, schema } = this.#slice;
    const lane = schema.graph.lanesTo(tableOfName(schema.graph, frame.name))[pass.lane];
    if (!lane) {
      frame.pass = undefined;
      return undefined;
    }
    const finder = this.#finders.get(pass) ?? laneFinder(engine.db, schema.graph, lane, frame.name, pass.cursor);
    this.#finders.set(pass, finder);
    pass.pace ??= startPace(lane.key.role !== "clear" && schema.graph.keysTo(lane.leaf).length > 0);

    const stop = await this.#round(frame, lane, finder, pass.pace);
    if (finder.isExhausted || this.#lockedRows >= MOST_LOCKED_ROWS) {
      frame.pass = { lane: pass.lane + 1, cursor: startCursor() };
      this.#lockedRows = 0;
    }
    return stop;
  }

  /** Parallel batches run in lockstep: share locks that overlapped for good would starve an UPDATE of the root. */
  async #round(frame: Frame, lane: Lane, finder: Finder, pace: Pace): Promise<Stop | undefined> {
    const { engine, schema, pageRows, lightRows } = this.#slice;
    const isTrusted = pace.doubt === 0;
    const isBlind = isTrusted && isPlain(schema.graph, lane);
    const pages = await finder.pages(
      pageSize(pace, pageRows),
      isBlind && engine.db.pool ? engine.config.connections : 1,
      isBlind,
    );

    const accept = ({ picked }: Done): undefined => {
      if (picked > 0) this.#chain.noteChange();
    };
    const approach = { patience: isTrusted ? "trying" : "counted", limit: lightRows, accept } as const;
    const results = await Promise.allSettled(
      pages.map((page) => this.#attempts.changePage(frame.name, lane, page, approach)),
    );
    const outcomes = results.map((result) => {
      if (result.status === "rejected") throw result.reason;
      return result.value;
    });

    for (const [i, outcome] of outcomes.entries()) {
      const page = pages[i] as Page;
      if (outcome instanceof Miss) return this.#afterMiss(outcome, page, finder, pace);
      finder.pass(page, outcome.picked);
      speedUp(pace, page.size ?? outcome.picked, outcome.changedRows, outcome.workMs);
      this.#lockedRows = 0;
    }
    return undefined;
  }

  async #afterMiss(miss: Miss, page: Page, finder: Finder, pace: Pace): Promise<Stop | undefined> {
    if (miss.reason === "strayed" || miss.reason === "protected") return { miss };
    const isLastWord = page.size === 1 && (pace.doubt > 0 || miss.reason === "locked");
    slowDown(pace, page.size ?? pageSize(pace, this.#slice.pageRows));
    if (!isLastWord) return undefined;

    finder.pass(page, 1);
    if (miss.reason === "locked") {
      this.#chain.noteLockedRow();
      this.#lockedRows++;
      await this.#slice.waitForLock();
      return undefined;
    }
    const canBeEmptied = this.#slice.schema.graph.doomed.has(page.leaf);
    return { miss, row: canBeEmptied ? await this.#slice.engine.db.read((tx) => selectName(tx, page)) : undefined };
  }
}
