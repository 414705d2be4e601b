import { z } from "zod";
import { duration, positiveDuration } from "./duration.ts";
import { assignments, count, cron, link, section, text, timeZone } from "./values.ts";

const timeColumn = {
  column: text.describe("The column that holds a row's time."),
  columnUnit: z
    .preprocess(
      (unit: string) => String(unit).toLowerCase(),
      z.enum(["seconds", "milliseconds", "microseconds", "nanoseconds"]),
    )
    .optional()
    .describe("Required for a number column: its unit since 1970."),
  columnZone: timeZone.optional().describe("Required for a timestamp or date column: the zone it was written in."),
};

const NO_AGE =
  'Must be longer than zero. If the column says when a row expires, write "expiresAt": "<column>" in place of column and olderThan';

const age = z.union([
  z.literal("any"),
  duration.refine((milliseconds) => milliseconds > 0, {
    message: NO_AGE,
    when: ({ issues }) => issues.length === 0,
  }),
]);

/** Each that may be NULL doubles the statement that looks for a row's group. */
const MOST_GROUP_COLUMNS = 5;

const keepNewest = section({
  rows: z.int().min(1, "Must be 1 or more").describe("How many rows each group keeps."),
  // It has no default, since a forgotten one would leave a few rows of the whole table.
  per: z
    .array(text, { error: 'Name the columns that make a group, such as ["project_id"], or [] for the whole table' })
    .max(MOST_GROUP_COLUMNS, `A group has ${MOST_GROUP_COLUMNS} columns at most`)
    .describe("The columns that make a group; [] for the whole table."),
});

// A policy's digest follows the order of these keys, and a default for a new one would change it.
const settings = section({
  table: text.describe("The table whose rows expire, named as in SQL."),
  ...timeColumn,
  column: text.optional().describe("The column that holds a row's time."),
  olderThan: age.optional().describe('The age at which a row expires, such as 7 days; or "any", with a where.'),
  keepNewest: keepNewest.optional().describe("Expire all but the newest rows of each group."),
  expiresAt: text.optional().describe("SQL for the timestamptz at which a row expires."),
  where: text.optional().describe("SQL that picks the rows to which the policy applies."),
  schedule: cron.optional().describe("A cron line of five fields. Without it the policy runs only on request."),
  timezone: timeZone.default("UTC").describe("The zone of the schedule."),
  orphans: z
    .array(section({ ...link, ...timeColumn }))
    .default([])
    .describe("Tables with no foreign key, swept for old rows whose parent has gone."),
  childrenFirst: z.boolean().default(false).describe("Sweep the children and vacuum them before the rows expire."),
  dropPartitions: z.boolean().optional().describe("Drop a partition whose whole range has expired."),
  vacuum: z.boolean().default(true).describe("Vacuum the tables that a run deletes from."),
  maxRows: count.optional().describe("The most rows that a run may take from the table, and from each in orphans."),
  archive: positiveDuration.optional().describe("Keep what a run deletes for this long, so that restore can undo it."),
  takeUnexpired: z
    .boolean()
    .optional()
    .describe("Let an expired row's cascade take rows of the same table that have not expired."),
  set: assignments.optional().describe("Update the expired rows and delete nothing: SQL by column."),
});
type Settings = z.output<typeof settings>;

/** A policy says when a row expires in exactly one way. Gives the setting that is wrong, and why. */
function complaint(given: Settings): [keyof Settings, string] | undefined {
  const { column, olderThan, keepNewest, expiresAt, where } = given;
  const beside = (way: string, others: (keyof Settings)[]): [keyof Settings, string] | undefined => {
    const other = others.find((key) => given[key] !== undefined);
    return other && [other, `Does not go with ${way}: a policy says in one way when a row expires. Remove one of them`];
  };
  const deleting = (["orphans", "dropPartitions", "childrenFirst", "takeUnexpired"] as const).find((key) =>
    key === "orphans" ? given.orphans.length > 0 : given[key],
  );
  if (given.set && deleting)
    return [deleting, "Does not go with set, which deletes nothing. Make it a policy of its own"];
  const byColumn = ["keepNewest", "column", "columnUnit", "columnZone"] as const;
  if (given.orphans.length > 0 && typeof olderThan !== "number")
    return ["orphans", 'Needs an age, so that a young orphan waits for its parent. Give olderThan, such as "7 days"'];
  if (expiresAt !== undefined) return beside("expiresAt", ["olderThan", ...byColumn]);
  if (olderThan === "any" && where === undefined)
    return ["where", 'Required with "olderThan": "any", which would otherwise empty the table'];
  if (olderThan === "any") return beside('"olderThan": "any"', [...byColumn]);
  if (olderThan === undefined && !keepNewest)
    return ["olderThan", 'Say when a row expires: give an age such as "7 days", or keepNewest, or expiresAt'];
  if (column === undefined) return ["column", "Name the column that holds a row's time"];
  if (keepNewest && given.childrenFirst)
    return ["childrenFirst", "Does not go with keepNewest, since a row could stay without its children. Remove it"];
  return undefined;
}

export const policy = settings.superRefine((given, context) => {
  const [key, message] = (context.issues.length === 0 && complaint(given)) || [];
  if (key) context.addIssue({ code: "custom", path: [key], message });
});

export const policyName = z
  .string()
  .regex(/^\w[\w.-]*$/, "A policy's name starts with a letter or digit, and holds only those and _ . -");
