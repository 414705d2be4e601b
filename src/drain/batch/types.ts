import type { Reads } from "../../catalog/conditions.ts";
import type { ForeignKey, Table } from "../../catalog/types.ts";
import type { Sql } from "../../db/sql.ts";
import type { Root } from "../../rows/root.ts";
import type { RowKey } from "../../rows/row.ts";
import type { Selection } from "../../rows/select.ts";
import type { HookCall } from "../types.ts";
import type { RowLock } from "./lock-waits.ts";

/** What one transaction is to do. */
export interface Batch {
  readonly changes: readonly Change[];
  /** Absent in a sweep, whose rows answer for themselves. */
  readonly anchor?: Anchor;
  readonly limits: Limits;
  /** It may turn the server's foreign key triggers off, for `fastCascade`. */
  readonly isFast: boolean;
  /** If it is rolled back, a more careful one follows. */
  readonly isTrial?: boolean;
  /** Rows of which a trigger must keep none. */
  readonly mustGo?: Selection;
  /** A count has found rows below that block, or there was no count of a batch without a bound. */
  readonly hasBlockers?: boolean;
  /** Tables whose triggers let a row go only by the server's cascade. */
  readonly guarded?: readonly string[];
  readonly reads?: Reading;
  /** What the guard or the sweep's condition reads besides its own row: see lock-first.ts. */
  readonly conditionReads?: Reads;
  /** Its triggers change the schema: see `Pace`. */
  readonly locksTables?: boolean;
  /** It is rolled back however it goes. */
  readonly isRehearsal?: boolean;
}

/** Queries for a batch's caller, to run before the changes and after them. */
export interface Reading {
  /** `rows` are those of the first change. With `locksFirst`, they are exactly the rows that it takes. */
  before(rows: Selection): readonly Sql[];
  readonly locksFirst?: boolean;
  readonly after: readonly Sql[];
  /** With so many of its own rows taken, it needs no query after. */
  readonly unlessPicked?: number;
}

export interface Change {
  readonly rows: Selection;
  /** A foreign key's action is for rows that point through it at the anchor's last row, or at one that has gone. */
  readonly action: "delete" | ForeignKey;
  /** The part of its condition that can still change once its rows are locked. All of it, unless given. */
  readonly recheck?: Sql;
}

/** The rows through which a batch's own descend from the parent. */
export interface Anchor {
  readonly root: Root;
  /** From the root down, each with the id of the foreign key that led to it. Empty for the root's own batch. */
  readonly path: readonly { readonly name: RowKey; readonly via?: string }[];
  /** Where the batch is for one row. */
  readonly ownLock?: RowLock;
  /** The row versions that no trigger vetoes, as far as is known. A batch adds to them. */
  readonly released: Set<string>;
}

export interface Limits {
  /** The most rows that a walk may find. */
  readonly rows: number;
  /** The most that the commit may change, whatever changes them. */
  readonly committedRows: number;
  readonly hookBytes: number;
  /** For all of its statements together. */
  readonly milliseconds: number;
  /** Where a lock wait must be even shorter than usual. */
  readonly lockMs?: number;
}

/** What an executor did. It is complete once the connection has been flushed. */
export interface Executed {
  /** The rows of the batch's own changes that were deleted or updated. */
  picked: number;
  hookBytes: number;
  readonly hooked: Map<Table, number>;
  /** The rows to delete that a walk has seen, by physical or partitioned table. */
  readonly walked: Map<Table, number>;
  readonly deliveries: HookCall[];
}

/** A batch that is about to commit, or has. */
export interface Applied {
  readonly picked: number;
  /** How much of a batch's room it took, in rows. */
  readonly load: number;
  readonly milliseconds: number;
  readonly reads: { readonly before: string[][][]; readonly after: string[][][] };
  /** The versions of the anchor's rows that no trigger vetoes, as the batch leaves them. */
  readonly released: readonly string[];
}
