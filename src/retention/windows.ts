import { z } from "zod";
import { fromPhysical } from "../catalog/expressions.ts";
import type { Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { condition, join, raw, type Sql, sql } from "../db/sql.ts";
import { LONG_READ_LIMITS } from "../db/transaction.ts";
import type { RowRange } from "../drain/sweep/ranges.ts";
import type { Expiry } from "./policy.ts";

export const windowStateSchema = z.object({
  /** Every row up to this time, and all its ties, has been offered. */
  passed: z.string().optional(),
  /** The far end of the window in hand; null if it runs to the end of the range. */
  end: z.string().nullable().optional(),
  isDone: z.boolean().optional(),
  /** In place of the others, for a task that has a list. */
  keysPassed: z.number().optional(),
  keysInHand: z.number().optional(),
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

const WINDOW_ROWS = 10_000;

/**
 * What a query must say to read this table in order of time from an index: nothing more, or for a partial or
 * composite index the policy's filter. undefined if no index serves.
 */
export async function orderedAccess(
  tx: Connection,
  { source, time, where }: Expiry,
  physical: Table,
): Promise<Sql | undefined> {
  await tx.script("SET LOCAL enable_sort = off");
  const column = raw(time.column.sqlName);
  for (const filter of new Set([undefined, where])) {
    const plan = await tx.value(sql`
      EXPLAIN (FORMAT JSON) SELECT ${column} FROM ${fromPhysical(physical, source)}
      WHERE ${column} IS NOT NULL AND ${condition(filter)} ORDER BY ${column} LIMIT 1`);
    if (!JSON.parse(plan as string)[0].Plan.Plans[0]["Node Type"].endsWith("Sort")) return condition(filter);
  }
  return undefined;
}

/**
 * Cuts a range of time into windows of a bounded number of rows, spared ones included, each starting where the last
 * one ended. A window takes all ties of its last time; the sweep goes through it by ctid.
 */
export class Windows {
  readonly #db: Database;
  readonly #range: Range;
  readonly #state: WindowState;
  #access: { filter: Sql | undefined } | undefined;

  /** Moves `state` on in place. */
  constructor(db: Database, range: Range, state: WindowState) {
    this.#db = db;
    this.#range = range;
    this.#state = state;
  }

  async range(chunkRows: number): Promise<RowRange | undefined> {
    if (this.#state.isDone) return undefined;
    const { expiry, physical, newestFirst } = this.#range;
    this.#access ??= { filter: await this.#db.read((tx) => orderedAccess(tx, expiry, physical)) };
    const { filter } = this.#access;
    if (this.#state.end === undefined) {
      // Within a window the order is physical, so going newest first takes a window for each chunk.
      this.#state.end = filter
        ? await this.#findEnd(filter, newestFirst ? chunkRows : Math.max(chunkRows, WINDOW_ROWS))
        : null;
    }
    return {
      where: sql`${this.#bounds(this.#state.end)} AND ${filter ?? raw("true")}`,
      hasIndex: filter !== undefined,
    };
  }

  nextRange(): void {
    const { end } = this.#state;
    Object.assign(this.#state, { passed: end ?? undefined, end: undefined, isDone: end === null });
  }

  async #findEnd(filter: Sql, rows: number): Promise<string | null> {
    const { expiry, physical, newestFirst } = this.#range;
    const column = raw(expiry.time.column.sqlName);
    const query = sql`
      SELECT to_json(${column}) #>> '{}' FROM (
        SELECT ${column} FROM ${fromPhysical(physical, expiry.source)} WHERE ${this.#bounds(null)} AND ${filter}
        ORDER BY ${column} ${raw(newestFirst ? "DESC" : "")} OFFSET ${rows - 1} LIMIT 1) last`;
    const read = async (tx: Connection): Promise<string | undefined> => {
      await tx.script("SET LOCAL enable_sort = off");
      return tx.value(query);
    };
    return (await this.#db.read(read, undefined, LONG_READ_LIMITS)) ?? null;
  }

  #bounds(end: string | null): Sql {
    const { expiry, cutoff, after, upTo, newestFirst } = this.#range;
    const { column } = expiry.time;
    const limits: [string, string | null | undefined][] = [
      [">", after],
      ["<=", upTo],
      [newestFirst ? "<" : ">", this.#state.passed],
      [newestFirst ? ">=" : "<=", end],
    ];
    const terms = limits.flatMap(([operator, value]) =>
      typeof value === "string" ? [sql`${raw(`${column.sqlName} ${operator}`)} ${value}::${raw(column.type)}`] : [],
    );
    return join([expiry.time.isBefore(cutoff), ...terms], " AND ");
  }
}
