import type { Cost } from "../drain/forecast/cost.ts";
import type { KeyList, SavedTable } from "../drain/lists/key-list.ts";
import type { PassCount } from "../drain/lists/passes.ts";
import type { BatchReport, Counts } from "../drain/types.ts";
import type { Finding, Progress } from "../errors.ts";

// All but `RunState` is plain JSON, so that a queue can store it between jobs.

/** What a run freezes when it starts. */
export interface Run {
  readonly policy: string;
  /** ISO 8601, from the database's clock. */
  readonly cutoff: string;
  /** `maxRows`, with the names under which the policy's table and those of its `orphans` are counted. */
  readonly limit?: { readonly table: string; readonly rows: number; readonly sweeps?: readonly string[] };
  /** The policy has `set`, so its rows are counted as updated. */
  readonly isUpdate?: boolean;
  /** The next transaction id at the start. Whatever holds an older snapshot keeps the run's dead rows alive. */
  readonly firstXid: string;
  /** Where the policy's table has a pattern: the schema whose turn it is, and what has come of those before it. */
  readonly schema?: string;
  readonly failed?: readonly { readonly schema: string; readonly cause?: string }[];
  readonly overdueSeconds?: number | null;
}

/** By setting: the only rows that the run may still take, where a filter can shift. */
export type Lists = Map<string, readonly KeyList[]>;

/** What a run carries from phase to phase. Planning a phase narrows its lists, and can add warnings. */
export interface RunState {
  run: Run;
  readonly findings: Finding[];
  readonly lists: Lists;
  /** The count after the last pass over the policy's table found no expired row. */
  hasLeftNone?: boolean;
}

export interface Phase extends Partial<PassCount> {
  /** The position in the policy's list of steps. */
  readonly step: number;
  readonly name: "vacuum" | "drop" | "children" | "expire" | "revisit" | "orphans";
  /** As in `Run`. */
  readonly schema?: string;
  /** For `orphans`: which entry of the policy's list. */
  readonly orphan?: number;
  /** For `revisit`: the expired rows that the pass before it left. */
  readonly rowsLeft?: number;
  /** The oids of the partitions that have lost rows in it. */
  readonly partitions?: readonly string[];
}

/** One job's share of a phase: the rows of one table whose time lies in (`after`, `upTo`]. */
export interface RangeTask extends SavedTable {
  readonly phase: Phase;
  readonly after?: string;
  readonly upTo?: string;
  /** For `children`: the key that leads to the expired rows. */
  readonly key?: string;
}

/** One job's share of a phase whose rows were listed. */
export interface ListTask {
  readonly phase: Phase;
  readonly list: KeyList;
}

export interface VacuumTask {
  readonly phase: Phase;
  /** As SQL. */
  readonly vacuum: string;
}

/** All expired partitions, since the server detaches only one at a time. */
export interface DropTask {
  readonly phase: Phase;
  readonly drop: true;
}

export type Task = RangeTask | ListTask | VacuumTask | DropTask;

/** What a task's batch reports before it commits. */
export type TaskReport = BatchReport & Pick<Phase, "partitions">;

/** The sum of what some batches reported. */
export interface Tally extends Counts {
  readonly skippedByKey: Record<string, number>;
  readonly partialRows: readonly string[];
}

export interface PhaseResult extends Tally {
  readonly phase: Phase;
}

export interface RunResult extends Tally, Progress {
  /** Its record's, if the run was archived. */
  readonly id?: string;
  readonly policy: string;
  readonly cutoff: string;
  /** How long the oldest row that the policy selects has been past the cutoff; 0 with none, null if unknown. */
  readonly overdueSeconds: number | null;
  readonly findings: readonly Finding[];
}

export interface DryRun extends RunResult {
  /** Rows that match the filter and never expire, because their time is NULL or before 1971. */
  readonly rowsWithoutTime: number;
  /** Rows of the policy's table that have not expired, and would go by cascade. */
  readonly unexpiredRows: number;
  /** As SQL. Their rows are in `deletedByTable`. */
  readonly partitionsToDrop: readonly string[];
  /** Absent if the tables' sizes could not be read. */
  readonly cost?: Cost;
}
