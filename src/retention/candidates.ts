import type { Database } from "../db/database.ts";
import { raw, type Sql } from "../db/sql.ts";
import { ListedRows } from "../drain/lists/listed-rows.ts";
import type { SweepTarget } from "../drain/sweep/sweep.ts";
import type { ListTask, RangeTask } from "./types.ts";
import { type Range, type WindowState, Windows } from "./windows.ts";

/** The rows of one table that a task looks at. */
export interface Candidates extends Pick<SweepTarget, "physical" | "range" | "nextRange"> {
  /** What a row must meet, besides having expired. */
  readonly includes: Sql;
}

/** Moves `state` on in place. undefined if the table has gone. */
export function candidatesOf(
  db: Database,
  pass: Pick<Range, "expiry" | "cutoff" | "newestFirst">,
  part: Omit<RangeTask, "phase"> | Omit<ListTask, "phase">,
  state: WindowState,
): Candidates | undefined {
  const { leafOid } = "list" in part ? part.list : part;
  const physical = pass.expiry.source.physicalTables.find(({ oid }) => oid === leafOid);
  if (!physical) return undefined;
  if ("list" in part) return new ListedRows(physical, part.list, state, !!pass.newestFirst);
  const { time } = pass.expiry;
  if (!time) throw new Error(`${pass.expiry.setting} has no time, so its rows must be listed.`);
  const windows = new Windows(db, { ...part, ...pass, time, physical }, state);
  return {
    physical,
    includes: raw("true"),
    range: (chunkRows) => windows.range(chunkRows),
    nextRange: () => windows.nextRange(),
  };
}
