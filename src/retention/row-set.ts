import type { Row } from "../rows/row.ts";

/** A set of row addresses at one bit a row, so that a dry run can remember millions. */
export class RowSet {
  readonly #blocks = new Map<string, bigint>();

  has(row: Row): boolean {
    const [block, bit] = locate(row);
    return ((this.#blocks.get(block) ?? 0n) & bit) !== 0n;
  }

  /** Says whether the row is new. */
  add(row: Row): boolean {
    const [block, bit] = locate(row);
    const bits = this.#blocks.get(block) ?? 0n;
    this.#blocks.set(block, bits | bit);
    return (bits & bit) === 0n;
  }
}

function locate({ id }: Row): [block: string, bit: bigint] {
  const [block, offset] = id.slice(0, -1).split(",");
  return [block as string, 1n << BigInt(offset as string)];
}
