import { z } from "zod";
import { positiveDuration } from "./duration.ts";
import { count, cron, link, section, text, timeZone } from "./values.ts";

const timeColumn = {
  column: text.describe("The column that holds a row's time."),
  columnUnit: z
    .preprocess((unit: string) => String(unit).toLowerCase(), z.enum(["seconds", "milliseconds"]))
    .optional()
    .describe("Required for a number column: its unit since 1970."),
  columnZone: timeZone.optional().describe("Required for a timestamp or date column: the zone it was written in."),
};

export const policy = section({
  table: text.describe("The table whose rows expire, named as in SQL."),
  ...timeColumn,
  olderThan: positiveDuration.describe("The age at which a row expires, such as 7 days."),
  where: text.optional().describe("SQL that picks the rows to which the policy applies."),
  schedule: cron.optional().describe("A cron line of five fields. Without it the policy runs only on request."),
  timezone: timeZone.default("UTC").describe("The zone of the schedule."),
  orphans: z
    .array(section({ ...link, ...timeColumn }))
    .default([])
    .describe("Tables with no foreign key, swept for old rows whose parent has gone."),
  childrenFirst: z.boolean().default(false).describe("Sweep the children and vacuum them before the rows expire."),
  vacuum: z.boolean().default(true).describe("Vacuum the tables that a run deletes from."),
  maxRows: count.optional().describe("The most rows that a run may take from the table, and from each in orphans."),
});

export const policyName = z
  .string()
  .regex(/^\w[\w.-]*$/, "A policy's name starts with a letter or digit, and holds only those and _ . -");
