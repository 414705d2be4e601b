import type { Database } from "../db/database.ts";
import { ListedRows } from "../drain/lists/listed-rows.ts";
import type { RowRanges } from "../drain/sweep/ranges.ts";
import type { ListTask, RangeTask } from "./types.ts";
import { type Range, type WindowState, Windows } from "./windows.ts";

/** The rows of one table that a task looks at. Moves `state` on in place. undefined if the table has gone. */
export function candidatesOf(
  db: Database,
  pass: Pick<Range, "expiry" | "cutoff" | "newestFirst">,
  part: Omit<RangeTask, "phase"> | Omit<ListTask, "phase">,
  state: WindowState,
): RowRanges | undefined {
  const { leafOid } = "list" in part ? part.list : part;
  const physical = pass.expiry.source.physicalTables.find(({ oid }) => oid === leafOid);
  if (!physical) return undefined;
  if ("list" in part) return new ListedRows(physical, part.list, state, !!pass.newestFirst);
  const { time } = pass.expiry;
  if (!time) throw new Error(`${pass.expiry.setting} has no time, so its rows must be listed.`);
  return new Windows(db, { ...part, ...pass, time, physical }, state);
}
