import type { RateLedger, RateReading } from "../throttle/shared-rate.ts";
import { sql } from "./drizzle.ts";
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

const READING = sql`rows_per_second::text AS rate, extract(epoch FROM set_at)::text AS version,
  (1000 * extract(epoch FROM paid_at - clock_timestamp()))::text AS owed`;

/** Goes by the server's clock alone, so that the processes' own may differ. */
export function rateLedger(store: Store): RateLedger {
  return async (rows, elapsedMs): Promise<RateReading | undefined> => {
    const charge = sql`
      UPDATE pgdrain.throttle
      SET paid_at = greatest(paid_at, clock_timestamp() - make_interval(secs => ${elapsedMs / 1000}))
                    + make_interval(secs => ${rows} / rows_per_second)
      RETURNING ${READING}`;
    const query = rows > 0 ? charge : sql`SELECT ${READING} FROM pgdrain.throttle`;
    const [found] = (await store.execute<Record<"rate" | "version" | "owed", string>>(query)).rows;
    return found && { rowsPerSecond: Number(found.rate), version: found.version, owedMs: Number(found.owed) };
  };
}
