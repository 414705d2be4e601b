import type { Database } from "../db/database.ts";
import { type Sql, sql } from "../db/sql.ts";
import {
  between,
  blockOf,
  type CtidBuffer,
  MOST_BLOCKS,
  readLarge,
  readSmall,
  sizeInBlocks,
  startOf,
} from "./ctid-reads.ts";
import { type Cursor, startCursor, type Target } from "./cursor.ts";
import { atCtids, hasIdentity } from "./row.ts";
import { narrowed, type PhysicalSelection } from "./select.ts";

/** A chunk's rows of one target. */
export interface Part<Of extends Target = Target> {
  readonly target: Of;
  /** Where the rows lie, without the condition that they must meet. */
  readonly place: Sql;
  readonly rows: PhysicalSelection;
}

/** The rows for one batch. One without parts only moves the cursor. */
export interface Chunk<Of extends Target = Target> {
  readonly parts: readonly Part<Of>[];
  /** A guess at the next chunk, for readers. */
  following?(): Promise<Part<Of>[]>;
  /** How many rows it lists. A range of blocks is sized by estimate, and has none. */
  readonly size?: number;
  /** It reaches a target that is unlike those before it. */
  readonly isNew: boolean;
  /** The cursor behind it, given how many rows of a range matched. */
  after(found?: number): Cursor;
  /** The cursor behind its last table. */
  readonly afterTable: Cursor;
}

export interface Selector<Of extends Target = Target> {
  /** Does one bounded read at most, and gives undefined at the end. */
  next(cursor: Cursor, size: number): Promise<Chunk<Of> | undefined>;
}

const END = "end";
const MOST_TABLES = 64;
const FEWEST_RANGE_BLOCKS = 4;

function partOf<Of extends Target>(target: Of, place: Sql): Part<Of> {
  return { target, place, rows: narrowed(target.rows, place) };
}

const idOf = ({ name, rows: { physical } }: Target): string => `${name} ${physical.oid} ${physical.filenode}`;

/** A scanner that lacks this target would start again from its first. */
export function standsIn(cursor: Cursor, target: Target): boolean {
  return cursor.target === idOf(target);
}

/** Offers the rows of its targets chunk by chunk, each table in physical order, and never starts again from the top. */
export class Scanner<Of extends Target> implements Selector<Of> {
  readonly #db: Database;
  readonly #targets: readonly Of[];
  readonly #ids: readonly string[];
  #buffers: CtidBuffer[] = [];
  #tablesAtOnce = MOST_TABLES;
  /** The target that has proved not to be small, and its size. */
  #large: { index: number; blocks?: number } | undefined;

  constructor(db: Database, targets: readonly Of[]) {
    this.#db = db;
    this.#targets = targets;
    this.#ids = targets.map(idOf);
  }

  async next(saved: Cursor, size: number): Promise<Chunk<Of> | undefined> {
    if (saved.target === END || this.#targets.length === 0) return undefined;
    const index = Math.max(0, this.#ids.indexOf(saved.target ?? ""));
    const cursor = saved.target === this.#ids[index] ? saved : this.#startOf(index);
    const listed = this.#listed(index, cursor, size);
    if (listed) return listed;
    const range = await this.#range(index, cursor, size);
    if (range) return range;

    this.#buffers = await this.#read(index, cursor);
    return this.#listed(index, cursor, size) ?? this.#chunk([], index, () => cursor, 0, false);
  }

  #startOf(index: number): Cursor {
    return startCursor(this.#ids[index] ?? END);
  }

  #chunk(parts: Part<Of>[], last: number, after: Chunk["after"], size: number | undefined, isNew: boolean): Chunk<Of> {
    return { parts, size, isNew, after, afterTable: this.#startOf(last + 1) };
  }

  async #read(index: number, cursor: Cursor): Promise<CtidBuffer[]> {
    const targets = this.#targets.slice(index, index + this.#tablesAtOnce);
    if (targets.length === 1 || cursor.after !== "(0,0)" || this.#large?.index === index)
      return [await readLarge(this.#db, targets[0] as Of, cursor)];
    const starts = targets.map((_, i) => this.#startOf(index + i));
    const buffers = await readSmall(this.#db, targets, starts);
    if (buffers.length < targets.length) this.#large = { index: index + buffers.length };
    // What lies behind a large table is read in vain.
    this.#tablesAtOnce = Math.min(MOST_TABLES, Math.max(2 + 2 * buffers.length, this.#tablesAtOnce / 2)) | 0;
    return buffers;
  }

  /** Takes rows from the buffers, across as many tables as it has room for. undefined if they do not reach the cursor. */
  #listed(first: number, from: Cursor, size: number): Chunk<Of> | undefined {
    const at = this.#buffers.findIndex(({ start }) => start.target === from.target);
    const { start, ctids = [] } = this.#buffers[at] ?? {};
    let offset = from.rowsPassed - (start?.rowsPassed ?? 0);
    if (!start || (offset === 0 ? start.after : ctids[offset - 1]) !== from.after) return undefined;
    if (offset > 0 && offset === ctids.length) return undefined;

    const parts: Part<Of>[] = [];
    let following: Chunk<Of>["following"];
    let [cursor, last, taken, isNew] = [from, first, 0, false];
    for (const [i, buffer] of this.#buffers.slice(at).entries()) {
      last = first + i;
      const target = this.#targets[last] as Of;
      const isFirstSight =
        cursor.rowsPassed === 0 && this.#targets[last - 1]?.name !== target.name && !!target.firstRows;
      const end = offset + Math.min(size - taken, (isFirstSight && target.firstRows) || size);
      const list = buffer.ctids.slice(offset, end);
      const keys = buffer.keys.map((values) => values.slice(offset, offset + list.length));
      if (list.length > 0)
        parts.push(
          partOf(target, keys[0]?.length === list.length ? hasIdentity(target.rows.physical, keys) : atCtids(list)),
        );
      if (end < buffer.ctids.length)
        following = async () => [partOf(target, atCtids(buffer.ctids.slice(end, end + size)))];
      isNew ||= isFirstSight && list.length > 0;
      taken += list.length;
      const after = end < buffer.ctids.length ? list.at(-1) : buffer.end;
      const rest = { ...buffer.start, after: cursor.after, rowsPassed: cursor.rowsPassed };
      cursor = after === undefined ? this.#startOf(last + 1) : moved(rest, after, list.length);
      offset = 0;
      if (after !== undefined || taken === size) break;
    }
    // A read that timed out is repeated, with the smaller limits that its cursor now holds.
    if (cursor.target === from.target && cursor.after === from.after) this.#buffers = [];
    return { ...this.#chunk(parts, last, () => cursor, taken, isNew), following };
  }

  async #range(index: number, cursor: Cursor, size: number): Promise<Chunk<Of> | undefined> {
    const target = this.#targets[index] as Of;
    // One block is held back for the one in which the cursor stands.
    const blocks = Math.min(MOST_BLOCKS, Math.floor((0.98 * size) / cursor.density) - 1);
    if (!target.allowsRanges || cursor.density < 1 || blocks < FEWEST_RANGE_BLOCKS) return undefined;
    if (this.#large?.index !== index || this.#large.blocks === undefined) {
      const [result] = await this.#db.readAll([sql`SELECT ${sizeInBlocks(target)}`]);
      this.#large = { index, blocks: Number(result?.rows[0]?.[0]) };
    }
    const end = blockOf(cursor.after) + blocks;
    if (end >= (this.#large.blocks ?? 0)) return undefined;
    const after = (found = cursor.density * blocks): Cursor => moved(cursor, startOf(end), found);
    const part = partOf(target, between(cursor.after, startOf(end)));
    const following: Chunk<Of>["following"] = async () => [
      partOf(target, between(startOf(end), startOf(end + blocks))),
    ];
    return { ...this.#chunk([part], index, after, undefined, false), following };
  }
}

function moved(cursor: Cursor, after: string, rows: number): Cursor {
  const blocks = blockOf(after) - blockOf(cursor.after);
  const density = blocks < FEWEST_RANGE_BLOCKS ? 0 : rows / blocks;
  return { ...cursor, after, density, rowsPassed: cursor.rowsPassed + Math.round(rows) };
}
