import type { Counts } from "../drain/types.ts";
import type { Finding, Progress } from "../errors.ts";

// Everything here is plain JSON, so that a queue can store it between jobs.

/** What a run freezes when it starts. */
export interface Run {
  readonly policy: string;
  /** ISO 8601, from the database's clock. */
  readonly cutoff: string;
  /** `maxRows`, with the name under which the policy's table is counted. */
  readonly limit?: { readonly table: string; readonly rows: number };
  /** The next transaction id at the start. Whatever holds an older snapshot keeps the run's dead rows alive. */
  readonly firstXid: string;
}

export interface Phase {
  /** The position in the policy's list of steps. */
  readonly step: number;
  readonly name: "vacuum" | "children" | "expire" | "revisit" | "orphans";
  /** For `orphans`: which entry of the policy's list. */
  readonly orphan?: number;
}

/** One job's share of a phase: the rows of one table whose time lies in (`after`, `upTo`]. */
export interface RangeTask {
  readonly phase: Phase;
  readonly leafOid: string;
  readonly after?: string;
  readonly upTo?: string;
  /** For `children`: the key that leads to the expired rows. */
  readonly key?: string;
}

export interface VacuumTask {
  readonly phase: Phase;
  /** As SQL. */
  readonly vacuum: string;
}

export type Task = RangeTask | VacuumTask;

/** The sum of what some batches reported. */
export interface Tally extends Counts {
  readonly skippedByKey: Record<string, number>;
  readonly partialRows: readonly string[];
}

export interface PhaseResult extends Tally {
  readonly phase: Phase;
}

export interface RunResult extends Tally, Progress {
  readonly policy: string;
  readonly cutoff: string;
  /** How long the oldest row that the policy selects has been past the cutoff; 0 with none, null if unknown. */
  readonly overdueSeconds: number | null;
  readonly findings: readonly Finding[];
}

export interface DryRun extends RunResult {
  /** Rows that match the filter and never expire, because their time is NULL. */
  readonly rowsWithoutTime: number;
}
