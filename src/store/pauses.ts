import { sqlState } from "../db/errors.ts";
import { rowsChanged } from "../drain/counts.ts";
import { DrainError } from "../errors.ts";
import { findDrain } from "./drains.ts";
import { and, desc, eq, type PgUpdateSetSource, sql } from "./drizzle.ts";
import { restartHookCalls } from "./outbox.ts";
import { ENDED, hasStatus, IS_HALF_DONE } from "./records.ts";
import { type DrainRecord, type DrainStatus, drains, pauses } from "./schema.ts";
import { inTransaction, type Store, takeLock } from "./store.ts";

export const EVERYTHING = "*";

/** `scope` is a policy's name, or `EVERYTHING`. When this returns, no further batch in that scope commits. */
export function pauseScope(store: Store, scope: string): Promise<void> {
  return inTransaction(store, async (tx) => {
    await takeLock(tx, "pause");
    await tx.insert(pauses).values({ scope }).onConflictDoNothing();
  });
}

export async function resumeScope(store: Store, scope: string): Promise<void> {
  await store.delete(pauses).where(eq(pauses.scope, scope));
}

export async function pausedScopes(store: Store): Promise<string[]> {
  return (await store.select().from(pauses)).map(({ scope }) => scope);
}

/** Inside a batch, a pause waits for the batch that this allows. */
export async function mayCommit(store: Store, policy: string | null): Promise<boolean> {
  const { rows } = await store.execute<{ may: boolean }>(sql`SELECT pgdrain.may_commit(${policy}) AS may`);
  return rows[0]?.may === true;
}

interface Move {
  readonly verb: string;
  readonly from: readonly DrainStatus[];
  /** In these the drain is where the caller wants it already. */
  readonly already: readonly DrainStatus[];
  change(drain: DrainRecord): PgUpdateSetSource<typeof drains>;
  /** Runs first in the move's transaction. */
  prepare?(tx: Store, id: bigint): Promise<void>;
}

/** Each move takes a new attempt number, so a slice that is under way commits no further batch. */
async function move(store: Store, id: bigint, wanted: Move): Promise<void> {
  const { verb, from, already, change } = wanted;
  const drain = await findDrain(store, id, "update");
  if (drain.foreground && verb !== "cancel") {
    const problem = `Cannot ${verb} drain ${id}: it belongs to a foreground process, and no worker takes it up.`;
    throw new DrainError("refused", "wrong_status", `${problem} Cancel it, or run or enqueue its row again.`);
  }
  if (already.includes(drain.status)) return;
  if (!from.includes(drain.status)) {
    const problem = `Cannot ${verb} drain ${id}: it is ${drain.status}. It would have to be ${new Intl.ListFormat("en", { type: "disjunction" }).format(from)}.`;
    throw new DrainError("refused", "wrong_status", problem);
  }
  // Outside a transaction the lock has gone again, and the drain may have ended or lost its first rows since.
  const isStillWhole = rowsChanged(drain) === 0 ? eq(drains.batches, drain.batches) : undefined;
  const moved = await store
    .update(drains)
    .set({ attempt: sql`attempt + 1`, waiting: null, ...change(drain) })
    .where(and(eq(drains.id, id), hasStatus(drain.status), isStillWhole))
    .returning({ id: drains.id });
  if (moved.length === 0) await move(store, id, wanted);
}

function steer(store: Store, id: bigint, wanted: Move): Promise<void> {
  return inTransaction(store, async (tx) => {
    await wanted.prepare?.(tx, id);
    await move(tx, id, wanted);
  });
}

/** Counting a batch outdates the state that a waiting job carries. */
function restarted(): PgUpdateSetSource<typeof drains> {
  return {
    status: "queued",
    dispatched: false,
    failures: 0,
    batches: sql`batches + 1`,
    state: sql`state || '{"hasStoodStill": true}'`,
  };
}

export function pauseDrain(store: Store, id: bigint): Promise<void> {
  return steer(store, id, {
    verb: "pause",
    from: ["queued", "running"],
    already: ["paused"],
    change: () => ({ status: "paused" }),
  });
}

export function resumeDrain(store: Store, id: bigint): Promise<void> {
  return steer(store, id, { verb: "resume", from: ["paused"], already: ["queued", "running"], change: restarted });
}

/** Begins no transaction, so that it can join an application's. */
export function cancelDrain(store: Store, id: bigint, force: boolean): Promise<void> {
  const change = (drain: DrainRecord): PgUpdateSetSource<typeof drains> => {
    if (force || rowsChanged(drain) === 0)
      return { ...ENDED, status: "cancelled", isHalfDone: IS_HALF_DONE, announced: drain.foreground !== null };
    const problem = `Drain ${id} has changed ${rowsChanged(drain)} rows, which cancelling does not bring back.`;
    throw new DrainError(
      "refused",
      "needs_force",
      `${problem} Add --force, or in code { force: true }, to leave its parent half emptied, or pause it.`,
    );
  };
  return move(store, id, {
    verb: "cancel",
    from: ["queued", "running", "paused", "failed"],
    already: ["cancelled"],
    change,
  });
}

export async function retryDrain(
  store: Store,
  id: bigint,
  from: readonly DrainStatus[] = ["failed", "refused", "cancelled"],
): Promise<void> {
  const reopened = { finishedAt: null, error: null, isHalfDone: false, announced: false };
  const change = (): PgUpdateSetSource<typeof drains> => ({ ...restarted(), ...reopened });
  try {
    await steer(store, id, {
      verb: "retry",
      from,
      already: ["queued", "running"],
      change,
      // Before the drain's row is locked: a failing call locks its own row first, too.
      prepare: restartHookCalls,
    });
  } catch (error) {
    if (sqlState(error) !== "23505") throw error;
    throw new DrainError(
      "refused",
      "already_requested",
      `Another unfinished drain has the same parent as drain ${id}. See pg-drain list.`,
    );
  }
}

/** Newest first, since only one drain of a row can be unfinished. Gives how many were retried, and how many could not be. */
export async function retryFailedDrains(store: Store): Promise<{ retried: number; skipped: number }> {
  const isFailed = sql`status = 'failed' AND foreground IS NULL`;
  const failed = await store.select({ id: drains.id }).from(drains).where(isFailed).orderBy(desc(drains.id));
  let skipped = 0;
  for (const { id } of failed) {
    await retryDrain(store, id, ["failed"]).catch((error) =>
      error instanceof DrainError && error.kind === "refused" ? skipped++ : Promise.reject(error),
    );
  }
  return { retried: failed.length - skipped, skipped };
}
