import type { Table } from "../catalog/types.ts";
import type { Row } from "./row.ts";

const CTIDS_AT_ONCE = 10_000;

/** A set of ctids at one bit a row, so that a dry run can remember millions. */
export class CtidSet {
  readonly #blocks = new Map<string, bigint>();

  has(row: Pick<Row, "id">): boolean {
    const [block, bit] = locate(row);
    return ((this.#blocks.get(block) ?? 0n) & bit) !== 0n;
  }

  /** Says whether the row is new. */
  add(row: Pick<Row, "id">): boolean {
    const [block, bit] = locate(row);
    const bits = this.#blocks.get(block) ?? 0n;
    this.#blocks.set(block, bits | bit);
    return (bits & bit) === 0n;
  }

  copy(): CtidSet {
    const copy = new CtidSet();
    for (const [block, bits] of this.#blocks) copy.#blocks.set(block, bits);
    return copy;
  }

  /** The ctids in one table, some thousands at a time. */
  *ctidsIn({ oid }: Table): Iterable<string[]> {
    const ctids: string[] = [];
    for (const [block, bits] of this.#blocks) {
      if (!block.startsWith(`${oid}(`)) continue;
      for (const [offset, bit] of [...bits.toString(2)].reverse().entries())
        if (bit === "1") ctids.push(`${block.slice(oid.length)},${offset})`);
      if (ctids.length >= CTIDS_AT_ONCE) yield ctids.splice(0);
    }
    yield ctids;
  }
}

function locate({ id }: Pick<Row, "id">): [block: string, bit: bigint] {
  const [block, offset] = id.slice(0, -1).split(",");
  return [block as string, 1n << BigInt(offset as string)];
}
