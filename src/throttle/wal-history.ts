const MOST_SAMPLES = 512;

/** Where the primary's WAL stood at the times when we looked, by our own clock. */
export class WalHistory {
  #samples: { lsn: bigint; at: number }[] = [];

  add(lsn: bigint, at: number): void {
    // After a failover the WAL can end earlier than it did.
    const kept = [...this.#samples.filter((sample) => sample.lsn <= lsn), { lsn, at }];
    // Dropping every other old sample makes the bounds wider, never wrong.
    this.#samples = kept.length > MOST_SAMPLES ? kept.filter((_, i) => i % 2 === 0 || i > MOST_SAMPLES / 2) : kept;
  }

  /** How long ago the primary wrote the first WAL that a replica at `lsn` lacks, as far as the samples tell. */
  lagAt(lsn: bigint, now: number): { atLeastMs: number; atMostMs: number } {
    const lacked = this.#samples.find((sample) => sample.lsn > lsn);
    const replayed = this.#samples.findLast((sample) => sample.lsn <= lsn);
    return {
      atLeastMs: now - (lacked?.at ?? now),
      atMostMs: now - (replayed?.at ?? Number.NEGATIVE_INFINITY),
    };
  }
}
