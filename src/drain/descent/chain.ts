import { startCursor } from "../../rows/cursor.ts";
import type { Pace } from "../../rows/pace.ts";
import { type RowKey, sameRow } from "../../rows/row.ts";
import type { Rollback } from "../batch/rollback.ts";
import { MOST_TRIES, type Place } from "../decide.ts";
import type { DescentState, Frame } from "./state.ts";

/** Enough for any chain but a very deep one, whose further rows are rehearsed again in the next slice. */
const MOST_RELEASED = 64;

const includes = (rowKeys: readonly RowKey[], row: RowKey): boolean => rowKeys.some((each) => sameRow(each, row));

/** The heavy rows in hand, from the root down, and what became of those that were put aside. Reads no database. */
export class Chain {
  readonly #state: DescentState;

  /** Moves `state` on in place. */
  constructor(state: DescentState) {
    this.#state = state;
  }

  /** A chain that was built on another version of the schema starts again from the preflight. */
  adopt(schemaVersion: string): void {
    if (this.#state.version === schemaVersion) return;
    while (this.inHand) this.leave();
    Object.assign(this.#state, { version: schemaVersion, preflight: undefined, rejection: undefined, pace: undefined });
  }

  /** The lowest row, which is the one being worked on. */
  get inHand(): Frame | undefined {
    return this.#state.chain.at(-1);
  }

  get hasChangedRows(): boolean {
    return this.#state.commits > 0;
  }

  get hasWaitingRows(): boolean {
    return this.#state.waiting.length > 0 || !!this.#state.guarded?.length;
  }

  /** This pass over the root went past a locked row. */
  get isContended(): boolean {
    return this.#state.isContended;
  }

  /** Rows that lost descendants, and were neither deleted in their turn nor left to an ancestor's DELETE on purpose. */
  get strayedRows(): RowKey[] {
    return this.#state.emptied.filter((row) => !includes(this.#state.waiting, row));
  }

  isRoot(frame: Frame): boolean {
    return frame === this.#state.chain[0];
  }

  knows(row: RowKey): boolean {
    return this.#state.chain.some(({ name }) => sameRow(name, row)) || includes(this.#state.waiting, row);
  }

  /** What a batch for this row alone is, to `decide`. */
  standingOf(frame: Frame): Place["at"] {
    const isEmptied = frame.passStartedAt === this.#state.commits;
    if (this.isRoot(frame)) return isEmptied && !this.isContended ? "emptied parent" : "parent";
    if (!isEmptied) return "row";
    return this.isContended || this.hasWaitingRows ? "held-up row" : "emptied row";
  }

  /** Counts a rollback if it is a lock conflict, and gives what `decide` must know. */
  placeOf(rollback: Rollback, at: Place["at"], pace: Pace | undefined): Place & { conflicts: number } {
    // A chunk that meets a lock only shrinks, until that row stands alone.
    const counts = rollback.isLockConflict && !(at === "chunk" && rollback.is("locked"));
    const conflicts = (this.#state.conflicts ?? 0) + Number(counts);
    this.#state.conflicts = conflicts % MOST_TRIES;
    return { at, pace, conflicts, wasContended: this.#state.wasContended };
  }

  noteChange(): void {
    this.#state.commits++;
    this.#state.conflicts = 0;
  }

  noteLockedRow(): void {
    this.#state.isContended = true;
  }

  noteReleased(ids: readonly string[]): void {
    if (ids.length > 0)
      this.#state.released = [...new Set([...ids, ...(this.#state.released ?? [])])].slice(0, MOST_RELEASED);
  }

  enter(rowKey: RowKey, via?: string): Frame {
    const frame = { name: rowKey, via, pushedAt: this.#state.commits, idlePasses: 0 };
    this.#state.chain.push(frame);
    return frame;
  }

  /** Goes straight to a row far below `frame`'s, unless the last such jump changed nothing. Says whether it did. */
  jumpTo(row: RowKey, frame: Frame): boolean {
    if (frame.shortcutAt === this.#state.commits || this.knows(row)) return false;
    frame.shortcutAt = this.#state.commits;
    this.enter(row);
    return true;
  }

  startPass(frame: Frame): void {
    frame.pass = { cursor: startCursor() };
    frame.passStartedAt = this.#state.commits;
    if (this.isRoot(frame))
      Object.assign(this.#state, { waiting: [], wasContended: this.isContended, isContended: false });
  }

  /** The row in hand has been deleted. */
  drop(): void {
    this.noteChange();
    this.#state.chain.pop();
    this.#state.pace = undefined;
  }

  /** The row in hand is left to an ancestor's DELETE, or to the next pass. */
  postpone(frame: Frame): void {
    this.#state.waiting.push(frame.name);
    this.leave();
  }

  /** Takes the row in hand off the chain, although it is still there. */
  leave(): void {
    const { chain, commits, emptied } = this.#state;
    const frame = chain.pop();
    if (!frame || chain.length === 0 || frame.pushedAt === commits) return;
    if (!includes(emptied, frame.name)) emptied.push(frame.name);
  }
}
