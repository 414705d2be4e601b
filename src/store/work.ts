import type { BatchReport, SavedState } from "../drain/types.ts";
import { eq, type SelectedFieldsFlat, type SQL, sql } from "./drizzle.ts";
import { IS_UNFINISHED } from "./records.ts";
import { deliveries, drains, runs, type StoredWait, tasks } from "./schema.ts";
import type { Store } from "./store.ts";

type WorkTable = typeof drains | typeof runs | typeof tasks | typeof deliveries;

/** The rows of one table that one pg-boss queue serves. */
export interface WorkSource {
  readonly queue: string;
  readonly table: WorkTable;
  /** The row wants a slice now. */
  readonly isRunnable: SQL;
}

/** What shows that a row is still this slice's to work on. */
export interface Claim {
  readonly id: bigint;
  readonly attempt: number;
  /** Those that are known to have committed. A row with fewer has lost some in a failover, and its state holds, not ours. */
  batches: number;
}

const isUnpaused = (policy: SQL = sql`NULL`): SQL =>
  sql`NOT EXISTS (SELECT FROM pgdrain.pauses WHERE scope IN ('*', ${policy}))`;
const taskIsUnpaused = isUnpaused(sql`(SELECT policy FROM pgdrain.runs WHERE runs.id = tasks.run_id)`);

const IS_QUEUED = sql`finished_at IS NULL AND foreground IS NULL`;

/** For a run called `other`: it is one of the same policy, on the same schema as far as either says. */
const IS_SAME_POLICY = sql`other.policy = runs.policy
  AND (other.table_schema = runs.table_schema OR '' IN (other.table_schema, runs.table_schema))`;
const WAITS_FOR_FOREGROUND = sql`EXISTS (
  SELECT FROM pgdrain.runs other WHERE ${IS_SAME_POLICY} AND foreground IS NOT NULL AND ${IS_UNFINISHED})`;

export const WORK = {
  drains: {
    queue: "drains",
    table: drains,
    isRunnable: sql`${IS_QUEUED} AND status <> 'paused' AND due_at <= now() AND ${isUnpaused()}`,
  },
  /** A run wants a slice between its phases, to plan the next one. */
  runs: {
    queue: "runs",
    table: runs,
    isRunnable: sql`${IS_QUEUED} AND NOT EXISTS (SELECT FROM pgdrain.tasks WHERE run_id = runs.id) AND ${isUnpaused(sql`policy`)} AND NOT ${WAITS_FOR_FOREGROUND}`,
  },
  ranges: { queue: "ranges", table: tasks, isRunnable: sql`NOT task ? 'vacuum' AND ${taskIsUnpaused}` },
  vacuums: { queue: "vacuums", table: tasks, isRunnable: sql`task ? 'vacuum' AND ${taskIsUnpaused}` },
  deliveries: { queue: "hook-calls", table: deliveries, isRunnable: sql`due_at <= now() AND ${isUnpaused()}` },
} as const satisfies Record<string, WorkSource>;

/** Begins a slice, if the row wants one now. The new attempt number fences every earlier slice. */
export async function claim<Item>(
  store: Store,
  source: WorkSource,
  id: bigint,
  columns: SelectedFieldsFlat,
  values = {},
): Promise<Item | undefined> {
  const { table, isRunnable } = source;
  const update = store.update(table).set({ attempt: sql`attempt + 1`, ...values });
  return (await update.where(sql`id = ${id} AND ${isRunnable}`).returning(columns))[0] as Item | undefined;
}

export function isHeld(table: WorkTable, { id, attempt, batches }: Claim): SQL {
  return sql`${eq(table.id, id)} AND ${eq(table.attempt, attempt)} AND ${table.batches} >= ${batches}`;
}

/** One parameter, however many ids. The server looks through a list that it is given by hash, and any other in turn. */
export function hasIdAmong(ids: readonly (bigint | string)[]): SQL {
  return sql`id = ANY (${sql.param(ids.map(String))}::bigint[])`;
}

/** A query for the ids of runnable rows that have no job, in the order of their turn. */
export function undispatched({ table, isRunnable }: WorkSource, limit: number): SQL {
  const order = table === drains ? sql`due_at, id` : sql`id`;
  return sql`SELECT id FROM ${table} WHERE NOT dispatched AND ${isRunnable} ORDER BY ${order} LIMIT ${limit}`;
}

/** Marks runnable rows that have no job, and gives their ids. The caller sends the jobs in the same transaction. */
export async function takeUndispatched(tx: Store, source: WorkSource, limit: number): Promise<bigint[]> {
  const { table } = source;
  const taken = await tx
    .update(table)
    .set({ dispatched: true })
    .where(sql`id = ANY (ARRAY(${undispatched(source, limit)} FOR UPDATE SKIP LOCKED))`)
    .returning({ id: table.id });
  return taken.map(({ id }) => id).sort((one, other) => Number(one - other));
}

/** pg-boss drops a job that ran out of retries or waited too long. Its row then needs a new one. */
export async function forgetLostJobs(store: Store): Promise<void> {
  const sources: WorkSource[] = Object.values(WORK);
  // EXCEPT reads each side once. As a join, stale statistics would have it read every job again for each row.
  const lists = sources.map(
    ({ queue, table, isRunnable }) => sql`ARRAY(
      SELECT id::text FROM ${table} WHERE dispatched AND ${isRunnable}
      EXCEPT SELECT singleton_key FROM pgdrain_boss.job WHERE name = ${queue} AND state <= 'active' AND policy = 'exclusive')`,
  );
  const { rows } = await store.execute<{ lists: string[][] }>(
    sql`SELECT json_build_array(${sql.join(lists, sql`, `)}) AS lists`,
  );
  for (const [i, { table }] of sources.entries()) {
    const ids = rows[0]?.lists[i];
    if (!ids?.length) continue;
    // A row that has got a job since is sent a second one, which the queue drops.
    const lost = sql`SELECT id FROM ${table} WHERE ${hasIdAmong(ids)} FOR UPDATE SKIP LOCKED`;
    await store.update(table).set({ dispatched: false }).where(sql`id = ANY (ARRAY(${lost}))`);
  }
}

export async function markUndispatched(tx: Store, { table }: WorkSource, id: bigint): Promise<void> {
  await tx.update(table).set({ dispatched: false }).where(eq(table.id, id));
}

/** Says whether the claim still holds. */
export async function updateWork(
  store: Store,
  { table }: WorkSource,
  claim: Claim,
  values: { waiting?: StoredWait | null; failures?: SQL },
): Promise<{ failures: number } | undefined> {
  const [held] = await store
    .update(table)
    .set(values)
    .where(isHeld(table, claim))
    .returning({ failures: table.failures });
  return held;
}

/** The columns that a batch moves on in the row that it runs under. */
export function afterBatch({ state }: BatchReport): { state: SavedState; batches: SQL; failures: 0; waiting: null } {
  return { state, batches: sql`batches + 1`, failures: 0, waiting: null };
}
