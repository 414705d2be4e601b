import type { RateSample } from "../drain/forecast/rate.ts";
import { jsonb, text, timestamp } from "./drizzle.ts";
import { pgdrain } from "./schema.ts";

const time = (name: string) => timestamp(name, { withTimezone: true }).notNull().defaultNow();

/** Rates and estimates. They are kept apart from the work's own record, so that no batch waits for their writer. */
export const progress = pgdrain.table("progress", {
  /** `drain 17` or `run 3`. */
  work: text("work").primaryKey(),
  sample: jsonb("sample").$type<RateSample>().notNull(),
  sampledAt: time("sampled_at"),
  estimate: jsonb("estimate").$type<{ rows: number }>(),
  estimateDueAt: time("estimate_due_at"),
});
