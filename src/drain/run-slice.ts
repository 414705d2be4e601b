import type { SchemaRequest } from "../catalog/load.ts";
import { isConnectionLoss, isLockConflict, messageOf, sqlState, toDrainError } from "../db/errors.ts";
import { labelled } from "../db/label.ts";
import { DrainError } from "../errors.ts";
import { RowChanged, SchemaChanged } from "../rows/select.ts";
import { mayBeOwnConflict, suggestsNewSchema } from "./batch/rollback.ts";
import { rowsChanged } from "./counts.ts";
import { decideAfterError, type ErrorCause } from "./decide.ts";
import { noteRollback } from "./headway.ts";
import type { Slice } from "./slice.ts";
import type { DrainResult } from "./types.ts";

/** Work that goes on from a slice's state, one bounded step at a time. */
export interface Stepper {
  /** Says whether all is done. */
  step(): Promise<boolean>;
}

type Start = () => Stepper | Promise<Stepper>;

const STALLED_AFTER_MS = 60_000;

/**
 * Steps the work until it is done or the budget is spent. After a lost connection, a lock wait or a change of schema it
 * starts the work again from the state, just as the next slice would.
 */
export function runSlice(slice: Slice, request: SchemaRequest, start: Start): Promise<DrainResult> {
  return stepThrough(slice, request, start).finally(() => slice.readAhead.end());
}

async function stepThrough(slice: Slice, request: SchemaRequest, start: Start): Promise<DrainResult> {
  const { engine, backoff, state } = slice;
  let work: Stepper | undefined;
  let needsSchema = false;
  let reloadedFor: string | undefined;

  const step = async (): Promise<boolean | "throttled"> => {
    if (!work) {
      // Each batch checks its own tables, but could not tell that the request now means others.
      const known = needsSchema ? undefined : engine.knownSchema(request);
      slice.schema = known && (await known.holdsFor([], [])) ? known : await engine.tryLoadSchema(request);
      engine.hasConnected = true;
      needsSchema = false;
      work = await start();
    }
    const wait = await engine.throttle.check(slice.share);
    if (engine.throttle.warning) slice.notice(engine.throttle.warning);
    return wait ? backoff.wait(wait, slice.msLeft).then(() => "throttled") : work.step();
  };

  const causeOf = async (error: unknown): Promise<ErrorCause> => {
    if (isConnectionLoss(error) && engine.hasConnected && engine.db.pool) return "connection_lost";
    if (isLockConflict(error) || error instanceof RowChanged) return "lock_conflict";
    if (error instanceof SchemaChanged) return "schema_changed";
    if (suggestsNewSchema(error)) return "schema_stale";
    const isCurrent = needsSchema || !slice.schema || (await engine.isCurrent(slice.schema).catch(() => true));
    return isCurrent ? "other" : "schema_stale";
  };

  const recover = async (error: unknown): Promise<false> => {
    work = undefined;
    if (mayBeOwnConflict(error)) noteRollback(state, "a rehearsal", messageOf(error));
    // Where each reading finds the same schema, nobody else is changing it.
    if (error instanceof SchemaChanged)
      noteRollback(state, [...slice.schema.fingerprints], "the tables did not match the catalog");

    const decision = decideAfterError(await causeOf(error), reloadedFor === String(error));
    if (decision === "fail") throw error;
    if (decision === "reconnect") await backoff.after("connection", slice.msLeft);
    if (decision === "wait") await slice.waitForLock();
    if (decision === "reload") {
      reloadedFor = String(error);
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
