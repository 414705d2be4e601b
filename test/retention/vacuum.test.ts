import { expect, test } from "vitest";
import { createDatabase, type TestDatabase, until } from "../support/database.ts";
import { below, duringBatch } from "../support/twin.ts";
import { expire, jobs, partitions } from "./support.ts";

const SCHEMA = `${jobs()} ${below("jobs", "steps", 1)} ${below("jobs", "logs", 0)}
  ALTER TABLE logs SET (autovacuum_enabled = off);`;

async function vacuumed(db: TestDatabase) {
  const rows = await db.query("SELECT relname FROM pg_stat_user_tables WHERE vacuum_count > 0 ORDER BY 1");
  return rows.map(({ relname }) => relname).join();
}

test("afterwards, the tables that lost rows are vacuumed, and the session's settings come back", async () => {
  const db = await createDatabase(SCHEMA);
  await expire(db, { olderThan: "30 days", vacuum: false });
  expect(await vacuumed(db)).toBe("");
  await expire(db, { vacuum: true });
  await until(async () => (await vacuumed(db)) === "jobs,steps");
  expect(await db.query("SHOW vacuum_cost_delay")).toEqual([{ vacuum_cost_delay: "0" }]);
});

test("a table in which dead rows have piled up is vacuumed before the first batch", async () => {
  const db = await createDatabase(SCHEMA);
  // A session reports its counters when it ends.
  const client = await db.connect();
  await client.query("INSERT INTO logs SELECT n, 1 FROM generate_series(1, 3000) n; DELETE FROM logs");
  await client.end();
  await until(() => db.count("pg_stat_user_tables", "n_dead_tup >= 3000"));
  const observer = duringBatch(() => until(async () => (await vacuumed(db)) === "logs"));
  expect((await expire(db, { vacuum: true }, {}, { observer })).deletedByTable["public.jobs"]).toBe(51);
});

test("a VACUUM that the server refuses is a warning", async () => {
  const db = await createDatabase(SCHEMA);
  const role = await db.createRole();
  await db.query(`GRANT SELECT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO ${role.name}`);
  const { deletedByTable, findings } = await expire(role, { vacuum: true });
  expect(deletedByTable["public.jobs"]).toBe(51);
  expect(findings.filter(({ code }) => code === "vacuum_refused")).toMatchObject([
    { severity: "warning", problem: expect.stringContaining("public.jobs") },
    { severity: "warning", problem: expect.stringContaining("public.steps") },
  ]);
});

test("a VACUUM that meets a lock like autovacuum's tries again, and in the end warns", async () => {
  const db = await createDatabase(SCHEMA);
  const lock = await db.hold("LOCK jobs IN SHARE UPDATE EXCLUSIVE MODE");
  const { findings } = await expire(db, { olderThan: "30 days", vacuum: true }, { budget: { time: "200ms" } });
  expect(findings).toContainEqual(expect.objectContaining({ code: "vacuum_skipped" }));

  const observer = { onWait: (wait) => wait && lock.commit() };
  const result = await expire(db, { vacuum: true }, {}, { observer });
  expect(result.findings.map(({ code }) => code)).not.toContain("vacuum_skipped");
  await until(async () => (await vacuumed(db)) === "jobs,steps");
});

test("only the partitions that lost rows are vacuumed", async () => {
  const db = await createDatabase(`${jobs()}
    CREATE TABLE steps (job_id int REFERENCES jobs ON DELETE CASCADE) PARTITION BY RANGE (job_id);
    CREATE TABLE steps_new PARTITION OF steps FOR VALUES FROM (1) TO (10);
    CREATE TABLE steps_old PARTITION OF steps DEFAULT;
    INSERT INTO steps SELECT id FROM jobs`);
  await expire(db, { vacuum: true });
  await until(async () => (await vacuumed(db)).includes("steps_old"));
  expect(await vacuumed(db)).toBe("jobs,steps_old");
});

test("only the partitions that a set has changed are vacuumed", async () => {
  const db = await createDatabase(`CREATE TABLE jobs (ended timestamptz, ip text) PARTITION BY RANGE (ended);
    ${partitions("jobs", 3)} INSERT INTO jobs SELECT now() - n * interval '1 day', 'x' FROM unnest('{1,7,12}'::int[]) n`);
  await expire(db, { vacuum: true, set: { ip: "NULL" } });
  await until(async () => (await vacuumed(db))?.includes("jobs_2"));
  expect(await vacuumed(db)).toBe("jobs_2");
});

const SNAPSHOT = "SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT";
const naming = (pid: number) =>
  expect.objectContaining({ code: "old_snapshot", problem: expect.stringContaining(`pid ${pid} `) });

test.for(["SELECT pg_current_xact_id()", SNAPSHOT])(
  "the session that holds the xmin horizon is named (%s)",
  async (sql) => {
    const db = await createDatabase(SCHEMA);
    const { pid } = await db.hold(sql);
    expect((await expire(db, { vacuum: true })).findings).toContainEqual(naming(pid));
  },
);

test("an old snapshot is named while an older transaction is open in another database", async () => {
  const [db, other] = [await createDatabase(SCHEMA), await createDatabase()];
  await other.hold("SELECT pg_current_xact_id()");
  const { pid } = await db.hold(SNAPSHOT);
  expect((await expire(db, { vacuum: true })).findings).toContainEqual(naming(pid));
});

test("an old snapshot is named when its transaction has begun to write since", async () => {
  const db = await createDatabase(SCHEMA);
  const client = await db.connect();
  const [{ pid }] = (await client.query("SELECT pg_backend_pid() AS pid")).rows;
  await client.query(`BEGIN; ${SNAPSHOT}`);
  const observer = duringBatch(() => client.query("SELECT pg_current_xact_id()"));
  expect((await expire(db, { vacuum: true }, {}, { observer })).findings).toContainEqual(naming(pid));
});

test("a writing transaction is named although no later one has ended", async () => {
  const [db, other] = [await createDatabase(SCHEMA), await createDatabase()];
  await other.hold("SELECT pg_current_xact_id()");
  const { pid } = await db.hold("SELECT pg_current_xact_id()");
  expect((await expire(db, { vacuum: true })).findings).toContainEqual(naming(pid));
});
