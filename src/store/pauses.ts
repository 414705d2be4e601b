import { sqlState } from "../db/errors.ts";
import { rowsChanged } from "../drain/counts.ts";
import { DrainError } from "../errors.ts";
import { findDrain } from "./drains.ts";
import { and, desc, eq, inArray, type PgUpdateSetSource, type SQL, sql } from "./drizzle.ts";
import { restartHookCalls } from "./outbox.ts";
import { ENDED, hasStatus, IS_HALF_DONE, IS_STRANDED } from "./records.ts";
import { type DrainRecord, type DrainStatus, drains, type Pause, pauses } from "./schema.ts";
import { inTransaction, type Store, takeLock } from "./store.ts";

export const EVERYTHING = "*";

export interface PauseTerms {
  readonly reason?: string;
  /** Without it, the pause lasts until it is lifted. */
  readonly forMs?: number;
}

const IS_IN_FORCE = sql`(until <= now()) IS NOT TRUE`;

/** A second pause never makes the first one shorter. */
function pauseEnd({ forMs }: PauseTerms, earlier?: SQL): SQL {
  if (forMs === undefined) return sql`NULL`;
  const end = sql`now() + make_interval(secs => ${forMs / 1000})`;
  return earlier ? sql`CASE WHEN ${earlier} IS NOT NULL THEN greatest(${earlier}, ${end}) END` : end;
}

/** `scope` is a policy's name, or `EVERYTHING`. When this returns, no further batch in that scope commits. */
export function pauseScope(store: Store, scope: string, terms: PauseTerms = {}): Promise<void> {
  return inTransaction(store, async (tx) => {
    await takeLock(tx, "pause");
    await tx.delete(pauses).where(sql`NOT ${IS_IN_FORCE}`);
    const { reason } = terms;
    await tx
      .insert(pauses)
      .values({ scope, reason, until: pauseEnd(terms) })
      .onConflictDoUpdate({ target: pauses.scope, set: { reason, until: pauseEnd(terms, sql`pauses.until`) } });
  });
}

export async function resumeScope(store: Store, scope: string): Promise<void> {
  await store.delete(pauses).where(eq(pauses.scope, scope));
}

export function pausesInForce(store: Store): Promise<Pause[]> {
  return store.select().from(pauses).where(IS_IN_FORCE).orderBy(pauses.scope);
}

export async function pausedScopes(store: Store): Promise<string[]> {
  return (await pausesInForce(store)).map(({ scope }) => scope);
}

/** Such as ` until 2030-01-01T00:00:00.000Z: failover`, or nothing. */
export function describeTerms({ reason, until }: Pick<Pause, "reason" | "until">): string {
  return `${until ? ` until ${until.toISOString()}` : ""}${reason ? `: ${reason}` : ""}`;
}

/** Lifts the pauses whose time is up. */
export async function liftEndedPauses(store: Store): Promise<void> {
  await store.delete(pauses).where(sql`NOT ${IS_IN_FORCE}`);
  await store.update(drains).set(restarted()).where(sql`status = 'paused' AND paused_until <= now()`);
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

export function pauseDrain(store: Store, id: bigint, terms: PauseTerms = {}): Promise<void> {
  const change: Move["change"] = ({ status, pauseReason }) => ({
    status: "paused",
    pauseReason: terms.reason ?? (status === "paused" ? pauseReason : null),
    pausedUntil: pauseEnd(terms, status === "paused" ? sql`paused_until` : undefined),
  });
  const pause: Move = { verb: "pause", from: ["queued", "running", "paused"], already: [], change };
  return inTransaction(store, (tx) => move(tx, id, pause));
}

export function resumeDrain(store: Store, id: bigint): Promise<void> {
  const resume: Move = { verb: "resume", from: ["paused"], already: ["queued", "running"], change: restarted };
  return inTransaction(store, (tx) => move(tx, id, resume));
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
    from: ["queued", "running", "paused", "failed", "refused"],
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
    await inTransaction(store, async (tx) => {
      // Before the drain's row is locked: a failing call locks its own row first, too.
      await restartHookCalls(tx, id);
      await move(tx, id, { verb: "retry", from, already: ["queued", "running"], change });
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

/** Newest first, since only one drain of a row can be unfinished. */
export async function drainsToRetry(store: Store, statuses: readonly ("failed" | "refused")[]): Promise<bigint[]> {
  const isWanted = sql`${inArray(drains.status, statuses)} AND foreground IS NULL AND (status = 'failed' OR ${IS_STRANDED})`;
  const wanted = await store.select({ id: drains.id }).from(drains).where(isWanted).orderBy(desc(drains.id));
  return wanted.map(({ id }) => id);
}
