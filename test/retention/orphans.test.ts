import { expect, test } from "vitest";
import { dryRun } from "../../src/retention/dry-run.ts";
import { createDatabase } from "../support/database.ts";
import { below, expectRefusal, trigger } from "../support/twin.ts";
import { DELETE_EXPIRED, engineFor, expectRunLike, expire, jobs, type Policy } from "./support.ts";

/** Every step is old but 0. Job 50 still runs, 999 never existed, and step -1 belongs to no job. */
const steps = (type = "int") => `${jobs()} UPDATE jobs SET ended = NULL WHERE id = 50;
  CREATE TABLE steps (id int PRIMARY KEY, job_id ${type}, created bigint DEFAULT 1600000000000, kind text DEFAULT 'job');
  CREATE INDEX ON steps (created);
  INSERT INTO steps SELECT n, n % 60 + 1 FROM generate_series(1, 120) n;
  INSERT INTO steps VALUES (-1, NULL), (-2, 999);
  INSERT INTO steps VALUES (0, 999, 1000 * extract(epoch FROM now()));`;
const entry = { from: "steps.job_id", to: "jobs.id", column: "created", columnUnit: "milliseconds" };
const sweep = (where = "true") => `${DELETE_EXPIRED} AND ended IS NOT NULL;
  DELETE FROM steps WHERE id <> 0 AND job_id::int NOT IN (SELECT id FROM jobs) AND ${where};`;

test.for<[name: string, schema: string, sql: string, orphans: Policy["orphans"]]>([
  ["old rows without a parent go; young, unowned and owned ones stay", steps(), sweep(), [entry]],
  ["a reference held as text", steps("text"), sweep(), [entry]],
  [
    "a polymorphic reference",
    `${steps()} UPDATE steps SET kind = 'user' WHERE id % 3 = 0`,
    sweep("kind = 'job'"),
    [{ ...entry, where: "kind = 'job'" }],
  ],
  [
    "a parent in a table that inherits",
    `${steps()} CREATE TABLE new_jobs () INHERITS (jobs); INSERT INTO new_jobs VALUES (999, now()); UPDATE new_jobs SET ended = NULL`,
    sweep(),
    [entry],
  ],
  [
    "orphans with heavy cascades",
    `${steps()} ${below("steps", "logs", 1)} INSERT INTO logs SELECT n, -2 FROM generate_series(1001, 1050) n`,
    sweep(),
    [entry],
  ],
  [
    "rows whose time is 0 stay",
    `${steps()} UPDATE steps SET created = 0 WHERE id % 3 = 1`,
    sweep("created > 0"),
    [entry],
  ],
  [
    "a filter is judged when the run begins, before the parents go",
    steps(),
    `DELETE FROM steps WHERE id = -2; ${sweep("job_id % 2 = 0")}`,
    [{ ...entry, where: "job_id % 2 = 0 OR NOT EXISTS (SELECT FROM jobs WHERE jobs.id = job_id)" }],
  ],
  [
    "a sweep does not take the orphans that it makes itself",
    `${steps()} UPDATE steps SET job_id = CASE WHEN id % 2 = 0 THEN 999 ELSE id - 1 END WHERE id > 0;
     UPDATE steps SET job_id = 1 WHERE id = 0; ALTER TABLE steps RENAME job_id TO follows`,
    `${DELETE_EXPIRED} AND ended IS NOT NULL; DELETE FROM steps WHERE follows = 999`,
    [{ ...entry, from: "steps.follows", to: "steps.id" }],
  ],
  [
    "orphans of orphans",
    `${steps()} CREATE TABLE logs AS SELECT id AS step_id, created FROM steps`,
    `${sweep()} DELETE FROM logs WHERE step_id NOT IN (SELECT id FROM steps)`,
    [entry, { ...entry, from: "logs.step_id", to: "steps.id" }],
  ],
])("%s", async ([, schema, sql, orphans]) => {
  const result = await expectRunLike(await createDatabase(schema), sql, { orphans });
  expect(result.deletedByTable["public.steps"]).toBeGreaterThan(50);
});

test("parents that row security hides refuse the run, and make no orphans", async () => {
  const db = await createDatabase(`${steps()}
    CREATE TABLE owners AS SELECT id FROM jobs; ALTER TABLE owners ADD PRIMARY KEY (id), ENABLE ROW LEVEL SECURITY`);
  const role = await db.createRole();
  await db.query(`GRANT ALL ON ALL TABLES IN SCHEMA public TO ${role.name}`);
  const error = await expectRefusal(db, () => expire(role, { orphans: [{ ...entry, to: "owners.id" }] }));
  expect(error.message).toContain("owners");
});

test("maxRows bounds a sweep, and counts the orphans that the run would make", async () => {
  const db = await createDatabase(steps());
  const policy = (maxRows: number) => ({ orphans: [entry], maxRows });
  expect((await dryRun(engineFor(db, policy(100)), "old")).findings).toMatchObject([{ code: "too_many_rows" }]);
  expect((await expectRefusal(db, () => expire(db, policy(100)))).message).toContain("(100) rows from public.steps");
  await expectRunLike(db, sweep(), policy(101));
});

test("maxRows stops a sweep that a cascade takes past it", async () => {
  const db = await createDatabase(`${steps()} UPDATE jobs SET ended = NULL;
    ALTER TABLE steps ADD part_of int REFERENCES steps ON DELETE CASCADE; CREATE INDEX ON steps (part_of);
    UPDATE steps SET part_of = -2 WHERE id > 0`);
  const policy = { orphans: [entry], maxRows: 50 };
  expect((await dryRun(engineFor(db, policy), "old")).findings).toMatchObject([{ code: "too_many_rows" }]);
  await expect(expire(db, policy)).rejects.toMatchObject({ code: "too_many_rows" });
  expect(await db.count("steps")).toBeGreaterThanOrEqual(73);
});

const HISTORY = `
  ${jobs(40)} CREATE TABLE history (job_id int); CREATE INDEX ON history (job_id);
  INSERT INTO history SELECT id FROM jobs UNION ALL SELECT 30 FROM generate_series(1, 50);`;
const links = [{ from: "history.job_id", to: "jobs.id" }];

test("the rows that a DELETE trigger links to light and heavy expired rows go too", async () => {
  const copy = trigger("copy", "AFTER DELETE ON jobs", "INSERT INTO history VALUES (OLD.id); RETURN NULL");
  const db = await createDatabase(HISTORY + copy);
  await expire(db, {}, { links, allowTriggers: ["jobs.copy"] });
  expect([await db.count("jobs"), await db.count("history")]).toEqual([9, 9]);
});

test("so do those that the application links as a batch commits, although the run is stopped then", async () => {
  const db = await createDatabase(HISTORY);
  const stop = new AbortController();
  const beforeCommit = async (tx, { deletedByTable }) => {
    if (!deletedByTable["public.jobs"]) return;
    const { rows } = await tx.query("SELECT array_agg(id) AS kept FROM jobs");
    await db.query("INSERT INTO history SELECT id FROM jobs WHERE id <> ALL ($1)", [rows[0].kept]);
    stop.abort();
  };
  const run = expire(db, {}, { links }, { signal: stop.signal, observer: { beforeCommit } });
  await expect(run).rejects.toMatchObject({ code: "interrupted" });
  expect(await db.count("jobs")).toBeLessThan(40);
  expect(await db.count("history", "job_id NOT IN (SELECT id FROM jobs)")).toBe(0);
});
