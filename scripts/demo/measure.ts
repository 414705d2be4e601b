import { setTimeout as sleep } from "node:timers/promises";
import type { Pool } from "pg";

export interface Measured<Result> {
  readonly result: Result;
  readonly seconds: number;
  readonly longestTransaction: number;
}

const SAMPLE_MS = 10;

const OLDEST_TRANSACTION = `
  SELECT coalesce(extract(epoch FROM clock_timestamp() - min(xact_start)), 0)::float8 AS seconds FROM pg_stat_activity
  WHERE datname = current_database() AND backend_type = 'client backend' AND pid <> pg_backend_pid()`;

/** Times `work`, and asks the server meanwhile for the oldest open transaction, whoever's it is. */
export async function measure<Result>(pool: Pool, work: () => Promise<Result>): Promise<Measured<Result>> {
  let isDone = false;
  const sample = async (): Promise<number> => {
    let longest = 0;
    while (!isDone) {
      longest = Math.max(longest, (await pool.query(OLDEST_TRANSACTION)).rows[0].seconds);
      await sleep(SAMPLE_MS);
    }
    return longest;
  };
  const time = async (): Promise<{ result: Result; seconds: number }> => {
    const startedAt = performance.now();
    try {
      return { result: await work(), seconds: (performance.now() - startedAt) / 1000 };
    } finally {
      isDone = true;
    }
  };
  const [longestTransaction, timed] = await Promise.all([sample(), time()]);
  return { ...timed, longestTransaction };
}

/** A checksum of the rows of `tables`, in any order. */
export async function checksum(pool: Pool, tables: readonly string[]): Promise<string> {
  const sums = tables.map((table) => `(SELECT sum(hashtextextended(t::text, 0)) FROM ${table} t)`);
  return (await pool.query(`SELECT ROW(${sums.join(", ")})::text AS sums`)).rows[0].sums;
}
