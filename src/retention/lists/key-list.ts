import { deflateRawSync, inflateRawSync } from "node:zlib";
import type { Column, Table } from "../../catalog/types.ts";
import { DrainError } from "../../errors.ts";
import { CTID } from "../../rows/row.ts";

/** Some rows of one table by their keys: one task's worth, as plain JSON. It knows nothing of why they are listed. */
export interface KeyList {
  readonly leafOid: string;
  readonly columns: readonly string[];
  /** Where rows go by ctid: the table's file, which a rewrite replaces. */
  readonly filenode?: string;
  readonly rows: number;
  /** An array of values for each key, as JSON, deflated, in base64. */
  readonly keys: string;
}

export type RowKey = readonly string[];
export type Heading = Omit<KeyList, "rows" | "keys">;

interface OpenList {
  readonly heading: Heading;
  readonly keys: string[];
  characters: number;
}

const MOST_LIST_ROWS = 10_000;
const MOST_LIST_CHARACTERS = 1_000_000;
/** Of all partitions together, in lists that are not full yet. */
const MOST_OPEN_CHARACTERS = 2_000_000;

/** Without a key, a row goes by its version, so that no other row is taken for it once its ctid is used again. */
export const VERSION: readonly Column[] = [CTID, { ...CTID, name: "xmin", sqlName: "xmin", type: "xid" }];

export function keysOf({ keys }: KeyList): RowKey[] {
  return JSON.parse(inflateRawSync(Buffer.from(keys, "base64")).toString());
}

export function rowsIn(lists: readonly KeyList[]): number {
  return lists.reduce((sum, { rows }) => sum + rows, 0);
}

export function bytesIn(lists: readonly KeyList[]): number {
  return lists.reduce((sum, { keys }) => sum + keys.length, 0);
}

/** Packs keys into lists. These start at `firstRows` and grow, so that workers can share a few rows as well as many. */
export class ListWriter {
  bytes = 0;
  readonly #lists: KeyList[] = [];
  readonly #firstRows: number;
  readonly #open = new Map<string, OpenList>();
  #openCharacters = 0;
  #rows = 0;

  constructor(firstRows = MOST_LIST_ROWS) {
    this.#firstRows = firstRows;
  }

  add(heading: Heading, key: RowKey): void {
    const open = this.#open.get(heading.leafOid) ?? { heading, keys: [], characters: 0 };
    this.#open.set(heading.leafOid, open);
    const text = JSON.stringify(key);
    open.keys.push(text);
    open.characters += text.length;
    this.#openCharacters += text.length;
    const mostRows = Math.min(MOST_LIST_ROWS, Math.max(this.#firstRows, this.#rows / 2));
    if (open.keys.length >= mostRows || open.characters >= MOST_LIST_CHARACTERS) this.#close(open);
    if (this.#openCharacters >= MOST_OPEN_CHARACTERS) this.flush();
  }

  /** Gives all lists so far. */
  flush(): KeyList[] {
    for (const open of this.#open.values()) this.#close(open);
    return this.#lists;
  }

  #close({ heading: { leafOid, columns, filenode }, keys, characters }: OpenList): void {
    const packed = deflateRawSync(`[${keys}]`, { level: 3 }).toString("base64");
    this.#lists.push({ leafOid, columns, filenode, rows: keys.length, keys: packed });
    this.#open.delete(leafOid);
    this.#openCharacters -= characters;
    this.#rows += keys.length;
    this.bytes += packed.length;
  }
}

export function tableChanged({ label }: Table): DrainError {
  const problem = `${label} has been rewritten or altered, so the rows that were listed at the start cannot be found.`;
  const remedy = "Run it again.";
  const finding = { code: "table_changed", severity: "error", problem, remedy } as const;
  return new DrainError("failed", finding.code, `${problem} ${remedy}`, [finding]);
}
