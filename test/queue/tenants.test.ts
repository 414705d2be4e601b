import { pino } from "pino";
import { expect, test } from "vitest";
import { parseConfig } from "../../src/config/schema.ts";
import { diagnose } from "../../src/doctor/diagnosis.ts";
import { grantStatements } from "../../src/doctor/grants.ts";
import { drainSlice } from "../../src/drain/drain.ts";
import { Engine } from "../../src/drain/engine.ts";
import { omittedColumns } from "../../src/export/omit.ts";
import * as library from "../../src/index.ts";
import { Registry } from "../../src/observe/metrics.ts";
import { dryRunEverywhere } from "../../src/retention/dry-schemas.ts";
import { runPolicy } from "../../src/retention/run.ts";
import { startWorker } from "../../src/worker/index.ts";
import { createDatabase, createMigratedDatabase } from "../support/database.ts";
import { afterTest } from "../support/overlap.ts";
import { createQueue } from "./queue.ts";

/** Events 1 to 6 of 10 have expired. Each project has five events and one note, which has no foreign key. */
const tenant = (name) => `CREATE SCHEMA ${name};
  CREATE TABLE ${name}.projects (id int PRIMARY KEY, doomed boolean DEFAULT true);
  CREATE TABLE ${name}.events (id int PRIMARY KEY, at timestamptz, held boolean, project_id int REFERENCES ${name}.projects ON DELETE CASCADE);
  CREATE TABLE ${name}.notes (project_id int);
  CREATE INDEX ON ${name}.events (at); CREATE INDEX ON ${name}.events (project_id); CREATE INDEX ON ${name}.notes (project_id);
  INSERT INTO ${name}.projects VALUES (1), (2); INSERT INTO ${name}.notes VALUES (1), (2);
  INSERT INTO ${name}.events SELECT n, now() - (n <= 6)::int * interval '1 year', false, n % 2 + 1 FROM generate_series(1, 10) n;`;
const TENANTS = ["t_a", "t_b", "t_c", '"t_D e"', "tx"];
const SQL = TENANTS.map(tenant).join("");
/** One fails its check, and one in its first batch. */
const MISFITS = `ALTER TABLE t_a.events DROP at;
  CREATE FUNCTION fail() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
  CREATE TRIGGER keep BEFORE DELETE ON t_b.events FOR EACH ROW EXECUTE FUNCTION fail();`;
const old = { table: "t_*.events", column: "at", olderThan: "7 days" };
const LINK = { from: "t_*.notes.project_id", to: "t_*.projects.id" };
const engineOn = (db, config) => new Engine(db.pool, parseConfig(config));
const counts = (db, table, schemas = TENANTS) => Promise.all(schemas.map((name) => db.count(`${name}.${table}`)));
const drain = (db, config, table) => drainSlice(engineOn(db, config), { table, key: 1 }, {});

test("a policy runs in each schema that matches, as its dry run, doctor and the grants say", async () => {
  const db = await createDatabase(`${SQL} CREATE SCHEMA t_empty; UPDATE t_b.events SET held = id = 1`);
  const protect = [{ table: "t_*.events", where: "held" }];
  const engine = engineOn(db, { retention: { old: { ...old, maxRows: 6 } }, protect });
  const grants = (await grantStatements(await diagnose(engine, false, true), engine, "worker")).join();
  expect([grants.includes('"t_D e".events'), grants.includes("tx.")]).toEqual([true, false]);
  const foreseen = await dryRunEverywhere(engine, "old");
  const { result, error } = await runPolicy(engine, "old");
  expect(error).toBeUndefined();
  expect(await counts(db, "events")).toEqual([4, 5, 4, 4, 10]);
  expect(result).toMatchObject({ deletedByTable: foreseen.deletedByTable, skippedByKey: foreseen.skippedByKey });
});

test("a schema that does not fit fails alone, by name", async () => {
  const db = await createDatabase(`${SQL} ALTER TABLE t_a.events DROP at`);
  const engine = engineOn(db, { retention: { old } });
  const failed = { code: "schema_failed", problem: expect.stringContaining("t_a") };
  expect((await diagnose(engine, false, true)).findings).toContainEqual(expect.objectContaining(failed));
  expect((await dryRunEverywhere(engine, "old")).findings[0]).toMatchObject(failed);
  const beforeCommit = async (_, batch) => {
    if (batch.deletedByTable["t_b.events"]) throw new Error("not here");
  };
  const { error } = await runPolicy(engine, "old", { observer: { beforeCommit } });
  expect(error).toMatchObject({ code: "schema_failed", message: expect.stringContaining("t_a, t_b,") });
  expect(await counts(db, "events")).toEqual([10, 10, 4, 4, 10]);
});

test("a worker takes schemas that were created after its start, under one set of metrics", async () => {
  const queue = await createQueue(SQL + MISFITS);
  const { db } = queue;
  const [calls, registry] = [[], new Registry()];
  const policy = { ...old, olderThan: undefined, keepNewest: { rows: 4, per: [] } };
  const config = {
    parents: { "t_*.projects": { where: "doomed" } },
    links: [LINK],
    allowTriggers: ["t_b.events.keep"],
    hooks: { "t_*.projects": { afterDelete: (rows) => calls.push(...rows) } },
    retention: { old: policy },
  };
  afterTest((await startWorker({ pool: db.pool, config, registry, logger: pino({ level: "silent" }) })).stop);
  await db.query(tenant("t_new"));
  const run = await queue.runFinished(await queue.requestRun("old", policy));
  expect(run).toMatchObject({ status: "failed", error: { message: expect.stringContaining("t_a, t_b,") } });
  expect(await counts(db, "events", [...TENANTS, "t_new"])).toEqual([10, 10, 4, 4, 10, 4]);

  expect(await queue.finished(await queue.request(1, { table: "t_new.projects" }))).toMatchObject({
    status: "completed",
  });
  expect(await counts(db, "notes", ["t_c", "t_new"])).toEqual([2, 1]);
  expect(calls).toEqual([{ id: "1", pgdrain_schema: "t_new" }]);
  const metrics = await registry.metrics();
  expect([metrics.includes('table="t_*.events"'), metrics.includes("t_new")]).toEqual([true, false]);
});

test("a shared parent meets the rules of every schema below it", async () => {
  const db = await createDatabase(`${SQL} CREATE TABLE orgs (id int PRIMARY KEY); INSERT INTO orgs VALUES (1);
    UPDATE t_c.events SET held = id = 2`);
  const links = [{ from: "t_*.events.project_id", to: "orgs.id" }];
  const config = { links, protect: [{ table: "t_*.events", where: "held" }] };
  await expect(drain(db, config, "orgs")).rejects.toMatchObject({ kind: "refused" });
  await db.query("UPDATE t_c.events SET held = false");
  await drain(db, config, "orgs");
  expect(await counts(db, "events")).toEqual([5, 5, 5, 5, 10]);
});

test("what is in doubt is refused", async () => {
  const db = await createDatabase(`${SQL} ALTER TABLE t_a.notes RENAME TO memos`);
  const cases = [
    [{ parents: { "t_*.projects": { where: "NOT doomed" } } }, /NOT doomed/],
    [{ parents: { "t_a.projects": { where: "NOT doomed" }, "t_b.projects": {} } }, /NOT doomed/],
    [{ parents: { "t_a.projcts": { where: "NOT doomed" }, "t_b.projects": {} } }, /no table t_a.projcts/],
    [{ parents: { "t_*.projects": {}, "t_a.projects": {} } }, /two entries/],
    [{ parents: { "t_*.projects": { where: "NOT EXISTS (SELECT FROM events)" } } }, /without a schema/],
    [{ protect: ["t_*.events.project_id"] }, /events/],
    [{ protect: ["u_*.events.project_id"] }, /no table matches/],
    [{ protect: ['"t_*".events.project_id'] }, /no table/],
    [{ protect: [{ table: "pg_*.pg_class", where: "true" }] }, /no table matches pg_/],
    [{ parents: { "t_*.projects": { where: "NOT EXISTS (SELECT FROM ONLY events)" } } }, /without a schema/],
    [{ links: [LINK] }, /no table t_a.notes\. Check the name/],
    [
      { protect: [{ table: "u_*.evnts", where: "true" }] },
      /no table matches u_\*.evnts, and this work is in schema t_a/,
    ],
    [{ extends: [{ detach: ["u_*.evnts.project_id"] }] }, /detach in extends.*no table matches/],
    [{ parents: { "u_*.projcts": { where: "NOT doomed" } } }, /no table matches u_/],
    [{ links: [{ ...LINK, from: "tx.notes.project_id" }] }, /two schemas/],
    [{ links: [{ ...LINK, to: "t_b.projects.id" }] }, /two schemas/],
  ];
  for (const [config, message] of cases) await expect(drain(db, config, "t_a.projects")).rejects.toThrow(message);
  expect(await counts(db, "events")).toEqual([10, 10, 10, 10, 10]);
});

test("follow, detach and a restore stay in the parent's own schema", async () => {
  const more = (name) =>
    `ALTER TABLE ${name}.notes ADD id serial PRIMARY KEY, ADD FOREIGN KEY (project_id) REFERENCES ${name}.projects;`;
  const db = await createMigratedDatabase(SQL + TENANTS.map(more).join(""));
  const before = await db.contents();
  const config = { follow: ["t_*.notes.project_id"], detach: ["t_*.events.project_id"] };
  const parent = { table: "t_b.projects", key: 1 };
  const deletedByTable = { "t_b.projects": 1, "t_b.notes": 1 };
  expect(await library.plan(db.pool, parent, config)).toMatchObject({ status: "ready", rowsByTable: deletedByTable });
  const result = await library.drain(db.pool, parent, { ...config, parents: { "t_*.projects": { archive: "1 day" } } });
  expect([result.deletedByTable, result.updatedByTable]).toEqual([deletedByTable, { "t_b.events": 5 }]);
  await expect(drain(db, config, "tx.projects")).rejects.toMatchObject({ code: "protected" });
  expect(await library.restore(db.pool, 1, config)).toMatchObject({ status: "restored" });
  expect(await db.contents()).toEqual(before);
});

test("patterns hold in ignore and extends, and plan adds to them", async () => {
  const db = await createDatabase(SQL);
  const parent = { table: "t_a.projects", key: 1 };
  const rules = { links: [{ ...LINK, from: "*.project_id" }], protect: [{ table: "t_*.events", where: "held" }] };
  const { suggestions } = await library.plan(db.pool, parent, { protect: rules.protect });
  expect(suggestions.map(({ entry }) => entry)).toEqual([{ from: "t_a.notes.project_id", to: "t_a.projects.id" }]);
  await drain(db, { extends: [rules], ignore: ["t_*.notes.project_id"] }, "t_a.projects");
  await drain(db, { extends: [rules] }, "t_b.projects");
  await db.query("UPDATE t_c.events SET held = true");
  await expect(drain(db, { extends: [rules] }, "t_c.projects")).rejects.toMatchObject({ code: "protected" });
  expect(await counts(db, "notes")).toEqual([2, 1, 2, 2, 2]);
  expect(await counts(db, "projects")).toEqual([1, 1, 2, 2, 2]);
});

test("patterns may wait for the first tenant", async () => {
  const db = await createDatabase("CREATE TABLE orgs (id int PRIMARY KEY); INSERT INTO orgs VALUES (1)");
  const config = { parents: { "t_*.projects": { where: "doomed" } }, protect: ["t_*.events.project_id"] };
  const { findings, mistakes } = await diagnose(engineOn(db, { ...config, retention: { old } }));
  expect([mistakes, findings.filter(({ code }) => code === "unmatched_pattern").length]).toEqual([[], 3]);
  const omitting = engineOn(db, {}).db.read((tx) => omittedColumns(tx, ["t_*.users.secret"]));
  await expect(omitting).rejects.toThrow("export.omit: no table matches");
  await drain(db, config, "orgs");
  expect(await db.count("orgs")).toBe(0);
});

test("a pattern that matches nothing refuses work outside public, which it may be meant for", async () => {
  const db = await createDatabase(
    `${tenant("app")} CREATE SCHEMA template; CREATE TABLE template.contacts (held bool)`,
  );
  const holding = (table) => ({ protect: [{ table, where: "held" }] });
  const cases = [
    [holding("ap_*.evnts"), /this work is in schema app/],
    [holding("client_*.visits"), /this work is in schema app/],
    [{ links: [{ from: "client_*.notes.project_id", to: "client_*.projects.id" }] }, /this work is in schema app/],
    [{ parents: { "tenant_*.deals": { where: "closed" } } }, /this work is in schema app/],
    [holding("tenplate*.contacts"), /Schema template has such a table/],
  ];
  for (const [config, message] of cases) await expect(drain(db, config, "app.projects")).rejects.toThrow(message);
  expect(await db.count("app.projects")).toBe(2);

  expect((await diagnose(engineOn(db, holding("tenant_*.contacts")))).mistakes).toEqual([]);
  await drain(db, { parents: { "tenant_*.deals": {} }, follow: ["tenant_*.notes.deal_id"] }, "app.projects");
  expect(await db.count("app.projects")).toBe(1);
});

test("a trigger's code is read with its own tenant's functions, and not with every tenant's", async () => {
  const names = Array.from({ length: 14 }, (_, i) => `t_${i}`);
  const logging = (name) => `${tenant(name)}
    CREATE FUNCTION ${name}.note() RETURNS void LANGUAGE plpgsql AS 'BEGIN /* in ${name} */ END';
    CREATE FUNCTION ${name}.log() RETURNS trigger LANGUAGE plpgsql SET search_path = ${name} AS 'BEGIN PERFORM note(); RETURN NULL; END';
    CREATE TRIGGER log AFTER DELETE ON ${name}.events FOR EACH ROW EXECUTE FUNCTION ${name}.log();`;
  const db = await createDatabase(names.map(logging).join(""));
  const { triggers } = await library.plan(db.pool, { table: "t_13.projects", key: 1 }, {});
  expect(triggers).toMatchObject([{ function: "t_13.log", source: expect.stringContaining("in t_13") }]);
  expect(triggers[0].source).not.toContain("in t_12");
});

test("of a list that repeats for each tenant, a graph loads only the entries that bear on it", async () => {
  const names = Array.from({ length: 12 }, (_, i) => `t_${i}`);
  const db = await createDatabase(`${names.map(tenant).join("")}
    ALTER TABLE t_2.events ADD shared_id int REFERENCES t_1.projects ON DELETE CASCADE;
    UPDATE t_2.events SET shared_id = 1, held = true`);
  const config = {
    parents: Object.fromEntries(names.map((name) => [`${name}.projects`, {}])),
    links: names.map((name) => ({ from: `${name}.notes.project_id`, to: `${name}.projects.id` })),
    protect: names.map((name) => ({ table: `${name}.events`, where: "held" })),
  };
  const { tables } = await engineOn(db, config).schema({ table: ["t_0.projects"] });
  expect([...tables.values()].map(({ label }) => label)).toEqual(["t_0.projects", "t_0.events", "t_0.notes"]);
  await expect(drain(db, config, "t_1.projects")).rejects.toMatchObject({ code: "protected" });
  expect((await diagnose(engineOn(db, config))).parents).toEqual(Object.keys(config.parents));
  config.protect[0].table = "t_O.events";
  await expect(drain(db, config, "t_0.projects")).rejects.toThrow("no table t_O.events");
});
