import { type Culprit, describeRejection, findCulprit } from "../../catalog/culprit.ts";
import type { Graph } from "../../catalog/graph.ts";
import type { Table } from "../../catalog/types.ts";
import { isKeyViolation, isLockConflict, isRejection, isTimeout, sqlState } from "../../db/errors.ts";
import { type Finding, finding } from "../../findings/catalogue.ts";
import { indexFindings } from "../../preflight/schema-findings.ts";
import type { RowKey } from "../../rows/row.ts";
import { RowChanged } from "../../rows/select.ts";
import type { RowLock } from "./lock-waits.ts";

/** Each completes "the last batch was rolled back because …". */
export const REASONS = {
  heavy: "more rows lie below its rows than a batch may take",
  overflow: "it changed more rows than it may",
  timeout: "it ran out of time",
  busy: "another session holds the parent, or a row on the way down from it",
  locked: "another session holds one of its rows, or changed it",
  waits: "its rows can go only with the parent, which their cascade reaches or whose guard needs them",
  violation: "a constraint objected to the order in which its rows went",
  rejected: "the server or a trigger objected",
  protected: "a row that stays protects one of its rows",
  rehearsed: "it was a rehearsal",
  strayed: "the row above its rows no longer descends from the parent",
} as const;

interface Details {
  readonly message?: string;
  /** For `heavy`: a row far down a deep cascade, at which to start instead. */
  readonly shortcut?: RowKey;
  /** What to report if nothing cures it. */
  readonly finding?: Finding;
  readonly culprit?: Culprit;
  /** For `busy` and `locked`, where the row is known. */
  readonly lockOf?: RowLock["of"];
}

/** Why a batch was rolled back. A smaller one cures most. */
export class Rollback extends Error {
  readonly reason: keyof typeof REASONS;
  readonly details: Details;

  constructor(reason: keyof typeof REASONS, details: Details = {}) {
    super(details.message ?? REASONS[reason]);
    this.reason = reason;
    this.details = details;
  }

  /** No smaller batch and no other order would help. */
  get isFinal(): boolean {
    return this.reason === "protected" || this.reason === "rejected";
  }

  get isContention(): boolean {
    return this.reason === "locked" || this.reason === "busy";
  }

  /** The finding for a rollback at or below a row of `physical` that nothing has cured. */
  explain(graph: Graph, physical: Table): Finding {
    if (this.details.finding) return this.details.finding;
    if (this.reason === "timeout") {
      const indexes = indexFindings(graph.foreignKeysTo(physical)).map(({ remedy }) => remedy);
      return finding("too_slow", { table: physical.label, indexes });
    }
    if (this.reason !== "heavy") return finding("delete_rejected", { cause: this.message });
    return finding("rows_remain", { table: physical.label });
  }
}

/** Throws what is no reason to roll back and try otherwise. */
export function asRollback(error: unknown, graph: Graph): Rollback {
  if (error instanceof Rollback) return error;
  if (error instanceof RowChanged || isLockConflict(error)) return new Rollback("locked");
  if (isTimeout(error)) return new Rollback("timeout");
  if (!isRejection(error) || suggestsNewSchema(error)) throw error;
  const details = { message: describeRejection(error, graph), culprit: findCulprit(error, graph) };
  return new Rollback(isKeyViolation(error) && !details.culprit ? "violation" : "rejected", details);
}

/** A table, column or operator that a statement names is gone. */
export function suggestsNewSchema(error: unknown): boolean {
  return ["42P01", "42703", "42883", "42704", "42846", "3F000"].includes(sqlState(error) ?? "");
}
