import { sqlState } from "../db/errors.ts";
import type { RateLedger } from "../throttle/rate.ts";
import { type SQL, sql } from "./drizzle.ts";
import { throttle } from "./fleet-schema.ts";
import type { Store } from "./store.ts";

export interface LiveRate {
  readonly rowsPerSecond: number;
  readonly setAt: Date;
  readonly setBy: string;
}

export async function liveRate(store: Store): Promise<LiveRate | undefined> {
  const { rowsPerSecond, setAt, setBy } = throttle;
  return (await store.select({ rowsPerSecond, setAt, setBy }).from(throttle))[0];
}

/** A debt from the earlier rate is dropped, so that a higher one takes hold at once. */
export async function setLiveRate(store: Store, rowsPerSecond: number): Promise<void> {
  const set = { rowsPerSecond, paidAt: sql`DEFAULT`, setAt: sql`DEFAULT`, setBy: sql`DEFAULT` };
  await store.insert(throttle).values({ rowsPerSecond }).onConflictDoUpdate({ target: throttle.isOnlyRow, set });
}

export async function resetLiveRate(store: Store): Promise<void> {
  await store.delete(throttle);
}

type Reading = Record<"rowsPerSecond" | "owedMs" | "retentionLeadMs", number>;
const READING = sql`rows_per_second AS "rowsPerSecond", 1000 * extract(epoch FROM paid_at - clock_timestamp())::float8 AS "owedMs",
  1000 * coalesce((to_jsonb(throttle) ->> 'retention_lead')::float8, 0) AS "retentionLeadMs"`;

const charge = (set: SQL): SQL => sql`UPDATE pgdrain.throttle SET ${set} RETURNING ${READING}`;

/** Goes by the server's clock alone, so that the processes' own may differ. */
export function rateLedger(store: Store): RateLedger {
  const read = async (query: SQL): Promise<Reading | undefined> => (await store.execute<Reading>(query)).rows[0];
  return async ({ drains, retention }, elapsedMs) => {
    const startedAt = sql`clock_timestamp() - make_interval(secs => ${elapsedMs / 1000})`;
    const owed = sql`greatest(0, extract(epoch FROM paid_at - (${startedAt})))`;
    const paid = sql`paid_at = greatest(paid_at, ${startedAt}) + make_interval(secs => ${drains + retention} / rows_per_second)`;
    const lead = sql`retention_lead = greatest(-${owed}, least(${owed}, retention_lead)) + ${retention - drains} / rows_per_second`;

    const query = drains + retention > 0 ? charge(sql`${paid}, ${lead}`) : sql`SELECT ${READING} FROM pgdrain.throttle`;
    // Foreground work does not wait for `migrate`. The table of 0.2 has no lead, and 0.1 has no such table.
    const found = await read(query).catch((error) => {
      if (sqlState(error) === "42703") return read(charge(paid));
      return sqlState(error) === "42P01" ? undefined : Promise.reject(error);
    });
    return found && { ...found, paidAt: performance.now() + found.owedMs };
  };
}
