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

const text = z.string().trim().min(1, "Must not be empty");
const count = z.int().positive();
const columns = z.union([text, z.array(text).min(1)]);
const clockTime = z.string().regex(/^([01]?\d|2[0-3]):[0-5]\d$/, 'Write a time of day such as "22:00"');

// PostgreSQL and JavaScript read the sign of an offset such as +02:00 in opposite ways, so only names pass.
const timeZone = text.refine(
  (zone) => /^[a-z]/i.test(zone) && succeeds(() => new Intl.DateTimeFormat("en", { timeZone: zone })),
  'Not a time zone. Use a name such as "UTC" or "Europe/Berlin"',
);

const cron = text.refine(
  (line) => line.split(/\s+/).length === 5 && succeeds(() => CronExpressionParser.parse(line).next()),
  'Not a cron line. Write five fields, such as "0 3 * * *" for 03:00 every day',
);

const link = { from: columns, to: columns, where: text.optional() };

const timeColumn = {
  column: text,
  columnUnit: z
    .preprocess((unit: string) => String(unit).toLowerCase(), z.enum(["seconds", "milliseconds"]))
    .optional(),
  columnZone: timeZone.optional(),
};

const policy = section({
  table: text,
  ...timeColumn,
  olderThan: positiveDuration,
  where: text.optional(),
  schedule: cron.optional(),
  timezone: timeZone.default("UTC"),
  orphans: z.array(section({ ...link, ...timeColumn })).default([]),
  childrenFirst: z.boolean().default(false),
  vacuum: z.boolean().default(true),
  maxRows: count.optional(),
});

const policyName = z.string().regex(/^\w[\w.-]*$/, "A policy's name holds only letters, digits and _ . -");

export const configSchema = section({
  $schema: z.string().optional(),
  parents: z.record(text, section({ where: text.optional(), delay: duration.optional() })).default({}),
  batchSize: count.max(100_000).default(10_000),
  budget: section({ rows: count.default(100_000), time: positiveDuration.prefault("30s") }).prefault({}),
  concurrency: count.max(64).default(4),
  connections: count.max(16).default(1),
  throttle: section({
    replicaLag: z.union([z.literal(false), positiveDuration]).prefault("10s"),
    ignoreReplicas: z.array(text).default([]),
    rowsPerSecond: z.number().positive().optional(),
    window: section({ from: clockTime, to: clockTime, timezone: timeZone.default("UTC") })
      .refine(({ from, to }) => from.padStart(5, "0") !== to.padStart(5, "0"), "from and to must differ")
      .optional(),
  }).prefault({}),
  allowTriggers: z.array(text).default([]),
  follow: z.array(columns).default([]),
  links: z.array(section(link)).default([]),
  hooks: z
    .record(
      text,
      section({
        columns: z.array(text).min(1).optional(),
        beforeDelete: callback<BeforeDelete>().optional(),
        afterDelete: callback<AfterDelete>().optional(),
        timeout: positiveDuration.optional(),
      }),
    )
    .default({}),
  onFinished: callback<OnFinished>().optional(),
  retention: z.record(policyName, policy).default({}),
  keepRecords: positiveDuration.prefault("30 days"),
  http: section({
    host: text.default("127.0.0.1"),
    port: z.int().min(0).max(65_535).default(9464),
    token: text.optional(),
  }).prefault({}),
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
