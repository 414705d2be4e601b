import type { Table } from "../catalog/types.ts";
import type { Row } from "./row.ts";

const CTIDS_AT_ONCE = 10_000;
/** A word this short is a small integer to V8, and takes no memory of its own. */
const WORD_BITS = 30;
/** Enough for the rows of the largest block, 32 kB. */
const WORDS_A_BLOCK = 64;

/** A set of ctids at about one bit a row, so that a dry run or an export can remember millions. */
export class CtidSet {
  /** By the table's oid, and then by the word's number. */
  readonly #tables = new Map<number, Map<number, number>>();

  has(row: Pick<Row, "id">): boolean {
    const [oid, word, bit] = locate(row);
    return ((this.#tables.get(oid)?.get(word) ?? 0) & bit) !== 0;
  }

  /** Says whether the row is new. */
  add(row: Pick<Row, "id">): boolean {
    const [oid, word, bit] = locate(row);
    const words = this.#tables.get(oid) ?? new Map<number, number>();
    const bits = words.get(word) ?? 0;
    this.#tables.set(oid, words.set(word, bits | bit));
    return (bits & bit) === 0;
  }

  delete(row: Pick<Row, "id">): void {
    const [oid, word, bit] = locate(row);
    const words = this.#tables.get(oid);
    words?.set(word, (words.get(word) ?? 0) & ~bit);
  }

  copy(): CtidSet {
    const copy = new CtidSet();
    for (const [oid, words] of this.#tables) copy.#tables.set(oid, new Map(words));
    return copy;
  }

  /** The ctids in one table, some thousands at a time. */
  *ctidsIn({ oid }: Table): Iterable<string[]> {
    const ctids: string[] = [];
    for (const [word, bits] of this.#tables.get(Number(oid)) ?? []) {
      const [block, first] = [Math.floor(word / WORDS_A_BLOCK), (word % WORDS_A_BLOCK) * WORD_BITS];
      for (let i = 0; i < WORD_BITS; i++) if (bits & (1 << i)) ctids.push(`(${block},${first + i})`);
      if (ctids.length >= CTIDS_AT_ONCE) yield ctids.splice(0);
    }
    yield ctids;
  }
}

/** An id is `oid(block,offset)`. Reading its digits makes no string, which counts at millions of rows. */
function locate({ id }: Pick<Row, "id">): [oid: number, word: number, bit: number] {
  const numbers = [0, 0, 0];
  for (let i = 0, part = 0; i < id.length - 1; i++) {
    const digit = id.charCodeAt(i) - 48;
    if (digit < 0) part++;
    else numbers[part] = 10 * (numbers[part] as number) + digit;
  }
  const [oid = 0, block = 0, offset = 0] = numbers;
  return [oid, block * WORDS_A_BLOCK + Math.floor(offset / WORD_BITS), 1 << (offset % WORD_BITS)];
}
