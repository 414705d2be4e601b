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
import { openForeground } from "./open.ts";

export interface ForegroundOptions extends DrainSliceOptions {
  /** Says whether to go on with another slice. Without it there is one. */
  goOn?(sofar: DrainResult): boolean;
}

/** One row, or a bulk job. */
interface Subject extends Pick<FinishedDrain, "table" | "key"> {
  slice(options: DrainSliceOptions): Promise<DrainResult>;
  halfEmptied(state: SavedState): string[];
}

/** Drains in this process. The result, or an error's `progress`, adds up all the slices. */
export async function drainInForeground(
  engine: Engine,
  parent: Parent,
  options: ForegroundOptions,
): Promise<DrainResult> {
  const slice: Subject["slice"] = (each) => drainSlice(engine, parent, each);
  return inForeground(engine, { table: parent.table, key: keyAsText(parent.key), slice, halfEmptied }, options);
}

/** The same for many rows. */
export function bulkInForeground(engine: Engine, job: BulkJob, options: ForegroundOptions): Promise<DrainResult> {
  const slice: Subject["slice"] = (each) => bulkSlice(engine, job, each);
  return inForeground(engine, { table: job.table, key: {}, slice, halfEmptied: halfEmptiedInBulk }, options);
}

async function inForeground(engine: Engine, subject: Subject, options: ForegroundOptions): Promise<DrainResult> {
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
