import type { ClientBase, Pool } from "pg";
import { expect } from "vitest";
import { runCommand } from "../support/command.ts";
import { overlapping } from "../support/overlap.ts";
import { createQueue, eventually, PROJECTS } from "./queue.ts";

const call = async (on: Pool | ClientBase, parameters: string): Promise<string> =>
  (await on.query(`SELECT pgdrain.enqueue(${parameters}) AS id`)).rows[0].id;

overlapping("a request commits and rolls back with its caller, and a rival waits to see which", async () => {
  const { db } = await createQueue();
  await (await db.hold("SELECT pgdrain.enqueue('projects', '1')")).rollback();
  expect(await db.count("pgdrain.drains")).toBe(0);

  const first = await db.hold("SELECT pgdrain.enqueue('projects', '1')");
  const second = call(db.pool, "'projects', '1'");
  await eventually(() => db.count("pg_stat_activity", `${first.pid} = ANY (pg_blocking_pids(pid))`));
  await first.commit();
  expect(await db.query("SELECT id FROM pgdrain.drains")).toEqual([{ id: await second }]);
});

overlapping("a row has one unfinished drain, however its table and key are spelled", async () => {
  const spellings = {
    int: ["7", "007", " +7 "],
    uuid: ["a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11", "{A0EEBC999C0B4EF8BB6D6BB9BD380A11}"],
    timestamptz: ["2024-01-01 12:00:00.000001+00", "2024-01-01T13:00:00.000001+01:00"],
    numeric: ["1.5", "1.50", "15e-1"],
    "char(4)": ["ab", "ab  "],
    citext: ["Ann", "ANN"],
    "varchar(3)": ["abc"],
    "int[]": ["{1,2}"],
    mood: ["glad"],
    bytea: ["\\x6162", "ab"],
    positive: ["3", "03"],
  };
  const { db } = await createQueue(`
    CREATE EXTENSION citext; CREATE DOMAIN positive AS bigint CHECK (VALUE > 0); CREATE TYPE mood AS ENUM ('glad')`);
  for (const [i, [type, keys]] of Object.entries(spellings).entries()) {
    await db.query(`CREATE TABLE t${i} (id ${type} PRIMARY KEY); INSERT INTO t${i} VALUES ('${keys[0]}')`);
    const ids = new Set<string>();
    for (const key of keys) {
      ids.add(await call(db.pool, `'t${i}', '${key}'`));
      ids.add(await call(db.pool, `'PUBLIC."t${i}"', jsonb_build_object('id', '${key}')`));
    }
    expect(ids.size, type).toBe(1);
  }

  await db.query("CREATE TABLE words (id text PRIMARY KEY); INSERT INTO words VALUES ('a'), ('A'), ('a ')");
  const ids = await Promise.all(["a", "A", "a "].map((key) => call(db.pool, `'words', '${key}'`)));
  expect(new Set(ids).size).toBe(3);
});

overlapping("a composite key is a JSON object in any order, and its big numbers stay exact", async () => {
  const queue = await createQueue(`
    CREATE TABLE accounts (tenant text, id bigint, PRIMARY KEY (tenant, id));
    INSERT INTO accounts VALUES ('a', 9007199254740992), ('a', 9007199254740993), ('b', 9007199254740993)`);
  const { db } = queue;
  const id = await call(db.pool, `'accounts', '{"tenant": "a", "id": 9007199254740993}'::jsonb`);
  expect(await call(db.pool, `'accounts', '{"id": "9007199254740993", "tenant": "a"}'::jsonb`)).toBe(id);

  await queue.worker({ parents: { accounts: {} } });
  expect(await queue.finished(BigInt(id))).toMatchObject({ status: "completed" });
  expect(await db.query("SELECT tenant, id FROM accounts ORDER BY 1")).toEqual([
    { tenant: "a", id: "9007199254740992" },
    { tenant: "b", id: "9007199254740993" },
  ]);
  expect(await call(db.pool, `'accounts', '{"tenant": "a", "id": 9007199254740993}'::jsonb`)).not.toBe(id);
});

overlapping("with several unique columns and no primary one, a key must name its column", async () => {
  const queue = await createQueue(`
    CREATE TABLE accounts (id int UNIQUE, number int UNIQUE); INSERT INTO accounts VALUES (1, 2), (2, 1), (3, 4), (4, 3);
    CREATE TABLE twice (id int UNIQUE, note text, UNIQUE (note, id)); CREATE UNIQUE INDEX ON twice (id) INCLUDE (note)`);
  const { db } = queue;
  const config = { parents: { accounts: {} } };
  const run = (key: string) => runCommand(["run", "accounts", key, "--yes"], { url: db.url, config });
  await expect(call(db.pool, "'accounts', '1'")).rejects.toThrow(/is \(id\) or \(number\)/);
  expect(await run("1")).toMatchObject({ code: 2, stderr: expect.stringContaining("name the columns") });
  await call(db.pool, "'twice', '1'");

  expect((await run("number=3")).code).toBe(0);
  await queue.worker(config);
  await queue.finished(BigInt(await call(db.pool, `'accounts', '{"number": 1}'::jsonb`)));
  expect(await db.query("SELECT id FROM accounts ORDER BY id")).toEqual([{ id: 1 }, { id: 3 }]);
});

overlapping("a producer needs USAGE and EXECUTE, which nobody has by default, and gets nothing more", async () => {
  const { db, show } = await createQueue();
  const producer = await db.createRole();
  await db.query(`GRANT USAGE ON SCHEMA pgdrain TO ${producer.name}; GRANT ALL ON projects TO ${producer.name}`);
  for (const request of [
    "enqueue('projects', '1')",
    `request('projects', 'public', '"1"', NULL, NULL)`,
    `record_request(current_user, 'projects', '{"id": "1"}', true, NULL, NULL)`,
  ])
    await expect(producer.pool.query(`SELECT pgdrain.${request}`), request).rejects.toMatchObject({ code: "42501" });

  await db.query(`GRANT EXECUTE ON FUNCTION pgdrain.enqueue(text, text) TO ${producer.name}`);
  const id = await call(producer.pool, "'projects', '1'");
  expect(await show(BigInt(id))).toMatchObject({ status: "queued", requestedBy: producer.name });
  await expect(producer.pool.query("TABLE pgdrain.drains")).rejects.toMatchObject({ code: "42501" });
});

overlapping("a table's name is read by the caller's search_path, which is left as it was", async () => {
  const { db, show } = await createQueue(`${PROJECTS}
    CREATE SCHEMA "My App"; CREATE TABLE "My App".projects (id int PRIMARY KEY)`);
  const client = await db.connect();
  await client.query(`BEGIN; SET LOCAL search_path = "My App", public`);
  const id = await call(client, "'projects', '1'");
  expect((await client.query("SHOW search_path")).rows).toEqual([{ search_path: '"My App", public' }]);
  await client.query("COMMIT");
  expect((await show(BigInt(id))).table).toBe('"My App".projects');

  const { name, pool } = await db.createRole();
  await db.query(`
    ALTER ROLE ${name} SET search_path = "$user", public;
    CREATE SCHEMA AUTHORIZATION ${name} CREATE TABLE projects (id int PRIMARY KEY);
    GRANT USAGE ON SCHEMA pgdrain TO ${name}; GRANT EXECUTE ON FUNCTION pgdrain.enqueue(text, text) TO ${name}`);
  expect((await show(BigInt(await call(pool, "'projects', '1'")))).table).toBe(`${name}.projects`);
});

overlapping("bad input is an error that names the cause, and records nothing", async () => {
  const { db } = await createQueue(`${PROJECTS}
    CREATE VIEW doomed AS TABLE projects; CREATE TABLE keyless (id int); CREATE TABLE pairs (a int, b int, PRIMARY KEY (a, b))`);
  const cases: [string, RegExp][] = [
    ["'project', '1'", /no table project/],
    ["NULL, '1'", /no table/],
    ["'doomed', '1'", /not a table/],
    ["'keyless', '1'", /Add a primary key/],
    ["'projects', 'one'", /invalid input syntax/],
    ["'projects', '99999999999'", /out of range/],
    ["'projects', NULL::text", /key of public.projects is \(id\)/],
    ["'projects', '[1, 2]'::jsonb", /is \(id\)/],
    ["'pairs', '1'", /is \(a, b\)/],
    [`'pairs', '{"a": 1, "b": null}'::jsonb`, /is \(a, b\)/],
    [`'pairs', '{"a": 1, "b": 2, "c": 3}'::jsonb`, /is \(a, b\)/],
    ["'projects', '1', 'me', '-1 day'", /delay .* out of range/],
    ["'projects', '1', 'me', '1000000 years'", /delay .* out of range/],
  ];
  for (const [parameters, message] of cases)
    await expect(call(db.pool, parameters), parameters).rejects.toThrow(message);
  expect(await db.count("pgdrain.drains")).toBe(0);
});
