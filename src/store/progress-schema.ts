import type { Estimate } from "../drain/forecast/estimate.ts";
import type { RateSample } from "../drain/forecast/rate.ts";
import { jsonb, text, timestamp } from "./drizzle.ts";
import { pgdrain, type StoredWait } from "./schema.ts";

const time = (name: string) => timestamp(name, { withTimezone: true }).notNull().defaultNow();

/** What a command that works in the foreground says of itself. It names no row. */
export interface ForegroundNote {
  /** null for a restore. */
  readonly table: string | null;
  readonly policy: string | null;
  /** What it restores, such as `drain 17`. */
  readonly restore: string | null;
  readonly host: string;
  readonly pid: number;
  readonly startedAt: string;
  readonly waiting: StoredWait | null;
}

/** Rates and estimates. They are kept apart from the work's own record, so that no batch waits for their writer. */
export const progress = pgdrain.table("progress", {
  /** `drain 17`, `run 3`, or `foreground` and a random id. */
  work: text("work").primaryKey(),
  sample: jsonb("sample").$type<RateSample>().notNull(),
  sampledAt: time("sampled_at"),
  estimate: jsonb("estimate").$type<Estimate>(),
  estimateDueAt: time("estimate_due_at"),
  foreground: jsonb("foreground").$type<ForegroundNote>(),
});
