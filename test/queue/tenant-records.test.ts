import { pino } from "pino";
import { expect, test } from "vitest";
import { parseConfig } from "../../src/config/schema.ts";
import { total } from "../../src/drain/counts.ts";
import { Engine } from "../../src/drain/engine.ts";
import { runInForeground } from "../../src/foreground/retention.ts";
import { enqueue } from "../../src/index.ts";
import { runOnce } from "../../src/worker/index.ts";
import { createQueue, eventually } from "./queue.ts";

const TENANTS = ["t_a", "t_b", "t_c", "t_d"];
/** Each has one project, and ten events of which the first six have expired. */
const SQL = TENANTS.map(
  (name) => `CREATE SCHEMA ${name} CREATE TABLE projects (id int PRIMARY KEY)
    CREATE TABLE events (id int PRIMARY KEY, at timestamptz, held boolean) CREATE INDEX ON events (at);
    INSERT INTO ${name}.projects VALUES (1);
    INSERT INTO ${name}.events SELECT n, now() - (n <= 6)::int * interval '1 year', false FROM generate_series(1, 10) n;`,
).join("");
const old = { table: "t_*.events", column: "at", olderThan: "7 days" };
const logger = pino({ level: "silent" });

test("a run's record keeps only the sums of the schemas that are done", async () => {
  const { db, requestRun, allRuns } = await createQueue(`${SQL} UPDATE t_a.events SET held = id = 1`);
  const config = { retention: { old }, protect: [{ table: "t_*.events", where: "held" }] };
  await requestRun("old", old);
  await runOnce({ pool: db.pool, config, logger });
  await db.query(TENANTS.map((name) => `UPDATE ${name}.events SET at = '2020-01-01' WHERE id = 7`).join(";"));
  await runInForeground(new Engine(db.pool, parseConfig(config)), "old", {});
  const totals = (await allRuns()).map(({ deletedByTable, skippedByKey }) => [
    total(deletedByTable),
    total(skippedByKey),
  ]);
  expect(totals).toEqual([
    [23, 1],
    [4, 1],
  ]);
  const schemas = "SELECT count(DISTINCT entry -> 'phase' -> 'schema') FROM jsonb_array_elements(history) entry";
  expect(await db.count("pgdrain.runs", `(${schemas}) <= 2`)).toBe(2);
});

test("a request in a schema that the worker may not use waits visibly, alone, and goes on after the grant", async () => {
  const { db, show } = await createQueue(SQL);
  const { name, pool } = await db.createRole();
  const grant = (schemas) =>
    db.query(`GRANT USAGE ON SCHEMA ${schemas} TO ${name}; GRANT ALL ON ALL TABLES IN SCHEMA ${schemas} TO ${name};
      GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA ${schemas} TO ${name}`);
  await grant("pgdrain, pgdrain_boss, t_a");
  for (const table of ["t_b.projects", "t_a.projects"]) await enqueue(db.pool, { table, key: 1, delay: "1 ms" });
  const work = () => runOnce({ pool, config: { parents: { "t_*.projects": {} } }, logger });
  expect(await work()).toMatchObject({ status: "failed", failures: [{ drainId: "1", status: "retrying" }] });
  const waiting = { reason: "retry", detail: expect.stringContaining("t_b") };
  expect([await show(1n), await show(2n)]).toMatchObject([{ status: "queued", waiting }, { status: "completed" }]);
  await grant("t_b");
  expect(await work()).toMatchObject({ status: "completed" });
  expect([await db.count("t_a.projects"), await db.count("t_b.projects")]).toEqual([0, 0]);
});

test("schemas share their series, also of protected rows and with a dot in their names", async () => {
  const tenant = (schema: string) => `CREATE SCHEMA ${schema};
    CREATE TABLE ${schema}.events (id int PRIMARY KEY, at timestamptz); CREATE TABLE ${schema}.pins (event_id int REFERENCES ${schema}.events);
    INSERT INTO ${schema}.events SELECT generate_series(1, 3), '2020-01-01'; INSERT INTO ${schema}.pins VALUES (1);`;
  const { worker, requestRun, runFinished } = await createQueue(["tenant_a", '"tenant_b.org"'].map(tenant).join(""));
  const old = { table: "tenant_*.events", column: "at", olderThan: "7 days" };
  const { registry } = await worker({ parents: {}, retention: { old } });
  await runFinished(await requestRun("old", old));
  expect((await registry.metrics()).match(/^.*tenant_.*$/gm)).toEqual([
    'pgdrain_rows_deleted_total{table="tenant_*.events"} 4',
    'pgdrain_retention_last_run_skipped_rows{policy="old",protected_by="tenant_*.pins.event_id"} 2',
  ]);
});

test("so do the schemas of a long list in parents", async () => {
  const tables = Array.from({ length: 10 }, (_, i) => `s${i}.projects`);
  const create = (table: string, i: number) =>
    `CREATE SCHEMA s${i}; CREATE TABLE ${table} (id int PRIMARY KEY); INSERT INTO ${table} VALUES (1);`;
  const { worker, request, finished } = await createQueue(tables.map(create).join(""));
  const { registry } = await worker({ parents: Object.fromEntries(tables.map((table) => [table, {}])) });
  for (const id of await Promise.all(tables.slice(-2).map((table) => request(1, { table })))) await finished(id);
  const series = async () => (await registry.metrics()).match(/^pgdrain_rows_deleted_total.*$/gm)?.join();
  await eventually(async () => (await series()) === 'pgdrain_rows_deleted_total{table="*.projects"} 2');
});
