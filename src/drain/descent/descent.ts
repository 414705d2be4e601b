import type { Graph } from "../../catalog/graph.ts";
import { afterChanges, DrainError, errorsAmong, type Finding } from "../../errors.ts";
import { waitingTables } from "../../preflight/guards.ts";
import { goesByCascade } from "../../preflight/rehearse-delete.ts";
import type { ChildTarget } from "../../rows/children.ts";
import { type Position, type Stuck, takeChunk } from "../../rows/chunks.ts";
import { findRoot, type Root, refusalOf, requireRoot, rootKeys } from "../../rows/root.ts";
import type { RowKey } from "../../rows/row.ts";
import { Scanner } from "../../rows/scanner.ts";
import { selectKey, tableOf } from "../../rows/select.ts";
import type { Rollback } from "../batch/rollback.ts";
import { decide, MOST_TRIES } from "../decide.ts";
import type { Stepper } from "../run-slice.ts";
import type { Slice } from "../slice.ts";
import { Batches, type Ending } from "./batches.ts";
import { Chain } from "./chain.ts";
import { Opening } from "./opening.ts";
import type { DescentState, Frame } from "./state.ts";
import { targetsBelow } from "./targets.ts";

/** A root that stays can be given new rows for ever. */
const MOST_PASSES_FOR_KEPT_ROOT = 10;

/**
 * Drains one root. The recursion is the chain of heavy rows, so that it can stop after any step.
 * Each step runs one batch, and if that is rolled back does what `decide` says.
 *
 *     empty(row):
 *       until the row and all below it fit in one batch, or a pass changes nothing:  #tryRow
 *         for each chunk of the rows that point at it:                               #continuePass
 *           delete or update the chunk, shrinking it as needed                       #afterChunk
 *           for a single heavy row, empty(it)                                        #enter
 *       delete the row, or leave it to an ancestor's DELETE if it must wait          #tryRow
 */
export class Descent implements Stepper {
  readonly #slice: Slice;
  readonly #graph: Graph;
  readonly #root: Root;
  readonly #state: DescentState;
  readonly #keepsRoot: boolean;
  readonly #chain: Chain;
  readonly #batches: Batches;
  readonly #opening: Opening;
  readonly #scanners = new WeakMap<Position, Scanner<ChildTarget>>();
  /** What stopped the last update that a pass went on without. It explains a row that stays heavy. */
  #passedOver: Finding | undefined;

  constructor(slice: Slice, root: Root, state: DescentState, ending: Ending, keepsRoot = false) {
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
    this.#opening = new Opening(slice, root, state);
  }

  async step(): Promise<boolean> {
    try {
      const row = this.#chain.inHand;
      if (!row) return await this.#open();
      // A new partition or grant does not repeat the preflight, and may still stand in the way.
      const findings = await this.#slice.schemaFindings();
      if (errorsAmong(findings).length > 0) throw refusalOf(this.#root, findings);

      if (row.pass) return await this.#continuePass(row, row.pass).then(() => false);
      return await (this.#keepsRoot && this.#chain.isRoot(row) ? this.#reviewKeptRoot(row) : this.#tryRow(row));
    } catch (error) {
      if (!(error instanceof DrainError) || error.kind !== "refused" || !this.#chain.hasChangedRows) throw error;
      if (error.code === "not_found") return this.#batches.endWithoutDelete();
      throw afterChanges(error);
    }
  }

  async #open(): Promise<boolean> {
    const slice = this.#slice;
    const deleteWhole = async (): Promise<Rollback | undefined> => {
      const ignoresRate = slice.rateRows < slice.lightRows && errorsAmong(await slice.schemaFindings()).length > 0;
      return this.#batches.deleteRoot({ isNative: true, ignoresRate });
    };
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
    const outcome = await takeChunk<ChildTarget, Rollback>(scanner, pass, {
      rows: slice.chunkRows,
      connections: slice.connections,
      reading: { ahead: slice.readAhead, reachOf: (parts) => this.#batches.reachOf(parts) },
      take: (chunk, care) => this.#batches.takeChunk(chunk, care),
      notice: (finding) => slice.notice(finding),
    });
    if (outcome === "end") row.pass = undefined;
    else if (outcome !== "more") await this.#afterChunk(row, pass, outcome);
  }

  /** A chunk of the rows that point at `row` has been rolled back. */
  async #afterChunk(row: Frame, pass: Position, stuck: Stuck<ChildTarget, Rollback>): Promise<void> {
    const { chunk, isAlone } = stuck;
    const chain = this.#chain;
    const child = isAlone && !stuck.rollback.details.isOnPath ? await this.#onlyRowOf(stuck) : undefined;
    const suspect = stuck.rollback.details.isOnPath ? row : child;
    const rollback = isAlone && suspect ? await this.#examined(stuck.rollback, suspect) : stuck.rollback;
    const place = chain.placeOf(rollback, isAlone ? "row" : "chunk", pass.pace);

    switch (decide(rollback, place)) {
      case "shrink":
        return stuck.shrink();
      case "retry":
        pass.pace = rollback.remedied(stuck.pace);
        return;
      case "wait":
        return this.#slice.waitForLock();
      case "leave":
        return chain.leave();
      case "refuse":
        throw this.#refusal(row, rollback);
      case "postpone":
        if (rollback.details.isOnPath) return this.#postpone(row, rollback);
        stuck.shrink();
        // So many locked rows in a row suggest that the rest of their table is locked too.
        pass.cursor = rollback.isLockConflict && place.conflicts >= MOST_TRIES ? chunk.afterTable : chunk.after();
        if (rollback.isLockConflict) return this.#postpone(undefined, rollback);
        if (child && !chain.knows(child.name)) chain.postpone(chain.enter(child.name, child.via));
        return;
      case "enter":
        stuck.shrink();
        pass.cursor = chunk.after();
        if (rollback.isLockConflict) chain.noteLockedRow();
        if (!child) this.#passedOver = rollback.details.finding;
        else if (!chain.knows(child.name)) await this.#enter(chain.enter(child.name, child.via), rollback);
    }
  }

  /** Tries to delete the row in hand. Says whether that was the root, and so all is done. */
  async #tryRow(row: Frame): Promise<boolean> {
    const chain = this.#chain;
    const at = chain.standingOf(row);
    const mayEnter = at === "row" || at === "parent";
    const kind = {
      isEmptied: row.passStartedAt !== undefined,
      deservesPass: mayEnter && row.passStartedAt === row.pushedAt,
    };
    const isUnbounded = at === "emptied parent" && chain.hasWaitingRows;
    const failed = await (chain.isRoot(row)
      ? this.#batches.deleteRoot({ ...kind, isUnbounded })
      : this.#batches.deleteRow(row.name, kind));
    if (!failed) return row === this.#state.chain[0];

    const rollback = await this.#examined(failed, row);
    const isIdle = !mayEnter && !rollback.isLockConflict;
    const idlePasses = isIdle ? row.idlePasses + 1 : 0;
    const decision = decide(rollback, { ...chain.placeOf(rollback, at, this.#state.pace), idlePasses });
    if (decision !== "wait") this.#state.pace = decision === "retry" ? rollback.remedied(this.#state.pace) : undefined;

    switch (decision) {
      case "wait":
        await this.#slice.waitForLock();
        break;
      case "leave":
        chain.leave();
        break;
      case "postpone":
        await this.#postpone(row, rollback);
        break;
      case "refuse":
        if (isIdle) await this.#slice.requireCurrentSchema();
        throw this.#refusal(row, rollback);
      case "enter":
        row.idlePasses = idlePasses;
        if (isIdle) await this.#slice.requireCurrentSchema();
        if (chain.isRoot(row) && (chain.isContended || rollback.isLockConflict)) await this.#slice.waitForLock();
        await this.#enter(row, rollback);
    }
    return false;
  }

  async #reviewKeptRoot(root: Frame): Promise<boolean> {
    const keepsFilling = !this.#chain.isContended && ++root.idlePasses > MOST_PASSES_FOR_KEPT_ROOT;
    if (this.#chain.standingOf(root) === "emptied parent" || keepsFilling) return this.#batches.endWithoutDelete();
    if (this.#chain.isContended) await this.#slice.waitForLock();
    await this.#startPass(root);
    return false;
  }

  /** Starts on what lies below the row in hand: far down a deep cascade, or else with a pass. */
  async #enter(row: Frame, { details: { shortcut } }: Rollback): Promise<void> {
    if (!shortcut || this.#chain.isRoot(row)) return this.#startPass(row);
    // A row that goes only by cascade, and all below it, must be reached through its parent.
    const waits = waitingTables(this.#graph, this.#state.guarded).has(tableOf(this.#graph, shortcut.tableOid));
    if (waits || !this.#chain.jumpTo(shortcut, row)) await this.#startPass(row);
  }

  /** Without `row`, it is a chunk's row that is left to the next pass. */
  async #postpone(row: Frame | undefined, rollback: Rollback): Promise<void> {
    if (row) this.#chain.postpone(row);
    if (!rollback.isLockConflict) return;
    this.#chain.noteLockedRow();
    await this.#slice.waitForLock();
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

  /** The row of a chunk of one, if it is still there and its table can lose rows. */
  async #onlyRowOf({ chunk }: Stuck<ChildTarget, Rollback>): Promise<Pick<Frame, "name" | "via"> | undefined> {
    const { rows, target } = chunk.parts[0] as (typeof chunk.parts)[number];
    const { role, id } = target.edge.foreignKey;
    if (!this.#graph.doomed.has(rows.physical)) return undefined;
    const name = await this.#slice.engine.db.read((tx) => selectKey(tx, rows));
    return name && { name, via: role === "cascade" ? id : undefined };
  }

  /** A trigger that objects to a row's own DELETE may accept its parent's. It takes a rehearsal to tell. */
  async #examined(rollback: Rollback, { name, via }: Pick<Frame, "name" | "via">): Promise<Rollback> {
    const { trigger } = rollback.details.culprit ?? {};
    if (!rollback.is("rejected") || !trigger?.onDelete || via === undefined) return rollback;
    const goes = await goesByCascade(this.#slice.engine.db, this.#graph, name, via, trigger.isBefore);
    return goes ? rollback.as("cascade_only") : rollback;
  }

  async #rootKeys(): Promise<RowKey[]> {
    const found = await this.#slice.engine.db.read((tx) => findRoot(tx, this.#root));
    return rootKeys(this.#root, requireRoot(this.#root, found));
  }

  #refusal({ name }: Frame, rollback: Rollback): DrainError {
    const cause = rollback.is("too_many_rows") ? this.#passedOver : undefined;
    return refusalOf(this.#root, [cause ?? rollback.explain(this.#graph, tableOf(this.#graph, name.tableOid))]);
  }
}
