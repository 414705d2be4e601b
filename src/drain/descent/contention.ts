import type { Position } from "../../rows/chunks.ts";
import type { Chunk } from "../../rows/scanner.ts";
import type { Rollback } from "../batch/rollback.ts";
import type { Slice } from "../slice.ts";
import type { Chain } from "./chain.ts";
import type { Frame } from "./state.ts";

/** After this many lock conflicts in a row, the work tries another way. */
export const MOST_CONFLICTS = 3;

/** What a descent does about rows that other sessions hold: it waits a little, and gets on with the rest. */
export class Contention {
  readonly #slice: Slice;
  readonly #chain: Chain;
  #conflicts = 0;

  constructor(slice: Slice, chain: Chain) {
    this.#slice = slice;
    this.#chain = chain;
  }

  /** A batch has committed. */
  end(): void {
    this.#conflicts = 0;
  }

  /** Counts a conflict, and says whether it is time for another way. */
  lasts(): boolean {
    return ++this.#conflicts % MOST_CONFLICTS === 0;
  }

  /** For a locked row on the path to `row`. Each try waits longer. After the longest, the rest of the root has its turn. */
  waitForPath(row: Frame, { details }: Rollback): Promise<void> {
    if (details.lockOf !== "root" && this.lasts()) {
      this.#chain.noteLockedRow();
      this.#chain.postpone(row);
    }
    return this.#slice.waitForLock();
  }

  /**
   * For a chunk of one row: leaves it to the next pass, and says whether it did. If the lock is on a row below it and the
   * last pass met one too, it is better split until that row stands alone.
   */
  async passOver(pass: Position, chunk: Chunk, { details }: Rollback): Promise<boolean> {
    this.#chain.noteLockedRow();
    if (!details.lockOf && this.#chain.wasContended) return false;
    pass.cursor = this.lasts() ? chunk.afterTable : chunk.after();
    await this.#slice.waitForLock();
    return true;
  }
}
