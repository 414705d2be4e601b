import { from } from "../catalog/expressions.ts";
import type { Database } from "../db/database.ts";
import { isTimeout } from "../db/errors.ts";
import { sql } from "../db/sql.ts";
import { total } from "../drain/counts.ts";
import { type Expiry, isExpired } from "./policy.ts";
import { tallyOf } from "./tally.ts";
import type { PhaseResult, RunState } from "./types.ts";

/** How long the oldest expired row has been past the cutoff: 0 if there is none, null if that is unknown. */
export async function overdueSeconds(db: Database, expiry: Expiry, cutoff: string): Promise<number | null> {
  const { time, newest, source } = expiry;
  const rows = sql`FROM ${from(source)} WHERE ${isExpired(expiry, cutoff)}`;
  // Nothing says since when a row has matched a filter, or been surplus.
  const query =
    time && !newest
      ? sql`SELECT extract(epoch FROM ${cutoff}::timestamptz) - ${time.epochOf(sql`oldest`)}
            FROM (SELECT ${time.value} AS oldest ${rows} ORDER BY 1 LIMIT 1) found`
      : sql`SELECT NULL ${rows} LIMIT 1`;
  try {
    const seconds = await db.valueAtLength(query, { enable_seqscan: String(!time?.column || !!newest) });
    return seconds === null ? null : Math.ceil(Number(seconds ?? 0));
  } catch (error) {
    if (isTimeout(error)) return null;
    throw error;
  }
}

/** The same at the end of a run. Where no index gives the oldest row, the run knows already whether it has left any. */
export async function overdueAfter(
  db: Database,
  expiry: Expiry,
  { run, findings, hasLeftNone }: RunState,
  history: readonly PhaseResult[],
): Promise<number | null> {
  if (hasLeftNone) return 0;
  const mayHaveLeft =
    total(tallyOf(history).skippedByKey) > 0 ||
    findings.some(({ code }) => code === "list_full" || code === "rows_not_counted");
  if (expiry.newest || !expiry.time) return mayHaveLeft ? null : 0;
  if (expiry.expiresAt !== undefined && expiry.where === undefined && !mayHaveLeft) return 0;
  return overdueSeconds(db, expiry, run.cutoff);
}
