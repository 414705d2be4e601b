import { expect, test } from "vitest";
import { parseConfig } from "../../src/config/schema.ts";
import { Engine } from "../../src/drain/engine.ts";
import { runInForeground } from "../../src/foreground/retention.ts";
import { drain, type Finding, plan } from "../../src/index.ts";
import { restore } from "../../src/library/restore.ts";
import { checkPolicy } from "../../src/retention/check.ts";
import { createDatabase, createMigratedDatabase, until } from "../support/database.ts";
import { ARCHIVED, contents, drained, IS_18, SCHEMA, skipUnless, trigger, undo } from "./support.ts";

test.for([
  ["an UPDATE trigger", trigger("BEFORE UPDATE", "visits", "RETURN NEW")],
  ["several of its references", "ALTER TABLE visits ADD issue_id int REFERENCES issues ON DELETE SET NULL"],
])("a table without a key is refused before the first row: %s", async ([cause, more]) => {
  const db = await createMigratedDatabase(SCHEMA + more);
  const before = await contents(db);
  const project = { table: "projects", key: 1 };
  const refusal = { code: "archive_needs_key", severity: "error", problem: expect.stringContaining(cause) };
  const old = { table: "projects", olderThan: "any", where: "id = 1", archive: "1 day" };
  const engine = new Engine(db.pool, parseConfig({ retention: { old } }));
  expect((await plan(db.pool, project, ARCHIVED)).findings).toContainEqual(expect.objectContaining(refusal));
  expect(await checkPolicy(engine, "old")).toContainEqual(expect.objectContaining(refusal));
  for (const batchSize of [8, 1_000])
    await expect(drain(db.pool, project, { ...ARCHIVED, batchSize })).rejects.toMatchObject({ code: refusal.code });
  await expect(runInForeground(engine, "old", {})).rejects.toMatchObject({ code: refusal.code });
  expect(await contents(db)).toEqual(before);

  await db.query("ALTER TABLE visits ADD id serial PRIMARY KEY");
  expect(await drain(db.pool, project, ARCHIVED)).toMatchObject({ status: "completed" });
});

test("a row without a key is not archived as updated where a trigger has kept its parent", async () => {
  const db = await createMigratedDatabase(
    SCHEMA + trigger("BEFORE DELETE", "projects", "RETURN CASE WHEN OLD.id <> 1 THEN OLD END"),
  );
  const before = await contents(db);
  const old = { table: "projects", olderThan: "any", where: "id < 3", archive: "1 day" };
  await db.query("ALTER TABLE pins ALTER b SET DEFAULT 3");
  await runInForeground(
    new Engine(db.pool, parseConfig({ retention: { old }, allowTriggers: ["projects.act"] })),
    "old",
    {},
  );
  expect(await db.count("projects")).toBe(2);
  expect((await undo(db, {}, { run: 1 })).skippedByTable).toEqual({});
  expect(await contents(db)).toEqual(before);
});

test("a row that is updated while its DELETE waits is archived as it was deleted", async () => {
  // Enough rows to go by ranges of blocks, and room for the new version within its range.
  const db = await createMigratedDatabase(`
    CREATE TABLE projects (id int PRIMARY KEY);
    CREATE TABLE events (id int, project_id int REFERENCES projects ON DELETE CASCADE, body text) WITH (fillfactor = 50);
    CREATE INDEX ON events (project_id);
    INSERT INTO projects VALUES (1);
    INSERT INTO events SELECT n, 1, 'old' FROM generate_series(1, 70000) n`);
  const writer = await db.connect();
  // The writer commits from within the server, the moment that a batch waits for it.
  const write = `BEGIN; UPDATE events SET body = 'new' WHERE id = 60000;
    DO $$ BEGIN
      WHILE NOT EXISTS (SELECT FROM pg_locks WHERE transactionid = pg_current_xact_id()::xid AND NOT granted)
      LOOP PERFORM pg_sleep(0.001); END LOOP;
    END $$; COMMIT`;
  const written = writer.query(write);
  await until(async () => (await db.count("events", "xmax <> 0")) === 1);
  await drain(db.pool, { table: "projects", key: 1 }, { ...ARCHIVED, batchSize: 4_000 });
  await written;
  await undo(db);
  expect(await db.query("SELECT body, count(*)::int FROM events GROUP BY 1 ORDER BY 1")).toEqual([
    { body: "new", count: 1 },
    { body: "old", count: 69_999 },
  ]);
});

test("a trigger that deletes rows past the archive is named before the first row goes", async () => {
  const db = await createMigratedDatabase(`${SCHEMA}
    ${trigger("AFTER DELETE", "projects", "DELETE FROM users WHERE id = OLD.owner; RETURN NULL")}
    CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RETURN NULL; END $$;
    CREATE TRIGGER note AFTER DELETE ON issues FOR EACH ROW EXECUTE FUNCTION note()`);
  const allowTriggers = ["projects.act", "issues.note"];
  const gaps = (findings: readonly Finding[]) => findings.filter(({ code }) => code === "not_archived");
  const project = { table: "projects", key: 1 };
  expect(gaps((await plan(db.pool, project, { allowTriggers })).findings)).toEqual([]);
  const planned = gaps((await plan(db.pool, project, { ...ARCHIVED, allowTriggers })).findings);
  expect(planned).toMatchObject([{ severity: "warning", problem: expect.stringContaining("projects.act") }]);

  const old = { table: "projects", olderThan: "any", where: "id = 1", archive: "1 day" };
  const config = { allowTriggers, retention: { old } };
  expect(gaps(await checkPolicy(new Engine(db.pool, parseConfig(config)), "old"))).toEqual(planned);

  const noticed: Finding[] = [];
  let beforeFirstRow: Finding[] | undefined;
  const observer = {
    onNotice: (found: Finding) => noticed.push(found),
    beforeCommit() {
      beforeFirstRow ??= gaps(noticed);
    },
  };
  await drain(db.pool, project, { ...ARCHIVED, allowTriggers, observer });
  expect(beforeFirstRow).toEqual(planned);
  await expect(undo(db)).rejects.toMatchObject({ code: "parent_gone" });
});

test("without our tables, an archived drain deletes nothing", async () => {
  const db = await createDatabase(SCHEMA);
  await expect(drain(db.pool, { table: "projects", key: 1 }, ARCHIVED)).rejects.toMatchObject({ code: "not_migrated" });
  expect(await db.count("issues")).toBe(40);
});

test("values come back as they were, under other session settings", async () => {
  const { db, before } = await drained(`
    CREATE TYPE pair AS (a int, b text);
    CREATE TABLE odd (project_id int REFERENCES projects ON DELETE CASCADE, "a ""b" interval, p pair, c bpchar, m money, x xml,
      t text, u text, bits bit(3), r regclass, list text[], f float8, twice int GENERATED ALWAYS AS (project_id * 2) STORED);
    INSERT INTO odd VALUES (1, '-1 day -2 hours', '(,)', 'a  ', 1.5, 'a<b/>', 'NULL', '', '101', 'users', '{NULL,"NULL","\\\\"}', 0.1::float8 + 0.2);
    DO $$ BEGIN EXECUTE format('ALTER DATABASE %I SET intervalstyle = sql_standard', current_database()); END $$`);
  const client = await db.connect();
  await client.query(
    "SET intervalstyle = iso_8601; SET xmloption = document; SET array_nulls = off; SET extra_float_digits = -3",
  );
  await restore(client, 1);
  expect(await contents(db)).toEqual(before);
});

test("every kind of column comes back, from a table as wide as can be and from values that fill several records", async () => {
  const columns = Array.from({ length: 1_599 }, (_, i) => `c${i} ${i % 2 ? "smallint" : "text"}`);
  const { db, before } = await drained(
    `CREATE DOMAIN amount AS int CHECK (VALUE > 0);
    CREATE TABLE wide (project_id int REFERENCES projects ON DELETE CASCADE, ${columns});
    INSERT INTO wide (project_id, c0, c1597, c1598) VALUES (1, 'a', 1, 'z'), (1, NULL, NULL, NULL);
    CREATE TABLE short (project_id int REFERENCES projects ON DELETE CASCADE, a amount, b boolean, r real, u uuid, t timetz, d date);
    INSERT INTO short VALUES (1, 1, true, '-0', gen_random_uuid(), '24:00+03', '0044-03-15 BC'), (1, NULL, NULL, NULL, NULL, NULL, NULL);
    CREATE TABLE files (project_id int REFERENCES projects ON DELETE CASCADE, a text COLLATE "C", b text COLLATE "POSIX", raw bytea);
    INSERT INTO files SELECT 1, repeat('"' || n, 200000), nullif(n, 3), repeat('x', 100000)::bytea FROM generate_series(1, 8) n`,
    { batchSize: 1_000 },
  );
  const [files] = await db.query(`
    SELECT count(*)::int AS records, max(bytes)::int AS largest FROM pgdrain.archive_rows WHERE shape ->> 'label' = 'public.files'`);
  expect(files?.records).toBeGreaterThan(3);
  expect(files?.largest).toBeLessThan(2 * 2 ** 20);
  await undo(db);
  expect(await contents(db)).toEqual(before);
});

test.for([8, 1_000])("an ON UPDATE action that the archive would miss is named (batches of %i)", async (batchSize) => {
  const db = await createMigratedDatabase(`
    CREATE TABLE projects (id int PRIMARY KEY);
    CREATE TABLE members (team int, project_id int REFERENCES projects, PRIMARY KEY (team, project_id));
    CREATE TABLE roles (team int, project_id int, FOREIGN KEY (team, project_id) REFERENCES members ON UPDATE CASCADE);
    INSERT INTO projects VALUES (0), (1); INSERT INTO members SELECT generate_series(1, 12), 1; INSERT INTO roles TABLE members`);
  const config = { ...ARCHIVED, batchSize, detach: [{ from: "members.project_id", value: "0" }] };
  await expect(drain(db.pool, { table: "projects", key: 1 }, config)).rejects.toMatchObject({
    code: "archive_bypassed",
  });
});

test("a row that a trigger keeps is not archived, and no partition is dropped past the archive", async () => {
  const db = await createMigratedDatabase(`
    CREATE TABLE events (id int, at timestamptz) PARTITION BY RANGE (at);
    CREATE TABLE events_1 PARTITION OF events FOR VALUES FROM ('2001-01-01Z') TO ('2002-01-01Z');
    CREATE TABLE events_2 PARTITION OF events FOR VALUES FROM ('2002-01-01Z') TO ('2003-01-01Z');
    CREATE INDEX ON events (at);
    INSERT INTO events SELECT n, '2001-01-01Z'::timestamptz + n * interval '1 month' FROM generate_series(1, 20) n;
    ${trigger("BEFORE DELETE", "events_2", "RETURN CASE WHEN OLD.id <> 15 THEN OLD END")}`);
  const before = await contents(db);
  const old = { table: "events", column: "at", olderThan: "1 day", dropPartitions: true, archive: "1 day" };
  const engine = new Engine(db.pool, parseConfig({ retention: { old }, allowTriggers: ["events_2.act"] }));
  expect((await runInForeground(engine, "old", {})).result).toMatchObject({
    id: "1",
    deletedByTable: { "public.events": 19 },
  });
  await undo(db, {}, { run: 1 });
  expect(await contents(db)).toEqual(before);
});

test("values that only their own session or schema could read come back", async () => {
  const db = await createMigratedDatabase(`${SCHEMA}
    CREATE SCHEMA far; CREATE EXTENSION ltree SCHEMA far; CREATE TABLE dropped (); CREATE TABLE far.stays ();
    CREATE TABLE paths (path far.ltree PRIMARY KEY, project_id int REFERENCES projects ON DELETE SET NULL);
    CREATE TABLE docs (project_id int REFERENCES projects ON DELETE CASCADE, x xml, list xml[], r regclass);
    CREATE TABLE times (project_id int REFERENCES projects ON DELETE CASCADE, at timestamptz, d date, f float8, i interval, b bytea);
    CREATE TABLE hits (project_id int REFERENCES projects ON DELETE SET NULL, at timestamptz, r regclass, f float8, n numeric(5, 2));
    INSERT INTO paths VALUES ('a.b', 1);
    INSERT INTO docs VALUES (1, '<?xml version="1.0" encoding="UTF-8"?><a/>', ARRAY['<?xml version="1.0"?><b/>'::xml], 'dropped');
    INSERT INTO times VALUES (1, '2026-03-04 05:06Z', '2026-03-04', 0.1::float8 + 0.2, '-1 day -2 hours', 'a');
    INSERT INTO hits VALUES (NULL, '2026-03-04 05:06Z', 'far.stays', 0.3, 1), (1, '2026-03-04 05:06Z', 'far.stays', 0.1::float8 + 0.2, 1)`);
  const twin = await db.twin();
  const odd = "-c timezone=Asia/Kolkata -c datestyle=SQL,DMY -c intervalstyle=sql_standard -c extra_float_digits=-3";
  await drain(db.openPool({ options: odd }), { table: "projects", key: 1 }, ARCHIVED);
  for (const each of [db, twin]) await each.query("DROP TABLE dropped");
  const result = await restore(db.openPool({ options: "-c timezone=America/Lima -c extra_float_digits=-3" }), 1);
  expect(result).toMatchObject({ status: "restored", skippedByTable: {} });
  expect(await contents(db)).toEqual(await contents(twin));
  const declarations = "SELECT x::text, list::text[] FROM docs";
  expect(await db.query(declarations)).toEqual(await twin.query(declarations));
});

test("a virtual column that raises is not read", async ({ skip }) => {
  await skipUnless(IS_18, skip);
  const db = await createMigratedDatabase(
    `${SCHEMA} ALTER TABLE issues ADD ratio int GENERATED ALWAYS AS (1 / (id - 2)) VIRTUAL`,
  );
  await drain(db.pool, { table: "projects", key: 1 }, ARCHIVED);
  await undo(db);
  expect(await db.count("issues")).toBe(40);
});
