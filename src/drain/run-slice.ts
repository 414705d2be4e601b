import type { SchemaRequest } from "../catalog/load.ts";
import { isConnectionLoss, isLockConflict, messageOf, sqlState, toDrainError } from "../db/errors.ts";
import { labelled } from "../db/label.ts";
import { DrainError } from "../errors.ts";
import { RowChanged, SchemaChanged } from "../rows/select.ts";
import { mayBeOwnConflict, suggestsNewSchema } from "./batch/rollback.ts";
import { rowsChanged } from "./counts.ts";
import { noteRollback } from "./headway.ts";
import type { Slice } from "./slice.ts";
import type { DrainResult } from "./types.ts";

/** Work that goes on from a slice's state, one bounded step at a time. */
export interface Stepper {
  /** Says whether all is done. */
  step(): Promise<boolean>;
}

const STALLED_AFTER_MS = 60_000;

/**
 * Steps the work until it is done or the budget is spent. After a lost connection, a lock wait or a change of schema it
 * starts the work again from the state, just as the next slice would.
 */
export async function runSlice(
  slice: Slice,
  request: SchemaRequest,
  start: () => Stepper | Promise<Stepper>,
): Promise<DrainResult> {
  const { engine, backoff, state } = slice;
  let work: Stepper | undefined;
  let needsSchema = false;
  /** An error that a stale schema could explain is believed once a fresh one has led to it again. */
  let suspicion: string | undefined;

  const step = async (): Promise<boolean | "throttled"> => {
    if (!work) {
      // Each batch checks its own tables, but could not tell that the request now means others.
      const known = needsSchema ? undefined : engine.knownSchema(request);
      slice.schema = known && (await known.holdsFor([], [])) ? known : await engine.tryLoadSchema(request);
      engine.hasConnected = true;
      needsSchema = false;
      work = await start();
    }
    const wait = await engine.throttle.check();
    if (engine.throttle.warning) slice.notice(engine.throttle.warning);
    return wait ? backoff.wait(wait, slice.msLeft).then(() => "throttled") : work.step();
  };

  const recover = async (error: unknown): Promise<false> => {
    work = undefined;
    if (mayBeOwnConflict(error)) noteRollback(state, "a rehearsal", messageOf(error));
    if (isConnectionLoss(error) && engine.hasConnected && engine.db.pool)
      await backoff.after("connection", slice.msLeft);
    else if (isLockConflict(error) || error instanceof RowChanged) await slice.waitForLock();
    else {
      const isStale = async (): Promise<boolean> =>
        suggestsNewSchema(error) ||
        (!needsSchema && !!slice.schema && !(await engine.isCurrent(slice.schema).catch(() => true)));
      if (!(error instanceof SchemaChanged || (suspicion !== String(error) && (await isStale())))) throw error;
      // Where each reading finds the same schema, nobody else is changing it.
      if (error instanceof SchemaChanged)
        noteRollback(state, [...slice.schema.fingerprints], "the tables did not match the catalog");
      suspicion = String(error);
      needsSchema = true;
      slice.activity = "the schema keeps changing";
    }
    return false;
  };

  // Even the smallest budget gets one step, so that a caller who loops always gets to the end.
  for (let isFirst = !slice.isAborted; isFirst || !slice.isOver; isFirst = false) {
    const [rows, startedAt] = [rowsChanged(slice.progress), performance.now()];
    const outcome = await labelled({ table: request.table[0] }, () => step().catch(recover)).catch((error) =>
      Promise.reject(withProgress(error, slice)),
    );
    if (outcome === true) return { status: "completed", ...slice.progress };
    if (outcome === "throttled") continue;
    state.idleMs =
      rowsChanged(slice.progress) > rows ? 0 : Math.ceil((state.idleMs ?? 0) + performance.now() - startedAt);
    if (state.idleMs >= STALLED_AFTER_MS)
      await backoff.noteStall(`no row has changed for over a minute: ${slice.activity}`);
  }
  const waiting = backoff.reported && { waiting: backoff.reported };
  return { status: "over_budget", state, ...waiting, ...slice.progress };
}

/** An observer's own error passes through unchanged. */
function withProgress(error: unknown, slice: Slice): unknown {
  if (!(error instanceof DrainError || sqlState(error) || isConnectionLoss(error))) return error;
  return Object.assign(toDrainError(error), { progress: slice.progress });
}
