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

/** Runs `estimate` on a connection of its own. If that fails, as when reading takes too long, it runs again without reads. */
function withinTimeLimit<Result>(
  db: Database,
  estimate: (tx: Connection, mayRead: boolean) => Promise<Result>,
): Promise<Result | undefined> {
  const attempt = (mayRead: boolean): Promise<Result> =>
    db.read(async (tx) => {
      await tx.flush();
      tx.limitTime(TIME_LIMIT_MS);
      return estimate(tx, mayRead);
    });
  return labelled({ task: "estimate" }, () =>
    attempt(true)
      .catch(() => attempt(false))
      .catch(() => undefined),
  );
}

/**
 * All the rows that the work changes, those done included. It locks no row, and never fails: where it cannot read, it
 * gives an earlier estimate that still holds, or else the planner's. `readDone` runs in the snapshot in which the rest is counted.
 */
export async function estimateWork(
  db: Database,
  workload: Workload,
  readDone: (tx: Connection) => Done | Promise<Done>,
  earlier?: number,
): Promise<number | undefined> {
  const rows = await withinTimeLimit(db, async (tx, mayRead) => {
    const done = await readDone(tx);
    if (!mayRead && earlier && earlier >= rowsChanged(done)) return earlier;
    return rowsChanged(done) + Math.round(total(await workload(new RowsLeft(tx, done, mayRead), done)));
  });
  return rows ?? earlier;
}

/** For a question before the work begins: the rows by table that it would change, or undefined if that cannot be told. */
export async function estimateCounts(db: Database, workload: Workload, root: Table): Promise<Counts | undefined> {
  const tally = await withinTimeLimit(db, (tx, mayRead) => workload(new RowsLeft(tx, NO_COUNTS, mayRead), NO_COUNTS));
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
