import type { Pool } from "pg";
import { BULK_METHODS } from "./bulk.ts";
import { COLD_METHODS } from "./cold.ts";
import { type Dataset, RETENTION_DAYS } from "./datasets.ts";
import { django } from "./django.ts";
import { EXPORT_METHODS } from "./export.ts";
import {
  batchedCascade,
  blockLoop,
  expireAtOnce,
  limitLoop,
  moveToTable,
  nativeCascade,
  rangeLoop,
} from "./plain-sql.ts";
import { POLICY_METHODS } from "./policies.ts";
import { archived, command, library, worker } from "./product.ts";

/** What a method knows better than the clock. */
export interface Outcome {
  readonly seconds?: number;
  readonly isFinished?: boolean;
  readonly peakMegabytes?: number;
}

/** Does its own set-up, and gives the work to time. */
export type Prepare = (pool: Pool, dataset: Omit<Dataset, "sql">) => Promise<() => Promise<Outcome | undefined>>;

export interface Method {
  readonly title: string;
  readonly prepare: Prepare;
  /** It changes nothing, and this field of its output has the rows that would go. */
  readonly countsIn?: string;
  /** What it needs, if this machine does not have that. */
  lacks?(): string | undefined;
}

function retention(flag: string, settings: object = {}): Prepare {
  const old = { table: "workflows", column: "ended_at", olderThan: `${RETENTION_DAYS} days`, ...settings };
  return command(`retention run old ${flag}`, { retention: { old } });
}

const METHOD_LIST = {
  native: { title: "native cascade", prepare: nativeCascade },
  "limit-loop": { title: "LIMIT loop", prepare: limitLoop },
  "block-loop": { title: "bare block loop", prepare: blockLoop },
  move: { title: "one DELETE that copies its rows", prepare: moveToTable },
  django,
  drain: { title: "pg-drain", prepare: library() },
  fast: { title: "pg-drain, `fastCascade`", prepare: library({ fastCascade: true }) },
  "two-connections": { title: "pg-drain, 2 connections", prepare: library({ connections: 2 }) },
  hook: { title: "pg-drain, with a hook", prepare: library({ hooks: { reactions: { beforeDelete: () => {} } } }) },
  link: {
    title: "pg-drain, with a link",
    prepare: library({ links: [{ from: "reactions.parent_id", to: "notes.id" }] }),
  },
  archive: { title: "pg-drain, with an archive", prepare: archived },
  worker: { title: "pg-drain, worker", prepare: worker },
  plan: { title: "`pg-drain plan` with a key", prepare: command("plan projects 1"), countsIn: "rowsByTable" },

  "one-delete": { title: "native cascade", prepare: expireAtOnce },
  "batched-cascade": { title: "batched cascade", prepare: batchedCascade },
  "range-loop": { title: "bare range loop", prepare: rangeLoop },
  retention: { title: "pg-drain", prepare: retention("--yes") },
  "children-first": { title: "pg-drain, `childrenFirst`", prepare: retention("--yes", { childrenFirst: true }) },
  "orphan-sweep": {
    title: "pg-drain, orphan sweep",
    prepare: retention("--yes", { orphans: [{ from: "steps.workflow_id", to: "workflows.id", column: "created_at" }] }),
  },
  "dry-run": { title: "pg-drain, dry run", prepare: retention("--dry-run"), countsIn: "deletedByTable" },
  ...POLICY_METHODS,
  ...BULK_METHODS,
  ...EXPORT_METHODS,
  ...COLD_METHODS,
} satisfies Record<string, Method>;

export type MethodName = keyof typeof METHOD_LIST;

export const METHODS: Record<MethodName, Method> = METHOD_LIST;
