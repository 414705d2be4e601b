import type { Graph } from "../catalog/graph.ts";
import type { Connection } from "../db/connection.ts";
import { DEFAULT_LIMITS } from "../db/transaction.ts";
import { finding } from "../findings/catalogue.ts";
import { takeTurnForLocks } from "../rows/lock-table.ts";
import { Walk } from "../rows/walk.ts";
import { asRollback, Rollback } from "./batch/rollback.ts";
import { type Next, runBatch } from "./batch/run.ts";
import { Scope } from "./batch/scope.ts";
import type { Applied, Batch, Limits } from "./batch/types.ts";
import { stepsOf, tooHeavy } from "./count.ts";
import { chooseExecutor } from "./execute/choose.ts";
import { bySetsAsReplica } from "./execute/sets.ts";
import type { Slice } from "./slice.ts";

/** How long all the statements of a batch may take together, in milliseconds, besides a fixed cost. */
const TIMEOUTS = {
  /** For rows that are only expected to fit: cut off early, before they have written much. */
  tried: 200,
  /** Under the default deadlock_timeout, so that no deadlock check finds us waiting. */
  counted: 750,
  /** For one row that has been emptied, and cannot be split further. */
  lastResort: 60_000,
} as const;

export interface Care {
  readonly level: keyof typeof TIMEOUTS;
  readonly fixedMs?: number;
  /** Only rows that had to wait for the parent may take its batch past `batchSize`. */
  readonly isUnbounded?: boolean;
  /** It has had no preflight, so the server must be the judge, even with `fastCascade`. */
  readonly isNative?: boolean;
}

export type Draft = Omit<Batch, "limits" | "isFast">;

const MOST_HOOK_BYTES = 8 * 2 ** 20;
/** A long statement outlasts the deadlock check of whoever waits for it, so it must not be found waiting itself. */
const SLOW_BATCH_LOCK_MS = 1;
/** Too few rows to be worth splitting. */
const FEW_ROWS = 10;

const tablesIn = ({ changes }: Draft): string[] => changes.map(({ rows }) => rows.source.table.label);

function limitsFor(slice: Slice, draft: Draft, { level, fixedMs = 0, isUnbounded }: Care): Limits {
  // Under the usual limits no chunk of such a table could commit, and so none could show that the cost is fixed.
  const oneRowMs = Math.max(0, ...tablesIn(draft).map((label) => slice.slowRows.get(label) ?? 0));
  const committedRows = isUnbounded ? Number.POSITIVE_INFINITY : slice.engine.config.batchSize;
  return {
    rows: level === "counted" ? slice.lightRows : committedRows,
    committedRows,
    hookBytes: level === "lastResort" ? Number.POSITIVE_INFINITY : MOST_HOOK_BYTES,
    milliseconds: TIMEOUTS[level === "tried" ? level : "counted"] + 2 * Math.max(fixedMs, oneRowMs),
    lockMs: oneRowMs > 0 ? SLOW_BATCH_LOCK_MS : undefined,
  };
}

/** Reads what lies below a batch's rows on a snapshot of its own, so that no row is locked meanwhile. */
export async function lookBelow<Result>(
  slice: Slice,
  draft: Draft,
  care: Care,
  look: (tx: Connection, limit: number) => Promise<Result>,
): Promise<Result | Rollback> {
  const limits = limitsFor(slice, draft, care);
  const read = (tx: Connection): Promise<Result> => {
    takeTurnForLocks(tx, new Scope(slice.schema, draft).locked);
    tx.limitTime(
      care.level === "lastResort" ? TIMEOUTS.lastResort : DEFAULT_LIMITS.statementMs + 2 * (care.fixedMs ?? 0),
    );
    return look(tx, limits.rows);
  };
  return slice.engine.db.read(read).catch((error) => slice.rolledBack(asRollback(error, slice.schema.graph)));
}

/** Throws a rollback if more than `limit` rows would change. */
export async function count(tx: Connection, graph: Graph, { changes }: Draft, limit: number): Promise<Walk> {
  const walk = new Walk(tx, graph, { limit, repeats: ({ role }) => role === "cascade" }).start(stepsOf(changes));
  if (!(await walk.toEnd())) throw await tooHeavy(tx, graph, walk);
  return walk;
}

/** Runs a batch with the limits that suit it. `counted` is what a count of its rows has found. */
export async function attempt<Part>(
  slice: Slice,
  draft: Draft,
  care: Care,
  counted: Walk | undefined,
  next: Next<Part>,
): Promise<Applied | Rollback> {
  const { graph } = slice.schema;
  const hasBlockers = counted?.blockers.some(
    ({ foreignKey }) => foreignKey.role === "protect" || graph.canBeDoomed(foreignKey),
  );
  const tables = tablesIn(draft);
  const isFast = slice.schema.isFast && !care.isNative && !tables.some((label) => slice.heldBack.has(label));
  const [isTrial, limits] = [care.level === "tried", limitsFor(slice, draft, care)];
  let batch = { ...draft, isFast, isTrial, hasBlockers: hasBlockers ?? care.isUnbounded, limits };
  let outcome = await runBatch(slice, batch, next);
  // What the server objects to may be the fast path's doing, so the usual one has the last word.
  const objection = outcome instanceof Rollback && outcome.details.message;
  if (objection && chooseExecutor(graph, batch) === bySetsAsReplica) {
    batch = { ...batch, isFast: false };
    outcome = await runBatch(slice, batch, next);
    if (!(outcome instanceof Rollback)) {
      for (const label of tables) slice.heldBack.add(label);
      slice.notice(finding("fast_cascade_held_back", { tables: [...new Set(tables)].join(", "), cause: objection }));
    }
  }
  const isOneRow = counted?.levels[0]?.reduce((rows, found) => rows + found.count, 0) === 1;
  const isUnsplittable = care.level === "lastResort" || (isOneRow && counted.size <= FEW_ROWS);
  const isSlowRow = outcome instanceof Rollback && outcome.reason === "timeout" && isUnsplittable;
  if (isSlowRow)
    outcome = await runBatch(
      slice,
      { ...batch, limits: { ...limits, milliseconds: TIMEOUTS.lastResort, lockMs: SLOW_BATCH_LOCK_MS } },
      next,
    );
  if (outcome instanceof Rollback) return outcome;
  for (const label of tables) {
    if (outcome.milliseconds <= TIMEOUTS.counted) slice.slowRows.delete(label);
    else if (isSlowRow) slice.slowRows.set(label, outcome.milliseconds);
  }
  return outcome;
}

/** Commits a change of state that comes with no change of rows. Says whether it did. */
export async function report<Part>(slice: Slice, next: Next<Part>): Promise<boolean> {
  const outcome = await attempt(slice, { changes: [] }, { level: "counted" }, undefined, next);
  if (outcome instanceof Rollback) await slice.waitForLock();
  return !(outcome instanceof Rollback);
}
