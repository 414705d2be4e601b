import type { TestDatabase } from "./database.ts";

/** Runs `work`, and commits `change` as soon as the work waits for one of its locks. */
export async function committedDuringWait<Result>(db: TestDatabase, change: string, work: () => Promise<Result>) {
  const client = await db.connect();
  await client.query(`BEGIN; ${change}`);
  const committed = commitOnceWaitedFor(client, 50_000);
  return (await Promise.all([work(), committed.finally(() => client.end())]))[0];
}

/** The server itself looks, every 2 ms, since a batch gives up a lock after 50. */
export function commitOnceWaitedFor(client: { query(sql: string): Promise<unknown> }, looks: number) {
  return client.query(`DO $$ DECLARE looks int := 0; BEGIN
    WHILE looks < ${looks} AND NOT EXISTS (SELECT FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid)))
    LOOP looks := looks + 1; PERFORM pg_sleep(0.002); END LOOP; END $$; COMMIT`);
}
