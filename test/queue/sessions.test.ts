import pg from "pg";
import { pino } from "pino";
import { expect, test } from "vitest";
import { parseConfig } from "../../src/config/schema.ts";
import { type Config, drain, enqueue, enqueueBulk, getDrain } from "../../src/index.ts";
import { listPolicies } from "../../src/store/run-views.ts";
import { requestRun } from "../../src/store/runs.ts";
import { storeOn } from "../../src/store/store.ts";
import { migrate, runOnce, startWorker } from "../../src/worker/index.ts";
import { createDatabase, createMigratedDatabase, type TestDatabase } from "../support/database.ts";
import { afterTest, overlapping } from "../support/overlap.ts";
import { EVENTS, eventually, POLICY, PROJECTS, WHOLE_PROJECT } from "./queue.ts";

// What the queue does must not depend on the session that it is given.

const logger = pino({ level: "silent" });
const TENANTS = ["public", "a", "b"];
const EACH_TENANT = TENANTS.map(
  (name) => `CREATE SCHEMA IF NOT EXISTS ${name}; SET search_path = ${name}; ${PROJECTS} ${EVENTS} RESET search_path;`,
).join("\n");
const SCHEDULED = {
  parents: { projects: {} },
  retention: { old: { ...POLICY, vacuum: false, schedule: "0 0 1 1 *" } },
};

const poolOf = (db: TestDatabase, schema: string) => db.openPool({ options: `-c search_path=${schema}` });
const eventsLeft = (db: TestDatabase) => Promise.all(TENANTS.map((name) => db.count(`${name}.events`)));
const makeDue = (db: TestDatabase) =>
  db.query("UPDATE pgdrain_boss.schedule SET created_on = now() - interval '2 years'");

overlapping("a bare name that several schemas have is refused, unless a URL or a search path says which", async () => {
  const db = await createMigratedDatabase(`${EACH_TENANT} CREATE TABLE a.teams (id int PRIMARY KEY)`);
  const client = await db.connect();
  const tableOf = async (request: Promise<{ id: string }>) => (await getDrain(db.pool, (await request).id)).table;
  const project = { table: "projects", key: 1 };
  const ambiguous = { kind: "usage", code: "ambiguous_table" };
  await expect(enqueue(client, project)).rejects.toMatchObject(ambiguous);
  await expect(enqueueBulk(client, { table: ' "projects" ', keys: [1] })).rejects.toMatchObject(ambiguous);
  for (const call of [
    "enqueue('projects', '1')",
    "enqueue('Projects', '1', 'me')",
    "enqueue_bulk('projects', ARRAY[1])",
  ])
    await expect(client.query(`SELECT pgdrain.${call}`)).rejects.toThrow("Write public.");
  await expect(enqueue(client, { table: "teams", key: 1 })).rejects.toMatchObject({ code: "unknown_table" });
  expect(await db.count("pgdrain.drains")).toBe(0);

  expect(await tableOf(enqueue(client, { table: "a.projects", key: 1 }))).toBe("a.projects");
  await expect(enqueue(client, project)).rejects.toMatchObject(ambiguous);
  expect(await tableOf(enqueue(db.pool, project))).toBe("public.projects");
  expect(await tableOf(enqueue(db.openPool({ connectionString: `${db.url}?schema=b` }), project))).toBe("b.projects");
  await client.query("SET search_path = b, public");
  expect(await tableOf(enqueueBulk(client, { table: "projects", keys: [2] }))).toBe("b.projects");
});

overlapping("each schema has its own runs of a policy, for workers that take turns", async () => {
  const db = await createMigratedDatabase(EACH_TENANT);
  const statuses = () =>
    Promise.all(
      TENANTS.map(async (name) => {
        const { items } = await listPolicies(storeOn(poolOf(db, name)), parseConfig(SCHEDULED), {});
        return items[0]?.latestRun?.status;
      }),
    );
  const once = (name: string) => runOnce({ pool: poolOf(db, name), config: SCHEDULED, logger });
  await once("public");
  await makeDue(db);
  await once("a");
  expect([await eventsLeft(db), await statuses()]).toEqual([
    [500, 100, 500],
    [undefined, "completed", undefined],
  ]);
  await once("b");
  await once("public");
  expect(await eventsLeft(db)).toEqual([100, 100, 100]);
});

overlapping("workers on several schemas each do their own runs, drains and hook calls", async () => {
  const db = await createMigratedDatabase(EACH_TENANT);
  const called = { public: [], a: [], b: [] };
  for (const name of TENANTS) {
    const afterDelete = (rows: object[]) => void called[name].push(...rows.flatMap(Object.values));
    const config: Config = { ...SCHEDULED, hooks: { projects: { columns: ["id"], afterDelete } } };
    afterTest((await startWorker({ pool: poolOf(db, name), config, logger })).stop);
  }
  for (const [i, name] of TENANTS.entries()) await enqueue(db.pool, { table: `${name}.projects`, key: i + 1 });
  const early = await requestRun(storeOn(poolOf(db, "a")), parseConfig(SCHEDULED), "old", "test");
  await db.query(`INSERT INTO pgdrain_boss.job (name, data) VALUES ('retention-tick', '{"policy": "old"}')`);
  await eventually(async () => (await db.count("pgdrain.drains", "status = 'completed'")) === 3);
  await eventually(async () => String(await eventsLeft(db)) === "100,100,100");
  expect(early.tableSchema).toBe("a");
  expect(called).toEqual({ public: ["1"], a: ["2"], b: ["3"] });
});

async function expectAllWorkDone(db: TestDatabase, pool: pg.Pool) {
  await migrate(pool);
  await db.query("CREATE TABLE tags (name text PRIMARY KEY); INSERT INTO tags VALUES ('NULL'), (E'a\\\\b'), ('c')");
  const config = { ...SCHEDULED, parents: { projects: {}, tags: {} }, batchSize: 200, onFinished() {} };
  expect(await runOnce({ pool, config, logger })).toEqual({ status: "completed", failures: [] });
  await db.query("UPDATE pgdrain_boss.schedule SET created_on = now() - interval '2 years'");
  const { id } = await enqueue(pool, { table: "projects", key: 1 });
  await enqueueBulk(pool, { table: "tags", keys: ["NULL", "a\\b"] });
  expect(await runOnce({ pool, config, logger })).toEqual({ status: "completed", failures: [] });
  expect(await getDrain(pool, id)).toMatchObject({ ...WHOLE_PROJECT, table: "public.projects" });
  const { id: foreground = "" } = await drain(pool, { table: "projects", key: 2 }, config);
  expect(await getDrain(pool, foreground)).toMatchObject(WHOLE_PROJECT);
  expect([await db.count("events"), await db.count("tags")]).toEqual([100, 1]);
}

overlapping("no extension or setting changes what the queue does", async () => {
  const db = await createDatabase(`${PROJECTS} ${EVENTS}
    CREATE EXTENSION intarray; CREATE EXTENSION hstore; CREATE EXTENSION citext; CREATE EXTENSION ltree; CREATE EXTENSION pg_trgm`);
  const settings = [
    "array_nulls=off",
    "quote_all_identifiers=on",
    "intervalstyle=sql_standard",
    "timezone=Asia/Kathmandu",
    "transform_null_equals=on",
    "extra_float_digits=-3",
  ];
  await expectAllWorkDone(db, db.openPool({ options: settings.map((each) => `-c ${each}`).join(" ") }));
});

overlapping("a pool that keeps every type as text is as good as any", async () => {
  const db = await createDatabase(PROJECTS + EVENTS);
  await expectAllWorkDone(db, db.openPool({ types: { getTypeParser: () => String } as pg.CustomTypesConfig }));
});

test("so is a process that has changed pg's own parsers", async () => {
  const db = await createDatabase(PROJECTS + EVENTS);
  for (const name of ["BOOL", "INT4", "JSON", "JSONB", "TIMESTAMPTZ"] as const) {
    const oid = pg.types.builtins[name];
    const parser = pg.types.getTypeParser(oid);
    afterTest(() => pg.types.setTypeParser(oid, parser));
    pg.types.setTypeParser(oid, String);
  }
  await expectAllWorkDone(db, db.pool);
});
