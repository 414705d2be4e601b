import type { Graph } from "../../catalog/graph.ts";
import { afterChanges, DrainError, errorsAmong, type Finding } from "../../errors.ts";
import { goesByCascade } from "../../preflight/rehearse-delete.ts";
import type { ChildTarget } from "../../rows/children.ts";
import { type Position, type Stuck, takeChunk } from "../../rows/chunks.ts";
import { findRoot, type Root, refusalOf, requireRoot, rootKeys } from "../../rows/root.ts";
import type { RowKey } from "../../rows/row.ts";
import { Scanner } from "../../rows/scanner.ts";
import { selectKey, tableOf } from "../../rows/select.ts";
import type { Care } from "../attempt.ts";
import type { Rollback } from "../batch/rollback.ts";
import type { Stepper } from "../run-slice.ts";
import type { Slice } from "../slice.ts";
import { Batches, type Ending } from "./batches.ts";
import { Chain } from "./chain.ts";
import { Contention } from "./contention.ts";
import { Opening } from "./opening.ts";
import type { DescentState, Frame } from "./state.ts";
import { targetsBelow } from "./targets.ts";

const MOST_IDLE_PASSES = 3;
/** A root that stays can be given new rows for ever. */
const MOST_PASSES_FOR_KEPT_ROOT = 10;

/**
 * Drains one root. The recursion is the chain of heavy rows, so that it can stop after any step.
 *
 *     empty(row):
 *       until the row and all below it fit in one batch, or a pass changes nothing:  #tryRow, #tryRoot
 *         for each chunk of the rows that point at it:                               #continuePass
 *           delete or update the chunk, shrinking it as needed                       takeChunk
 *           for a single heavy row, empty(it)                                        #makeRoom
 *       delete the row, or leave it to an ancestor's DELETE if it must wait          #tryRow, #tryRoot
 */
export class Descent<Part> implements Stepper {
  readonly #slice: Slice;
  readonly #graph: Graph;
  readonly #root: Root;
  readonly #state: DescentState;
  readonly #keepsRoot: boolean;
  readonly #chain: Chain;
  readonly #batches: Batches<Part>;
  readonly #opening: Opening;
  readonly #scanners = new WeakMap<Position, Scanner<ChildTarget>>();
  readonly #contention: Contention;
  /** What stopped the last update that a pass went on without. It explains a row that stays heavy. */
  #passedOver: Finding | undefined;

  constructor(slice: Slice, root: Root, state: DescentState, ending: Ending<Part>, keepsRoot = false) {
    this.#slice = slice;
    this.#graph = slice.schema.graph;
    this.#root = root;
    this.#state = state;
    this.#keepsRoot = keepsRoot;
    this.#chain = new Chain(state);
    this.#chain.adopt(slice.schema.version);
    // A partition can be dropped, with a row that is in hand, under the same version.
    while (state.chain.some(({ name }) => !this.#graph.table(name.tableOid))) this.#chain.leave();
    this.#batches = new Batches(slice, root, state, ending);
    this.#contention = new Contention(slice, this.#chain);
    this.#opening = new Opening(slice, root, state);
  }

  async step(): Promise<boolean> {
    try {
      const row = this.#chain.inHand;
      if (!row) return await this.#open();
      // A new partition or grant does not repeat the preflight, and may still stand in the way.
      const findings = await this.#slice.schemaFindings();
      if (errorsAmong(findings).length > 0) throw refusalOf(this.#root, findings);
      if (row.pass) await this.#continuePass(row, row.pass);
      else if (!this.#chain.isRoot(row)) await this.#tryRow(row);
      else return await (this.#keepsRoot ? this.#reviewKeptRoot(row) : this.#tryRoot(row));
      return false;
    } catch (error) {
      if (!(error instanceof DrainError) || error.kind !== "refused" || !this.#chain.hasChangedRows) throw error;
      if (error.code === "not_found") return this.#batches.endWithoutDelete();
      throw afterChanges(error);
    }
  }

  async #open(): Promise<boolean> {
    const deleteWhole = (): Promise<Rollback | undefined> =>
      this.#batches.deleteRoot({ level: "counted", isNative: true });
    const outcome = await this.#opening.step(this.#keepsRoot ? undefined : deleteWhole);
    if (outcome !== "cleared") return outcome === "drained";
    const root = this.#chain.enter((await this.#rootKeys())[0] as RowKey);
    if (this.#opening.hasTriedWhole) await this.#startPass(root);
    return false;
  }

  async #continuePass(row: Frame, pass: Position): Promise<void> {
    const slice = this.#slice;
    const scanner =
      this.#scanners.get(pass) ?? new Scanner(slice.engine.db, targetsBelow(this.#graph, row.name, this.#state));
    this.#scanners.set(pass, scanner);
    const commits = this.#state.commits;
    const outcome = await takeChunk<ChildTarget, Rollback>(scanner, pass, {
      rows: slice.chunkRows,
      connections: slice.connections,
      take: (chunk, care) => this.#batches.takeChunk(chunk, care),
      notice: (finding) => slice.notice(finding),
    });
    if (this.#state.commits > commits) this.#contention.end();
    if (outcome === "end") row.pass = undefined;
    else if (outcome !== "more") await this.#passOver(row, pass, outcome);
  }

  /** For a chunk that no smaller one would replace. */
  async #passOver(row: Frame, pass: Position, { chunk, rollback }: Stuck<ChildTarget, Rollback>): Promise<void> {
    if (rollback.reason === "strayed") return this.#chain.leave();
    if (rollback.reason === "protected") throw this.#refusal(row, rollback);
    if (rollback.reason === "busy") return this.#contention.waitForPath(row, rollback);
    if (rollback.reason === "locked" && (await this.#contention.passOver(pass, chunk, rollback))) return;
    // The row in hand has its DELETE rehearsed before any row below it goes, and the objection may be to that.
    if (rollback.details.finding && (await this.#goesByCascade(row.name, row.via, rollback)))
      return this.#chain.postpone(row);

    const { rows, target } = chunk.parts[0] as (typeof chunk.parts)[number];
    const via = target.edge.foreignKey.role === "cascade" ? target.edge.foreignKey.id : undefined;
    const rowKey = this.#graph.doomed.has(rows.physical)
      ? await this.#slice.engine.db.read((tx) => selectKey(tx, rows))
      : undefined;
    const waits = !!rowKey && (await this.#goesByCascade(rowKey, via, rollback));
    if (rollback.isFinal && !waits) throw this.#refusal(row, rollback);
    pass.cursor = chunk.after();
    if (!rowKey) this.#passedOver = rollback.details.finding;
    if (!rowKey || this.#chain.knows(rowKey)) return;
    const child = this.#chain.enter(rowKey, via);
    if (waits) this.#chain.postpone(child);
    else await this.#makeRoom(child, rollback);
  }

  async #tryRow(row: Frame): Promise<void> {
    const rollback = await this.#batches.deleteRow(row.name, this.#careFor(row));
    if (!rollback) return;
    if (rollback.details.lockOf) return this.#contention.waitForPath(row, rollback);
    if (rollback.reason === "strayed") return this.#chain.leave();
    if (await this.#goesByCascade(row.name, row.via, rollback)) return this.#chain.postpone(row);
    if (rollback.isFinal) throw this.#refusal(row, rollback);
    if (await this.#makeRoom(row, rollback)) return;

    if (rollback.reason === "locked") this.#chain.noteLockedRow();
    if (this.#mayGoLater(rollback)) this.#chain.postpone(row);
    else await this.#passAgainOrGiveUp(row, rollback);
  }

  async #tryRoot(root: Frame): Promise<boolean> {
    const isEmptied = this.#isEmptied(root);
    const isUnbounded = isEmptied && this.#chain.hasWaitingRows;
    const rollback = await this.#batches.deleteRoot({ ...this.#careFor(root), isUnbounded });
    if (!rollback) return true;
    if (rollback.isFinal) throw this.#refusal(root, rollback);
    if (rollback.isContention || this.#chain.isContended) await this.#slice.waitForLock();
    if (!rollback.isContention) await (isEmptied ? this.#passAgainOrGiveUp(root, rollback) : this.#startPass(root));
    else if (rollback.reason === "locked" && this.#contention.lasts()) await this.#startPass(root);
    return false;
  }

  async #reviewKeptRoot(root: Frame): Promise<boolean> {
    const keepsFilling = !this.#chain.isContended && ++root.idlePasses > MOST_PASSES_FOR_KEPT_ROOT;
    if (this.#isEmptied(root) || keepsFilling) return this.#batches.endWithoutDelete();
    if (this.#chain.isContended) await this.#slice.waitForLock();
    await this.#startPass(root);
    return false;
  }

  /** Starts on what lies below a row that did not go. False if the last pass showed that there is nothing to gain. */
  async #makeRoom(row: Frame, { details: { shortcut } }: Rollback): Promise<boolean> {
    if (shortcut && this.#chain.jumpTo(shortcut, row)) return true;
    if (this.#chain.lastPassChangedNothing(row)) return false;
    row.idlePasses = 0;
    await this.#startPass(row);
    return true;
  }

  /** Rows may have arrived since the pass, so one idle pass is no proof that the row is stuck. */
  async #passAgainOrGiveUp(row: Frame, rollback: Rollback): Promise<void> {
    await this.#slice.requireCurrentSchema();
    if (rollback.reason === "timeout" || ++row.idlePasses >= MOST_IDLE_PASSES) throw this.#refusal(row, rollback);
    await this.#startPass(row);
  }

  async #startPass(row: Frame): Promise<void> {
    // Only table inheritance gives a root several rows.
    const hasHeirs =
      this.#chain.isRoot(row) &&
      this.#root.source.table.kind === "plain" &&
      this.#root.source.physicalTables.length > 1;
    const others = hasHeirs ? await this.#rootKeys() : [];
    this.#chain.startPass(row);
    for (const other of others) if (!this.#chain.knows(other)) this.#chain.enter(other);
  }

  /** Whether a trigger objects to the row's own DELETE, and would not to its parent's. */
  async #goesByCascade(
    rowKey: RowKey,
    via: string | undefined,
    { reason, details: { culprit } }: Rollback,
  ): Promise<boolean> {
    if (reason !== "rejected" || !culprit?.trigger.onDelete) return false;
    return goesByCascade(this.#slice.engine.db, this.#graph, rowKey, via, culprit.trigger.isBefore);
  }

  /** For an emptied row that still does not go: whether an ancestor's DELETE, or a later pass, could take it. */
  #mayGoLater({ reason }: Rollback): boolean {
    if (this.#chain.isContended) return true;
    return reason === "overflow" ? this.#chain.hasWaitingRows : ["heavy", "waits", "violation"].includes(reason);
  }

  #isEmptied(root: Frame): boolean {
    return this.#chain.lastPassChangedNothing(root) && !this.#chain.isContended;
  }

  /** A row that has had a pass cannot be split further, so it gets the whole batch and more time. */
  #careFor({ passStartedAt }: Frame): Care {
    return { level: passStartedAt === undefined ? "counted" : "lastResort" };
  }

  async #rootKeys(): Promise<RowKey[]> {
    const found = await this.#slice.engine.db.read((tx) => findRoot(tx, this.#root));
    return rootKeys(this.#root, requireRoot(this.#root, found));
  }

  #refusal({ name }: Frame, rollback: Rollback): DrainError {
    const cause = rollback.reason === "heavy" ? this.#passedOver : undefined;
    return refusalOf(this.#root, [cause ?? rollback.explain(this.#graph, tableOf(this.#graph, name.tableOid))]);
  }
}
