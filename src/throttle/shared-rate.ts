import pLimit from "p-limit";
import { Turns } from "./turns.ts";

export interface RateReading {
  readonly rowsPerSecond: number;
  /** Changes whenever the rate is set. */
  readonly version: string;
  /** Until the rows of all processes are paid for. */
  readonly owedMs: number;
}

/** Charges rows whose batches began `elapsedMs` ago to the rate in the database. Gives undefined if none is set. */
export type RateLedger = (rows: number, elapsedMs: number) => Promise<RateReading | undefined>;

export const RATE_CHECK_MS = 1_000;

/** One process's view of the rate that all of them keep together. */
export class SharedRate {
  turns = new Turns();
  readonly #ledger: RateLedger;
  readonly #inTurn = pLimit(1);
  #reading: RateReading | undefined;
  #readAt = Number.NEGATIVE_INFINITY;
  #paidAt = 0;
  #uncharged: { rows: number; startedAt: number }[] = [];

  constructor(ledger: RateLedger) {
    this.#ledger = ledger;
  }

  get rowsPerSecond(): number | undefined {
    return this.#reading?.rowsPerSecond;
  }

  get owedMs(): number {
    return Math.max(0, this.#paidAt - performance.now());
  }

  spend(rows: number, startedAt: number): void {
    if (this.#reading && rows > 0) this.#uncharged.push({ rows, startedAt });
  }

  /** Charges what has been spent. With `mayRead`, it also looks once a second for a change of rate. */
  sync(mayRead: boolean): Promise<void> {
    return this.#inTurn(async () => {
      const batches = [...this.#uncharged];
      const now = performance.now();
      if (batches.length === 0 && !(mayRead && now - this.#readAt >= RATE_CHECK_MS)) return;
      const rows = batches.reduce((sum, batch) => sum + batch.rows, 0);
      const reading = await this.#ledger(rows, now - (batches[0]?.startedAt ?? now));
      if (reading?.version !== this.#reading?.version) this.turns = new Turns();
      this.#paidAt = performance.now() + (reading?.owedMs ?? 0);
      this.#uncharged.splice(0, batches.length);
      this.#reading = reading;
      this.#readAt = now;
    });
  }
}
