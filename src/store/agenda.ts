import { type SQL, sql } from "./drizzle.ts";
import { deliveries, drains, runs } from "./schema.ts";
import { type Store, selectValues } from "./store.ts";
import { undispatched, WORK, type WorkSource } from "./work.ts";

const NEW_DRAINS = sql`pgdrain.drains WHERE due_at IS NULL AND finished_at IS NULL AND NOT dispatched`;
const HAS_ENDED_DRAINS = sql<boolean>`(SELECT min(id) FROM pgdrain.drains WHERE finished_at IS NOT NULL AND NOT announced) IS NOT NULL`;

const HAS_ENDED_PAUSES = sql<boolean>`(EXISTS (SELECT FROM pgdrain.pauses WHERE until <= now())
  OR (SELECT min(paused_until) FROM pgdrain.drains WHERE status = 'paused') <= now()) IS TRUE`;

function queuesWhere(cases: readonly (readonly [queue: string, condition: SQL])[]): SQL<string[]> {
  const names = cases.map(([queue, condition]) => sql`CASE WHEN ${condition} THEN ${queue} END`);
  return sql`array_remove(ARRAY[${sql.join(names, sql`, `)}], NULL)`;
}

/** All that a worker could do now. One statement, which is nearly all that an idle worker sends. */
export function readAgenda(store: Store, queues: readonly string[]) {
  const hasDueJob = (queue: string): SQL => sql`EXISTS (
    SELECT FROM pgdrain_boss.job WHERE name = ${queue} AND state < 'active' AND NOT blocked AND start_after <= now())`;
  return selectValues(store, {
    // Those with requests that no worker has admitted yet.
    newTables: sql<string[]>`ARRAY(SELECT DISTINCT parent_table FROM ${NEW_DRAINS})`,
    hasEndedDrains: HAS_ENDED_DRAINS,
    hasEndedPauses: HAS_ENDED_PAUSES,
    toDispatch: queuesWhere(
      Object.values(WORK).map((source) => [source.queue, sql`(${undispatched(source, 1)}) IS NOT NULL`]),
    ),
    toFetch: queuesWhere(queues.map((queue) => [queue, hasDueJob(queue)])),
  });
}

/** A job that sits out a longer backoff than this is not due. */
const SOON = sql`now() + interval '5 seconds'`;

function hasDueRow({ queue, table, isRunnable }: WorkSource): SQL {
  const owner = (table === drains && sql`drain_id`) || (table === runs && sql`run_id`);
  const postponed = (name: string): SQL => sql`
    SELECT singleton_key FROM pgdrain_boss.job WHERE name = ${name} AND state < 'active' AND start_after > ${SOON}`;
  const stuckOnHooks = sql`
    EXCEPT SELECT ${table}.id::text FROM ${table} JOIN ${deliveries} ON ${owner} = ${table}.id
    WHERE ${table}.waiting ->> 'reason' = 'hook' AND deliveries.id::text IN (${postponed(WORK.deliveries.queue)})`;
  // Work that waits only for its hooks is postponed too, and is due unless they are.
  return sql`EXISTS (
    SELECT id::text FROM ${table} WHERE ${isRunnable}
    EXCEPT (${postponed(queue)} INTERSECT SELECT id::text FROM ${table} WHERE failures > 0)
    ${owner ? stuckOnHooks : sql``})`;
}

/**
 * Whether a worker that is to end with its work has any left. Outside the window, only hook calls count.
 * Requests that it has tried to admit do not, unless only a lock kept it from that.
 */
export async function hasDueWork(store: Store, isWindowOpen: boolean): Promise<boolean> {
  const sources: WorkSource[] = isWindowOpen ? Object.values(WORK) : [WORK.deliveries];
  const conditions = [
    sql`EXISTS (SELECT FROM ${NEW_DRAINS} AND waiting ->> 'reason' IS DISTINCT FROM 'retry')`,
    HAS_ENDED_DRAINS,
    HAS_ENDED_PAUSES,
    ...sources.map(hasDueRow),
  ];
  return (await store.execute(sql`SELECT WHERE ${sql.join(conditions, sql` OR `)}`)).rows.length > 0;
}

/** For a worker that starts, which is often just after someone has given a grant or mended a setting. */
export async function retryDrainsNow(store: Store): Promise<void> {
  await store.execute(sql`
    WITH admit_again AS (
      UPDATE pgdrain.drains SET waiting = NULL
      WHERE id = ANY (ARRAY(SELECT id FROM ${NEW_DRAINS} AND failures > 0 FOR UPDATE SKIP LOCKED)))
    UPDATE pgdrain_boss.job SET start_after = now() WHERE name = ${WORK.drains.queue} AND id = ANY (ARRAY(
      SELECT id FROM pgdrain_boss.job WHERE name = ${WORK.drains.queue} AND state < 'active' AND start_after > ${SOON}
      FOR UPDATE SKIP LOCKED))`);
}

/** Whether some job's worker has missed its heartbeat. */
export async function hasAbandonedJobs(store: Store): Promise<boolean> {
  const { rows } = await store.execute(sql`
    SELECT FROM pgdrain_boss.job WHERE state = 'active' AND policy = 'exclusive'
      AND heartbeat_on + make_interval(secs => heartbeat_seconds) < now() LIMIT 1`);
  return rows.length > 0;
}
