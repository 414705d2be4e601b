import { eq, type SQL, sql } from "./drizzle.ts";
import { type KnownPolicy, workers } from "./fleet-schema.ts";
import { IS_OUR_SCHEMAS } from "./runs.ts";
import { drains, runs } from "./schema.ts";
import type { Store } from "./store.ts";

export type WorkerRecord = Omit<typeof workers.$inferSelect, "aliveUntil">;

/** How long work that no running worker's configuration allows is left for one that is about to start. */
export const ROLLOUT_SECONDS = 20;
const ROLLOUT_BEGAN = sql`now() - make_interval(secs => ${ROLLOUT_SECONDS})`;
const ALIVE_UNTIL = sql`now() + interval '30 seconds'`;

export async function registerWorker(
  store: Store,
  known: Pick<WorkerRecord, "parents" | "policies">,
): Promise<WorkerRecord> {
  // The first worker with each set of policies stays on record, since it tells which version is the newer.
  await store.delete(workers).where(sql`
    alive_until < now() - interval '1 day' AND id NOT IN (SELECT min(id) FROM pgdrain.workers GROUP BY policies)`);
  const [worker] = await store
    .insert(workers)
    .values({ ...known, aliveUntil: ALIVE_UNTIL })
    .returning();
  return worker as WorkerRecord;
}

/** An insert, since the row of a worker that was cut off for a day has been removed. */
export async function keepAlive(store: Store, worker: WorkerRecord): Promise<void> {
  const set = { aliveUntil: ALIVE_UNTIL };
  await store
    .insert(workers)
    .values({ ...worker, ...set })
    .onConflictDoUpdate({ target: workers.id, set });
}

export async function retireWorker(store: Store, { id }: WorkerRecord): Promise<void> {
  await store.update(workers).set({ aliveUntil: sql`now()` }).where(eq(workers.id, id));
}

/** The scheduled policies of all running workers, each once for a schema. Where they differ, the version that appeared last holds. */
export async function runningSchedules(store: Store): Promise<(Required<KnownPolicy> & { policy: string })[]> {
  const { rows } = await store.execute<{ key: string; value: Required<KnownPolicy> }>(sql`
    SELECT key, value FROM pgdrain.workers, jsonb_each(policies) WHERE value ?& '{schedule,tableSchema}'
    GROUP BY key, value HAVING max(alive_until) > now() ORDER BY min(id)`);
  return [
    ...new Map(rows.map(({ key, value }) => [`${key} ${value.tableSchema}`, { ...value, policy: key }])).values(),
  ];
}

// Conditions on a row of `workers`.
/** `own` is an entry of a worker's `parents`, in which a pattern is written as a quoted schema. */
const IS_PARENT = sql`(own = parent_table OR own LIKE '"%*%' AND (parse_ident(own))[2] = (parse_ident(parent_table))[2]
  AND (parse_ident(parent_table))[1] LIKE replace(replace((parse_ident(own))[1], '_', '#_'), '*', '%') ESCAPE '#')`;
const LISTS_PARENT = sql`EXISTS (SELECT FROM jsonb_array_elements_text(parents) own WHERE ${IS_PARENT})`;
const hasDefinition = (definition: SQL): SQL => sql`policies -> runs.policy ->> 'definition' = ${definition}`;
const HAS_RUNS_DEFINITION = sql`${hasDefinition(sql`runs.definition`)}
  AND runs.table_schema IN ('', policies -> runs.policy ->> 'tableSchema')`;

/** Another worker that `allows` the row is running or may be restarting, or the first such one may be about to start. */
function awaitsAnother({ id }: WorkerRecord, allows: SQL): SQL {
  return sql`requested_at > ${ROLLOUT_BEGAN} OR EXISTS (
    SELECT FROM pgdrain.workers WHERE workers.id <> ${id} AND alive_until > ${ROLLOUT_BEGAN} AND ${allows})`;
}

/** For a statement on `drains` whose table this worker does not list. Workers that start together get their time too. */
export function isUnwantedByAll(worker: WorkerRecord): SQL {
  return sql`NOT (${awaitsAnother(worker, LISTS_PARENT)}) AND ${worker.startedAt.toISOString()} < ${ROLLOUT_BEGAN}`;
}

/** The drain or the run that some work belongs to. */
export interface WorkOwner {
  readonly drainId?: bigint | string | null;
  readonly runId?: bigint | string | null;
}

/** For work that this worker's configuration does not allow. */
export async function isForAnotherWorker(store: Store, worker: WorkerRecord, owner: WorkOwner): Promise<boolean> {
  const { rows } = await store.execute(sql`
    SELECT FROM ${drains} WHERE id = ${owner.drainId ?? null} AND NOT (${isUnwantedByAll(worker)})
    UNION ALL SELECT FROM ${runs} WHERE id = ${owner.runId ?? null} AND (${awaitsAnother(worker, HAS_RUNS_DEFINITION)})`);
  return rows.length > 0;
}

/** The work is on a table that has the name of one of this worker's, in another schema. */
export async function isAnotherSchemas(store: Store, { parents }: WorkerRecord, owner: WorkOwner): Promise<boolean> {
  const { rows } = await store.execute(sql`
    SELECT FROM ${drains}, unnest(${sql.param(parents)}::text[]) own
    WHERE id = ${owner.drainId ?? null} AND (parse_ident(own))[2] = (parse_ident(parent_table))[2] HAVING NOT bool_or(${IS_PARENT})
    UNION ALL SELECT FROM ${runs} WHERE id = ${owner.runId ?? null} AND NOT ${IS_OUR_SCHEMAS}`);
  return rows.length > 0;
}

/**
 * Requests again each policy whose latest run a change of configuration has just cancelled, unless this worker's
 * version of it appeared earlier than the run's: that could delete what the newer one keeps. Gives the policies.
 */
export async function requestCancelledRuns(store: Store, { policies }: WorkerRecord): Promise<string[]> {
  const own = sql`own.value ->> 'definition'`;
  const firstSeen = (definition: SQL): SQL =>
    sql`(SELECT min(workers.started_at) FROM pgdrain.workers WHERE ${hasDefinition(definition)})`;
  const { rows } = await store.execute<{ policy: string }>(sql`
    INSERT INTO pgdrain.runs (policy, definition, bare_table, table_schema, requested_by)
    SELECT policy, ${own}, own.value ->> 'bareTable', own.value ->> 'tableSchema', requested_by
    FROM jsonb_each(${JSON.stringify(policies)}) own,
         LATERAL (SELECT * FROM pgdrain.runs WHERE policy = own.key AND ${IS_OUR_SCHEMAS} ORDER BY id DESC LIMIT 1) runs
    WHERE error ->> 'code' = 'policy_changed' AND finished_at > now() - interval '1 hour'
      AND (definition = ${own} OR ${firstSeen(own)} > least(${firstSeen(sql`runs.definition`)}, requested_at))
    ON CONFLICT DO NOTHING RETURNING policy`);
  return rows.map(({ policy }) => policy);
}
