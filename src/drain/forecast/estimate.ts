import type { Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import type { Database } from "../../db/database.ts";
import { labelled } from "../../db/label.ts";
import { NO_COUNTS, rowsChanged, total } from "../counts.ts";
import type { Counts, SavedState } from "../types.ts";
import { RowsLeft, type Tally, UPDATED } from "./count.ts";

/** What some work has committed. */
export interface Done extends Counts {
  readonly state?: SavedState | null;
}

/** One kind of work, as far as its size goes: it gives the rows that are still to change. */
export type Workload = (counter: RowsLeft, done: Done) => Promise<Tally>;

const TIME_LIMIT_MS = 2_000;

/**
 * All the rows that the work changes, those done included. It reads on a connection of its own and locks no row.
 * It never fails: if reading takes too long, it gives an earlier estimate that still holds, or else the planner's.
 * `readDone` runs in the snapshot in which the rest is counted.
 */
export function estimateWork(
  db: Database,
  workload: Workload,
  readDone: (tx: Connection) => Done | Promise<Done>,
  earlier?: number,
): Promise<number | undefined> {
  const estimate = (mayRead: boolean): Promise<number> =>
    db.read(async (tx) => {
      await tx.flush();
      tx.limitTime(TIME_LIMIT_MS);
      const done = await readDone(tx);
      if (!mayRead && earlier && earlier >= rowsChanged(done)) return earlier;
      return rowsChanged(done) + Math.round(total(await workload(new RowsLeft(tx, done, mayRead), done)));
    });
  return labelled({ task: "estimate" }, () =>
    estimate(true)
      .catch(() => estimate(false))
      .catch(() => earlier),
  );
}

/** For a question before the work begins: the rows that it would delete, without those that it would update. */
export function estimateDeleted(db: Database, workload: Workload): Promise<number | undefined> {
  const deleted: Workload = async (counter, done) =>
    Object.fromEntries(Object.entries(await workload(counter, done)).filter(([name]) => !name.startsWith(UPDATED)));
  return estimateWork(db, deleted, () => NO_COUNTS);
}

/** For a question too: the rows by table that the work would change, or undefined if that cannot be told. */
export async function estimateCounts(db: Database, workload: Workload, root: Table): Promise<Counts | undefined> {
  let tally: Tally | undefined;
  const noting: Workload = async (counter, done) => {
    tally = await workload(counter, done);
    return tally;
  };
  await estimateWork(db, noting, () => NO_COUNTS);
  if (!tally) return undefined;
  const counts: Counts = { deletedByTable: {}, updatedByTable: {} };
  for (const [name, rows] of Object.entries(tally)) {
    const stays = name.startsWith(UPDATED) || (name === root.label && root.tombstone);
    const label = name.startsWith(UPDATED) ? name.slice(UPDATED.length) : name;
    const byTable = stays ? counts.updatedByTable : counts.deletedByTable;
    byTable[label] = (byTable[label] ?? 0) + Math.round(rows);
  }
  return counts;
}
