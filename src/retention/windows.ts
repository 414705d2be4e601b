import { z } from "zod";
import { fromPhysical } from "../catalog/expressions.ts";
import type { Table } from "../catalog/types.ts";
import type { Database } from "../db/database.ts";
import { exactText } from "../db/exact-text.ts";
import { condition, raw, type Sql, sql } from "../db/sql.ts";
import { LONG_READ_LIMITS } from "../db/transaction.ts";
import type { RowRange, RowRanges } from "../drain/sweep/ranges.ts";
import { accessByTime } from "./access.ts";
import { type Expiry, isCandidate } from "./policy.ts";

export const windowStateSchema = z.object({
  /** Every row up to this time, and all its ties, has been offered. */
  passed: z.string().optional(),
  /** The far end of the window in hand; null if it runs to the end of the range. */
  end: z.string().nullable().optional(),
  isDone: z.boolean().optional(),
});
export type WindowState = z.infer<typeof windowStateSchema>;

export interface Range {
  readonly expiry: Expiry;
  readonly physical: Table;
  readonly cutoff: string;
  readonly after?: string;
  readonly upTo?: string;
  readonly newestFirst?: boolean;
}

/** Smaller chunks share a window, and take its rows by ctid. */
const FEWEST_WINDOW_ROWS = 1_000;

/**
 * Cuts a range of time into windows of a bounded number of rows, spared ones included, each starting where the last
 * one ended. Ties stay in one window, however many they are. Moves `state` on in place.
 */
export function windows(db: Database, range: Range, state: WindowState): RowRanges {
  const { expiry, physical, cutoff, after, upTo, newestFirst } = range;
  const { time } = expiry;
  if (!time) throw new Error(`${expiry.setting} has no time, so its rows must be listed.`);

  /** Only the nearest bound on each side, since for one at the index's end the planner reads past every dead row there. */
  const bounds = (end: string | null): Sql => {
    const bound = (operator: string, value: string | null | undefined): Sql | undefined =>
      typeof value === "string" ? sql`${raw(operator)} ${value}::${raw(time.type)}` : undefined;
    const { passed } = state;
    const lower = (newestFirst ? bound(">=", end) : bound(">", passed)) ?? bound(">", after) ?? sql`>= ${time.first}`;
    const upper =
      (newestFirst ? bound("<", passed) : bound("<=", end)) ?? bound("<=", upTo) ?? sql`< ${time.valueAt(cutoff)}`;
    return sql`${time.value} ${lower} AND ${time.value} ${upper}`;
  };

  /** Ends before the time of the first row too many. If all before it tie with that row, the number of rows is unknown. */
  const findEnd = async (filter: Sql, most: number): Promise<[end: string | null, rows: number | undefined]> => {
    const [onward, back, before] = (newestFirst ? ["DESC", "ASC", ">"] : ["ASC", "DESC", "<"]).map(raw);
    const times = sql`SELECT ${time.value} FROM ${fromPhysical(physical, expiry.source)} WHERE ${bounds(null)} AND ${filter}`;
    const query = sql`
      SELECT ${raw(exactText("coalesce(pgdrain_last, pgdrain_next)"))}, CASE
        WHEN pgdrain_next IS NULL THEN (SELECT count(*) FROM (${times} ORDER BY 1 ${onward}) rest)
        WHEN pgdrain_last IS NOT NULL THEN ${most} END
      FROM (SELECT (${times} ORDER BY 1 ${onward} OFFSET ${most} LIMIT 1) OFFSET 0) next (pgdrain_next), LATERAL (
        SELECT (${times} AND ${time.value} ${before} pgdrain_next ORDER BY 1 ${back} LIMIT 1) OFFSET 0) last (pgdrain_last)`;
    const statements = [raw("SET LOCAL enable_sort = off"), query];
    const results = await db.read((tx) => tx.all(statements, true), undefined, LONG_READ_LIMITS);
    const [end = null, rows] = results.at(-1)?.rows[0] ?? [];
    return [end, rows ? Number(rows) : undefined];
  };

  return {
    physical,
    // An index answers a window's bounds, where a guard would work out the expression again, twice for each row.
    includes: time.column ? undefined : isCandidate(expiry, cutoff),
    async range(chunkRows): Promise<RowRange | undefined> {
      if (state.isDone) return undefined;
      const access = await db.read((tx) => accessByTime(tx, expiry, time, physical));
      let rows: number | undefined;
      if (state.end === undefined) {
        // Within a window the order is physical, so going newest first takes a window for each chunk.
        const most = newestFirst ? chunkRows : Math.max(chunkRows, FEWEST_WINDOW_ROWS);
        [state.end, rows] = access?.isOrdered ? await findEnd(access.filter, most) : [null, undefined];
      }
      // An expression can fail on the rows that the filter leaves out.
      const filter = access?.filter ?? condition(time.column ? undefined : expiry.where);
      return { where: sql`${filter} AND ${bounds(state.end)}`, hasIndex: access !== undefined, rows };
    },
    following: (chunkRows) => windows(db, range, behind(state)).range(chunkRows),
    nextRange(): void {
      Object.assign(state, behind(state));
    },
  };
}

function behind({ end }: WindowState): WindowState {
  return { passed: end ?? undefined, end: undefined, isDone: end === null };
}
