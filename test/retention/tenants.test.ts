import { expect, test } from "vitest";
import { foreseeWork } from "../../src/retention/cost.ts";
import { dryRunEverywhere } from "../../src/retention/dry-schemas.ts";
import { runPolicy } from "../../src/retention/run.ts";
import { createDatabase } from "../support/database.ts";
import { engineOn } from "../support/twin.ts";

/** Jobs 1 to 6 have one old step each. Each tenant has other jobs that have expired, and step 9 has none at all. */
const tenant = (name: string, expired: number) => `CREATE SCHEMA ${name};
  CREATE TABLE ${name}.jobs (id int PRIMARY KEY, ended timestamptz);
  CREATE TABLE ${name}.steps (job_id int, at timestamptz, kind text DEFAULT 'log');
  CREATE INDEX ON ${name}.jobs (ended); CREATE INDEX ON ${name}.steps (at);
  INSERT INTO ${name}.jobs SELECT n, now() - (n <= ${expired})::int * interval '1 year' FROM generate_series(1, 6) n;
  INSERT INTO ${name}.steps SELECT n, now() - interval '1 year' FROM unnest('{1,2,3,4,5,6,9}'::int[]) n;`;
const TENANTS = { t_a: 1, '"t_B.c%"': 4, t_d: 0, txe: 6 };
const SQL = Object.entries(TENANTS)
  .map(([name, expired]) => tenant(name, expired))
  .join("");
const entry = { from: "t_*.steps.job_id", to: "t_*.jobs.id", column: "at" };

function engineWith(db, orphan = {}, policy = {}) {
  const old = { table: "t_*.jobs", column: "ended", olderThan: "7 days", orphans: [{ ...entry, ...orphan }] };
  return engineOn(db, { retention: { old: { ...old, ...policy } } });
}

async function stepsLeft(db) {
  const lists = Object.keys(TENANTS).map(
    (name) => `(SELECT string_agg(job_id::text, '' ORDER BY job_id) FROM ${name}.steps)`,
  );
  return (await db.query(`SELECT ARRAY[${lists}] AS lists`))[0].lists;
}

test("an orphan is judged by the parents of its own schema, and each table that lost rows is vacuumed", async () => {
  const db = await createDatabase(SQL);
  const engine = engineWith(db);
  const foreseen = await dryRunEverywhere(engine, "old");
  const { result, error } = await runPolicy(engine, "old");
  expect(error).toBeUndefined();
  expect(await stepsLeft(db)).toEqual(["23456", "56", "123456", "1234569"]);
  expect(foreseen.deletedByTable).toEqual(result.deletedByTable);
  const query = "SELECT schemaname || '.' || relname AS label FROM pg_stat_user_tables WHERE vacuum_count > 0";
  const vacuumed = async () => (await db.query(query)).map(({ label }) => label).sort();
  await expect.poll(vacuumed, { timeout: 10_000 }).toEqual(Object.keys(result.deletedByTable).sort());
});

test("the question before a run sums up the schemas that fit", async () => {
  const db = await createDatabase(`${SQL} ${tenant("t_misfit", 6)} ALTER TABLE t_misfit.jobs DROP ended`);
  const { work, counts } = await foreseeWork(engineWith(db, {}, { orphans: [] }), "old");
  expect(counts.deletedByTable).toMatchObject({ "t_a.jobs": 1, "t_B.c%.jobs": 4 });
  expect(work.graphs.map(({ root }) => root.table.label)).toEqual(["t_B.c%.jobs", "t_a.jobs", "t_d.jobs"]);
});

test("a tenant without the orphans' table, or with too many of them, fails alone and loses no row", async () => {
  const db = await createDatabase(`${SQL} ALTER TABLE t_a.steps RENAME TO old_steps`);
  const { error } = await runPolicy(engineWith(db, {}, { maxRows: 4 }), "old");
  expect(error).toMatchObject({ code: "schema_failed", message: expect.stringContaining("failed in t_B.c%, t_a,") });
  await db.query("ALTER TABLE t_a.old_steps RENAME TO steps");
  expect(await stepsLeft(db)).toEqual(["1234569", "1234569", "123456", "1234569"]);
  expect([await db.count("t_a.jobs"), await db.count('"t_B.c%".jobs')]).toEqual([6, 6]);
});

test("an entry that could look at another schema's rows is refused", async () => {
  const db = await createDatabase(`${SQL} CREATE TABLE jobs (id int PRIMARY KEY)`);
  const before = await db.contents();
  for (const orphan of [{ to: "t_a.jobs.id" }, { to: "jobs.id" }, { from: "t*.steps.job_id" }])
    await expect(runPolicy(engineWith(db, orphan), "old")).rejects.toThrow(/not in the schema of the policy's rows/);
  const bare = await runPolicy(engineWith(db, { where: "job_id NOT IN (SELECT id FROM jobs)" }), "old");
  expect(bare.error?.message).toContain("without a schema");
  for (const orphan of [{}, { to: "t_a.jobs.id" }, { from: "t_a.steps.job_id" }])
    await expect(runPolicy(engineWith(db, orphan, { table: "t_a.jobs" }), "old")).rejects.toThrow(/pattern/);
  expect(await db.contents()).toEqual(before);
});
