import { expect, test } from "vitest";
import { createDatabase } from "../support/database.ts";
import { below, expectRefusal } from "../support/twin.ts";
import { DELETE_EXPIRED, expectRunLike, expire, jobs, type Policy } from "./support.ts";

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
    CREATE TABLE owners AS SELECT id FROM jobs; ALTER TABLE owners ENABLE ROW LEVEL SECURITY`);
  const role = await db.createRole();
  await db.query(`GRANT ALL ON ALL TABLES IN SCHEMA public TO ${role.name}`);
  const error = await expectRefusal(db, () => expire(role, { orphans: [{ ...entry, to: "owners.id" }] }));
  expect(error.message).toContain("owners");
});
