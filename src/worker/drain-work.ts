import { configuredArchive, openArchive } from "../archive/archives.ts";
import type { Schema } from "../catalog/load.ts";
import { needsGuard, unguardedKey } from "../doctor/reusable-keys.ts";
import { bulkSlice } from "../drain/bulk/bulk.ts";
import { RowsSkipped } from "../drain/bulk/skipped.ts";
import { NO_COUNTS, progressOf, rowsChanged } from "../drain/counts.ts";
import { drainSlice } from "../drain/drain.ts";
import type { Engine } from "../drain/engine.ts";
import type { Workload } from "../drain/forecast/estimate.ts";
import { bulkWorkload, drainWorkload } from "../drain/forecast/workloads.ts";
import { hasAfterDelete } from "../drain/hook-calls.ts";
import type { BatchReport, DrainResult, SliceOptions } from "../drain/types.ts";
import { DrainError, isStaleSetting, lacksGrant, refusal } from "../errors.ts";
import { finding } from "../findings/catalogue.ts";
import { Meter } from "../observe/meter.ts";
import { storedKeys } from "../store/bulk.ts";
import { type ClaimedDrain, claimDrain, completeDrain, failDrain, recordDrainBatch } from "../store/drains.ts";
import type { DrainRecord } from "../store/schema.ts";
import { storeOn } from "../store/store.ts";
import { WORK } from "../store/work.ts";
import type { WorkerContext } from "./context.ts";
import { WAITING_FOR_HOOKS, type Work } from "./work.ts";

/** The queue drains only the tables that `parents` lists. */
export async function listedParent(engine: Engine, table: string): Promise<Schema> {
  const request = { table: [table] as [string] };
  const known = engine.knownSchema(request);
  const isGood = known && (known.parentSettings || (await engine.isCurrent(known)));
  const schema = isGood ? known : await engine.tryLoadSchema(request);
  if (schema.parentSettings) return schema;
  const entry = `"parents": { ${JSON.stringify(schema.graph.root.table.settingName)}: {} }`;
  throw new DrainError(
    "refused",
    "unlisted_parent",
    `The queue does not drain ${table}. Allow it with ${entry} in the configuration.`,
  );
}

/** Whatever row has the key by now, it is not the one that was meant. Completes only if a missing row is accepted. */
function withoutRow(drain: DrainRecord): DrainResult {
  if (drain.mayBeGone) return { status: "completed", ...progressOf(NO_COUNTS, []) };
  throw refusal(subjectOf(drain), [finding("not_found", { when: "requested" })]);
}

function subjectOf({ table, key }: DrainRecord): string {
  return `drain ${table} ${Object.values(key ?? {}).join(", ")}`;
}

/** Since its first slice, waits included. */
function secondsTaken({ startedAt }: DrainRecord): number {
  return Math.max(0, Date.now() - Number(startedAt)) / 1000;
}

function workloadOf(schema: Schema, { id, table, key, bulk, isParentGone }: DrainRecord): Workload {
  if (bulk) return bulkWorkload(schema, (tx) => ({ table, keys: storedKeys(storeOn(tx.client), id, bulk) }));
  // Whatever row has the key of a parent that has gone is another one.
  return key && !isParentGone ? drainWorkload(schema, key) : async () => ({});
}

/** Without a guard of the table's, a key that can pass on names only the row's version that the request saw. */
async function runDrainSlice(
  { engine, store }: WorkerContext,
  schema: Schema,
  drain: DrainRecord,
  options: SliceOptions,
): Promise<DrainResult> {
  const { id, table, key, bulk, isParentGone } = drain;
  if (!bulk && isParentGone && !drain.state) return withoutRow(drain);
  const unguarded = unguardedKey(schema, bulk?.columns ?? Object.keys(key ?? {}));
  const guard = unguarded && `pgdrain.is_requested_row(${id}, xmin)`;
  try {
    if (bulk)
      return await bulkSlice(engine, { table, keys: storedKeys(store, id, bulk), where: bulk.where, guard }, options);
    return await drainSlice(engine, { table, key: key ?? {} }, { ...options, guard, ifExists: drain.mayBeGone });
  } catch (error) {
    if (!unguarded || !(error instanceof DrainError)) throw error;
    if (error.code === "guard_fails") throw refusal(subjectOf(drain), [needsGuard(schema, unguarded, "written")]);
    if (!(error instanceof RowsSkipped && error.skippedByKey.guard_fails)) throw error;
    const { guard_fails: written, ...others } = error.skippedByKey;
    throw new RowsSkipped(schema.graph.root.table.label, { ...others, needs_guard: written });
  }
}

export function drainWork(context: WorkerContext): Work<ClaimedDrain> {
  const { engine, store, metrics } = context;
  // Without hooks to wait for, the parent's DELETE commits together with the drain's completion.
  const completes = (batch: BatchReport): boolean => batch.isLast && !hasAfterDelete(engine.config);
  const logFields: Work<DrainRecord>["logFields"] = ({ id, table, slices }) => ({
    drainId: String(id),
    table,
    slice: slices,
  });
  return {
    kind: "drain",
    source: WORK.drains,
    longestBackoff: 30,
    claim: (id) => claimDrain(store, id),
    logFields,
    record: (tx, drain, batch) => recordDrainBatch(tx, drain, batch, completes(batch)),

    async run(drain, { observer, ...options }, logger) {
      if (drain.slices === 1 && drain.waiting?.reason !== "hook") logger.info("drain started");
      const schema = await listedParent(engine, drain.table);
      const owner = { kind: "drain", id: String(drain.id) } as const;
      const keepMs = configuredArchive(schema);
      const archiveId = drain.archiveId ?? (keepMs ? await openArchive(engine.db, owner, keepMs) : undefined);
      let isRecorded = false;
      const afterCommit = (batch: BatchReport, seconds: number): void => {
        isRecorded ||= completes(batch);
        observer?.afterCommit?.(batch, seconds);
      };
      const [workload, queued] = [workloadOf(schema, drain), drain.slices > 1 ? "later slice" : "first slice"] as const;
      const meter = new Meter(engine, { table: drain.table, workload, queued }).recordedAs(owner.id);
      const slice = { ...options, archiveId, observer: { ...observer, afterCommit } };
      const result = await runDrainSlice(context, schema, drain, slice).finally(() => meter.end());
      const completed = (): undefined => {
        const [rows, seconds] = [rowsChanged(drain) + rowsChanged(result), secondsTaken(drain)];
        metrics.drainCompleted(seconds);
        logger.info({ rows, partial: result.partial, seconds }, "drain completed");
      };
      if (isRecorded) return completed();
      if (result.status === "completed")
        return async (tx) => ((await completeDrain(tx, drain)) ? completed() : WAITING_FOR_HOOKS);
      logger.info({ rows: rowsChanged(result) }, "slice ended over budget");
      return result;
    },

    async giveUp(tx, drain, error) {
      if (isStaleSetting(error) || lacksGrant(error)) return true;
      const status = await failDrain(tx, drain.id, error);
      if (!status) return false;
      metrics.drainsStopped(status);
      context.logger.info({ ...logFields(drain), seconds: secondsTaken(drain) }, `drain ${status}`);
      return false;
    },
  };
}
