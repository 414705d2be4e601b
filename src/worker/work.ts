import type { Logger } from "pino";
import type { BatchReport, SavedState, SliceEnd, SliceOptions } from "../drain/types.ts";
import type { DrainError, Finding } from "../errors.ts";
import type { WorkKind } from "../observe/metrics.ts";
import type { StoredWait } from "../store/schema.ts";
import type { Store } from "../store/store.ts";
import type { Claim, WorkSource } from "../store/work.ts";
import type { WorkOwner } from "../store/workers.ts";

export interface WorkRecord extends Claim {
  readonly state: SavedState | null;
  readonly waiting: StoredWait | null;
  readonly progressAt?: Date | null;
}

/** Runs in the transaction that completes the job, and may give a reason to come back. */
export type Finish = (tx: Store) => Promise<StoredWait | undefined>;

/** How a slice ended: over budget, or done. With no `Finish`, its last batch has recorded the end already. */
export type Ending = Extract<SliceEnd, { status: "over_budget" }> | Finish | undefined;

/** One kind of work that the queue runs slice by slice. */
export interface Work<Item extends WorkRecord> {
  readonly kind: WorkKind;
  readonly source: WorkSource;
  /** How many slices in a row may fail before `giveUp`. Five unless given. */
  readonly mostFailures?: number;
  /** In seconds, for work that goes on retrying until someone has mended its cause. */
  readonly longestBackoff?: number;
  /** undefined if the row wants no slice now. */
  claim(id: bigint): Promise<Item | undefined>;
  logFields(item: Item): WorkOwner & Record<string, unknown>;
  run(item: Item, options: SliceOptions, logger: Logger): Promise<Ending>;
  /** Runs inside each batch. Says whether it may commit. */
  record?(tx: Store, item: Item, batch: BatchReport): Promise<boolean>;
  noticed?(item: Item, finding: Finding): Promise<void>;
  /** Records a failure that retries have not cured. Says whether to go on retrying all the same. */
  giveUp(tx: Store, item: Item, error: DrainError): Promise<boolean>;
}

export const WAITING_FOR_HOOKS: StoredWait = {
  reason: "hook",
  detail: "its rows have gone, and afterDelete has yet to return for some",
};
