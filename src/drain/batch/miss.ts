import type { Graph } from "../../catalog/graph.ts";
import type { Table } from "../../catalog/types.ts";
import { isKeyViolation, isLockConflict, isRejection, isTimeout, messageOf, sqlState } from "../../db/errors.ts";
import type { Finding } from "../../errors.ts";
import { rejectedDelete } from "../../preflight/probe.ts";
import { indexFindings } from "../../preflight/schema-findings.ts";
import { RowChanged } from "../../rows/lock.ts";
import type { RowName } from "../../rows/row.ts";

export type MissReason =
  /** A count found more rows below than a batch may take. */
  | "heavy"
  /** The batch changed more rows than it may. */
  | "overflow"
  | "timeout"
  /** Another session holds one of the rows, or changed it under us. */
  | "locked"
  /** The rows can only go with the root: their cascade reaches it, or its guard needs them. */
  | "waits"
  /** A foreign key objected; another order may do. */
  | "violation"
  /** The server, or a hook, objected for some other reason. */
  | "rejected"
  /** A row that stays protects one of the rows. */
  | "protected"
  /** The row in hand no longer descends from the root. */
  | "strayed";

/** Why a batch was rolled back. Most misses are cured by a smaller page. */
export class Miss extends Error {
  readonly reason: MissReason;
  /** For `heavy`: a row far down a deep cascade, at which to start instead. */
  readonly shortcut?: RowName;
  /** What to report if nothing cures the miss. */
  readonly finding?: Finding;

  constructor(reason: MissReason, details: { message?: string; shortcut?: RowName; finding?: Finding } = {}) {
    super(details.message ?? reason);
    this.reason = reason;
    this.shortcut = details.shortcut;
    this.finding = details.finding;
  }

  /** No smaller batch and no other order would help. */
  get isFinal(): boolean {
    return this.reason === "protected" || this.reason === "rejected";
  }
}

/** Throws what is not a miss. */
export function asMiss(error: unknown): Miss {
  if (error instanceof Miss) return error;
  const details = { message: messageOf(error) };
  if (error instanceof RowChanged || isLockConflict(error)) return new Miss("locked", details);
  if (isTimeout(error)) return new Miss("timeout", details);
  if (isKeyViolation(error)) return new Miss("violation", details);
  if (isRejection(error) && !suggestsNewSchema(error)) return new Miss("rejected", details);
  throw error;
}

/** A table, column or operator that a statement names is gone. */
export function suggestsNewSchema(error: unknown): boolean {
  return ["42P01", "42703", "42883", "42704", "42846", "3F000"].includes(sqlState(error) ?? "");
}

/** The finding for a miss at or below a row of `leaf` that nothing has cured. */
export function explain(miss: Miss, graph: Graph, leaf: Table): Finding {
  const finding = (code: string, problem: string, remedy: string): Finding => ({
    code,
    severity: "error",
    problem,
    remedy,
  });
  if (miss.finding) return miss.finding;
  if (miss.reason === "timeout") {
    const indexes = indexFindings(graph.keysTo(leaf)).map(({ remedy }) => remedy);
    const remedy = indexes.join(" ") || "Look for a slow trigger, or VACUUM the tables that point at it.";
    return finding("too_slow", `Deleting one emptied row of ${leaf.label} timed out.`, remedy);
  }
  if (miss.reason === "heavy") {
    const remedy = "Look for a trigger that keeps rows, or puts them back.";
    return finding("rows_remain", `Rows below ${leaf.label} stay however often they are deleted.`, remedy);
  }
  return rejectedDelete(miss.message);
}
