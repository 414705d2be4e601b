import { configuredArchive } from "../archive/archives.ts";
import type { FinishedDrain } from "../config/hooks.ts";
import { toDrainError } from "../db/errors.ts";
import { bulkSlice } from "../drain/bulk/bulk.ts";
import type { BulkJob } from "../drain/bulk/key-range.ts";
import { halfEmptiedInBulk } from "../drain/bulk/state.ts";
import { addCounts, NO_COUNTS, progressOf } from "../drain/counts.ts";
import { drainSlice, halfEmptied } from "../drain/drain.ts";
import type { Engine } from "../drain/engine.ts";
import { callOnFinished } from "../drain/hook-calls.ts";
import type { DrainResult, DrainSliceOptions, Observer, SavedState } from "../drain/types.ts";
import { DrainError, type Progress } from "../errors.ts";
import { keyAsText, type Parent } from "../rows/parent.ts";
import { needsSchema, openForeground } from "./open.ts";
import type { ForegroundRecord } from "./record.ts";

export interface ForegroundOptions extends DrainSliceOptions {
  /** Says whether to go on with another slice. Without it there is one. */
  goOn?(sofar: DrainResult): boolean;
  /** How long to archive the rows, in place of the parent's `archive`. */
  readonly archiveMs?: number;
}

/** `id` is there if the work was archived. */
export type ForegroundResult = DrainResult & { readonly id?: string };

/** One row, or a bulk job. */
interface Subject extends Pick<FinishedDrain, "table" | "key"> {
  slice(options: DrainSliceOptions): Promise<DrainResult>;
  halfEmptied(state: SavedState): string[];
  readonly isBulk?: boolean;
}

/** Drains in this process. The result, or an error's `progress`, adds up all the slices. */
export async function drainInForeground(
  engine: Engine,
  parent: Parent,
  options: ForegroundOptions,
): Promise<ForegroundResult> {
  const slice: Subject["slice"] = (each) => drainSlice(engine, parent, each);
  return inForeground(engine, { table: parent.table, key: keyAsText(parent.key), slice, halfEmptied }, options);
}

/** The same for many rows. */
export function bulkInForeground(engine: Engine, job: BulkJob, options: ForegroundOptions): Promise<ForegroundResult> {
  const slice: Subject["slice"] = (each) => bulkSlice(engine, job, each);
  return inForeground(
    engine,
    { table: job.table, key: {}, slice, halfEmptied: halfEmptiedInBulk, isBulk: true },
    options,
  );
}

/** Archived work gets a record, whose id travels in its state from one call to the next. */
async function inForeground(engine: Engine, subject: Subject, options: ForegroundOptions): Promise<ForegroundResult> {
  const record = await openRecord(engine, subject, options).catch((error) => Promise.reject(toDrainError(error)));
  if (!record) return runSlices(engine, subject, options);
  const { id, archiveId } = record;
  const result = await runSlices(engine, subject, {
    ...options,
    archiveId,
    observer: record.observing(options.observer),
  }).catch(async (error) => {
    if (!(error instanceof DrainError)) throw error;
    if (error.progress) Object.assign(error.progress, { id });
    await record.end(error.progress?.partialRows ?? [], error).catch(() => {});
    throw error;
  });
  if (result.status === "over_budget") return { ...result, id, state: { ...result.state, recordId: id } };
  await record.end(result.partialRows);
  return { ...result, id };
}

async function openRecord(
  engine: Engine,
  { table, key, isBulk }: Subject,
  { archiveMs, state }: ForegroundOptions,
): Promise<ForegroundRecord | undefined> {
  const earlierId = typeof state?.recordId === "string" ? state.recordId : undefined;
  if (!archiveMs && !earlierId && !Object.values(engine.config.parents).some(({ archive }) => archive))
    return undefined;
  await engine.db.requireUsable();
  const keepMs = archiveMs ?? configuredArchive(engine.config, await engine.schema({ table: [table] }));
  if (!keepMs && !earlierId) return undefined;
  if (!(await openForeground(engine, null))) throw needsSchema("An archive needs pg-drain's tables.");
  const { recordDrain } = await import("./record.ts");
  return recordDrain(engine, { table, key: isBulk ? undefined : key }, keepMs, earlierId);
}

async function runSlices(engine: Engine, subject: Subject, options: ForegroundOptions): Promise<DrainResult> {
  const { table, key } = subject;
  const store = await openForeground(engine, null).catch((error) => Promise.reject(toDrainError(error)));
  const observer: Observer | undefined = store?.observing(options.observer) ?? options.observer;
  let result: DrainResult | undefined;
  const withEarlier = (progress: Progress | undefined): Progress => {
    const parts = [result, progress].filter((part) => part !== undefined);
    return progressOf(
      addCounts(...parts),
      parts.flatMap((part) => part.partialRows),
    );
  };

  try {
    do {
      const state = result?.status === "over_budget" ? result.state : options.state;
      const slice = await subject.slice({ ...options, state, observer });
      result = { ...slice, ...withEarlier(slice) };
      await store?.deliver();
    } while (result.status === "over_budget" && options.goOn?.(result));
  } catch (cause) {
    if (!(cause instanceof DrainError)) throw cause;
    // A hook's error comes between two slices, and knows nothing of either.
    const between =
      result?.status === "over_budget" ? progressOf(NO_COUNTS, subject.halfEmptied(result.state)) : undefined;
    cause.progress = withEarlier(cause.progress ?? between);
    // The first error is the one to report; calls that fail here stay owed.
    if (cause.code !== "hook_failed") await store?.deliver().catch(() => {});
    if (cause.kind !== "usage")
      await callOnFinished(engine.config, { table, key, status: cause.kind, ...cause.progress }).catch(() => {});
    throw cause;
  }
  if (result.status !== "completed") return result;
  await callOnFinished(engine.config, { table, key, ...result }).catch((error: DrainError) => {
    throw Object.assign(error, { progress: withEarlier(undefined) });
  });
  return result;
}
