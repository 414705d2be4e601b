import { z } from "zod";
import type { Table } from "../../catalog/types.ts";
import { describeRow } from "../../rows/row.ts";
import { headwaySchema } from "../headway.ts";
import { listedStateSchema, startPasses } from "../lists/passes.ts";
import { startSweep } from "../sweep/state.ts";
import type { SavedState } from "../types.ts";

const stateSchema = listedStateSchema.extend({
  format: z.literal(1),
  isDone: z.boolean().optional(),
  /** Whoever keeps the state adds this after a pause or a failure. */
  hasStoodStill: z.boolean().optional(),
  ...headwaySchema.shape,
});
export type BulkState = z.infer<typeof stateSchema>;

export function openBulkState(saved: SavedState | undefined, keys: number): BulkState {
  if (!saved) return { format: 1, passes: startPasses(keys), sweep: startSweep(), leftovers: [] };
  const { hasStoodStill, ...state } = stateSchema.parse(saved);
  if (hasStoodStill) {
    // Much may have changed, so a preflight is due, and a further pass over the rows that were skipped.
    if (state.sweep.single) state.sweep.single.descent.version = undefined;
    state.passes.openAtStart = keys + 1;
  }
  return state;
}

/** The heavy row in hand, if it has lost rows. Light rows go whole. */
export function halfEmptiedInBulk(state: SavedState): string[] {
  const { range, sweep } = state as BulkState;
  const table = range?.tables[0];
  return table && sweep.single?.descent.commits ? [describeRow(table as Table, sweep.single.values)] : [];
}

/** The listed rows that have stayed because they no longer met the job's condition. */
export function unmatchedInBulk(state: SavedState): number {
  return (state as BulkState).passes.unmatched ?? 0;
}
