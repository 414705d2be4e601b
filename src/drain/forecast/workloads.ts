import type { Schema } from "../../catalog/load.ts";
import type { Connection } from "../../db/connection.ts";
import { keyValues, type ParentKey } from "../../rows/parent.ts";
import { parentRoot } from "../../rows/root.ts";
import type { Row } from "../../rows/row.ts";
import { selectRows } from "../../rows/select.ts";
import { type BulkJob, listedBy } from "../bulk/job.ts";
import { openBulkState } from "../bulk/state.ts";
import { KeyRanges } from "../lists/key-range.ts";
import type { Workload } from "./estimate.ts";
import { SAMPLE_ROWS } from "./survey.ts";

const BULK_PARTS = 10;

export function drainWorkload(schema: Schema, ...keys: ParentKey[]): Workload {
  const { graph } = schema;
  return async (counter) => {
    const rows: Row[] = [];
    for (const key of keys)
      rows.push(...(await selectRows(counter.tx, parentRoot(schema, keyValues(graph.root.table, key)))));
    return rows.length > 0 ? counter.likeSample(graph, rows, rows.length) : {};
  };
}

/** The first open keys of each tenth of the list stand for all. Stored keys are read on the estimate's own connection. */
export function bulkWorkload(schema: Schema, jobOn: (tx: Connection) => BulkJob): Workload {
  return async (counter, { state }) => {
    const job = jobOn(counter.tx);
    const { passes } = openBulkState(state ?? undefined, job.keys.count);
    const ranges = new KeyRanges(listedBy(schema, job));
    const boundary = (part: number): number => Math.floor((part * job.keys.count) / BULK_PARTS);
    const sample: Row[] = [];
    for (let part = 0; part < BULK_PARTS; part++) {
      const range = await ranges.next(
        { ...passes, passed: boundary(part) },
        SAMPLE_ROWS / BULK_PARTS,
        boundary(part + 1),
      );
      sample.push(...((await range?.find(counter.tx, passes)) ?? []));
    }
    return sample.length > 0 ? counter.likeSample(schema.graph, sample, passes.open) : { keys: passes.open };
  };
}
