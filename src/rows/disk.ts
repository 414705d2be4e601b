/** A read is cold if it fetches some blocks, and each takes longer than the operating system's cache would. */
const COLD = { blocks: 4, blockMs: 0.1 };
/** Cold data has cached parts too, such as a table that is reached in two ways. So it counts as cold through this much of them. */
const MOST_WASTED_MS = 500;
/** So many samples that find their rows cached are followed by a rest. */
const WARM_SAMPLES = 8;
const REST = { leastMs: 200, mostMs: 10_000, timesTheReading: 50 };
/** A disk is taken to have reads to spare while several readers make each block less than this much slower. */
const SPARE = { readers: 3, slowdown: 1.5, blocks: 8 };

export interface Read {
  /** The server may fetch several of its blocks at once. */
  readonly prefetches: boolean;
  /** How many were running when it began, itself included. */
  readonly readers: number;
  readonly startedAt: number;
}

/** What the readers have learnt of one pool's database. */
export class Disk {
  isCold = false;
  #warmReads = 0;
  #warmMs = 0;
  #restsUntil = 0;
  /** The least that a block has taken, with few readers. */
  #quietBlockMs: number | undefined;
  /** Unknown until blocks have been timed with few readers and with several. */
  #hasSpareReads: boolean | undefined;
  #isPrefetching = false;

  /** How many of `most` readers to use. Where reads queue, the application's too, fewer keep the disk just as full. */
  readersOf(most: number): number {
    return this.#hasSpareReads === false ? Math.round(most / SPARE.slowdown) : most;
  }

  get isResting(): boolean {
    return performance.now() < this.#restsUntil;
  }

  rest(milliseconds: number = REST.mostMs): void {
    this.#restsUntil = performance.now() + milliseconds;
  }

  /**
   * One read at most prefetches, as one cascade would: the server's I/O workers are few, and serve the application too.
   * Beside other readers, the disk must have reads to spare.
   */
  mayPrefetch(isAlone: boolean): boolean {
    return this.isCold && !this.#isPrefetching && (isAlone || !!this.#hasSpareReads);
  }

  begin(readers: number, isAlone: boolean): Read {
    const prefetches = this.mayPrefetch(isAlone);
    this.#isPrefetching ||= prefetches;
    return { prefetches, readers, startedAt: performance.now() };
  }

  end({ prefetches }: Read): void {
    if (prefetches) this.#isPrefetching = false;
  }

  learn({ prefetches, readers, startedAt }: Read, blocks: number, waitedMs: number): void {
    const blockMs = waitedMs / blocks;
    // A read that prefetches waits for several blocks at once.
    if (blocks >= COLD.blocks && blockMs >= COLD.blockMs / (prefetches ? 4 : 1)) {
      [this.isCold, this.#warmReads, this.#warmMs] = [true, 0, 0];
      if (prefetches || blocks < SPARE.blocks) return;
      if (readers < SPARE.readers) this.#quietBlockMs = Math.min(this.#quietBlockMs ?? blockMs, blockMs);
      else if (this.#quietBlockMs) this.#hasSpareReads = blockMs < SPARE.slowdown * this.#quietBlockMs;
      return;
    }
    this.#warmMs += performance.now() - startedAt;
    if (this.isCold ? this.#warmMs < MOST_WASTED_MS : ++this.#warmReads < WARM_SAMPLES) return;
    if (!this.isCold) this.rest(Math.min(REST.mostMs, Math.max(REST.leastMs, REST.timesTheReading * this.#warmMs)));
    [this.isCold, this.#warmReads, this.#warmMs] = [false, 0, 0];
  }
}
