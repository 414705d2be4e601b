import type { Connection } from "../../db/connection.ts";
import type { Database } from "../../db/database.ts";
import { labelled } from "../../db/label.ts";
import { rowsChanged } from "../counts.ts";
import type { Counts, SavedState } from "../types.ts";
import { RowsLeft } from "./count.ts";

export interface Estimate {
  /** All the rows that the work changes, those done included. */
  readonly rows: number;
  /** The planner's first figure for each set of rows that was too large to count. An ANALYZE changes later ones. */
  readonly planned: Record<string, number>;
  /** No row was read for it. */
  readonly isGuess?: boolean;
}

/** What some work has committed. */
export interface Done extends Counts {
  readonly state?: SavedState | null;
}

/** One kind of work, as far as its size goes. */
export interface Workload {
  /** The rows that are still to change. */
  left(counter: RowsLeft, done: Done): Promise<number>;
  /** All its rows, without reading any: for when `left` takes too long, as behind a foreign key with no index. */
  guess(tx: Connection, done: Done): Promise<number | undefined>;
}

const TIME_LIMIT_MS = 2_000;
const SOONEST_AGAIN_MS = 10_000;

/** Estimates take a thirtieth of the work's time at most. */
export function nextEstimateInMs(tookMs: number): number {
  return Math.max(SOONEST_AGAIN_MS, 30 * tookMs);
}

/**
 * Reads on a connection of its own, beside the batches, and locks no row. It never fails: it gives the earlier estimate.
 * `readDone` runs in the snapshot in which the rest is counted.
 */
export function estimateWork(
  db: Database,
  workload: Workload,
  readDone: (tx: Connection) => Done | Promise<Done>,
  earlier: Estimate | undefined,
): Promise<Estimate | undefined> {
  const briefly = (read: (tx: Connection, done: Done) => Promise<Estimate | undefined>): ReturnType<typeof read> =>
    db.read(async (tx) => {
      await tx.flush();
      tx.limitTime(TIME_LIMIT_MS);
      return read(tx, await readDone(tx));
    });
  const count = async (tx: Connection, done: Done): Promise<Estimate> => {
    const counter = new RowsLeft(tx, done, earlier?.planned);
    return { rows: rowsChanged(done) + Math.round(await workload.left(counter, done)), planned: counter.planned };
  };
  const guess = async (tx: Connection, done: Done): Promise<Estimate | undefined> => {
    if (earlier && !earlier.isGuess && earlier.rows >= rowsChanged(done)) return earlier;
    const rows = await workload.guess(tx, done);
    return rows === undefined ? earlier : { rows: Math.round(rows), planned: earlier?.planned ?? {}, isGuess: true };
  };
  return labelled({ task: "estimate" }, () =>
    briefly(count)
      .catch(() => briefly(guess))
      .catch(() => earlier),
  );
}
