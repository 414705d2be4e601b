import { type Culprit, describeRejection, findCulprit } from "../../catalog/culprit.ts";
import type { Graph } from "../../catalog/graph.ts";
import type { Table } from "../../catalog/types.ts";
import { isKeyViolation, isLockConflict, isRejection, isTimeout, messageOf, sqlState } from "../../db/errors.ts";
import { type Finding, finding } from "../../findings/catalogue.ts";
import { indexFindings } from "../../preflight/schema-findings.ts";
import { type Pace, START_PACE } from "../../rows/pace.ts";
import type { RowKey } from "../../rows/row.ts";
import { RowChanged } from "../../rows/select.ts";
import { LOCK_CONFLICTS, REASONS, type Reason } from "./reasons.ts";

interface Details {
  readonly message?: string;
  /** For `too_many_rows`: a row far down a deep cascade, at which to start instead. */
  readonly shortcut?: RowKey;
  /** What to report if nothing cures it. */
  readonly finding?: Finding;
  readonly culprit?: Culprit;
  /** It concerns a row of the ancestor path, and not the batch's own. */
  readonly isOnPath?: boolean;
  /** It has a lock conflict's error code, and yet no other session need be at fault. */
  readonly mayBeOwn?: boolean;
}

/** Why a batch was rolled back. */
export class Rollback extends Error {
  readonly reason: Reason;
  readonly details: Details;

  constructor(reason: Reason, details: Details = {}) {
    super(details.message ?? REASONS[reason]);
    this.reason = reason;
    this.details = details;
  }

  /** The same rollback, once more is known of its cause. */
  as(reason: Reason, details: Details = {}): Rollback {
    return new Rollback(reason, { ...this.details, ...details });
  }

  is(...reasons: readonly Reason[]): boolean {
    return reasons.includes(this.reason);
  }

  get isLockConflict(): boolean {
    return this.is(...LOCK_CONFLICTS);
  }

  /** The pace for a `retry`. */
  remedied(pace: Pace = START_PACE): Pace {
    if (this.is("fast_cascade")) return { ...pace, objection: this.message };
    return this.is("own_ddl") ? { ...pace, locksTables: true } : { ...pace, isSlowRow: true };
  }

  /** The finding for a rollback at or below a row of `physical` that nothing has cured. */
  explain(graph: Graph, physical: Table): Finding {
    if (this.details.finding) return this.details.finding;
    if (this.is("timeout", "slow_row")) {
      const indexes = indexFindings(graph.foreignKeysTo(physical)).map(({ remedy }) => remedy);
      return finding("too_slow", { table: physical.label, indexes });
    }
    if (this.is("too_many_rows", "too_many_bytes")) return finding("rows_remain", { table: physical.label });
    return finding("delete_rejected", { cause: this.message });
  }
}

/** Throws what is no reason to roll back and try otherwise. */
export function asRollback(error: unknown, graph: Graph): Rollback {
  if (error instanceof Rollback) return error;
  if (error instanceof RowChanged) return new Rollback("locked");
  if (mayBeOwnConflict(error)) return new Rollback("locked", { mayBeOwn: true, message: messageOf(error) });
  if (isLockConflict(error)) return new Rollback("locked");
  if (isTimeout(error)) return new Rollback("timeout");
  if (!isRejection(error) || suggestsNewSchema(error)) throw error;
  const details = { message: describeRejection(error, graph), culprit: findCulprit(error, graph) };
  return new Rollback(isKeyViolation(error) && !details.culprit ? "wrong_order" : "rejected", details);
}

/** A trigger can raise a lock conflict's code, and one cascade can fill the lock table by itself. */
export function mayBeOwnConflict(error: unknown): boolean {
  const isRaised = (error as { routine?: string }).routine === "exec_stmt_raise";
  return isLockConflict(error) && (isRaised || sqlState(error) === "53200");
}

/** A table, column or operator that a statement names is gone. */
export function suggestsNewSchema(error: unknown): boolean {
  return ["42P01", "42703", "42883", "42704", "42846", "3F000"].includes(sqlState(error) ?? "");
}
