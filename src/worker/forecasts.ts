import type { Schema } from "../catalog/load.ts";
import type { Engine } from "../drain/engine.ts";
import type { Workload } from "../drain/forecast/estimate.ts";
import { bulkWorkload, drainWorkload } from "../drain/forecast/workloads.ts";
import { Meter, type Queued } from "../observe/meter.ts";
import { tallyOf } from "../retention/tally.ts";
import type { Run } from "../retention/types.ts";
import { runWorkload } from "../retention/workload.ts";
import { storedKeys } from "../store/bulk.ts";
import { findDrain } from "../store/drains.ts";
import { findRun, historyOf } from "../store/runs.ts";
import type { DrainRecord } from "../store/schema.ts";
import { storeOn } from "../store/store.ts";

function workloadOf(schema: Schema, { id, table, key, bulk, isParentGone }: DrainRecord): Workload {
  if (bulk) return bulkWorkload(schema, (tx) => ({ table, keys: storedKeys(storeOn(tx.client), id, bulk) }));
  // Whatever row has the key of a parent that has gone is another one.
  return key && !isParentGone ? drainWorkload(schema, key) : async () => ({});
}

export function drainMeter(engine: Engine, schema: Schema, drain: DrainRecord): Meter {
  const queued: Queued = { isUnderWay: drain.slices > 1, read: (db) => findDrain(storeOn(db), drain.id) };
  return new Meter(engine, { table: drain.table, workload: workloadOf(schema, drain), queued }).recordedAs(
    `${drain.id}`,
  );
}

export function runMeter(engine: Engine, id: bigint, { policy, cutoff }: Run): Meter {
  const read: Queued["read"] = async (db) => {
    const record = await findRun(storeOn(db), id);
    return { ...tallyOf(historyOf(record)), startedAt: record.startedAt };
  };
  const workload = runWorkload(engine, policy, cutoff);
  return new Meter(engine, { policy, workload, queued: { isUnderWay: true, read } }).recordedAs(`${id}`);
}
