import type { ClientBase } from "pg";
import type { HookRow } from "../config/hooks.ts";
import type { Finding, Progress } from "../errors.ts";
import type { Wait } from "../throttle/wait.ts";

/** Tables go by `schema.table`, unquoted, with partitions under their root. */
export interface Counts {
  readonly deletedByTable: Record<string, number>;
  readonly updatedByTable: Record<string, number>;
}

/** Where a slice stopped. Plain JSON; pass it back unchanged. */
export type SavedState = Record<string, unknown>;

/** Rows that a table's `afterDelete` hook is owed. `hook` is that table's name in the configuration's `hooks`. */
export interface HookCall {
  readonly hook: string;
  readonly rows: HookRow[];
}

/** One transaction's work. */
export interface BatchReport extends Counts {
  /** The table that the batch deleted from or updated directly. */
  readonly table: string;
  /** Where to go on from once this batch has committed. */
  readonly state: SavedState;
  /** Nothing is left to do once this batch has committed. Work can also end without such a batch. */
  readonly isLast: boolean;
  /** The batch deleted the parent, or found it gone. Only its links may be left to sweep. */
  readonly isParentGone?: boolean;
  readonly deliveries: readonly HookCall[];
  /** @internal The rows that hooks were given inside the batch, by `beforeDelete <table>`. */
  readonly hookRows?: Record<string, number>;
  /** Retention only: expired rows that this batch passed over, by the foreign key that protects them. */
  readonly skippedByKey: Record<string, number>;
  /** Rows that turned out to stay, after some of what lay below them had gone. */
  readonly partialRows: readonly string[];
}

export interface Observer {
  /** Called before the first batch with the id of the work's record, where it has one. */
  onRecord?(id: string): void;
  /** Runs inside the batch's transaction. A throw rolls the batch back and ends the slice with that error. */
  beforeCommit?(tx: ClientBase, batch: BatchReport): Promise<void>;
  afterCommit?(batch: BatchReport, seconds: number): void;
  /** Called with the cause when the work has to wait, and with `undefined` when it moves again. */
  onWait?(wait: Wait | undefined): void | Promise<void>;
  /** A warning that does not stop the work, such as a missing index. */
  onNotice?(finding: Finding): void;
}

export interface SliceOptions {
  readonly state?: SavedState;
  /** Ends the slice after the current batch, as `over_budget`. */
  readonly signal?: AbortSignal;
  readonly observer?: Observer;
  /** @internal The archive to which each batch copies its rows. The `archive` setting supplies it. */
  readonly archiveId?: string;
}

export type SliceEnd =
  | { readonly status: "completed" }
  | { readonly status: "over_budget"; readonly state: SavedState; readonly waiting?: Wait };

export interface DrainSliceOptions extends SliceOptions {
  /** Does everything but the parent's own DELETE. */
  readonly keepParent?: boolean;
  /** A parent that does not exist is `completed` rather than refused. */
  readonly ifExists?: boolean;
  /** @internal Stands in for the table's guard, where it has none. */
  readonly guard?: string;
}

/** The counts are this slice's own. */
export type DrainResult = SliceEnd & Progress;
