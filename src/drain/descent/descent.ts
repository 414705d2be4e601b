import { afterChanges, DrainError } from "../../errors.ts";
import { tableOfName } from "../../rows/lane.ts";
import { type Root, refusalOf, requireRoot, rootNames } from "../../rows/root.ts";
import type { RowName } from "../../rows/row.ts";
import { explain, Miss } from "../batch/miss.ts";
import type { Stepper } from "../run-slice.ts";
import type { Slice } from "../slice.ts";
import { type Approach, Attempts } from "./attempts.ts";
import { Chain } from "./chain.ts";
import { Ending, type EndingOptions } from "./ending.ts";
import { Opening } from "./opening.ts";
import { Pager } from "./pager.ts";
import type { DescentState, Frame, Pass } from "./state.ts";

const MOST_IDLE_PASSES = 3;
/** A root that stays can be given new rows for ever. */
const MOST_PASSES_FOR_KEPT_ROOT = 10;

/**
 * Drains one root. The recursion is the chain of heavy rows, so that it can stop after any step.
 *
 *     empty(row):
 *       until the row and all below it fit in one batch, or a pass changes nothing:     #tryRow, #tryRoot
 *         for each key that points at the row, and each page of the rows that hold it:  #continuePass
 *           delete or update the page, shrinking it as needed                           Pager
 *           for a single heavy row, empty(it)                                           #makeRoom
 *       delete the row, or leave it to an ancestor's DELETE if it must wait             #tryRow, #tryRoot
 */
export class Descent implements Stepper {
  readonly #slice: Slice;
  readonly #root: Root;
  readonly #keepsRoot: boolean;
  readonly #chain: Chain;
  readonly #attempts: Attempts;
  readonly #opening: Opening;
  readonly #pager: Pager;
  readonly #ending: Ending;

  constructor(slice: Slice, root: Root, state: DescentState, options: EndingOptions & { keepRoot?: boolean }) {
    this.#slice = slice;
    this.#root = root;
    this.#keepsRoot = options.keepRoot ?? false;
    this.#chain = new Chain(state, slice.schema.version);
    this.#attempts = new Attempts(slice, root, state);
    this.#opening = new Opening(slice, root, state);
    this.#pager = new Pager(slice, this.#attempts, this.#chain);
    this.#ending = new Ending(slice, this.#attempts, this.#chain, options);
  }

  async step(): Promise<boolean> {
    try {
      const row = this.#chain.inHand;
      if (!row) return await this.#open();
      if (row.pass) await this.#continuePass(row, row.pass);
      else if (!this.#chain.isRoot(row)) await this.#tryRow(row);
      else return await (this.#keepsRoot ? this.#reviewKeptRoot(row) : this.#tryRoot(row));
      return false;
    } catch (error) {
      if (!(error instanceof DrainError) || error.kind !== "refused" || !this.#chain.hasChangedRows) throw error;
      if (error.code === "not_found") return this.#ending.withoutDelete(this.#root);
      throw afterChanges(error);
    }
  }

  async #open(): Promise<boolean> {
    const mayGoWhole = this.#attempts.serverCascadesRoot && !this.#keepsRoot;
    const deleteWhole = (): Promise<Miss | undefined> => this.#ending.deleteRoot(this.#approach());
    const outcome = await this.#opening.step(mayGoWhole ? deleteWhole : undefined);
    if (outcome !== "cleared") return outcome === "drained";
    const root = this.#chain.enter((await this.#rootNames())[0] as RowName);
    // One that may go whole has just been tried.
    if (mayGoWhole) await this.#startPass(root);
    return false;
  }

  async #continuePass(row: Frame, pass: Pass): Promise<void> {
    const stop = await this.#pager.step(row, pass);
    if (!stop) return;
    if (stop.miss.reason === "strayed") return this.#chain.leave();
    if (stop.miss.isFinal) throw this.#refusal(row, stop.miss);
    if (stop.row && !this.#chain.knows(stop.row)) await this.#makeRoom(this.#chain.enter(stop.row), stop.miss);
  }

  async #tryRow(row: Frame): Promise<void> {
    const accept = (): undefined => void this.#chain.drop();
    const miss = await this.#attempts.deleteRow(row.name, { ...this.#approach(row), accept });
    if (!(miss instanceof Miss)) return;
    if (miss.reason === "strayed") return this.#chain.leave();
    if (miss.isFinal) throw this.#refusal(row, miss);
    if (await this.#makeRoom(row, miss)) return;

    if (miss.reason === "locked") this.#chain.noteLockedRow();
    if (this.#mayGoLater(miss)) this.#chain.postpone(row);
    else await this.#passAgainOrGiveUp(row, miss);
  }

  async #tryRoot(root: Frame): Promise<boolean> {
    const isEmptied = this.#isEmptied(root);
    // Only rows that had to wait for the root may take its batch past the bound.
    const unbounded = isEmptied && this.#chain.hasWaitingRows ? { limit: Number.POSITIVE_INFINITY } : {};
    const miss = await this.#ending.deleteRoot({ ...this.#approach(root), ...unbounded });
    if (!miss) return true;
    if (miss.isFinal) throw this.#refusal(root, miss);
    if (miss.reason === "locked" || this.#chain.isContended) await this.#slice.waitForLock();
    if (miss.reason !== "locked") await (isEmptied ? this.#passAgainOrGiveUp(root, miss) : this.#startPass(root));
    return false;
  }

  async #reviewKeptRoot(root: Frame): Promise<boolean> {
    const keepsFilling = !this.#chain.isContended && ++root.idlePasses > MOST_PASSES_FOR_KEPT_ROOT;
    if (this.#isEmptied(root) || keepsFilling) return this.#ending.withoutDelete(this.#root);
    if (this.#chain.isContended) await this.#slice.waitForLock();
    await this.#startPass(root);
    return false;
  }

  /** Starts on what lies below a row that did not go. False if the last pass showed that there is nothing to gain. */
  async #makeRoom(row: Frame, { shortcut }: Miss): Promise<boolean> {
    if (shortcut && this.#chain.jumpTo(shortcut, row)) return true;
    if (this.#chain.lastPassChangedNothing(row)) return false;
    row.idlePasses = 0;
    await this.#startPass(row);
    return true;
  }

  /** Rows may have arrived since the pass, so one idle pass is no proof that the row is stuck. */
  async #passAgainOrGiveUp(row: Frame, miss: Miss): Promise<void> {
    if (miss.reason === "timeout" || ++row.idlePasses >= MOST_IDLE_PASSES) throw this.#refusal(row, miss);
    await this.#startPass(row);
  }

  async #startPass(row: Frame): Promise<void> {
    this.#chain.startPass(row);
    // Only table inheritance gives a root several rows.
    if (!this.#chain.isRoot(row) || this.#root.source.leaves.length === 1) return;
    for (const name of await this.#rootNames()) if (!this.#chain.knows(name)) this.#chain.enter(name);
  }

  /** For an emptied row that still does not go: whether an ancestor's DELETE, or a later pass, could take it. */
  #mayGoLater({ reason }: Miss): boolean {
    if (this.#chain.isContended) return true;
    return reason === "overflow" ? this.#chain.hasWaitingRows : ["heavy", "waits", "violation"].includes(reason);
  }

  #isEmptied(root: Frame): boolean {
    return this.#chain.lastPassChangedNothing(root) && !this.#chain.isContended;
  }

  /** A row that has had a pass cannot be split further, so it gets the whole batch and more time. */
  #approach(row?: Frame): Omit<Approach, "accept"> {
    return row?.passStartedAt === undefined
      ? { patience: "counted", limit: this.#slice.lightRows }
      : { patience: "lastResort", limit: this.#slice.engine.config.batchSize };
  }

  async #rootNames(): Promise<RowName[]> {
    return rootNames(this.#root, await this.#slice.engine.db.read((tx) => requireRoot(tx, this.#root)));
  }

  #refusal({ name }: Frame, miss: Miss): DrainError {
    const { graph } = this.#slice.schema;
    return refusalOf(this.#root, [explain(miss, graph, tableOfName(graph, name))]);
  }
}
