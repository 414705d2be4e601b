import type { RateSample } from "../drain/forecast/rate.ts";
import { bigint, boolean, check, doublePrecision, jsonb, sql, text, timestamp } from "./drizzle.ts";
import { pgdrain } from "./schema.ts";

// What the processes of one database know of each other: their shared rate, their configurations and their progress.

const time = (name: string) => timestamp(name, { withTimezone: true }).notNull().defaultNow();

/** One row while `pg-drain throttle` has set a rate. */
export const throttle = pgdrain.table(
  "throttle",
  {
    isOnlyRow: boolean("is_only_row").primaryKey().default(true),
    rowsPerSecond: doublePrecision("rows_per_second").notNull(),
    /** When the rows changed so far, by all processes, will be paid for. */
    paidAt: time("paid_at"),
    /** By how many seconds retention's part of that debt exceeded the rest, at the last charge. */
    retentionLead: doublePrecision("retention_lead").notNull().default(0),
    setAt: time("set_at"),
    setBy: text("set_by").notNull().default(sql`session_user`),
  },
  () => [check("throttle_one_rate", sql`is_only_row AND rows_per_second > 0`)],
);

export interface KnownPolicy {
  readonly definition: string;
  /** As in `runs`. Earlier releases stored neither. */
  readonly bareTable: string | null;
  readonly tableSchema: string;
  readonly schedule?: string;
  readonly timezone?: string;
}

/** Each worker's configuration, as far as the others must know it. A later start has a higher id. */
export const workers = pgdrain.table("workers", {
  id: bigint("id", { mode: "bigint" }).primaryKey().generatedByDefaultAsIdentity(),
  /** As in `drains.parent_table`. */
  parents: jsonb("parents").$type<string[]>().notNull(),
  policies: jsonb("policies").$type<Record<string, KnownPolicy>>().notNull(),
  startedAt: time("started_at"),
  aliveUntil: time("alive_until"),
});

/** Rates and estimates. They are kept apart from the work's own record, so that no batch waits for their writer. */
export const progress = pgdrain.table("progress", {
  /** `drain 17` or `run 3`. */
  work: text("work").primaryKey(),
  sample: jsonb("sample").$type<RateSample>().notNull(),
  sampledAt: time("sampled_at"),
  estimate: jsonb("estimate").$type<{ rows: number }>(),
  estimateDueAt: time("estimate_due_at"),
});
