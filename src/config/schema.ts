import { z } from "zod";
import { usageError } from "../errors.ts";
import { duration, positiveDuration } from "./duration.ts";
import type { AfterDelete, BeforeDelete, OnFinished } from "./hooks.ts";
import { policy, policyName } from "./policy.ts";
import { throttle } from "./throttle.ts";
import { callback, columns, count, link, section, text } from "./values.ts";

const parent = section({
  where: text.optional().describe("A guard: SQL that must hold for the row in every batch."),
  delay: duration.optional().describe("A grace period between a request and its drain, such as 7 days."),
  archive: positiveDuration
    .optional()
    .describe("Keep what a drain deletes for this long, so that restore can undo it."),
});

const budget = section({
  rows: count.default(250_000).describe("The rows after which a slice ends."),
  time: positiveDuration.prefault("30s").describe("The time after which a slice ends."),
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

const keyValue = z.union([
  z.int(),
  z.string().refine((value) => !value.includes("\0"), "Must not hold a NUL character"),
]);

const handOver = section({
  from: columns.describe("The foreign key or link, as table.column; an array for a composite key."),
  value: z
    .union([z.array(keyValue).min(1), keyValue])
    .optional()
    .describe("The key of the row that takes over its rows; NULL unless given."),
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
  batchSize: count.max(100_000).default(25_000).describe("The most rows that one commit changes."),
  budget: budget.prefault({}).describe("The size of one slice, after which other work gets a turn."),
  concurrency: count.max(64).default(4).describe("The slices that one worker runs at once."),
  connections: count.max(16).default(1).describe("The connections that one slice deletes on."),
  fastCascade: z.boolean().default(false).describe("Cascade set by set, with the server's foreign key triggers off."),
  throttle: throttle.prefault({}).describe("When to slow down or wait."),
  allowTriggers: z.array(text).default([]).describe("DELETE triggers that may fire in batches, as table.trigger."),
  follow: z.array(columns).default([]).describe("Foreign keys to treat as CASCADE, as table.column."),
  detach: z
    .array(z.union([columns, handOver]))
    .default([])
    .describe("Foreign keys and links whose rows stay: set to NULL, or handed to a placeholder."),
  links: z
    .array(section(link))
    .default([])
    .describe("References that have no foreign key; *.column stands for every table."),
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
