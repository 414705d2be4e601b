import type { Config } from "../config/schema.ts";
import { isRejection } from "../db/errors.ts";
import { progressOf } from "../drain/counts.ts";
import { DrainError, type Finding, type Progress } from "../errors.ts";
import { definitionOf, findPolicy } from "../retention/policy.ts";
import { addUp, tallyOf } from "../retention/tally.ts";
import type { Lists, Phase, PhaseResult, Run, Tally, Task } from "../retention/types.ts";
import { and, eq, isNull, type PgUpdateSetSource, type SQL, sql } from "./drizzle.ts";
import { owesNothing } from "./outbox.ts";
import { insertTasks, saveLists } from "./run-lists.ts";
import { type RunRecord, type RunStatus, runs, type StoredError, tasks } from "./schema.ts";
import { IS_UNFINISHED, RUN_COLUMNS } from "./standing.ts";
import type { Store } from "./store.ts";
import { ENDED, WORK } from "./work.ts";

/** What a run is a run of. */
export type PolicyVersion = Pick<RunRecord, "policy" | "definition" | "bareTable" | "tableSchema">;

/** On connections with different search paths, one policy means different tables. */
export const IS_OUR_SCHEMAS = sql<boolean>`coalesce(pgdrain.schema_of(runs.bare_table) = runs.table_schema, true)`;

export async function policyVersion(store: Store, config: Config, policy: string): Promise<PolicyVersion> {
  const settings = findPolicy(config, policy);
  const bare = settings.table.replace(/"[^"]*"/g, "").includes(".") ? null : settings.table;
  // A name that is none fails its own policy, when that is checked.
  const schema = await store.execute<{ name: string | null }>(sql`SELECT pgdrain.schema_of(${bare}) AS name`).then(
    ({ rows }) => rows[0]?.name,
    (error) => (isRejection(error) ? null : Promise.reject(error)),
  );
  return { policy, definition: definitionOf(settings), bareTable: schema ? bare : null, tableSchema: schema ?? "" };
}

/** Reads only what every release has stored, since foreground work does not wait for a migration. */
export async function queuedRun(
  store: Store,
  policy: string,
  only?: SQL,
): Promise<Pick<RunRecord, "id" | "policy" | "status"> | undefined> {
  const columns = { id: runs.id, policy: runs.policy, status: runs.status };
  return (
    await store
      .select(columns)
      .from(runs)
      .where(and(eq(runs.policy, policy), isNull(runs.finishedAt), only))
  )[0];
}

/** In the foreground or in the queue. A queued run may be waiting for one in the foreground, and comes second. */
export async function unfinishedRun(store: Store, policy: string): Promise<RunRecord | undefined> {
  const isIt = and(eq(runs.policy, policy), IS_UNFINISHED, IS_OUR_SCHEMAS);
  return (await store.select(RUN_COLUMNS).from(runs).where(isIt).orderBy(runs.id))[0];
}

export async function findRun(store: Store, id: bigint): Promise<RunRecord> {
  const [run] = await store.select(RUN_COLUMNS).from(runs).where(eq(runs.id, id));
  if (run) return run;
  throw new DrainError(
    "refused",
    "unknown_run",
    `There is no run ${id}. See pg-drain retention list; old records are pruned.`,
  );
}

/** A policy has one unfinished run in the queue at most, which is returned if it exists. */
export async function requestRun(
  store: Store,
  config: Config,
  policy: string,
  requestedBy: string,
): Promise<RunRecord> {
  return requestVersion(store, await policyVersion(store, config, policy), requestedBy);
}

export async function requestVersion(store: Store, version: PolicyVersion, requestedBy: string): Promise<RunRecord> {
  const { policy, definition, bareTable, tableSchema } = version;
  const isInQueue = sql`policy = ${policy} AND finished_at IS NULL AND foreground IS NULL
    AND (table_schema = ${tableSchema} OR '' IN (table_schema, ${tableSchema}))`;
  for (;;) {
    const [queued] = await store.select(RUN_COLUMNS).from(runs).where(isInQueue);
    if (queued) return queued;
    const values = { policy, definition, bareTable, tableSchema, requestedBy };
    const [created] = await store.insert(runs).values(values).onConflictDoNothing().returning(RUN_COLUMNS);
    if (created) return created;
  }
}

/** The results of all phases, the current one included. */
export function historyOf(run: RunRecord): PhaseResult[] {
  return run.phase ? [...run.history, { ...addUp(run), phase: run.phase }] : run.history;
}

/** A run in the foreground counts in its columns, and writes its phases only as it ends. */
export function tallyOfRun(run: RunRecord): Tally & Progress {
  if (!run.foreground || run.frozen) return tallyOf(historyOf(run));
  const sum = addUp(run);
  return { ...sum, ...progressOf(sum, sum.partialRows) };
}

/** To this connection, a run on another schema's table is one of another definition. */
export const OWN_DEFINITION = sql<string>`CASE WHEN ${IS_OUR_SCHEMAS} THEN runs.definition ELSE '' END`;

export async function claimRun(store: Store, id: bigint): Promise<RunRecord | undefined> {
  const claimed = {
    status: "running",
    attempt: sql`attempt + 1`,
    startedAt: sql`coalesce(started_at, now())`,
  } as const;
  return (
    await store
      .update(runs)
      .set(claimed)
      .where(and(eq(runs.id, id), WORK.runs.isRunnable))
      .returning({ ...RUN_COLUMNS, definition: OWN_DEFINITION })
  )[0];
}

export interface PhaseStart {
  readonly frozen: Run;
  readonly findings: Finding[];
  readonly phase: Phase;
  readonly tasks: readonly Task[];
  /** Only if they have changed. */
  readonly lists?: Lists;
}

export async function startPhase(
  tx: Store,
  run: RunRecord,
  { tasks: planned, lists, ...start }: PhaseStart,
): Promise<void> {
  const cleared = {
    deletedByTable: {},
    updatedByTable: {},
    skippedByKey: {},
    partialRows: [],
    failures: 0,
    waiting: null,
  };
  await tx
    .update(runs)
    .set({ ...start, ...cleared, history: historyOf(run), dispatched: false })
    .where(eq(runs.id, run.id));
  if (lists) await saveLists(tx, run.id, lists);
  await insertTasks(tx, run.id, planned);
}

export async function runOwesNothing(store: Store, id: bigint): Promise<boolean> {
  const { rows } = await store.execute<{ clear: boolean }>(sql`SELECT ${owesNothing({ runId: id })} AS clear`);
  return rows[0]?.clear === true;
}

export function statusAfter(error: DrainError | undefined): RunStatus {
  if (!error) return "completed";
  return error.code === "policy_changed" || error.code === "over_budget" ? "cancelled" : "failed";
}

/** Removing its tasks fences every slice of the run, and ends its queued jobs. */
export async function endRun(
  tx: Store,
  id: bigint,
  status: RunStatus,
  values: PgUpdateSetSource<typeof runs> = {},
): Promise<boolean> {
  await tx.delete(tasks).where(eq(tasks.runId, id));
  const { rowCount } = await tx
    .update(runs)
    .set({ ...values, ...ENDED, status, state: null })
    .where(and(eq(runs.id, id), IS_UNFINISHED));
  // A phase that was starting held the run's row until now. The first DELETE keeps the order in which batches lock.
  await tx.delete(tasks).where(eq(tasks.runId, id));
  return rowCount === 1;
}

export function storedError({ code, message }: DrainError): StoredError {
  return { code, message };
}

export async function addFinding(store: Store, id: bigint, finding: Finding): Promise<void> {
  const entry = JSON.stringify([finding]);
  const isNew = sql`NOT findings @> ${entry}::jsonb AND jsonb_array_length(findings) < 100`;
  await store
    .update(runs)
    .set({ findings: sql`findings || ${entry}::jsonb` })
    .where(and(eq(runs.id, id), isNew));
}
