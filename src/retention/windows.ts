import { z } from "zod";
import { fromPhysical } from "../catalog/expressions.ts";
import type { Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { condition, join, raw, type Sql, sql } from "../db/sql.ts";
import { LONG_READ_LIMITS } from "../db/transaction.ts";
import type { RowRange } from "../drain/sweep/ranges.ts";
import { type Access, accessByTime } from "./access.ts";
import type { Expiry } from "./policy.ts";
import type { TimeColumn } from "./time-column.ts";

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
  readonly time: TimeColumn;
  readonly physical: Table;
  readonly cutoff: string;
  readonly after?: string;
  readonly upTo?: string;
  readonly newestFirst?: boolean;
}

const WINDOW_ROWS = 10_000;

/**
 * Cuts a range of time into windows of a bounded number of rows, spared ones included, each starting where the last
 * one ended. A window takes all ties of its last time; the sweep goes through it by ctid.
 */
export class Windows {
  readonly #db: Database;
  readonly #range: Range;
  readonly #state: WindowState;
  #access: Promise<Access | undefined> | undefined;

  /** Moves `state` on in place. */
  constructor(db: Database, range: Range, state: WindowState) {
    this.#db = db;
    this.#range = range;
    this.#state = state;
  }

  async range(chunkRows: number): Promise<RowRange | undefined> {
    if (this.#state.isDone) return undefined;
    const { expiry, time, physical, newestFirst } = this.#range;
    this.#access ??= this.#db.read((tx) => accessByTime(tx, expiry, time, physical));
    const access = await this.#access;
    if (this.#state.end === undefined) {
      // Within a window the order is physical, so going newest first takes a window for each chunk.
      this.#state.end = access?.isOrdered
        ? await this.#findEnd(access.filter, newestFirst ? chunkRows : Math.max(chunkRows, WINDOW_ROWS))
        : null;
    }
    // An expression can fail on the rows that the filter leaves out.
    const filter = access?.filter ?? condition(time.column ? undefined : expiry.where);
    return { where: sql`${filter} AND ${this.#bounds(this.#state.end)}`, hasIndex: access !== undefined };
  }

  nextRange(): void {
    const { end } = this.#state;
    Object.assign(this.#state, { passed: end ?? undefined, end: undefined, isDone: end === null });
  }

  async #findEnd(filter: Sql, rows: number): Promise<string | null> {
    const { expiry, time, physical, newestFirst } = this.#range;
    const query = sql`
      SELECT to_json(pgdrain_time) #>> '{}' FROM (
        SELECT ${time.value} AS pgdrain_time FROM ${fromPhysical(physical, expiry.source)} WHERE ${this.#bounds(null)} AND ${filter}
        ORDER BY 1 ${raw(newestFirst ? "DESC" : "")} OFFSET ${rows - 1} LIMIT 1) last`;
    const read = async (tx: Connection): Promise<string | undefined> => {
      await tx.script("SET LOCAL enable_sort = off");
      return tx.value(query);
    };
    return (await this.#db.read(read, undefined, LONG_READ_LIMITS)) ?? null;
  }

  #bounds(end: string | null): Sql {
    const { time, cutoff, after, upTo, newestFirst } = this.#range;
    const limits: [string, string | null | undefined][] = [
      [">", after],
      ["<=", upTo],
      [newestFirst ? "<" : ">", this.#state.passed],
      [newestFirst ? ">=" : "<=", end],
    ];
    const terms = limits.flatMap(([operator, value]) =>
      typeof value === "string" ? [sql`${time.value} ${raw(operator)} ${value}::${raw(time.type)}`] : [],
    );
    return join([time.isBefore(cutoff), ...terms], " AND ");
  }
}
