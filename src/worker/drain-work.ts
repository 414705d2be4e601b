import { configuredArchive, openArchive } from "../archive/archives.ts";
import type { Schema } from "../catalog/load.ts";
import { requireSafeDelay } from "../doctor/reusable-keys.ts";
import { bulkSlice } from "../drain/bulk/bulk.ts";
import { halfEmptiedInBulk } from "../drain/bulk/state.ts";
import { NO_COUNTS, progressOf, rowsChanged } from "../drain/counts.ts";
import { drainSlice } from "../drain/drain.ts";
import type { Engine } from "../drain/engine.ts";
import { hasAfterDelete } from "../drain/hook-calls.ts";
import type { BatchReport, DrainResult, SliceOptions } from "../drain/types.ts";
import { DrainError, isStaleSetting, refusal } from "../errors.ts";
import { finding } from "../findings/catalogue.ts";
import { forgetEmptyArchive } from "../store/archives.ts";
import { storedKeys } from "../store/bulk.ts";
import { claimDrain, completeDrain, failDrain, recordDrainBatch } from "../store/drains.ts";
import type { DrainRecord } from "../store/schema.ts";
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
function withoutRow({ table, key, mayBeGone }: DrainRecord): DrainResult {
  if (mayBeGone) return { status: "completed", ...progressOf(NO_COUNTS, []) };
  const subject = `drain ${table} ${Object.values(key ?? {}).join(", ")}`;
  throw refusal(subject, [finding("not_found", { when: "requested" })]);
}

function hasWaitedOutDelay({ dueAt, requestedAt }: DrainRecord): boolean {
  return Number(dueAt) > Number(requestedAt);
}

export function drainWork({ engine, store, metrics }: WorkerContext): Work<DrainRecord> {
  // Without hooks to wait for, the parent's DELETE commits together with the drain's completion.
  const completes = (batch: BatchReport): boolean => batch.isLast && !hasAfterDelete(engine.config);
  const runDrainSlice = async (drain: DrainRecord, options: SliceOptions): Promise<DrainResult> => {
    const { id, table, key, bulk, isParentGone } = drain;
    if (bulk) return bulkSlice(engine, { table, keys: storedKeys(store, id, bulk) }, options);
    if (!key || (isParentGone && !drain.state)) return withoutRow(drain);
    // An older release noted only in the record that the parent has gone.
    const state = options.state && { isParentGone, ...options.state };
    return drainSlice(engine, { table, key }, { ...options, state, ifExists: drain.mayBeGone });
  };
  return {
    kind: "drain",
    source: WORK.drains,
    claim: (id) => claimDrain(store, id),
    logFields: ({ id, table, slices }) => ({ drainId: String(id), table, slice: slices }),
    record: (tx, drain, batch) =>
      recordDrainBatch(tx, drain, batch, completes(batch), drain.bulk && (halfEmptiedInBulk(batch.state)[0] ?? null)),

    async run(drain, { observer, ...options }, logger) {
      const schema = await listedParent(engine, drain.table);
      // The guard can have been removed since the request was admitted.
      if (!drain.isParentGone && !options.state && hasWaitedOutDelay(drain))
        requireSafeDelay(schema, drain.bulk?.columns ?? Object.keys(drain.key ?? {}));
      const owner = { kind: "drain", id: String(drain.id) } as const;
      const archiveId = await openArchive(engine.db, owner, configuredArchive(engine.config, schema));
      let isRecorded = false;
      const afterCommit = (batch: BatchReport, seconds: number): void => {
        isRecorded ||= completes(batch);
        observer?.afterCommit?.(batch, seconds);
      };
      const result = await runDrainSlice(drain, { ...options, archiveId, observer: { ...observer, afterCommit } });
      const completed = (): undefined => {
        metrics.drainCompleted(drain.startedAt as Date);
        logger.info({ rows: rowsChanged(drain) + rowsChanged(result), partial: result.partial }, "drain completed");
      };
      if (isRecorded) {
        completed();
        return { status: "recorded" };
      }
      if (result.status === "completed") {
        return {
          status: "completed",
          finish: async (tx) => ((await completeDrain(tx, drain)) ? completed() : WAITING_FOR_HOOKS),
        };
      }
      logger.info({ rows: rowsChanged(result) }, "slice ended over budget");
      return result;
    },

    async giveUp(tx, drain, error) {
      if (isStaleSetting(error)) return true;
      const status = await failDrain(tx, drain.id, error);
      if (!status) return false;
      metrics.drainsStopped(status);
      await forgetEmptyArchive(tx, { kind: "drain", id: String(drain.id) });
      return false;
    },
  };
}
