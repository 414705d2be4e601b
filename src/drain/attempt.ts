import type { Graph } from "../catalog/graph.ts";
import type { Connection } from "../db/connection.ts";
import { DEFAULT_LIMITS } from "../db/transaction.ts";
import { finding } from "../findings/catalogue.ts";
import { takeTurnForLocks } from "../rows/lock-table.ts";
import { type Care, careOf, START_PACE, TIME_LIMITS } from "../rows/pace.ts";
import { hasAnyOf } from "../rows/row.ts";
import { Walk } from "../rows/walk.ts";
import { asRollback, Rollback } from "./batch/rollback.ts";
import { type Next, runBatch } from "./batch/run.ts";
import { Scope } from "./batch/scope.ts";
import type { Applied, Batch, Limits } from "./batch/types.ts";
import { stepsOf, tooHeavy } from "./count.ts";
import { methodOf } from "./execute/choose.ts";
import type { Slice } from "./slice.ts";

/** A batch, before its pace has given it limits. */
export interface Draft extends Omit<Batch, "limits" | "isFast"> {
  /** Its row has had a pass, so it gets the whole of `batchSize`, and any size of values. */
  readonly isEmptied?: boolean;
  /** No earlier pass changed a row, and this one's own updates may have moved many out of its way. */
  readonly deservesPass?: boolean;
  /** Only rows that had to wait for the parent may take its batch past `batchSize`. */
  readonly isUnbounded?: boolean;
  /** It has had no preflight, so the server must be the judge, even with `fastCascade`. */
  readonly isNative?: boolean;
  /** Batches would be refused, so a rate is no reason to split it. */
  readonly ignoresRate?: boolean;
}

const MOST_HOOK_BYTES = 8 * 2 ** 20;
/** Each takes a few microseconds, so more would not be a short transaction. It holds for rows that can still be split. */
const MOST_LOOKUPS = 15_000;
/** Too few rows to be worth splitting. */
const FEW_ROWS = 10;

/** For a batch that belongs to no series of chunks. */
export const USUAL_CARE: Care = careOf(START_PACE, true);

function limitsFor(slice: Slice, { isEmptied, isUnbounded, ignoresRate }: Draft, care: Care): Limits {
  const rateRows = ignoresRate ? Number.POSITIVE_INFINITY : slice.rateRows;
  const bound = isUnbounded ? Number.POSITIVE_INFINITY : slice.engine.config.batchSize;
  // Only the commit shows what a chunk that was not counted has taken. Some room spares it a rollback by chance.
  const committedRows = care.isCounted ? bound : Math.min(bound, 2 * rateRows);
  return {
    rows: care.isCounted && !isEmptied ? Math.min(slice.lightRows, rateRows) : committedRows,
    committedRows,
    hookBytes: isEmptied ? Number.POSITIVE_INFINITY : MOST_HOOK_BYTES,
    milliseconds: care.milliseconds,
    lockMs: care.lockMs,
  };
}

/** Reads what lies below a batch's rows on a snapshot of its own, so that no row is locked meanwhile. */
export async function lookBelow<Result>(
  slice: Slice,
  draft: Draft,
  care: Care,
  look: (tx: Connection, limit: number) => Promise<Result>,
): Promise<Result | Rollback> {
  const read = (tx: Connection): Promise<Result> => {
    takeTurnForLocks(tx, new Scope(slice.schema, draft).locked);
    tx.limitTime(draft.isEmptied ? TIME_LIMITS.slowRow : DEFAULT_LIMITS.statementMs + care.milliseconds);
    return look(tx, limitsFor(slice, draft, care).rows);
  };
  return slice.engine.db.read(read).catch((error) => slice.rolledBack(draft, asRollback(error, slice.schema.graph)));
}

/** Throws a rollback if more than `limit` rows would change. */
export async function count(tx: Connection, graph: Graph, draft: Draft, limit: number): Promise<Walk> {
  const walk = new Walk(tx, graph, { limit, repeats: ({ role }) => role === "cascade" }).start(stepsOf(draft.changes));
  const isSlow = (): boolean => !draft.isNative && walk.lookups > MOST_LOOKUPS;
  while (!walk.isTooLarge && !isSlow() && (await walk.nextLevel()));
  if ((isSlow() && mayBeSplit(draft, walk)) || !(await walk.toEnd())) throw await tooHeavy(tx, graph, walk);
  return walk;
}

/** In a ring, an emptied row leads back to an ancestor. That one has the same rows below it, and has yet to be emptied. */
function mayBeSplit({ isEmptied, deservesPass, anchor }: Draft, { sets }: Walk): boolean {
  const ancestors = anchor?.path.slice(0, -1).map(({ name }) => name) ?? [];
  return !isEmptied || deservesPass || sets.some((set) => hasAnyOf(set, ancestors));
}

/** Runs one batch. `counted` is what a count of its rows has found. */
export async function attempt(
  slice: Slice,
  draft: Draft,
  care: Care,
  counted: Walk | undefined,
  next: Next,
): Promise<Applied | Rollback> {
  const { graph, isFast } = slice.schema;
  const hasBlockers = counted?.blockers.some(
    ({ foreignKey }) => foreignKey.role === "protect" || graph.canBeDoomed(foreignKey),
  );
  const batch: Batch = {
    ...draft,
    isFast: isFast && !draft.isNative && !care.objection,
    isTrial: !care.isCounted,
    locksTables: care.locksTables,
    hasBlockers: hasBlockers ?? draft.isUnbounded,
    limits: limitsFor(slice, draft, care),
  };
  const outcome = await runBatch(slice, batch, next);
  if (outcome instanceof Rollback) return slice.rolledBack(draft, refined(outcome, graph, batch, counted));

  if (care.objection) {
    const tables = [...new Set(draft.changes.map(({ rows }) => rows.source.table.label))].join(", ");
    slice.notice(finding("fast_cascade_held_back", { tables, cause: care.objection }));
  }
  return outcome;
}

function refined(rollback: Rollback, graph: Graph, batch: Batch, counted: Walk | undefined): Rollback {
  const isOneRow = counted?.levels[0]?.reduce((rows, found) => rows + found.count, 0) === 1;
  if (rollback.is("timeout") && isOneRow && counted.size <= FEW_ROWS) return rollback.as("slow_row");
  // A ring leads from an emptied row back to rows that are not, so the triggers of no single row need be to blame.
  if (rollback.is("overflow") && isOneRow && counted.size > 1) return rollback.as("too_many_rows");
  // What the server objects to may be the fast path's doing, so the usual one has the last word.
  const isObjection = rollback.is("rejected", "wrong_order") && rollback.details.message;
  return isObjection && methodOf(graph, batch) === "replica" ? rollback.as("fast_cascade") : rollback;
}

/** Commits a change of state that comes with no change of rows. Says whether it did. */
export async function report(slice: Slice, next: Next): Promise<boolean> {
  const care = { ...USUAL_CARE, milliseconds: DEFAULT_LIMITS.statementMs };
  const outcome = await attempt(slice, { changes: [] }, care, undefined, next);
  if (outcome instanceof Rollback) await slice.waitForLock();
  return !(outcome instanceof Rollback);
}
