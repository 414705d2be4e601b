import { configuredArchive } from "../archive/archives.ts";
import type { FinishedDrain } from "../config/hooks.ts";
import { toDrainError } from "../db/errors.ts";
import { bulkSlice } from "../drain/bulk/bulk.ts";
import type { BulkJob } from "../drain/bulk/job.ts";
import { halfEmptiedInBulk } from "../drain/bulk/state.ts";
import { addCounts, NO_COUNTS, progressOf } from "../drain/counts.ts";
import { drainSlice, halfEmptied } from "../drain/drain.ts";
import type { Engine } from "../drain/engine.ts";
import { callOnFinished } from "../drain/hook-calls.ts";
import type { DrainResult, DrainSliceOptions } from "../drain/types.ts";
import { DrainError, type Progress } from "../errors.ts";
import { keyAsText, type Parent } from "../rows/parent.ts";
import type { DrainRecorder, DrainRequest, Reference } from "./drain-record.ts";
import { needsSchema, openForeground } from "./open.ts";
import type { ForegroundStore } from "./store.ts";

export interface ForegroundOptions extends DrainSliceOptions {
  /** Says whether to go on with another slice. Without it there is one. */
  goOn?(): boolean;
  /** How long to archive the rows, in place of the parent's `archive`. */
  readonly archiveMs?: number;
}

/** `id` is there if the work has a record. */
export type ForegroundResult = DrainResult & { readonly id?: string };

/** One row, or a bulk job. */
interface Subject extends DrainRequest {
  slice(options: DrainSliceOptions): Promise<DrainResult>;
}

/** Drains in this process. The result, or an error's `progress`, adds up all the slices. */
export async function drainInForeground(
  engine: Engine,
  parent: Parent,
  options: ForegroundOptions,
): Promise<ForegroundResult> {
  const slice: Subject["slice"] = (each) => drainSlice(engine, parent, each);
  const [key, request] = [keyAsText(parent.key), { keepParent: !!options.keepParent }];
  return inForeground(engine, { table: parent.table, key, request, slice }, options);
}

/** The same for many rows. By `choice`, a digest of how they were chosen, it supersedes earlier tries. */
export function bulkInForeground(
  engine: Engine,
  { job, missingKeys, choice }: { job: BulkJob; missingKeys: number; choice: string },
  options: ForegroundOptions,
): Promise<ForegroundResult> {
  const slice: Subject["slice"] = (each) => bulkSlice(engine, job, each);
  const bulk = { columns: [], matchedRows: job.keys.count, missingKeys };
  return inForeground(engine, { table: job.table, bulk, request: { choice }, slice }, options);
}

async function inForeground(engine: Engine, subject: Subject, options: ForegroundOptions): Promise<ForegroundResult> {
  const { store, recorder } = await open(engine, subject, options).catch((error) =>
    Promise.reject(toDrainError(error)),
  );
  const id = recorder && { id: recorder.owner.id };
  let isAnnounced = false;
  const announce = async (status: FinishedDrain["status"], progress: Progress): Promise<void> => {
    await callOnFinished(engine.config, { ...id, table: subject.table, key: subject.key ?? {}, ...progress, status });
    isAnnounced = engine.config.onFinished !== undefined;
  };

  let result: DrainResult | undefined;
  let error: DrainError | undefined;
  try {
    const observer = store?.observing(options.observer, recorder) ?? options.observer;
    result = await runSlices(store, recorder, subject, { ...options, observer, archiveId: recorder?.archiveId });
    if (result.status === "completed") await announce("completed", result);
    else if (options.goOn) error = new DrainError("failed", "interrupted", "It was stopped after a batch.");
    const state = result.status === "over_budget" && recorder && { state: recorder.withReference(result.state) };
    return { ...result, ...id, ...state };
  } catch (cause) {
    // An observer's own error is no business of the record's, and may quote a row.
    error =
      cause instanceof DrainError
        ? cause
        : new DrainError("failed", "unexpected_error", "An error ended it, which its caller was given.");
    const progress = result ? progressOf(result, result.partialRows) : error.progress;
    if (!result && progress && error.kind !== "usage") await announce(error.kind, progress).catch(() => {});
    error.progress = progress && { ...progress, ...id };
    throw cause;
  } finally {
    await recorder?.endCall(result?.status === "completed", error, isAnnounced);
  }
}

async function open(
  engine: Engine,
  subject: Subject,
  { archiveMs, state }: ForegroundOptions,
): Promise<{ store?: ForegroundStore; recorder?: DrainRecorder }> {
  const store = await openForeground(engine, null);
  const mayArchive = Object.values(engine.config.parents).some(({ archive }) => archive);
  const keepMs =
    archiveMs ?? (mayArchive ? configuredArchive(await engine.schema({ table: [subject.table] })) : undefined);
  const earlier = state?.record as Reference | undefined;
  const isArchived = keepMs || earlier?.isArchived;
  if (isArchived && !store?.keepsRecords) throw needsSchema("An archive needs pg-drain's tables.");
  if (!store?.keepsRecords) return { store };
  const recorder = await (await import("./drain-record.ts")).DrainRecorder.open(engine, subject, earlier);
  if (isArchived)
    await recorder.openArchive(keepMs).catch((error) => recorder.forget().then(() => Promise.reject(error)));
  return { store, recorder };
}

async function runSlices(
  store: ForegroundStore | undefined,
  recorder: DrainRecorder | undefined,
  subject: Subject,
  options: ForegroundOptions,
): Promise<DrainResult> {
  const halfEmptiedIn = subject.bulk ? halfEmptiedInBulk : halfEmptied;
  let { state } = options;
  let progress = progressOf(NO_COUNTS, []);
  const plus = (more: Progress): Progress =>
    progressOf(addCounts(progress, more), [...progress.partialRows, ...more.partialRows]);
  let result: DrainResult | undefined;
  const inHand = (): Progress =>
    progressOf(NO_COUNTS, result?.status === "over_budget" ? halfEmptiedIn(result.state) : []);
  for (;;) {
    try {
      const slice = await subject.slice({ ...options, state });
      progress = plus(slice);
      result = { ...slice, ...progress };
      await store?.deliver();
      if (result.status === "completed" || !options.goOn) return result;
      if (!options.goOn()) return { ...result, ...plus(inHand()) };
      state = result.state;
    } catch (cause) {
      if (!(cause instanceof DrainError)) throw cause;
      // A failover has brought rows back, and only the record knows which batches still count.
      if (cause.code === "commits_lost" && recorder) {
        ({ state, progress } = await recorder.rewind());
        continue;
      }
      // A hook's error comes between two slices, and knows nothing of either.
      cause.progress = plus(cause.progress ?? inHand());
      // The first error is the one to report; calls that fail here stay owed.
      if (cause.code !== "hook_failed") await store?.deliver().catch(() => {});
      throw cause;
    }
  }
}
