/** A read is cold if it fetches some blocks, and each takes longer than the operating system's cache would. */
const COLD = { blocks: 4, blockMs: 0.1 };
/** So many cached reads in a row end the reading. Cold data has cached parts too, such as what a count has been through. */
const WARM_READS = { atFirst: 8, afterCold: 128 };
const REST = { leastMs: 1_000, mostMs: 10_000, timesTheReading: 30 };
/** A disk is taken to have reads to spare while several readers make each block less than this much slower. */
const SPARE = { readers: 3, slowdown: 1.5, blocks: 16 };

export interface Read {
  /** It goes by a bitmap scan, for which the server fetches several blocks at once. */
  readonly prefetches: boolean;
  /** How many were running when it began, itself included. */
  readonly readers: number;
}

/** What the readers have learnt of one pool's database. */
export class Disk {
  /** Since it last seemed cached. */
  coldReads = 0;
  #warmReads = 0;
  #warmMs = 0;
  #restsUntil = 0;
  /** The least that a block has taken, with few readers. */
  #quietBlockMs: number | undefined;
  /** Unknown until blocks have been timed with few readers and with several. */
  #hasSpareReads: boolean | undefined;
  #isPrefetching = false;

  /** Reads queue for it, the application's too. One reader fewer then costs no speed. */
  get isBusy(): boolean {
    return this.#hasSpareReads === false;
  }

  get isCold(): boolean {
    return this.coldReads > 0;
  }

  get isResting(): boolean {
    return performance.now() < this.#restsUntil;
  }

  rest(milliseconds: number = REST.mostMs): void {
    this.#restsUntil = performance.now() + milliseconds;
  }

  /** One read at most prefetches, as one cascade would: the server's I/O workers are few, and serve the application too. */
  begin(readers: number): Read {
    const prefetches = !!this.#hasSpareReads && !this.#isPrefetching;
    this.#isPrefetching ||= prefetches;
    return { prefetches, readers };
  }

  end({ prefetches }: Read): void {
    if (prefetches) this.#isPrefetching = false;
  }

  learn({ prefetches, readers }: Read, blocks: number, milliseconds: number): void {
    const blockMs = milliseconds / blocks;
    if (blocks >= COLD.blocks && blockMs >= COLD.blockMs) {
      [this.coldReads, this.#warmReads, this.#warmMs] = [this.coldReads + 1, 0, 0];
      if (prefetches || blocks < SPARE.blocks) return;
      if (readers < SPARE.readers) this.#quietBlockMs = Math.min(this.#quietBlockMs ?? blockMs, blockMs);
      else if (this.#quietBlockMs) this.#hasSpareReads = blockMs < SPARE.slowdown * this.#quietBlockMs;
      return;
    }
    this.#warmMs += milliseconds;
    if (++this.#warmReads < (this.isCold ? WARM_READS.afterCold : WARM_READS.atFirst)) return;
    if (!this.isCold) this.rest(Math.min(REST.mostMs, Math.max(REST.leastMs, REST.timesTheReading * this.#warmMs)));
    [this.coldReads, this.#warmReads, this.#warmMs] = [0, 0, 0];
  }
}
