import { deflateRawSync, inflateRawSync } from "node:zlib";
import type { Column, Source, Table } from "../../catalog/types.ts";
import { type DrainError, failure } from "../../errors.ts";
import { finding } from "../../findings/catalogue.ts";
import { CTID } from "../../rows/row.ts";

/** A physical table, as stored work names it. Its name outlives a dump and restore, and its oid a rename. */
export interface SavedTable {
  readonly leafOid: string;
  /** As SQL. 0.2 did not save it. */
  readonly leafName?: string;
}

export function savedTable({ oid, sqlName }: Table): SavedTable {
  return { leafOid: oid, leafName: sqlName };
}

/** The name comes first, since a restore can give the oid to another partition. */
export function findSaved({ physicalTables }: Source, { leafOid, leafName }: Partial<SavedTable>): Table | undefined {
  return (
    physicalTables.find(({ sqlName }) => sqlName === leafName) ?? physicalTables.find(({ oid }) => oid === leafOid)
  );
}

/** What some keys are of. Keys that someone gave have no physical table. */
export interface Heading extends Partial<SavedTable> {
  readonly columns: readonly string[];
  /** Where rows go by ctid: the table's file, which a rewrite replaces. */
  readonly filenode?: string;
}

/** Some rows of one table by their keys: one task's worth. It knows nothing of why they are listed. */
export interface KeyList extends Heading {
  readonly rows: number;
  /** `keysOf`, deflated. It is held outside the heap, and stored as base64. */
  readonly keys: Buffer | string;
}

function bytesOf({ keys }: KeyList): Buffer {
  return typeof keys === "string" ? Buffer.from(keys, "base64") : keys;
}

/** A list in the form that takes least memory. */
export function packed(list: KeyList): KeyList {
  // A copy, since a short result of zlib is a view of a far larger buffer.
  const bytes = Buffer.from(bytesOf(list));
  return { ...list, keys: Object.assign(bytes, { toJSON: () => bytes.toString("base64") }) };
}

interface OpenList {
  readonly heading: Heading;
  /** The start of the array's text. As strings, keys would live long enough to make the heap grow by several times their size. */
  readonly parts: Buffer[];
  bytes: number;
  rows: number;
}

/** Also the keys in one range of a wide pass, whose statements carry them all. */
export const USUAL_LIST_ROWS = 10_000;
/** So many of the longest keys still fit a list. */
const KEYS_AT_ONCE = 100;
const MOST_LIST_BYTES = 1_000_000;
/** Of all partitions together, in lists that are not full yet. */
const MOST_OPEN_BYTES = 2_000_000;

/** Without a key, a row goes by its version, so that no other row is taken for it once its ctid is used again. */
export const VERSION: readonly Column[] = [CTID, { ...CTID, name: "xmin", sqlName: "xmin", type: "xid" }];

/** The text of a two-dimensional text[], with a row for each key. */
export function keysOf(list: KeyList): string {
  return inflateRawSync(bytesOf(list)).toString();
}

/** One row of that array, as the server prints a text[]. */
export function entryOf(key: readonly string[]): string {
  return `{${key.map((value) => `"${value.replace(/["\\]/g, "\\$&")}"`)}}`;
}

/** The rows of such an array, as they stand in its text. */
export function entriesIn(text: string): string[] {
  return text.slice(1).match(/\{(?:[^"}]|"(?:[^"\\]|\\.)*")*\}/gs) ?? [];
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

  constructor(firstRows = USUAL_LIST_ROWS) {
    this.#firstRows = firstRows;
  }

  /** Takes each key as `entryOf` gives it. */
  add(heading: Heading, entries: readonly string[]): void {
    for (let at = 0; at < entries.length; ) {
      const open = this.#open.get(idOf(heading)) ?? { heading, parts: [], bytes: 0, rows: 0 };
      this.#open.set(idOf(heading), open);
      const mostRows = Math.max(this.#firstRows, Math.min(USUAL_LIST_ROWS, this.#rows / 2));
      const some = entries.slice(at, at + Math.ceil(Math.min(KEYS_AT_ONCE, mostRows - open.rows)));
      const part = Buffer.from((open.rows === 0 ? "{" : ",") + some.join());
      open.parts.push(part);
      open.bytes += part.length;
      open.rows += some.length;
      at += some.length;
      this.#openBytes += part.length;
      if (open.rows >= mostRows || open.bytes >= MOST_LIST_BYTES) this.#close(open);
      if (this.#openBytes >= MOST_OPEN_BYTES) this.flush();
    }
  }

  /** Gives all lists so far. */
  flush(): KeyList[] {
    for (const open of this.#open.values()) this.#close(open);
    return this.#lists;
  }

  #close({ heading, parts, bytes, rows }: OpenList): void {
    const { leafOid, leafName, columns, filenode } = heading;
    const keys = deflateRawSync(Buffer.concat([...parts, Buffer.from("}")]), { level: 3 });
    this.#lists.push(packed({ leafOid, leafName, columns, filenode, rows, keys }));
    this.#open.delete(idOf(heading));
    this.#openBytes -= bytes;
    this.#rows += rows;
    this.bytes += keys.length;
  }
}

function idOf({ leafOid = "", filenode }: Heading): string {
  return filenode ? `${leafOid} by ctid` : leafOid;
}

export function tableChanged({ label }: Table): DrainError {
  return failure(finding("table_changed", { table: label }));
}
