import type { HookRow } from "../config/hooks.ts";
import type { SavedState } from "../drain/types.ts";
import type { Finding } from "../errors.ts";
import type { Phase, PhaseResult, Run, Task } from "../retention/types.ts";
import {
  bigint,
  boolean,
  check,
  doublePrecision,
  index,
  integer,
  interval,
  jsonb,
  pgSchema,
  primaryKey,
  sql,
  text,
  timestamp,
  uniqueIndex,
} from "./drizzle.ts";
import {
  DRAIN_STATUSES,
  type DrainStatus,
  type ForegroundProcess,
  type StoredError,
  type StoredWait,
} from "./types.ts";

export { DRAIN_STATUSES, type DrainStatus, type StoredError, type StoredWait };

export const pgdrain = pgSchema("pgdrain");

/** What the request for a bulk job found. */
export interface BulkRequest {
  /** Those of the key, in the order of each key's values. */
  readonly columns: readonly string[];
  readonly matchedRows: number;
  readonly missingKeys: number;
  /** The condition that chose the rows, which each must still meet. It may quote a value, so no view has it. */
  readonly where?: string;
  /** The rows that no longer met it. */
  readonly unmatchedRows?: number;
}

// These are functions because each table needs column builders of its own; their types are drizzle's to infer.
const time = (name: string) => timestamp(name, { withTimezone: true });
const tally = (name: string) => jsonb(name).$type<Record<string, number>>().notNull().default({});

/** What makes a row a piece of work for the queue. */
const work = () => ({
  id: bigint("id", { mode: "bigint" }).primaryKey().generatedAlwaysAsIdentity(),
  /** It needs no new pg-boss job: one is believed to exist, or it runs in the foreground. */
  dispatched: boolean("dispatched").notNull().default(false),
  /** Rises with each slice. A worker may write only under the number that it claimed. */
  attempt: integer("attempt").notNull().default(0),
  batches: integer("batches").notNull().default(0),
  /** Failed slices since the last committed batch. */
  failures: integer("failures").notNull().default(0),
  state: jsonb("state").$type<SavedState>(),
  waiting: jsonb("waiting").$type<StoredWait>(),
});

/** What a drain or a run has come to. */
const outcome = () => ({
  status: text("status").$type<DrainStatus>().notNull().default("queued"),
  /** The rows that a bulk job or a run has had to leave, by cause. */
  skippedByKey: tally("skipped_by_key"),
  deletedByTable: tally("deleted_by_table"),
  updatedByTable: tally("updated_by_table"),
  partialRows: jsonb("partial_rows").$type<string[]>().notNull().default([]),
  error: jsonb("error").$type<StoredError>(),
  /** The rows given to hooks that have returned, by `beforeDelete <table>`, `afterDelete <table>` and `onFinished`. */
  hookRows: tally("hook_rows"),
  /** null in the queue. */
  foreground: jsonb("foreground").$type<ForegroundProcess>(),
  /** The lease of that process. */
  aliveUntil: time("alive_until"),
  requestedBy: text("requested_by").notNull(),
  requestedAt: time("requested_at").notNull().defaultNow(),
  startedAt: time("started_at"),
  progressAt: time("progress_at"),
  finishedAt: time("finished_at"),
  /** The later record that has finished its job. */
  supersededBy: bigint("superseded_by", { mode: "bigint" }),
});

export const drains = pgdrain.table(
  "drains",
  {
    ...work(),
    /** As SQL, with its schema. */
    table: text("parent_table").notNull(),
    /** By column, each value in its canonical text. null for a bulk job, whose keys are in `drain_keys`. */
    key: jsonb("parent_key").$type<Record<string, string>>(),
    bulk: jsonb("bulk").$type<BulkRequest>(),
    /** In the foreground: what else than its table and key a repeat of it has in common with it. */
    request: jsonb("request").$type<{ keepParent?: boolean; choice?: string }>(),
    /** The heavy row that a bulk job has in hand, once that has lost rows. */
    halfEmptied: text("half_emptied"),
    slices: integer("slices").notNull().default(0),
    /** The request's own grace period. The configured one applies if it is longer. */
    delay: interval("delay"),
    /** null until a worker has applied its `parents`. */
    dueAt: time("due_at"),
    /** As in `pauses`, while its status is `paused`. */
    pauseReason: text("pause_reason"),
    pausedUntil: time("paused_until"),
    /** The row was seen, so its absence means that something else has deleted it, and not a mistyped key. */
    mayBeGone: boolean("may_be_gone").notNull().default(false),
    /** Any row with its key is a new one. Without a `state`, the row was missing before the drain began. */
    isParentGone: boolean("is_parent_gone").notNull().default(false),
    /** It stopped with the parent in place, after rows below it had gone. */
    isHalfDone: boolean("is_half_done").notNull().default(false),
    /** Its end has been handed to the onFinished hook, or there was none. */
    announced: boolean("announced").notNull().default(false),
    ...outcome(),
  },
  (table) => [
    check("drains_status", sql.raw(`status IN (${DRAIN_STATUSES.map((status) => `'${status}'`).join(", ")})`)),
    uniqueIndex("drains_one_unfinished")
      .on(table.table, table.key)
      .where(sql`finished_at IS NULL AND NOT is_parent_gone AND foreground IS NULL`),
    index("drains_by_status").on(table.status, table.id),
    index("drains_to_dispatch").on(table.dueAt, table.id).where(sql`finished_at IS NULL AND NOT dispatched`),
    index("drains_to_announce").on(table.id).where(sql`finished_at IS NOT NULL AND NOT announced`),
    // Statistics from a quiet hour say that no drain is unfinished. With those in it, this would serve every lookup of one.
    index("drains_by_end").on(table.finishedAt).where(sql`finished_at IS NOT NULL`),
    index("drains_superseded").on(table.supersededBy).where(sql`superseded_by IS NOT NULL`),
    index("drains_partial").on(table.id).where(sql`is_half_done OR partial_rows <> '[]'`),
  ],
);

/** The keys of a bulk job's rows, some thousands a record. */
export const drainKeys = pgdrain.table(
  "drain_keys",
  {
    drainId: bigint("drain_id", { mode: "bigint" })
      .notNull()
      .references(() => drains.id, { onDelete: "cascade" }),
    /** The position of the first of `keys` in the job, from 0. */
    first: integer("first").notNull(),
    keys: jsonb("keys").$type<string[][]>().notNull(),
  },
  (table) => [primaryKey({ columns: [table.drainId, table.first] })],
);

/** The versions of its rows that a request may take, where their key can pass to another row. Only SQL functions use it. */
export const rowVersions = pgdrain.table(
  "row_versions",
  {
    drainId: bigint("drain_id", { mode: "bigint" })
      .notNull()
      .references(() => drains.id, { onDelete: "cascade" }),
    andOlder: boolean("and_older").notNull(),
    /** An xmin. */
    writer: bigint("writer", { mode: "bigint" }).notNull(),
  },
  (table) => [primaryKey({ columns: [table.drainId, table.andOlder, table.writer] })],
);

/** One run of a retention policy. Its counts are those of the current phase; `history` holds the earlier ones. */
export const runs = pgdrain.table(
  "runs",
  {
    ...work(),
    policy: text("policy").notNull(),
    /** A digest of what the policy selected when the run was requested. A worker runs no other. */
    definition: text("definition").notNull(),
    /** If the policy names its table without a schema: that name, and where it was found. Each schema has its own runs. */
    bareTable: text("bare_table"),
    tableSchema: text("table_schema").notNull().default(""),
    frozen: jsonb("frozen").$type<Run>(),
    phase: jsonb("phase").$type<Phase>(),
    history: jsonb("history").$type<PhaseResult[]>().notNull().default([]),
    findings: jsonb("findings").$type<Finding[]>().notNull().default([]),
    overdueSeconds: doublePrecision("overdue_seconds"),
    ...outcome(),
  },
  (table) => [
    uniqueIndex("runs_one_in_queue")
      .on(table.policy, table.tableSchema)
      .where(sql`finished_at IS NULL AND foreground IS NULL`),
    uniqueIndex("runs_one_running").on(table.policy, table.tableSchema).where(sql`status = 'running'`),
    index("runs_by_policy").on(table.policy, table.id),
    index("runs_by_policy_and_end").on(table.policy, table.finishedAt, table.id),
    index("runs_by_end").on(table.finishedAt),
  ],
);

/** The unfinished ranges and VACUUMs of a run's current phase. */
export const tasks = pgdrain.table(
  "tasks",
  {
    ...work(),
    runId: bigint("run_id", { mode: "bigint" })
      .notNull()
      .references(() => runs.id, { onDelete: "cascade" }),
    task: jsonb("task").$type<Task>().notNull(),
  },
  (table) => [index("tasks_by_run").on(table.runId)],
);

/** Calls that a hook is owed. A row is written in the batch that deletes, and goes once the hook has returned. */
export const deliveries = pgdrain.table(
  "deliveries",
  {
    ...work(),
    /** The table's name in `hooks`; null for onFinished. */
    hook: text("hook"),
    rows: jsonb("rows").$type<HookRow[]>().notNull().default([]),
    drainId: bigint("drain_id", { mode: "bigint" }),
    runId: bigint("run_id", { mode: "bigint" }),
    createdAt: time("created_at").notNull().defaultNow(),
    dueAt: time("due_at").notNull().defaultNow(),
  },
  (table) => [index("deliveries_by_drain").on(table.drainId), index("deliveries_by_run").on(table.runId)],
);

/** What is paused: a policy by its name, or everything as `*`. */
export const pauses = pgdrain.table("pauses", {
  scope: text("scope").primaryKey(),
  pausedAt: time("paused_at").notNull().defaultNow(),
  reason: text("reason"),
  /** null if it lasts until it is lifted. */
  until: time("until"),
});

/** One row. The secret signs page tokens, so that any worker can tell ours from forged ones. */
export const installation = pgdrain.table("installation", { secret: text("secret").primaryKey() });

export type DrainRecord = typeof drains.$inferSelect;
export type RunRecord = typeof runs.$inferSelect;
export type TaskRecord = typeof tasks.$inferSelect;
export type Pause = typeof pauses.$inferSelect;
export type OutboxRecord = typeof deliveries.$inferSelect;
