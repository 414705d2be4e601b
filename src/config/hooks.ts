import type { QueryResult, QueryResultRow } from "pg";

/** The columns that a hook asked for, each in PostgreSQL's text form. */
export type HookRow = Record<string, string | null>;

/** The batch's transaction. It stops working once the hook has returned or timed out. */
export interface HookTransaction {
  query<Row extends QueryResultRow>(text: string, values?: unknown[]): Promise<QueryResult<Row>>;
}

/** Runs inside the batch and rolls back with it. It may delete the rows itself; those it leaves are deleted for it. */
export type BeforeDelete = (rows: HookRow[], tx: HookTransaction) => unknown;

/** Runs after the batch has committed, at least once. */
export type AfterDelete = (rows: HookRow[]) => unknown;

export interface FinishedDrain {
  /** Absent for a drain in the foreground that has no record. */
  readonly id?: string;
  readonly table: string;
  readonly key: string | Record<string, string>;
  readonly status: "completed" | "refused" | "failed" | "cancelled";
  readonly partial: boolean;
  readonly deletedByTable: Record<string, number>;
  readonly updatedByTable: Record<string, number>;
}

export type OnFinished = (drain: FinishedDrain) => unknown;
