import { isConnectionLoss, isLockConflict, sqlState, toDrainError } from "../db/errors.ts";
import { DrainError } from "../errors.ts";
import { RowChanged } from "../rows/lock.ts";
import { SchemaChanged } from "../rows/select.ts";
import { suggestsNewSchema } from "./batch/miss.ts";
import type { SchemaRequest } from "./engine.ts";
import type { Slice } from "./slice.ts";
import type { DrainResult } from "./types.ts";

/** Work that goes on from a slice's state, one bounded step at a time. */
export interface Stepper {
  /** Says whether all is done. */
  step(): Promise<boolean>;
}

/**
 * Steps the work until it is done or the budget is spent. After a lost connection, a lock wait or a change of schema it
 * starts the work again from the checkpoint, just as the next slice would.
 */
export async function runSlice(
  slice: Slice,
  request: SchemaRequest,
  start: () => Stepper | Promise<Stepper>,
): Promise<DrainResult> {
  const { engine, standstill } = slice;
  let work: Stepper | undefined;
  let needsSchema = false;
  /** An error that a stale schema could explain is believed only once a fresh one has led to it again. */
  let suspicion: string | undefined;

  const step = async (): Promise<boolean> => {
    if (!work) {
      slice.schema = (!needsSchema && engine.knownSchema(request)) || (await engine.tryLoadSchema(request));
      needsSchema = false;
      work = await start();
    }
    const wait = await engine.throttle.check();
    if (engine.throttle.warning) slice.notice(engine.throttle.warning);
    if (wait) await standstill.wait(wait, slice.msLeft);
    return !wait && (await work.step());
  };

  const recover = async (error: unknown): Promise<void> => {
    const isLost = (cause: unknown): boolean => isConnectionLoss(cause) && engine.hasConnected && !!engine.db.pool;
    if (isLost(error)) return standstill.backOff("connection", slice.msLeft);
    if (isLockConflict(error) || error instanceof RowChanged) return slice.waitForLock();
    const isNewSuspicion = suggestsNewSchema(error) && suspicion !== String(error);
    suspicion = String(error);
    const isStale = async (): Promise<boolean> =>
      !needsSchema && !!slice.schema && !(await engine.isCurrent(slice.schema).catch(() => true));
    if (!(error instanceof SchemaChanged || isNewSuspicion || (await isStale()))) throw withProgress(error, slice);
    needsSchema = true;
  };

  // Even the smallest budget gets one step, so that a caller who loops always gets to the end.
  for (let isFirst = !slice.isAborted; isFirst || !slice.isOver; isFirst = false) {
    try {
      if (await step()) return { status: "completed", ...slice.progress };
      slice.checkpoint = structuredClone(slice.state);
    } catch (error) {
      await recover(error);
      work = undefined;
      slice.state = structuredClone(slice.checkpoint);
    }
  }
  const waiting = standstill.reported && { waiting: standstill.reported };
  return { status: "over_budget", state: slice.checkpoint, ...waiting, ...slice.progress };
}

/** An observer's own error passes through unchanged. */
function withProgress(error: unknown, slice: Slice): unknown {
  if (!(error instanceof DrainError || sqlState(error) || isConnectionLoss(error))) return error;
  return Object.assign(toDrainError(error), { progress: slice.progress });
}
