import { parseDuration } from "../config/duration.ts";
import { DrainError, rejectUnknownKeys, usageError } from "../errors.ts";
import { parseId } from "../store/drains.ts";
import { sql } from "../store/drizzle.ts";
import { isPool, type Queryable } from "../store/executor.ts";
import { cancelDrain } from "../store/pauses.ts";
import type { Store } from "../store/store.ts";
import { borrowStore, explain } from "./borrowed-store.ts";
import { readDrain, watchDrain } from "./records.ts";
import type { CancelOptions, Drain, DrainId, ShownDrain, WaitOptions } from "./types.ts";

// The commands show, wait and cancel, on an application's connection.

export function show(db: Queryable, id: DrainId): Promise<Drain> {
  const drainId = toId(id);
  return using("getDrain", db, (store) => readDrain(store, drainId)).then(asJson);
}

export function cancel(db: Queryable, id: DrainId, options: CancelOptions): Promise<Drain> {
  rejectUnknownKeys(options, ["force"], "cancelDrain()'s last argument");
  const drainId = toId(id);
  return using("cancelDrain", db, async (store) => {
    await cancelDrain(store, drainId, options.force === true);
    return asJson(await readDrain(store, drainId));
  });
}

export async function wait(db: Queryable, id: DrainId, options: WaitOptions): Promise<Drain> {
  rejectUnknownKeys(options, ["timeout", "signal", "onProgress"], "waitForDrain()'s last argument");
  const { timeout, signal, onProgress } = options;
  const drainId = toId(id);
  let hasRead = false;
  const read = async (store: Store): Promise<ShownDrain> => {
    if (!hasRead) await refuseTransaction(store);
    const drain = await readDrain(store, drainId);
    hasRead = true;
    return drain;
  };
  const drain = await watchDrain(drainId, {
    read: () => using("waitForDrain", db, read),
    // A database that has never answered is more likely a wrong address than an outage.
    isPassing: ({ code }) => code === "database_unreachable" && hasRead && isPool(db),
    timeoutMs: timeout === undefined ? undefined : parseDuration(timeout, "timeout"),
    signal,
    onProgress: onProgress && ((reading) => onProgress(asJson(reading))),
  });
  if (drain.finishedAt) return asJson(drain);
  const { deletedByTable, updatedByTable, partial, partialRows, error } = drain;
  const progress = { deletedByTable, updatedByTable, partial, partialRows };
  throw Object.assign(new DrainError("failed", "timeout", error?.message as string), { progress });
}

function using<Result>(caller: string, db: Queryable, work: (store: Store) => Promise<Result>): Promise<Result> {
  return work(borrowStore(caller, db)).catch((error) => Promise.reject(explain(caller, error)));
}

function toId(id: DrainId): bigint {
  if (typeof id === "string" || typeof id === "bigint" || Number.isSafeInteger(id)) return parseId(String(id));
  throw usageError("invalid_id", "A drain's id is a string, a bigint or a safe integer: the id in what enqueue gave.");
}

function asJson(drain: ShownDrain): Drain {
  return JSON.parse(JSON.stringify(drain));
}

/** No worker sees a request before it commits, and a long transaction holds back vacuum. Only in one does now() stand still. */
async function refuseTransaction(store: Store): Promise<void> {
  const began = async (): Promise<unknown> =>
    (await store.execute(sql`SELECT pg_backend_pid() || ' ' || now() AS began`)).rows[0]?.began;
  const first = await began();
  if (first !== (await began())) return;
  throw usageError("inside_transaction", "Cannot wait for a drain inside a transaction. Commit first, or pass a pool.");
}
