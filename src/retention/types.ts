import type { Counts } from "../drain/types.ts";
import type { Finding } from "../errors.ts";

// Everything here is plain JSON, so that a queue can store it between jobs.

/** What a run freezes when it starts. */
export interface Run {
  readonly policy: string;
  /** ISO 8601, from the database's clock. */
  readonly cutoff: string;
  /** A digest of what the policy selects. A run stops when the configuration no longer matches it. */
  readonly definition: string;
}

export interface Phase {
  /** The position in the policy's list of steps. */
  readonly step: number;
  readonly name: "vacuum" | "children" | "expire" | "revisit" | "orphans";
}

/** One job's share of a phase: a range of one table, or one VACUUM. */
export type Task = Record<string, unknown>;

/** The sum of what the batches of one phase reported. */
export interface PhaseResult extends Counts {
  readonly phase: Phase;
  readonly skippedByKey: Record<string, number>;
}

/** What a policy has left to do. */
export interface Backlog {
  /** How long the oldest row that the policy selects has been past the cutoff; 0 with none, null if unknown. */
  readonly overdueSeconds: number | null;
}

export interface RunSummary extends Counts, Backlog {
  readonly status: "completed" | "failed";
  readonly skippedByKey: Record<string, number>;
  readonly error?: { readonly code: string; readonly message: string };
}

export interface DryRun extends Counts, Backlog {
  readonly policy: string;
  readonly cutoff: string;
  readonly skippedByKey: Record<string, number>;
  /** Rows that match the filter and never expire, because their time is NULL. */
  readonly rowsWithoutTime: number;
  readonly findings: readonly Finding[];
}
