import type { Pace } from "../rows/pace.ts";
import type { Reason } from "./batch/reasons.ts";

// What follows a rollback. A test holds the table in docs/reference/how-it-works.md to this one.

export const DECISIONS = {
  shrink: "Try a quarter as many rows, and count what lies below them first",
  retry: "Try the same rows with a remedy: 60 s, foreign key triggers on, or the tables locked first",
  wait: "Back off, and try the same rows",
  enter: "Empty the row: go through the rows that point at it, chunk by chunk",
  postpone: "Go on with other rows. This one is left to a later pass, or to the DELETE of a row above it",
  leave: "Go back up the ancestor path, and forget the row",
  refuse: "End the drain, and name the cause. A bulk job or policy skips the row instead",
} as const;
export type Decision = keyof typeof DECISIONS;

/** What the batch was for. The columns of the table are in this order. */
export const PLACES = {
  chunk: "Several rows, or one that was not counted first",
  row: "One row below the parent",
  "held-up row": "A row whose last pass changed nothing, while rows have been postponed",
  "emptied row": "A row whose last pass changed nothing",
  "whole parent": "The parent, before its preflight",
  parent: "The parent, after its preflight",
  "emptied parent": "The parent, when its last pass changed nothing and met no lock; or one row that a link detaches",
  "swept chunk": "Several rows of a bulk job, a policy or a link's sweep",
  "swept row": "One such row. To enter it is to drain it as a parent, whose preflight may refuse it",
} as const;

export interface Place {
  readonly at: keyof typeof PLACES;
  /** The pace that the batch had. */
  readonly pace?: Pace;
  /** Lock conflicts since the last commit, this one included. */
  readonly conflicts?: number;
  /** The pass before this one went past a locked row. */
  readonly wasContended?: boolean;
  /** Passes in a row that have changed nothing. */
  readonly idlePasses?: number;
}

/** With two decisions, the second is for when the first has been tried enough: see `isExhausted`. */
type Cell = Decision | `${Decision}, ${Decision}`;
type Row = readonly [Cell, Cell, Cell, Cell, Cell, Cell, Cell, Cell, Cell];

// biome-ignore format: it is read as a table
export const TABLE: Record<Reason, Row> = {
  //                 chunk             row                held-up row        emptied row       whole parent    parent          emptied parent   swept chunk      swept row
  too_many_rows:    ["shrink",         "enter",           "postpone",        "postpone",       "enter",        "enter",        "enter, refuse", "shrink",        "enter"],
  too_many_bytes:   ["shrink",         "enter",           "postpone",        "postpone",       "enter",        "enter",        "enter, refuse", "shrink",        "enter"],
  needs_parent:     ["shrink",         "enter",           "postpone",        "postpone",       "enter",        "enter",        "enter, refuse", "shrink",        "enter"],
  wrong_order:      ["shrink",         "enter",           "postpone",        "postpone",       "enter",        "enter",        "enter, refuse", "shrink",        "enter"],
  overflow:         ["shrink",         "enter",           "postpone",        "enter, refuse",  "enter",        "enter",        "enter, refuse", "shrink",        "enter"],
  bypassed:         ["shrink",         "enter",           "postpone",        "enter, refuse",  "enter",        "enter",        "enter, refuse", "shrink",        "enter"],
  timeout:          ["shrink",         "enter",           "retry, postpone", "retry, refuse",  "enter",        "enter",        "retry, refuse", "shrink",        "enter"],
  slow_row:         ["shrink",         "retry, enter",    "retry, postpone", "retry, refuse",  "retry, enter", "retry, enter", "retry, refuse", "shrink",        "retry, enter"],
  own_ddl:          ["retry, shrink",  "retry, enter",    "retry, postpone", "retry, refuse",  "retry, enter", "retry, enter", "retry, refuse", "retry, shrink", "retry, enter"],
  fast_cascade:     ["retry",          "retry",           "retry",           "retry",          "retry",        "retry",        "retry",         "retry",         "retry"],
  parent_locked:    ["wait",           "wait",            "wait",            "wait",           "wait",         "wait",         "wait",          "shrink",        "postpone, enter"],
  path_locked:      ["wait, postpone", "wait, postpone",  "wait, postpone",  "wait, postpone", "wait",         "wait",         "wait",          "shrink",        "postpone, enter"],
  row_locked:       ["postpone",       "postpone",        "postpone",        "postpone",       "wait",         "wait",         "wait",          "shrink",        "postpone, enter"],
  locked:           ["shrink",         "postpone, enter", "postpone",        "postpone",       "wait, enter",  "wait, enter",  "wait, enter",   "shrink",        "postpone, enter"],
  cascade_only:     ["postpone",       "postpone",        "postpone",        "postpone",       "enter",        "refuse",       "refuse",        "shrink",        "enter"],
  rejected:         ["shrink",         "refuse",          "refuse",          "refuse",         "enter",        "refuse",       "refuse",        "shrink",        "enter"],
  protected:        ["refuse",         "refuse",          "refuse",          "refuse",         "enter",        "refuse",       "refuse",        "shrink",        "enter"],
  strayed:          ["leave",          "leave",           "leave",           "leave",          "refuse",       "refuse",       "refuse",        "shrink",        "enter"],
};

/** So many lock conflicts, or passes that change nothing, are enough. Rows can arrive between two passes. */
export const MOST_TRIES = 3;

export function decide({ reason }: { readonly reason: Reason }, place: Place): Decision {
  const cell = TABLE[reason][Object.keys(PLACES).indexOf(place.at)] as Cell;
  const [first, second] = cell.split(", ") as [Decision, Decision?];
  return second && isExhausted(first, reason, place) ? second : first;
}

function isExhausted(decision: Decision, reason: Reason, place: Place): boolean {
  const { pace, conflicts = 0, wasContended = false, idlePasses = 0 } = place;
  switch (decision) {
    case "wait":
      return conflicts >= MOST_TRIES;
    case "enter":
      return idlePasses >= MOST_TRIES;
    case "postpone":
      return wasContended;
    default:
      return !!(reason === "own_ddl" ? pace?.locksTables : pace?.isSlowRow);
  }
}

/**
 * What follows an error that is no rollback, as in a read between batches. Unless it fails, the work starts again from
 * its saved state. `reload` reads the catalog first. The second column is for the same error again after that.
 */
const AFTER_ERROR = {
  // The database has answered before, and a pool can connect again.
  connection_lost: ["reconnect", "reconnect"],
  lock_conflict: ["wait", "wait"],
  // A batch has found that its tables are not as the catalog was read.
  schema_changed: ["reload", "reload"],
  // Any other error, if it names something that is gone, or the tables have changed meanwhile.
  schema_stale: ["reload", "fail"],
  other: ["fail", "fail"],
} as const;
export type ErrorCause = keyof typeof AFTER_ERROR;

export function decideAfterError(cause: ErrorCause, isRepeated: boolean): "reconnect" | "wait" | "reload" | "fail" {
  return AFTER_ERROR[cause][isRepeated ? 1 : 0];
}
