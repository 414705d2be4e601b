import { z } from "zod";
import { columnNames } from "../catalog/expressions.ts";
import type { Column } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { isTimeout } from "../db/errors.ts";
import { raw, type Sql, sql } from "../db/sql.ts";
import { atAddresses, CTID, hasIdentity, identityOf } from "./row.ts";
import { fromSelection, type LeafSelection } from "./select.ts";

/** How far a finder has come through its table, in physical order. */
export const cursorSchema = z.object({
  /** Every row at or before this address has been offered. */
  after: z.string().regex(/^\(\d+,\d+\)$/),
  rowsPassed: z.number(),
  /** Blocks scanned in vain since the index was last read. */
  blocksWasted: z.number(),
  /** Matching rows a block in the last page; 0 if that was too short to tell. */
  density: z.number(),
  /** How often a read of the index, or of a range of blocks, has timed out. Each time cuts the next to an eighth. */
  indexTimeouts: z.number(),
  scanTimeouts: z.number(),
});
export type Cursor = z.infer<typeof cursorSchema>;

export function startCursor(): Cursor {
  return { after: "(0,0)", rowsPassed: 0, blocksWasted: 0, density: 0, indexTimeouts: 0, scanTimeouts: 0 };
}

/** The rows of a selection that lie between two addresses. */
export interface Page extends LeafSelection {
  /** Where the rows lie, without the condition that they must meet. */
  readonly addresses: Sql;
  readonly end: string;
  /** How many addresses it lists. A page without a list is a span of blocks, sized by estimate. */
  readonly size?: number;
}

export interface Access {
  /** An index serves the selection's condition. */
  readonly hasIndex: boolean;
  /** Lists rows by key, for work that has no second pass to catch a row that an update has moved since it was listed. */
  readonly byKey?: boolean;
}

const LOT_ROWS = 50_000;
const MOST_INDEX_TIMEOUTS = 3;
const MOST_BLOCKS = 2_048;
const FEWEST_SPAN_BLOCKS = 4;

const blockOf = (ctid: string): number => Number.parseInt(ctid.slice(1), 10);
const startOf = (block: number): string => `(${block},0)`;

/** `IS TRUE` hides the selection's condition from the planner, which must go by address. It still decides. */
export function withAddresses(selection: LeafSelection, addresses: Sql): LeafSelection {
  return { ...selection, where: sql`${addresses} AND (${selection.where}) IS TRUE` };
}

/**
 * Offers the rows of a selection page by page, in physical order, and never starts again from the top.
 *
 * An index gives the addresses of a large lot at once, but each further lot walks over all the entries before it,
 * and under an old snapshot these never go away. Scanning blocks has no such cost, but is wasted where the rows are
 * sparse. So it scans until it has wasted as many blocks as the index would revisit, and then reads the index again.
 */
export class Finder {
  readonly #db: Database;
  readonly #selection: LeafSelection;
  readonly #cursor: Cursor;
  readonly #hasIndex: boolean;
  /** Empty where rows go by address. */
  readonly #keyColumns: readonly Column[];
  #lot: string[] = [];
  /** With `byKey`: the key of each row in the lot. */
  #lotKeys: string[][] = [];
  /** Where the cursor goes once the lot is used up; undefined if it holds the last rows. */
  #lotEnd: string | undefined;
  #tableBlocks = 0;

  /** Moves `cursor` in place. */
  constructor(db: Database, selection: LeafSelection, { hasIndex, byKey = false }: Access, cursor: Cursor) {
    this.#keyColumns = byKey ? identityOf(selection.leaf).filter((column) => column !== CTID) : [];
    this.#db = db;
    this.#selection = selection;
    this.#hasIndex = hasIndex;
    this.#cursor = cursor;
    this.#lotEnd = cursor.after;
  }

  get isExhausted(): boolean {
    return this.#lot.length === 0 && this.#lotEnd === undefined;
  }

  /**
   * Up to `count` pages of `size` rows from the cursor on, which stays where it is. It does one bounded read at most,
   * so it may have none to offer yet. With `allowSpans`, a dense stretch is offered without reading it first.
   */
  async pages(size: number, count = 1, allowSpans = false): Promise<Page[]> {
    if (this.#lot.length === 0 && !this.isExhausted) {
      const spans = allowSpans ? await this.#spans(size, count) : [];
      if (spans.length > 0) return spans;
      await this.#readLot();
    }
    const starts = Array.from({ length: count }, (_, i) => i * size).filter((start) => start < this.#lot.length);
    return starts.map((start) => {
      const list = this.#lot.slice(start, start + size);
      const addresses =
        this.#keyColumns.length > 0
          ? hasIdentity(this.#selection.leaf, this.#lotKeys.slice(start, start + size))
          : atAddresses(list);
      return { ...this.#page(addresses, list.at(-1) as string), size: list.length };
    });
  }

  /** Moves the cursor past the first page on offer, in which `found` rows matched. */
  pass(page: Page, found: number): void {
    this.#lot.splice(0, page.size ?? 0);
    this.#lotKeys.splice(0, page.size ?? 0);
    const blocks = blockOf(page.end) - blockOf(this.#cursor.after);
    const rows = page.size ?? found;
    this.#cursor.rowsPassed += rows;
    this.#cursor.density = blocks < FEWEST_SPAN_BLOCKS ? 0 : rows / blocks;
    this.#cursor.after = page.end;
    if (page.size === undefined) this.#lotEnd = page.end;
    else if (this.#lot.length === 0) this.#cursor.after = this.#lotEnd ?? page.end;
  }

  get #lotRows(): number {
    return Math.ceil(LOT_ROWS / 8 ** Math.min(this.#cursor.indexTimeouts, MOST_INDEX_TIMEOUTS - 1));
  }

  get #scanBlocks(): number {
    return Math.ceil(MOST_BLOCKS / 8 ** this.#cursor.scanTimeouts);
  }

  get #sizeInBlocks(): Sql {
    return raw(`pg_relation_size(${this.#selection.leaf.oid}) / current_setting('block_size')::int`);
  }

  #page(addresses: Sql, end: string): Page {
    return { ...withAddresses(this.#selection, addresses), addresses, end };
  }

  #between(after: string, end: string): Page {
    return this.#page(sql`ctid > ${after}::tid AND ctid <= ${end}::tid`, end);
  }

  async #spans(size: number, count: number): Promise<Page[]> {
    const { after, density } = this.#cursor;
    // One block is held back for the one in which the cursor stands.
    const blocks = Math.min(MOST_BLOCKS, Math.floor((0.98 * size) / density) - 1);
    if (density < 1 || blocks < FEWEST_SPAN_BLOCKS) return [];
    this.#tableBlocks ||= Number(await this.#db.read((tx) => tx.value(sql`SELECT ${this.#sizeInBlocks}`)));
    const ends = Array.from({ length: count }, (_, i) => blockOf(after) + (i + 1) * blocks);
    return ends
      .filter((end) => end < this.#tableBlocks)
      .map((end, i) => this.#between(i === 0 ? after : startOf(end - blocks), startOf(end)));
  }

  async #readLot(): Promise<void> {
    const cursor = this.#cursor;
    const revisits = cursor.rowsPassed < LOT_ROWS ? 0 : Math.min(cursor.rowsPassed, blockOf(cursor.after));
    const byIndex = this.#hasIndex && cursor.indexTimeouts < MOST_INDEX_TIMEOUTS && cursor.blocksWasted >= revisits;
    try {
      await this.#db.read((tx) => (byIndex ? this.#readIndex(tx) : this.#scan(tx)));
    } catch (error) {
      if (!isTimeout(error) || this.#scanBlocks === 1) throw error;
      cursor[byIndex ? "indexTimeouts" : "scanTimeouts"]++;
    }
    if (this.#lot.length === 0) cursor.after = this.#lotEnd ?? cursor.after;
  }

  /** A bitmap scan is the one use of an index that yields rows in physical order. */
  async #readIndex(tx: Connection): Promise<void> {
    await tx.script(
      "SET LOCAL enable_indexscan = off; SET LOCAL enable_bitmapscan = on; SET LOCAL synchronize_seqscans = off",
    );
    await this.#read(tx, sql`${this.#selection.where} AND (ctid > ${this.#cursor.after}::tid) IS TRUE`, undefined);
    this.#cursor.blocksWasted = 0;
  }

  async #scan(tx: Connection): Promise<void> {
    const start = blockOf(this.#cursor.after);
    const end = startOf(start + this.#scanBlocks);
    await this.#read(tx, this.#between(this.#cursor.after, end).where, end);
    const scanned = blockOf(this.#lotEnd ?? end) - start;
    this.#cursor.blocksWasted = Math.max(0, this.#cursor.blocksWasted + scanned - this.#lot.length);
    if (this.#lotEnd === end && blockOf(end) >= this.#tableBlocks) this.#lotEnd = undefined;
  }

  /**
   * An index yields a block's rows in the order of their first versions, and the LIMIT can cut a block short.
   * So a lot is sorted, and a full one leaves its last block to the next.
   */
  async #read(tx: Connection, where: Sql, end: string | undefined): Promise<void> {
    const found = sql`
      SELECT * FROM (SELECT ${columnNames([CTID, ...this.#keyColumns])} FROM ${fromSelection(this.#selection)}
                     WHERE ${where} LIMIT ${this.#lotRows}) lot ORDER BY 1`;
    if (this.#keyColumns.length > 0) {
      const rows = await tx.rows<[string, ...string[]]>(found);
      this.#lot = rows.map(([ctid]) => ctid);
      this.#lotKeys = rows.map((values) => values.slice(1));
    } else {
      const list = await tx.value(sql`SELECT array_to_string(ARRAY(${found}), ' ')`);
      this.#lot = list ? list.split(" ") : [];
    }
    if (end !== undefined) this.#tableBlocks = Number(await tx.value(sql`SELECT ${this.#sizeInBlocks}`));
    this.#lotEnd = end;
    if (this.#lot.length < this.#lotRows) return;
    const lastBlock = blockOf(this.#lot.at(-1) as string);
    this.#lot = this.#lot.filter((ctid) => blockOf(ctid) < lastBlock);
    this.#lotKeys.splice(this.#lot.length);
    this.#lotEnd = startOf(lastBlock);
  }
}
