import type { Client } from "pg";
import type { Database } from "../db/database.ts";
import { Turns } from "./turns.ts";

/** When the rows changed so far will be paid for, by database and rate. */
const paidAt = new Map<string, number>();

/** Holds a process to a rate on one database, across all of its calls, pools and clients. */
export class Rate {
  readonly turns = new Turns();
  readonly #key: string;
  readonly #rowsPerSecond: number;

  constructor(db: Database, rowsPerSecond: number) {
    const { host, port, database } = db.pool?.options ?? (db.source as Client);
    this.#key = JSON.stringify([db.pool?.options.connectionString, host, port, database, rowsPerSecond]);
    this.#rowsPerSecond = rowsPerSecond;
    for (const [key, time] of paidAt) if (key !== this.#key && time < performance.now()) paidAt.delete(key);
  }

  spend(rows: number, startedAt: number): void {
    const from = Math.max(paidAt.get(this.#key) ?? startedAt, startedAt);
    paidAt.set(this.#key, from + (1000 * rows) / this.#rowsPerSecond);
  }

  get owedMs(): number {
    return Math.max(0, (paidAt.get(this.#key) ?? 0) - performance.now());
  }
}
