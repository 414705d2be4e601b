import type { Connection } from "../../db/connection.ts";
import type { Batch } from "../types.ts";
import type { BatchTransaction, Patience } from "./transaction.ts";
import type { Changes } from "./tuple-counters.ts";

export type Report = Partial<Pick<Batch, "isLast" | "skippedByKey" | "partialRows">>;

export interface BatchPlan {
  readonly table: string;
  readonly patience: Patience;
  /** `batchSize`, unless given. */
  readonly mostRows?: number;
  /** Changes rows, and gives the number that it picked directly. */
  work(batch: BatchTransaction): Promise<number>;
  /** A last look at the result, taken while no other batch of the slice can commit. Throws a miss to roll back. */
  verify?(tx: Connection, changes: Changes): Promise<void>;
  /** Moves the state on. Should the commit fail after all, the slice goes back to its checkpoint. */
  accept(done: Done): Report | undefined;
}

export interface Done {
  readonly picked: number;
  readonly changedRows: number;
  readonly workMs: number;
}
