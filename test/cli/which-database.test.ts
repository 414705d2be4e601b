import { chownSync, mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { PGBOUNCER, withPgBouncer } from "../../scripts/faults/pgbouncer.ts";
import { drain } from "../../src/index.ts";
import { temporaryFolder } from "../package/consumer.ts";
import { runCommand, startCommand } from "../support/command.ts";
import { createDatabase, createMigratedDatabase } from "../support/database.ts";
import { projectsDatabase } from "./fixture.ts";

const tables = (schema: string) => `
  CREATE TABLE ${schema}.projects (id int PRIMARY KEY, name citext DEFAULT 'Old');
  CREATE TABLE ${schema}.holds (id int);
  CREATE TABLE ${schema}.events (at timestamptz);
  INSERT INTO ${schema}.projects SELECT generate_series(1, 3); INSERT INTO ${schema}.events VALUES ('2020-01-01Z');`;
const TWO_SCHEMAS = `CREATE EXTENSION citext; CREATE SCHEMA "Stage 2"; ${tables("public")} ${tables('"Stage 2"')}
  CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1); INSERT INTO "Stage 2".holds VALUES (3)`;
const STAGE = "?schema=Stage%202";

test("a schema in the URL holds for tables, guards, the queue and policies, and never falls back", async () => {
  const db = await createMigratedDatabase(TWO_SCHEMAS);
  const config = {
    parents: { projects: { where: "name = 'OLD' AND id NOT IN (SELECT id FROM holds)" } },
    retention: { old: { table: "events", column: "at", olderThan: "7 days" } },
    http: { port: 0 },
  };
  const options = { url: db.url + STAGE, config };
  const cli = async (command: string, more = {}) =>
    (await runCommand([...command.split(" "), "--json"], { ...options, ...more })).json;

  expect((await cli("run projects 1 -y")).deletedByTable).toEqual({ "Stage 2.projects": 1 });
  expect((await cli("run projects 3 -y")).error.code).toBe("guard_fails");
  expect((await cli("run users 1 -y")).error.message).toMatch(/no table users in schema Stage 2.*public\.users/);
  expect((await cli("run users 1 -y", { url: `${db.url}?schema=typo` })).error.message).toContain("schema typo");
  expect((await cli("retention run old -y")).deletedByTable).toEqual({ "Stage 2.events": 1 });
  const { id } = await cli("enqueue projects 2 -y");
  startCommand(["worker"], options);
  expect((await cli(`wait ${id}`)).deletedByTable).toEqual({ "Stage 2.projects": 1 });
  expect([await db.count("projects"), await db.count("events"), await db.count("users")]).toEqual([3, 1, 1]);
});

test.skipIf(!PGBOUNCER)("through a pooler it is refused until the search path agrees", async () => {
  const db = await createDatabase(TWO_SCHEMAS);
  const run = (url: string) => runCommand(["run", "projects", "1", "-y", "--json"], { url });
  await withPgBouncer(db.url, async (url) => {
    const { code, json } = await run(url + STAGE);
    expect([code, json.error.message]).toEqual([2, expect.stringContaining('SET search_path = "Stage 2", public')]);
    expect((await run(`${url}?schema=public`)).json.deletedByTable).toEqual({ "public.projects": 1 });
  });
  await db.query(`ALTER ROLE CURRENT_USER IN DATABASE ${db.name} SET search_path = "Stage 2", public`);
  await withPgBouncer(db.url, async (url) => {
    expect((await run(url + STAGE)).json.deletedByTable).toEqual({ "Stage 2.projects": 1 });
  });
});

test("drain() takes no bare name on a pool that ignores the schema in its URL", async () => {
  const db = await createDatabase(TWO_SCHEMAS);
  const pool = db.openPool({ connectionString: db.url + STAGE });
  await expect(drain(pool, { table: "projects", key: 1 })).rejects.toMatchObject({ code: "invalid_connection" });
  const { deletedByTable } = await drain(pool, { table: '"Stage 2".projects', key: 1 });
  expect(deletedByTable).toEqual({ "Stage 2.projects": 1 });
});

test("the nearest configuration above the working directory applies", async () => {
  const { url } = await projectsDatabase();
  const top = temporaryFolder();
  const cwd = join(top, "src/jobs");
  mkdirSync(cwd, { recursive: true });
  const error = async (command: string) =>
    (await runCommand([...command.split(" "), "--json"], { url, cwd })).json.error;
  const file = join(top, "pg-drain.config.mjs");
  writeFileSync(file, 'export default { parents: { projects: { where: "id > 1" } } }');
  expect(await error("run projects 1 -y")).toMatchObject({ code: "guard_fails" });
  expect(await error("init")).toMatchObject({ code: "config_exists" });
  if (process.getuid?.() === 0) {
    chownSync(file, 65_534, 65_534);
    expect((await error("run projects 1 -y")).message).toContain("belongs to another user");
  }
  writeFileSync(join(top, "src/pg-drain.config.js"), "");
  expect((await error("run projects 1 -y")).message).toContain("../pg-drain.config.js is not read");
  writeFileSync(join(top, "src/pg-drain.config.json"), "{}");
  expect(await error("run projects 1 -y")).toBeUndefined();
});

test("run needs --now for a parent with a delay, under a partition's name too, and drain() does not", async () => {
  const db = await createDatabase(`
    CREATE TABLE projects (id int PRIMARY KEY) PARTITION BY RANGE (id);
    CREATE TABLE part PARTITION OF projects DEFAULT; INSERT INTO projects VALUES (1), (2)`);
  const config = { parents: { projects: { delay: "7 days" } } };
  const run = (...words: string[]) => runCommand(["run", ...words, "1", "-y"], { url: db.url, config });
  for (const table of ["projects", "part"])
    expect(await run(table)).toMatchObject({ code: 3, stderr: expect.stringMatching(/delay of 7 days.*--now/) });
  expect(await db.count("projects")).toBe(2);
  expect((await run("--now", "projects")).code).toBe(0);
  await drain(db.pool, { table: "projects", key: 2 }, config);
  expect(await db.count("projects")).toBe(0);
});
