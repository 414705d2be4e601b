import type { Config } from "../config/schema.ts";
import { isRejection } from "../db/errors.ts";
import { DrainError, type Finding, type Progress } from "../errors.ts";
import { definitionOf, findPolicy } from "../retention/policy.ts";
import { addUp, tallyOf } from "../retention/tally.ts";
import type { Lists, Phase, PhaseResult, Run, Tally, Task, TaskReport } from "../retention/types.ts";
import { and, eq, sql } from "./drizzle.ts";
import { owesNothing } from "./outbox.ts";
import {
  addedTally,
  closeLost,
  countedBatch,
  endRecords,
  IS_UNFINISHED,
  type RecordValues,
  RUN_COLUMNS,
  STARTED,
} from "./records.ts";
import { insertTasks, saveLists } from "./run-lists.ts";
import { type RunRecord, runs, tasks } from "./schema.ts";
import type { Store } from "./store.ts";
import { claim, WORK } from "./work.ts";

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

export function runTally(run: RunRecord): Tally & Progress {
  return tallyOf(historyOf(run));
}

/** To this connection, a run on another schema's table is one of another definition. */
export const OWN_DEFINITION = sql<string>`CASE WHEN ${IS_OUR_SCHEMAS} THEN runs.definition ELSE '' END`;

/** An index allows a policy one running run, so a foreground run that was lost is closed first. */
export async function claimRun(store: Store, id: bigint): Promise<RunRecord | undefined> {
  await closeLost(store, runs, sql`policy = (SELECT policy FROM pgdrain.runs WHERE id = ${id})`);
  return claim(store, WORK.runs, id, { ...RUN_COLUMNS, definition: OWN_DEFINITION }, STARTED);
}

export interface PhaseStart {
  readonly frozen: Run;
  readonly findings: Finding[];
  readonly phase: Phase;
}

/** Of schemas that are done only the sums matter, and for `maxRows` those of the orphan sweeps apart. */
function folded(history: readonly PhaseResult[]): PhaseResult[] {
  const groups = Map.groupBy(history, ({ phase }) => phase.orphan === undefined).values();
  return [...groups].map((group) => ({ ...addUp(tallyOf(group)), phase: group.at(-1)?.phase as Phase }));
}

/**
 * The columns that move a run's counts into its history, and begin another phase. `leaving` is the record as it stands,
 * if that phase is in another schema: the history is rewritten with each phase, and must not grow by each of thousands.
 */
export function nextPhaseValues({ frozen, findings, phase }: PhaseStart, leaving?: RunRecord): RecordValues {
  const result = sql`jsonb_build_object('phase', phase, 'deletedByTable', deleted_by_table, 'updatedByTable', updated_by_table,
    'skippedByKey', skipped_by_key, 'partialRows', partial_rows)`;
  const history = leaving
    ? folded(historyOf(leaving))
    : sql`CASE WHEN phase IS NULL THEN history ELSE history || ${result} END`;
  return { frozen, findings, phase, history, ...addUp(), partialRows: [] };
}

/** In the queue. `lists` only if they have changed. */
export async function startPhase(
  tx: Store,
  run: RunRecord,
  start: PhaseStart & { tasks: readonly Task[]; lists?: Lists },
): Promise<void> {
  const { id, phase } = run;
  const values = nextPhaseValues(start, phase?.schema === start.phase.schema ? undefined : run);
  await tx
    .update(runs)
    .set({ ...values, failures: 0, waiting: null, dispatched: false })
    .where(eq(runs.id, id));
  if (start.lists) await saveLists(tx, id, start.lists);
  await insertTasks(tx, id, start.tasks);
}

/** The columns in which a run counts a batch. */
export function runBatch(batch: TaskReport): RecordValues {
  const partitions = sql`
    SELECT jsonb_agg(DISTINCT oid)
    FROM jsonb_array_elements(coalesce(phase -> 'partitions', '[]') || ${JSON.stringify(batch.partitions)}::jsonb) oid`;
  const phase = batch.partitions?.length ? sql`jsonb_set(phase, '{partitions}', (${partitions}))` : undefined;
  return { ...countedBatch(batch), skippedByKey: addedTally("skipped_by_key", batch.skippedByKey), phase };
}

export async function runOwesNothing(store: Store, id: bigint): Promise<boolean> {
  return (await store.execute(sql`SELECT WHERE ${owesNothing("run", id)}`)).rows.length > 0;
}

/** Removing its tasks fences every slice of the run, and ends its queued jobs. */
export async function endRun(tx: Store, id: bigint, values: RecordValues): Promise<void> {
  await tx.delete(tasks).where(eq(tasks.runId, id));
  await endRecords(tx, runs, sql`id = ${id} AND finished_at IS NULL`, values);
  // A phase that was starting held the run's row until now. The first DELETE keeps the order in which batches lock.
  await tx.delete(tasks).where(eq(tasks.runId, id));
  await supersedeRuns(tx, id);
}

/** Ends the run's phase as `endRun` would, and lets the run go on from `frozen`. */
export async function abandonPhase(tx: Store, id: bigint, frozen: Run): Promise<void> {
  await tx.delete(tasks).where(eq(tasks.runId, id));
  await tx.update(runs).set({ frozen }).where(eq(runs.id, id));
}

/** If this run has completed, it has finished the job of those that were cut short. They keep their status. */
export async function supersedeRuns(tx: Store, id: bigint): Promise<void> {
  await tx.execute(sql`
    UPDATE pgdrain.runs older SET superseded_by = newer.id FROM pgdrain.runs newer
    WHERE newer.id = ${id} AND newer.status = 'completed' AND older.id < newer.id AND older.superseded_by IS NULL
      AND (older.policy, older.definition, older.table_schema) = (newer.policy, newer.definition, newer.table_schema)
      AND older.error ->> 'code' IN ('interrupted', 'process_lost')`);
}

export async function addFinding(store: Store, id: bigint, finding: Finding): Promise<void> {
  const entry = JSON.stringify([finding]);
  const isNew = sql`NOT findings @> ${entry}::jsonb AND jsonb_array_length(findings) < 100`;
  await store
    .update(runs)
    .set({ findings: sql`findings || ${entry}::jsonb` })
    .where(and(eq(runs.id, id), isNew));
}
