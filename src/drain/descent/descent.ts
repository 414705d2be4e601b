import type { Graph } from "../../catalog/graph.ts";
import { canKeepRows } from "../../catalog/tables.ts";
import type { Connection } from "../../db/connection.ts";
import { DrainError, errorsAmong, type Finding, refusal } from "../../errors.ts";
import { canReadRows, Preflight, type PreflightState } from "../../preflight/preflight.ts";
import { probeDelete, rejectedDelete } from "../../preflight/probe.ts";
import { startCursor } from "../../rows/finder.ts";
import { namedRow, tableOfName } from "../../rows/lane.ts";
import { type Root, requireRoot, rootNames } from "../../rows/root.ts";
import { CTID, describeRow, type RowName, sameName } from "../../rows/row.ts";
import { selectRows } from "../../rows/select.ts";
import { explain, Miss } from "../batch/miss.ts";
import type { Job } from "../run-slice.ts";
import type { Report, Slice } from "../slice.ts";
import { type Approach, Attempts } from "./attempts.ts";
import { Pager } from "./pager.ts";
import { type DescentState, type Frame, newFrame, type Pass } from "./state.ts";

export interface DescentOptions {
  readonly keepRoot?: boolean;
  /** Runs in the root's own batch, while its row is still there. */
  beforeRootGoes?(tx: Connection): Promise<void>;
  /** Moves the owner's state on, as part of the last batch. */
  onDone(): Report | undefined;
}

const MOST_IDLE_PASSES = 3;
/** A root that stays can be given new rows for ever. */
const MOST_PASSES_FOR_KEPT_ROOT = 10;

/**
 * Drains one root.
 *
 *     empty(row):
 *       until the row and all below it fit in one batch, or a pass changes nothing:
 *         for each key that points at the row, and each page of the rows that hold it:
 *           delete or update the page, shrinking it as needed; for a single heavy row, empty(it)
 *       delete the row, or leave it to an ancestor's DELETE if it must wait
 *
 * The recursion is the state's `chain`, so that it can stop after any step.
 */
export class Descent implements Job {
  readonly #slice: Slice;
  readonly #graph: Graph;
  readonly #root: Root;
  readonly #state: DescentState;
  readonly #options: DescentOptions;
  readonly #attempts: Attempts;
  readonly #pager: Pager;
  #preflight: Preflight | undefined;

  constructor(slice: Slice, root: Root, state: DescentState, options: DescentOptions) {
    this.#slice = slice;
    this.#graph = slice.schema.graph;
    this.#root = root;
    this.#state = state;
    this.#options = options;
    this.#attempts = new Attempts(slice, root);
    this.#pager = new Pager(slice, this.#attempts, state);
    if (state.version === slice.schema.version) return;
    while (state.chain.length > 0) this.#leave();
    Object.assign(state, { version: slice.schema.version, preflight: undefined, rejection: undefined });
  }

  async step(): Promise<boolean> {
    try {
      return await this.#advance();
    } catch (error) {
      if (!(error instanceof DrainError) || error.kind !== "refused" || this.#state.commits === 0) throw error;
      if (error.code === "not_found") return this.#finishWithoutDelete();
      throw new DrainError("failed", error.code, `${error.message} The rows that have gone stay gone.`, error.findings);
    }
  }

  async #advance(): Promise<boolean> {
    const { preflight, chain } = this.#state;
    const frame = chain.at(-1);
    if (preflight) await this.#continuePreflight(preflight);
    else if (!frame) return this.#begin();
    else if (frame.pass) await this.#continuePass(frame, frame.pass);
    else if (chain.length > 1) await this.#tryRow(frame);
    else return this.#tryRoot(frame);
    return false;
  }

  /** A root that fits is one native DELETE, which the server itself refuses if it must. */
  async #begin(): Promise<boolean> {
    if (this.#startsWhole) {
      const miss = await this.#deleteRoot({ patience: "counted", limit: this.#slice.lightRows });
      if (!miss) return true;
      if (miss.reason === "locked") return this.#slice.waitForLock().then(() => false);
      if (miss.reason === "violation" || miss.reason === "rejected") this.#state.rejection = miss.message;
    }
    const findings = await this.#slice.schemaFindings();
    if (!canReadRows(findings)) throw this.#refusal(findings);
    await this.#slice.engine.db.read((tx) => requireRoot(tx, this.#root));
    this.#state.preflight = { findings: [], census: {} };
    return false;
  }

  get #startsWhole(): boolean {
    return this.#attempts.serverCascadesRoot && !this.#options.keepRoot;
  }

  async #continuePreflight(state: PreflightState): Promise<void> {
    const { engine, schema } = this.#slice;
    this.#preflight ??= new Preflight(engine.db, schema, this.#root, state);
    if (!(await this.#preflight.step())) return;
    const { rejection } = this.#state;
    const unexplained = rejection && errorsAmong(state.findings).length === 0 ? [rejectedDelete(rejection)] : [];
    const findings = [...state.findings, ...unexplained, ...(await this.#slice.schemaFindings())];
    if (errorsAmong(findings).length > 0) throw this.#refusal(findings);

    const [name] = await this.#rootNames();
    const frame = newFrame(name as RowName, this.#state);
    Object.assign(this.#state, { preflight: undefined, chain: [frame] });
    if (this.#startsWhole) await this.#startPass(frame);
  }

  async #continuePass(frame: Frame, pass: Pass): Promise<void> {
    const stop = await this.#pager.step(frame, pass);
    if (!stop) return;
    if (stop.miss.reason === "strayed") return this.#leave();
    if (isFinal(stop.miss)) throw this.#failure(stop.miss);
    if (!stop.row || this.#isKnown(stop.row)) return;
    const heavyRow = namedRow(this.#graph, stop.row);
    const objections = canKeepRows(heavyRow.leaf) ? await probeDelete(this.#slice.engine.db, heavyRow) : [];
    if (objections.length > 0) throw this.#refusal(objections);
    const heavy = newFrame(stop.row, this.#state);
    this.#state.chain.push(heavy);
    await this.#makeRoom(heavy, stop.miss);
  }

  async #tryRow(frame: Frame): Promise<void> {
    const state = this.#state;
    const accept = (): undefined => {
      state.commits++;
      state.chain.pop();
    };
    const miss = await this.#attempts.deleteRow(frame.name, { ...this.#approachTo(frame), accept });
    if (!(miss instanceof Miss)) return;
    if (miss.reason === "strayed") return this.#leave();
    if (isFinal(miss)) throw this.#failure(miss);
    if (await this.#makeRoom(frame, miss)) return;

    state.isContended ||= miss.reason === "locked";
    const mayGoLater = state.isContended || ["heavy", "waits", "violation"].includes(miss.reason);
    if (!mayGoLater && !(miss.reason === "overflow" && state.waiting.length > 0)) return this.#tryAgain(frame, miss);
    state.waiting.push(frame.name);
    this.#leave();
  }

  async #tryRoot(frame: Frame): Promise<boolean> {
    const state = this.#state;
    const isEmptied = frame.passStartedAt === state.commits && !state.isContended;
    const keepsFilling = this.#options.keepRoot && !state.isContended && ++frame.idlePasses > MOST_PASSES_FOR_KEPT_ROOT;
    if (this.#options.keepRoot && (isEmptied || keepsFilling)) return this.#finishWithoutDelete();

    // Only rows that had to wait for the root may take its batch past the bound.
    const unbounded = isEmptied && state.waiting.length > 0 ? { limit: Number.POSITIVE_INFINITY } : {};
    const miss = this.#options.keepRoot
      ? new Miss("heavy")
      : await this.#deleteRoot({ ...this.#approachTo(frame), ...unbounded });
    if (!miss) return true;
    if (isFinal(miss)) throw this.#failure(miss);
    if (miss.reason === "locked" || state.isContended) await this.#slice.waitForLock();
    if (miss.reason !== "locked") await (isEmptied ? this.#tryAgain(frame, miss) : this.#startPass(frame));
    return false;
  }

  #approachTo(frame: Frame): Omit<Approach, "accept"> {
    return frame.passStartedAt === undefined
      ? { patience: "counted", limit: this.#slice.lightRows }
      : { patience: "lastResort", limit: this.#slice.engine.config.batchSize };
  }

  /** Starts on what lies below a row that did not go. False if the last pass showed that there is nothing to gain. */
  async #makeRoom(frame: Frame, { shortcut }: Miss): Promise<boolean> {
    const { commits, chain } = this.#state;
    if (shortcut && frame.shortcutAt !== commits && !this.#isKnown(shortcut)) {
      frame.shortcutAt = commits;
      chain.push(newFrame(shortcut, this.#state));
      return true;
    }
    if (frame.passStartedAt === commits) return false;
    frame.idlePasses = 0;
    await this.#startPass(frame);
    return true;
  }

  /** Rows may have arrived since the pass, so one idle pass is no proof that the row is stuck. */
  async #tryAgain(frame: Frame, miss: Miss): Promise<void> {
    if (miss.reason === "timeout" || ++frame.idlePasses >= MOST_IDLE_PASSES) throw this.#failure(miss);
    await this.#startPass(frame);
  }

  async #startPass(frame: Frame): Promise<void> {
    const state = this.#state;
    frame.pass = { lane: 0, cursor: startCursor() };
    frame.passStartedAt = state.commits;
    if (frame !== state.chain[0]) return;
    Object.assign(state, { waiting: [], isContended: false });
    // Only table inheritance gives a root several rows.
    const others = this.#root.source.leaves.length > 1 ? await this.#rootNames() : [];
    for (const name of others) if (!this.#isKnown(name)) state.chain.push(newFrame(name, state));
  }

  /** Takes the row in hand off the chain, although it is still there. */
  #leave(): void {
    const { chain, commits, emptied } = this.#state;
    const frame = chain.pop();
    if (!frame || chain.length === 0 || frame.pushedAt === commits) return;
    if (!emptied.some((name) => sameName(name, frame.name))) emptied.push(frame.name);
  }

  #isKnown(row: RowName): boolean {
    const { chain, waiting } = this.#state;
    return chain.some(({ name }) => sameName(name, row)) || waiting.some((name) => sameName(name, row));
  }

  async #rootNames(): Promise<RowName[]> {
    return rootNames(this.#root, await this.#slice.engine.db.read((tx) => requireRoot(tx, this.#root)));
  }

  async #deleteRoot(approach: Omit<Approach, "accept">): Promise<Miss | undefined> {
    let partialRows: string[] = [];
    const before = async (tx: Connection): Promise<void> => this.#options.beforeRootGoes?.(tx);
    const after = async (tx: Connection): Promise<void> => {
      partialRows = await this.#survivors(tx, this.#state.emptied);
    };
    const accept = (): Report => ({ ...this.#options.onDone(), partialRows });
    const outcome = await this.#attempts.deleteRoot({ ...approach, accept }, { before, after });
    return outcome instanceof Miss ? outcome : undefined;
  }

  /** The root is to stay, or something else has deleted it. */
  async #finishWithoutDelete(): Promise<boolean> {
    const { emptied, waiting } = this.#state;
    const strayed = emptied.filter((row) => !waiting.some((name) => sameName(name, row)));
    const partialRows = await this.#slice.engine.db.read((tx) => this.#survivors(tx, strayed));
    return this.#slice.report(this.#root.source.table.label, () => ({ ...this.#options.onDone(), partialRows }));
  }

  async #survivors(tx: Connection, names: readonly RowName[]): Promise<string[]> {
    const survivors: string[] = [];
    const oids = new Set([...this.#graph.tables].map(({ oid }) => oid));
    // A row that was known by its address has left it, and another may stand there now.
    for (const name of names.filter(({ tableOid, values }) => oids.has(tableOid) && !(CTID.name in values))) {
      const rows = await selectRows(tx, namedRow(this.#graph, name));
      if (rows.length > 0) survivors.push(describeRow(tableOfName(this.#graph, name), name.values));
    }
    return survivors;
  }

  #refusal(findings: readonly Finding[]): DrainError {
    return refusal(`drain ${this.#root.description}`, findings);
  }

  #failure(miss: Miss): DrainError {
    const row = this.#state.chain.at(-1)?.name as RowName;
    return this.#refusal([explain(miss, this.#graph, tableOfName(this.#graph, row))]);
  }
}

/** No smaller batch and no other order would help. */
function isFinal({ reason }: Miss): boolean {
  return reason === "protected" || reason === "rejected";
}
