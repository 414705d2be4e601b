import { deflateRawSync, inflateRawSync } from "node:zlib";
import type { Column, Table } from "../../catalog/types.ts";
import { DrainError } from "../../errors.ts";
import { CTID } from "../../rows/row.ts";

/** Some rows of one table by their keys: one task's worth. It knows nothing of why they are listed. */
export interface KeyList {
  readonly leafOid: string;
  readonly columns: readonly string[];
  /** Where rows go by ctid: the table's file, which a rewrite replaces. */
  readonly filenode?: string;
  readonly rows: number;
  /** `keysOf`, deflated. It is held outside the heap, and stored as base64. */
  readonly keys: PackedKeys | string;
}

class PackedKeys {
  readonly bytes: Buffer;

  constructor(bytes: Buffer) {
    this.bytes = bytes;
  }

  toJSON(): string {
    return this.bytes.toString("base64");
  }
}

function bytesOf({ keys }: KeyList): Buffer {
  return typeof keys === "string" ? Buffer.from(keys, "base64") : keys.bytes;
}

/** A list that was read from JSON, in the form that takes least memory. */
export function packed(list: KeyList): KeyList {
  return { ...list, keys: new PackedKeys(bytesOf(list)) };
}

export type RowKey = readonly string[];
export type Heading = Omit<KeyList, "rows" | "keys">;

interface OpenList {
  readonly heading: Heading;
  /** The start of the array's text. As strings, keys would live long enough to make the heap grow by several times their size. */
  text: Buffer;
  length: number;
  rows: number;
}

const MOST_LIST_ROWS = 10_000;
const MOST_LIST_BYTES = 1_000_000;
/** Of all partitions together, in lists that are not full yet. */
const MOST_OPEN_BYTES = 2_000_000;

/** Without a key, a row goes by its version, so that no other row is taken for it once its ctid is used again. */
export const VERSION: readonly Column[] = [CTID, { ...CTID, name: "xmin", sqlName: "xmin", type: "xid" }];

/** The text of a two-dimensional text[], with a row for each key. */
export function keysOf(list: KeyList): string {
  return inflateRawSync(bytesOf(list)).toString();
}

export function rowsIn(lists: readonly KeyList[]): number {
  return lists.reduce((sum, { rows }) => sum + rows, 0);
}

export function bytesIn(lists: readonly KeyList[]): number {
  return lists.reduce((sum, list) => sum + bytesOf(list).length, 0);
}

/** Packs keys into lists. These start at `firstRows` and grow, so that workers can share a few rows as well as many. */
export class ListWriter {
  bytes = 0;
  readonly #lists: KeyList[] = [];
  readonly #firstRows: number;
  readonly #open = new Map<string, OpenList>();
  #openBytes = 0;
  #rows = 0;

  constructor(firstRows = MOST_LIST_ROWS) {
    this.#firstRows = firstRows;
  }

  add(heading: Heading, key: RowKey): void {
    const open = this.#open.get(idOf(heading)) ?? { heading, text: Buffer.alloc(0), length: 0, rows: 0 };
    this.#open.set(idOf(heading), open);
    const entry = `${open.rows++ === 0 ? "{" : ","}{${key.map((value) => `"${value.replace(/["\\]/g, "\\$&")}"`)}}`;
    const size = Buffer.byteLength(entry);
    if (open.length + size >= open.text.length) open.text = Buffer.concat([open.text], 2 * (open.length + size));
    open.length += open.text.write(entry, open.length);
    this.#openBytes += size;
    const mostRows = Math.min(MOST_LIST_ROWS, Math.max(this.#firstRows, this.#rows / 2));
    if (open.rows >= mostRows || open.length >= MOST_LIST_BYTES) this.#close(open);
    if (this.#openBytes >= MOST_OPEN_BYTES) this.flush();
  }

  /** Gives all lists so far. */
  flush(): KeyList[] {
    for (const open of this.#open.values()) this.#close(open);
    return this.#lists;
  }

  #close({ heading, text, length, rows }: OpenList): void {
    const { leafOid, columns, filenode } = heading;
    text.write("}", length);
    // A copy, since a short result is a view of a far larger buffer.
    const bytes = Buffer.from(deflateRawSync(text.subarray(0, length + 1), { level: 3 }));
    this.#lists.push({ leafOid, columns, filenode, rows, keys: new PackedKeys(bytes) });
    this.#open.delete(idOf(heading));
    this.#openBytes -= length;
    this.#rows += rows;
    this.bytes += bytes.length;
  }
}

function idOf({ leafOid, filenode }: Heading): string {
  return filenode ? `${leafOid} by ctid` : leafOid;
}

export function tableChanged({ label }: Table): DrainError {
  const problem = `${label} has been rewritten or altered, so the rows that were listed at the start cannot be found.`;
  const remedy = "Run it again.";
  const finding = { code: "table_changed", severity: "error", problem, remedy } as const;
  return new DrainError("failed", finding.code, `${problem} ${remedy}`, [finding]);
}
