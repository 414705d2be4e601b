import { CronExpressionParser } from "cron-parser";
import { z } from "zod";
import { suggestion, usageError } from "../errors.ts";
import { duration, positiveDuration } from "./duration.ts";
import type { AfterDelete, BeforeDelete, OnFinished } from "./hooks.ts";

/** An object that rejects unknown keys, and suggests the nearest known one. */
function section<Shape extends z.ZodRawShape>(shape: Shape): z.ZodObject<Shape, z.core.$strict> {
  const known = Object.keys(shape);
  const describe = (key: string): string =>
    `Unknown key "${key}".${suggestion(key, known) || ` The keys here are ${known.join(", ")}.`}`;
  return z.strictObject(shape, {
    error: (issue) => (issue.code === "unrecognized_keys" ? issue.keys.map(describe).join(" ") : undefined),
  });
}

function callback<Callback>(): z.ZodCustom<Callback, Callback> {
  return z.custom<Callback>((value) => typeof value === "function", "Must be a function, in a .ts or .mjs file");
}

function succeeds(attempt: () => unknown): boolean {
  try {
    attempt();
    return true;
  } catch {
    return false;
  }
}

const text = z
  .string()
  .trim()
  .min(1, "Must not be empty")
  .refine((value) => !value.includes("\0"), "Must not hold a NUL character");
const count = z.int().positive();
const columns = z.union([text, z.array(text).min(1)]);
const clockTime = z.string().regex(/^([01]?\d|2[0-3]):[0-5]\d$/, 'Write a time of day such as "22:00"');

// PostgreSQL and JavaScript read offsets such as +02:00, and abbreviations such as BST, in different ways.
const timeZone = text.refine(
  (zone) => /^(UTC$|GMT$|[a-z]+\/)/i.test(zone) && succeeds(() => new Intl.DateTimeFormat("en", { timeZone: zone })),
  'Not a time zone. Write "UTC" or a full name such as "Europe/Berlin", and no abbreviation',
);

const cron = text.refine(
  (line) => line.split(/\s+/).length === 5 && succeeds(() => CronExpressionParser.parse(line).next()),
  'Not a cron line. Write five fields for a date that exists, such as "0 3 * * *" for 03:00 every day',
);

const link = {
  from: columns.describe("The referring column, as table.column; an array for a composite key."),
  to: columns.describe("The column that it refers to."),
  where: text.optional().describe("SQL that picks the referring rows, such as owner_type = 'Issue'."),
};

const timeColumn = {
  column: text.describe("The column that holds a row's time."),
  columnUnit: z
    .preprocess((unit: string) => String(unit).toLowerCase(), z.enum(["seconds", "milliseconds"]))
    .optional()
    .describe("Required for a number column: its unit since 1970."),
  columnZone: timeZone.optional().describe("Required for a timestamp or date column: the zone it was written in."),
};

const policy = section({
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

const policyName = z
  .string()
  .regex(/^\w[\w.-]*$/, "A policy's name starts with a letter or digit, and holds only those and _ . -");

const parent = section({
  where: text.optional().describe("A guard: SQL that must hold for the row in every batch."),
  delay: duration.optional().describe("A grace period between a request and its drain, such as 7 days."),
});

const budget = section({
  rows: count.default(100_000).describe("The rows after which a slice ends."),
  time: positiveDuration.prefault("30s").describe("The time after which a slice ends."),
});

const throttle = section({
  replicaLag: z
    .union([z.literal(false), positiveDuration])
    .prefault("10s")
    .describe("Wait while a standby lags by more than this; false turns that off."),
  ignoreReplicas: z.array(text).default([]).describe("Standbys whose lag does not count, by application_name."),
  logicalReplicas: z
    .boolean()
    .default(false)
    .describe("Count logical subscribers and change capture toward replicaLag."),
  rowsPerSecond: z.number().positive().optional().describe("The most rows that one process changes in a second."),
  window: section({ from: clockTime, to: clockTime, timezone: timeZone.default("UTC") })
    .refine(({ from, to }) => from.padStart(5, "0") !== to.padStart(5, "0"), "from and to must differ")
    .optional()
    .describe("The time of day in which to work, such as from 22:00 to 06:00."),
});

/** Well within what a timer can hold, and what pg-boss allows a job. */
const LONGEST_HOOK_MS = 12 * 3_600_000;

const hook = section({
  columns: z.array(text).min(1).optional().describe("The columns that the hooks get; the table's key unless given."),
  beforeDelete: callback<BeforeDelete>().optional().describe("Runs inside the batch's transaction."),
  afterDelete: callback<AfterDelete>().optional().describe("Runs after the commit, at least once."),
  timeout: positiveDuration
    .refine((milliseconds) => milliseconds <= LONGEST_HOOK_MS, "Must be 12 hours at most")
    .optional()
    .describe("How long one call may take."),
});

const http = section({
  host: text.default("127.0.0.1").describe("The address to listen on."),
  port: z.int().min(0).max(65_535).default(9464).describe("The port; 0 picks a free one."),
  token: text.optional().describe("The bearer token for /v1, which needs one off loopback."),
});

/** The descriptions end up in config.schema.json, which test/config/json-schema.test.ts keeps in step. */
export const configSchema = section({
  $schema: z.string().optional(),
  parents: z.record(text, parent).default({}).describe("The tables whose rows the queue may drain."),
  batchSize: count.max(100_000).default(10_000).describe("The most rows that one commit changes."),
  budget: budget.prefault({}).describe("The size of one slice, after which other work gets a turn."),
  concurrency: count.max(64).default(4).describe("The slices that one worker runs at once."),
  connections: count.max(16).default(1).describe("The connections that one slice deletes on."),
  fastCascade: z.boolean().default(false).describe("Cascade set by set, with the server's foreign key triggers off."),
  throttle: throttle.prefault({}).describe("When to slow down or wait."),
  allowTriggers: z.array(text).default([]).describe("DELETE triggers that may fire in batches, as table.trigger."),
  follow: z.array(columns).default([]).describe("Foreign keys to treat as CASCADE, as table.column."),
  links: z.array(section(link)).default([]).describe("References that have no foreign key."),
  hooks: z.record(text, hook).default({}).describe("Functions to call with a table's deleted rows (.ts or .mjs)."),
  onFinished: callback<OnFinished>().optional().describe("A function to call when a drain ends (.ts or .mjs)."),
  retention: z.record(policyName, policy).default({}).describe("Retention policies, by name."),
  keepRecords: positiveDuration.prefault("30 days").describe("How long finished drains and runs stay on record."),
  http: http.prefault({}).describe("Where a worker serves /metrics, the health checks and /v1."),
});

/** A configuration as a user writes it. */
export type ConfigInput = z.input<typeof configSchema>;
/** A checked configuration: defaults filled in, durations in milliseconds. */
export type Config = z.output<typeof configSchema>;
export type Policy = Config["retention"][string];
export type Link = Config["links"][number];

export function defineConfig(config: ConfigInput): ConfigInput {
  return config;
}

/** `source` names the file or argument in the error. */
export function parseConfig(input: unknown, source = "the configuration"): Config {
  const parsed = configSchema.safeParse(input);
  if (parsed.success) return parsed.data;
  throw usageError("invalid_config", `Cannot use ${source}: ${parsed.error.issues.map(describeIssue).join("; ")}`);
}

function describeIssue(issue: z.core.$ZodIssue): string {
  const inner = issue.code === "invalid_union" ? issue.errors.at(-1) : issue.code === "invalid_key" ? issue.issues : [];
  return [z.core.toDotPath(issue.path), (inner?.[0] ?? issue).message].filter(Boolean).join(": ");
}
