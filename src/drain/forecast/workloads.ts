import type { Schema } from "../../catalog/load.ts";
import type { Connection } from "../../db/connection.ts";
import { keyValues, type ParentKey } from "../../rows/parent.ts";
import { parentRoot, type Root } from "../../rows/root.ts";
import { type BulkJob, KeyRanges } from "../bulk/key-range.ts";
import { openBulkState } from "../bulk/state.ts";
import { rowsChanged } from "../counts.ts";
import { SAMPLE_ROWS } from "./count.ts";
import type { Workload } from "./estimate.ts";
import { estimateRows } from "./planner.ts";

export function drainWorkload(schema: Schema, key: ParentKey): Workload {
  const { graph } = schema;
  const root = (): Root => parentRoot(schema, keyValues(graph.root.table, key));
  return {
    left: (counter) => counter.inSelection(graph, root(), "parent"),
    guess: (tx) => estimateRows(tx, graph, root()),
  };
}

/** The keys that are next in turn stand for all that are open. Stored keys are read on the estimate's own connection. */
export function bulkWorkload(schema: Schema, jobOn: (tx: Connection) => BulkJob): Workload {
  return {
    async left(counter, { state }): Promise<number> {
      const job = jobOn(counter.tx);
      const { passes } = openBulkState(state ?? undefined, job.keys.count);
      const range = await new KeyRanges(schema, job).next(passes, SAMPLE_ROWS);
      const sample = (await range?.find(counter.tx, passes)) ?? [];
      return sample.length > 0 ? counter.likeSample(schema.graph, sample, passes.open) : passes.open;
    },
    async guess(tx, done): Promise<number | undefined> {
      const { count } = jobOn(tx).keys;
      const closed = count - openBulkState(done.state ?? undefined, count).passes.open;
      return closed > 0 ? (rowsChanged(done) * count) / closed : undefined;
    },
  };
}
