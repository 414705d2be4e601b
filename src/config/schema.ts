import { z } from "zod";
import { usageError } from "../errors.ts";
import { duration, positiveDuration } from "./duration.ts";
import { extendedRules } from "./extends.ts";
import type { AfterDelete, BeforeDelete, OnFinished } from "./hooks.ts";
import { policy, policyName } from "./policy.ts";
import { throttle } from "./throttle.ts";
import { assignments, callback, columns, count, link, section, text } from "./values.ts";

const parent = section({
  where: text.optional().describe("A guard: SQL that must hold for the row in every batch."),
  delay: duration.optional().describe("A grace period between a request and its drain, such as 7 days."),
  archive: positiveDuration
    .optional()
    .describe("Keep what a drain deletes for this long, so that restore can undo it."),
  tombstone: assignments.optional().describe("Keep the row itself, and set these columns: SQL by column."),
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
  set: assignments.optional().describe("Columns to set in the same UPDATE: SQL by column."),
});

const http = section({
  host: text.default("127.0.0.1").describe("The address to listen on."),
  port: z.int().min(0).max(65_535).default(9464).describe("The port; 0 picks a free one."),
  token: text.optional().describe("The bearer token for /v1, which needs one off loopback."),
});

const heldRows = section({
  table: text.describe("The table, named as in SQL."),
  where: text.describe("SQL that picks the rows that may not go, such as legal_hold."),
});

/** The lists that a file in `extends` may have too. */
const lists = {
  extends: z
    .array(z.union([z.custom<object>((value) => typeof value === "object" && value !== null), text]))
    .default([])
    .describe("Files whose lists are added, such as ./pg-drain.rules.json; in the library, objects."),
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
  protect: z
    .array(z.union([columns, heldRows]))
    .default([])
    .describe("Foreign keys and links that block a delete on purpose, and rows that may not go in any way."),
  ignore: z
    .array(columns)
    .default([])
    .describe("Columns that are no reference, or whose rows stay on purpose; * stands for any table or column."),
  export: section({
    omit: z.array(text).default([]).describe("Columns that export leaves out, as table.column or table.*."),
  })
    .prefault({})
    .describe("What the command export writes."),
};

const rulesFile = section({
  $schema: z.string().optional(),
  ...lists,
  untranslated: z.array(text).default([]).describe("What the application does on a delete and no rule can say."),
});

/** The descriptions end up in config.schema.json, which test/config/json-schema.test.ts keeps in step. */
export const configSchema = section({
  $schema: z.string().optional(),
  parents: z.record(text, parent).default({}).describe("The tables whose rows the queue may drain."),
  batchSize: count.max(100_000).default(25_000).describe("The most rows that one commit changes."),
  budget: budget.prefault({}).describe("The size of one slice, after which other work gets a turn."),
  concurrency: count.max(64).default(4).describe("The slices that one worker runs at once."),
  connections: count.max(16).default(1).describe("The connections that one slice deletes on."),
  readAhead: z
    .int()
    .min(0)
    .max(32)
    .default(4)
    .describe("The most connections in a process that read cold data ahead; 0 is off."),
  fastCascade: z.boolean().default(false).describe("Cascade set by set, with the server's foreign key triggers off."),
  throttle: throttle.prefault({}).describe("When to slow down or wait."),
  ...lists,
  hooks: z.record(text, hook).default({}).describe("Functions to call with a table's deleted rows (.ts or .mjs)."),
  onFinished: callback<OnFinished>().optional().describe("A function to call when a drain ends (.ts or .mjs)."),
  password: callback<() => string | Promise<string>>()
    .optional()
    .describe("A function that gives the password for each new connection of the command (.ts or .mjs)."),
  retention: z.record(policyName, policy).default({}).describe("Retention policies, by name."),
  keepRecords: positiveDuration.prefault("30 days").describe("How long finished drains and runs stay on record."),
  http: http.prefault({}).describe("Where a worker serves /metrics, the health checks and /v1."),
});

/** A configuration as a user writes it. */
export type ConfigInput = z.input<typeof configSchema>;
/** What one file or object in `extends` says. */
export type RulesFile = z.output<typeof rulesFile> & { readonly source: string };
/** A checked configuration: defaults filled in, durations in milliseconds. */
export type Config = Omit<z.output<typeof configSchema>, "extends"> & {
  /** The strongest first. Only the catalog can tell which of their entries name one column, so `resolveRules` merges those. */
  extends: RulesFile[];
};
export type Policy = Config["retention"][string];
export type Link = Config["links"][number];

export function defineConfig(config: ConfigInput): ConfigInput {
  return config;
}

/** `source` names the file or argument in the error. */
export function parseConfig(input: unknown, source = "the configuration"): Config {
  const config = check(configSchema, input, source);
  const files = extendedRules(config.extends, source, (content, name) => check(rulesFile, content, name));
  const all = [config, ...files];
  return {
    ...config,
    extends: files,
    allowTriggers: all.flatMap(({ allowTriggers }) => allowTriggers),
    protect: [...config.protect, ...files.flatMap(({ protect }) => protect.filter(isHeldRows))],
    export: { omit: all.flatMap((each) => each.export.omit) },
  };
}

/** Tells the form of `protect` that names rows from the one that names a reference. */
function isHeldRows(entry: Config["protect"][number]): entry is z.output<typeof heldRows> {
  return typeof entry !== "string" && !Array.isArray(entry);
}

function check<Schema extends z.ZodType>(schema: Schema, input: unknown, source: string): z.output<Schema> {
  const parsed = schema.safeParse(input);
  if (parsed.success) return parsed.data;
  throw usageError("invalid_config", `Cannot use ${source}: ${parsed.error.issues.map(describeIssue).join("; ")}`);
}

function describeIssue(issue: z.core.$ZodIssue): string {
  const inner = issue.code === "invalid_union" ? issue.errors.at(-1) : issue.code === "invalid_key" ? issue.issues : [];
  return [z.core.toDotPath(issue.path), (inner?.[0] ?? issue).message].filter(Boolean).join(": ");
}
