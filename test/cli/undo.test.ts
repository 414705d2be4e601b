import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, onTestFinished, test } from "vitest";
import { listArchives, openArchive, requireArchive } from "../../src/archive/archives.ts";
import { exportArchive } from "../../src/archive/export.ts";
import { checkRestore, restore } from "../../src/archive/restore.ts";
import { type ConfigInput, parseConfig } from "../../src/config/schema.ts";
import { Engine } from "../../src/drain/engine.ts";
import { runInForeground } from "../../src/foreground/retention.ts";
import { drain, enqueue, type Finding, getDrain, plan, type SavedState } from "../../src/index.ts";
import { pauseDrain, resumeDrain } from "../../src/store/pauses.ts";
import { storeOn } from "../../src/store/store.ts";
import { pruneExpiredArchives } from "../../src/worker/prune.ts";
import { runCommand } from "../support/command.ts";
import { createDatabase, createMigratedDatabase, type TestDatabase, until } from "../support/database.ts";

const SCHEMA = `
  CREATE TABLE users (id int PRIMARY KEY);
  CREATE TABLE projects (id int PRIMARY KEY, name text, owner int REFERENCES users);
  CREATE UNIQUE INDEX ON projects (lower(name));
  CREATE TABLE issues (id int PRIMARY KEY, project_id int REFERENCES projects ON DELETE CASCADE, title text);
  CREATE TABLE pins (id int PRIMARY KEY, a int REFERENCES projects ON DELETE SET NULL, b int DEFAULT 2 REFERENCES projects ON DELETE SET DEFAULT);
  CREATE TABLE visits (project_id int REFERENCES projects ON DELETE SET NULL, note json);
  CREATE INDEX ON issues (project_id);
  INSERT INTO users VALUES (1);
  INSERT INTO projects VALUES (1, 'a', 1), (2, 'b', NULL), (3, 'c', NULL);
  INSERT INTO issues SELECT n, 1 + n % 2, 'secret' FROM generate_series(1, 40) n;
  INSERT INTO pins VALUES (1, 1, 1), (2, 1, 3), (3, 3, 1);
  INSERT INTO visits VALUES (1, '{}'), (1, '{}'), (NULL, '{}'), (1, NULL), (2, '{}');`;
const ARCHIVED = { parents: { projects: { archive: "1 day" } }, batchSize: 8 };
const DRAIN = { kind: "drain", id: "1" } as const;

async function contents(db: TestDatabase) {
  const tables = await db.query("SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1");
  return db.query(
    `${tables.map(({ tablename }) => `SELECT '${tablename}' || t::text AS row FROM ${tablename} t`).join(" UNION ALL ")} ORDER BY 1`,
  );
}

async function drained(more = "", config: ConfigInput = {}) {
  const db = await createMigratedDatabase(SCHEMA + more);
  const before = await contents(db);
  const result = await drain(db.pool, { table: "projects", key: 1 }, { ...ARCHIVED, ...config });
  expect(result).toMatchObject({ status: "completed", id: "1" });
  return { db, before };
}

async function undo(db: TestDatabase, config: ConfigInput = {}, owner: { kind: "drain" | "run"; id: string } = DRAIN) {
  const engine = new Engine(db.pool, parseConfig(config));
  const archive = await requireArchive(engine.db, owner);
  await checkRestore(engine, archive);
  return { ...(await restore(engine, archive)), unarchivedByTable: archive.unarchivedByTable };
}

const trigger = (event: string, table: string, body: string) => `
  CREATE FUNCTION act() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN ${body}; END $$;
  CREATE TRIGGER act ${event} ON ${table} FOR EACH ROW EXECUTE FUNCTION act();`;

test("the commands archive, list, export, restore and drop", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const before = await contents(db);
  const cli = (line: string) => runCommand([...line.split(" "), "--json"], { url: db.url, config: {} });
  const folder = mkdtempSync(join(tmpdir(), "export-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));

  expect(await cli("run projects --where id<>2 --archive 1d --yes")).toMatchObject({ code: 0, json: { id: "1" } });
  expect((await cli("archive list")).json.archives).toMatchObject([
    { ...DRAIN, status: "kept", expiresAt: expect.any(String) },
  ]);
  expect((await cli(`archive export 1 --to ${folder}`)).json.rowsByFile["public.issues.jsonl"]).toBe(20);
  expect(readFileSync(join(folder, "public.projects.jsonl"), "utf8")).toContain(
    '{"change":"delete","row":{"id":"3","name":"c","owner":null}}\n',
  );
  expect(await cli(`archive export 1 --to ${folder}`)).toMatchObject({ code: 2 });
  expect(await cli("restore 1 --yes")).toMatchObject({ code: 0, json: { insertedByTable: { "public.issues": 20 } } });
  expect(await contents(db)).toEqual(before);
  const time = expect.stringMatching(/^[\d-]+T[\d:]+\.\d{3}Z$/);
  expect((await cli("show 1")).json).toMatchObject({
    status: "completed",
    finishedAt: time,
    archive: { status: "restored", rows: 0, restore: { startedAt: time, finishedAt: time } },
  });

  await cli("run projects 1 --archive 1d --yes");
  expect(await cli("archive drop 2 --yes")).toMatchObject({ code: 0 });
  expect(await db.count("pgdrain.archive_rows")).toBe(0);
  expect(await cli("restore 2 --yes")).toMatchObject({ code: 3, json: { error: { code: "no_archive" } } });
});

test("workers archive queued drains and runs, and a run's policy must not take its rows again", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const before = await contents(db);
  const old = { table: "issues", olderThan: "any", where: "project_id = 2", archive: "1 day" };
  const config = { ...ARCHIVED, retention: { old }, http: { port: 0 } };
  for (const line of ["enqueue projects 1 --yes", "retention enqueue old --yes", "worker --once"])
    expect(await runCommand(line.split(" "), { url: db.url, config })).toMatchObject({ code: 0 });
  expect(await db.count("issues")).toBe(0);
  const run = { kind: "run", id: "1" } as const;
  await expect(undo(db, config, run)).rejects.toMatchObject({ code: "deleted_again" });
  await db.query("INSERT INTO pgdrain.pauses VALUES ('old')");
  await undo(db, config, run);
  await undo(db, config);
  expect(await contents(db)).toEqual(before);
});

test("the slices of drain() share one archive, which a restore closes", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const before = await contents(db);
  const slice = (state?: SavedState) =>
    drain(db.pool, { table: "projects", key: 1 }, { ...ARCHIVED, budget: { rows: 4 }, state });
  const first = await slice();
  const second = await slice(first.status === "over_budget" ? first.state : undefined);
  expect(second).toMatchObject({ status: "over_budget", id: "1" });
  await undo(db);
  await expect(slice(second.status === "over_budget" ? second.state : undefined)).rejects.toMatchObject({
    code: "cancelled",
  });
  expect(await contents(db)).toEqual(before);
  expect(await db.query("SELECT status FROM pgdrain.drains")).toEqual([{ status: "cancelled" }]);
});

test("a row without a key gets back its references, where the update of one made that of another miss it", async () => {
  const db = await createMigratedDatabase(`
    CREATE TABLE projects (id int PRIMARY KEY);
    CREATE TABLE notes (id int UNIQUE, reply_to int REFERENCES notes (id), project_id int REFERENCES projects ON DELETE CASCADE,
      mentions int REFERENCES projects, watched int REFERENCES projects);
    INSERT INTO projects VALUES (1), (2);
    INSERT INTO notes VALUES (1, 1, NULL, 1, 1), (2, 1, 1, 2, 1), (3, 1, NULL, NULL, 1), (5, 2, NULL, 1, 1), (7, 2, NULL, 1, 1);
    INSERT INTO notes SELECT n, 2, n % 2 + 1, 1, 1 FROM generate_series(10, 30) n`);
  const before = await contents(db);
  const detach = ["notes.reply_to", { from: "notes.mentions", value: "2" }, "notes.watched"];
  for (const batchSize of [3, 6, 12, 24, 40]) {
    const { id = "" } = await drain(db.pool, { table: "projects", key: 1 }, { ...ARCHIVED, batchSize, detach });
    expect((await undo(db, {}, { kind: "drain", id })).skippedByTable).toEqual({});
    expect(await contents(db)).toEqual(before);
  }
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

test("a refused drain leaves no archive", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  await expect(drain(db.pool, { table: "projects", key: 9 }, ARCHIVED)).rejects.toMatchObject({ code: "not_found" });
  expect(await db.query("SELECT status FROM pgdrain.drains")).toEqual([{ status: "refused" }]);
  expect(await db.count("pgdrain.archives")).toBe(0);
});

test("a queued drain that is refused leaves no archive", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const { id } = await enqueue(db.pool, { table: "projects", key: 1 });
  await db.query("CREATE TABLE invoices (project_id int REFERENCES projects); INSERT INTO invoices VALUES (1)");
  await runCommand(["worker", "--once"], { url: db.url, config: { ...ARCHIVED, http: { port: 0 } } });
  expect(await getDrain(db.pool, id)).toMatchObject({ status: "refused" });
  expect(await db.count("pgdrain.archives")).toBe(0);
});

test("an archive does not expire between two calls of drain(), but counts from the end of its drain", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const engine = new Engine(db.pool, parseConfig({}));
  const project = { table: "projects", key: 1 };
  await drain(db.pool, project, { ...ARCHIVED, budget: { rows: 8 } });
  await db.query(`UPDATE pgdrain.archives SET written_at = now() - interval '2 days';
    UPDATE pgdrain.drains SET finished_at = now() - interval '2 days'`);
  await pruneExpiredArchives(engine, new AbortController().signal);
  expect(await requireArchive(engine.db, DRAIN)).toMatchObject({ status: "kept", expiresAt: null });

  await drain(db.pool, project, ARCHIVED);
  await pruneExpiredArchives(engine, new AbortController().signal);
  const { finishedAt, error, archive } = await getDrain(db.pool, 1);
  expect(error?.code).toBe("superseded");
  expect(archive).toMatchObject({
    status: "kept",
    expiresAt: new Date(Date.parse(String(finishedAt)) + 86_400_000).toISOString(),
  });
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
  const dryRun = await runCommand(["retention", "run", "old", "--dry-run", "--json"], { url: db.url, config });
  expect(gaps(dryRun.json.findings)).toEqual(planned);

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
  const engine = new Engine(client, parseConfig({}));
  await restore(engine, await requireArchive(engine.db, DRAIN));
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

test("a reference that the application has changed stays, and a new column takes its default", async () => {
  const { db } = await drained();
  await db.query("UPDATE pins SET a = 3 WHERE id IN (1, 2); ALTER TABLE issues ADD state text NOT NULL DEFAULT 'open'");
  expect((await undo(db)).skippedByTable).toEqual({ "public.pins": 2 });
  expect(await db.query("SELECT a, b FROM pins ORDER BY id")).toEqual([
    { a: 3, b: 1 },
    { a: 3, b: 3 },
    { a: 3, b: 1 },
  ]);
  expect(await db.count("issues", "state = 'open'")).toBe(40);
});

test("skipped references stay in the archive, for an export, until it expires", async () => {
  const { db } = await drained();
  await db.query("UPDATE pins SET a = 3 WHERE id = 2; UPDATE visits SET note = '1' WHERE note IS NULL");
  expect((await undo(db)).skippedByTable).toEqual({ "public.pins": 1, "public.visits": 1 });
  const engine = new Engine(db.pool, parseConfig({}));
  const archive = await requireArchive(engine.db, DRAIN);
  expect(archive).toMatchObject({ status: "restored", rows: 2, expiresAt: expect.any(String) });
  const folder = mkdtempSync(join(tmpdir(), "export-"));
  onTestFinished(() => rmSync(folder, { recursive: true }));
  await exportArchive(engine.db, archive, folder);
  expect(JSON.parse(readFileSync(join(folder, "public.pins.jsonl"), "utf8")).row).toEqual({ id: "2", a: "1" });
  await expect(undo(db)).rejects.toMatchObject({ code: "no_archive" });

  await db.query(`UPDATE pgdrain.archives SET written_at = now() - interval '2 days';
    UPDATE pgdrain.drains SET finished_at = now() - interval '2 days'`);
  await pruneExpiredArchives(engine, new AbortController().signal);
  expect(await db.count("pgdrain.archive_rows")).toBe(0);
});

test.for([4, 1_000])(
  "rows without a key are found although a trigger touches them (batches of %i)",
  async (batchSize) => {
    const { db } = await drained(
      `CREATE TABLE views (a int REFERENCES projects ON DELETE SET NULL, b int REFERENCES issues ON DELETE SET NULL, n int,
      at timestamptz DEFAULT '2020-01-01Z');
    INSERT INTO views SELECT 1, 2, n % 3 FROM generate_series(1, 9) n;
    INSERT INTO views SELECT NULL, NULL, n FROM generate_series(0, 2) n;
    ${trigger("BEFORE UPDATE", "views", "NEW.at = clock_timestamp(); RETURN NEW")}`,
      { batchSize },
    );
    expect((await undo(db)).skippedByTable).toEqual({});
    expect(
      await db.query("SELECT a, b, at = '2020-01-01Z' AS old, count(*)::int FROM views GROUP BY 1, 2, 3 ORDER BY 1"),
    ).toEqual([
      { a: 1, b: 2, old: false, count: 9 },
      { a: null, b: null, old: true, count: 3 },
    ]);
  },
);

const CODES = (type: string, own: string, values: string, childType = type) => `
  CREATE TABLE codes (code ${type} PRIMARY KEY, project_id int REFERENCES projects ON DELETE CASCADE);
  CREATE TABLE uses (code ${childType} REFERENCES codes ON DELETE CASCADE, project_id int REFERENCES projects ON DELETE CASCADE);
  INSERT INTO codes VALUES ${own}; INSERT INTO uses VALUES ${values};`;
const RATES = `CREATE EXTENSION btree_gist;
  CREATE TABLE rates (id int, during int4range, project_id int REFERENCES projects ON DELETE CASCADE, PRIMARY KEY (id, during WITHOUT OVERLAPS));
  CREATE TABLE bills (id int, during int4range, project_id int REFERENCES projects ON DELETE CASCADE,
    FOREIGN KEY (id, PERIOD during) REFERENCES rates);
  INSERT INTO rates VALUES (1, '[0,5)', 1), (1, '[5,9)', 2), (2, '[0,9)', 1);
  INSERT INTO bills VALUES (1, '[2,7)', 1), (2, '[1,2)', 1), (NULL, '[1,2)', 1);`;
const TASKS = (test: string) => `
  CREATE FUNCTION is_named(int) RETURNS bool STABLE RETURN EXISTS (SELECT FROM projects WHERE id = $1 AND name <> '');
  CREATE DOMAIN named AS int CHECK (is_named(VALUE));
  CREATE TABLE a_tasks (id int PRIMARY KEY, project_id ${test} REFERENCES projects ON DELETE CASCADE);
  CREATE TABLE a_steps (task_id int REFERENCES a_tasks ON DELETE CASCADE);
  INSERT INTO a_tasks VALUES (1, 1); INSERT INTO a_steps VALUES (1);`;

const HAS_ICU = "EXISTS (SELECT FROM pg_collation WHERE collprovider = 'i' AND collname = 'und-x-icu')";
const IS_18 = "current_setting('server_version_num')::int >= 180000";

async function skipUnless(condition: string, skip: () => never) {
  const [row] = await (await createDatabase("")).query(`SELECT ${condition} AS holds`);
  if (!row?.holds) skip();
}

test.for([
  [
    "a collation that ignores case",
    HAS_ICU,
    `CREATE COLLATION ci (provider = icu, locale = 'und-u-ks-level2', deterministic = false);
    ${CODES("text COLLATE ci", "('Ab', 1), ('Cd', 2)", "('AB', 1), ('CD', 1)")}`,
  ],
  ["padding", "true", CODES("char(5)", "('a', 1), ('b', 2)", "('a  ', 1), ('b ', 1)", "varchar(5)")],
  ["a period that several rows cover", IS_18, RATES],
  [
    "a foreign key that is not enforced",
    IS_18,
    "ALTER TABLE issues ADD author int DEFAULT 9 REFERENCES users NOT ENFORCED;",
  ],
  ["a CHECK that reads the parent", "true", TASKS("int CHECK (is_named(project_id))")],
  ["a domain that reads the parent", "true", TASKS("named")],
] as const)("a restore accepts what the server does: %s", async ([, condition, more], { skip }) => {
  await skipUnless(condition, skip);
  for (const batchSize of [8, 1_000]) {
    const { db, before } = await drained(more, { batchSize });
    await undo(db);
    expect(await contents(db)).toEqual(before);
  }
});

test("a restore refuses a period of which a part has gone", async ({ skip }) => {
  await skipUnless(IS_18, skip);
  const { db } = await drained(RATES, { batchSize: 1_000 });
  await db.query("UPDATE rates SET during = '[6,9)'");
  await expect(undo(db)).rejects.toMatchObject({ kind: "refused", code: "parent_gone" });
});

test("a column that was added to both ends of a foreign key takes its defaults", async () => {
  const { db } = await drained();
  await db.query(`ALTER TABLE projects ADD tenant int DEFAULT 1, ADD UNIQUE (tenant, id);
    ALTER TABLE issues ADD tenant int DEFAULT 1, ADD FOREIGN KEY (tenant, project_id) REFERENCES projects (tenant, id)`);
  await undo(db);
  expect(await db.count("issues", "tenant = 1")).toBe(40);
});

test("a restore whose rehearsal another one overtakes is not refused for that one's rows", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const before = await contents(db);
  await drain(db.pool, { table: "projects", key: 1 }, { ...ARCHIVED, batchSize: 1_000 });
  const engine = new Engine(db.pool, parseConfig({}));
  const archive = await requireArchive(engine.db, DRAIN);
  const other = await db.connect();
  // The other restore commits from within the server, the moment that the rehearsal waits for its row.
  await other.query(`BEGIN; INSERT INTO projects VALUES (1, 'a', 1);
    UPDATE pgdrain.archives SET status = 'restoring'; DELETE FROM pgdrain.archive_rows WHERE shape ->> 'label' = 'public.projects'`);
  const committed = other.query(`DO $$ BEGIN
      WHILE NOT EXISTS (SELECT FROM pg_locks WHERE transactionid = pg_current_xact_id()::xid AND NOT granted)
      LOOP PERFORM pg_sleep(0.001); END LOOP;
    END $$; COMMIT`);
  await restore(engine, archive);
  await committed;
  expect(await contents(db)).toEqual(before);
});

test("the archive of a paused queued drain can be erased, and the drain then deletes no more", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const config = { ...ARCHIVED, http: { port: 0 } };
  const cli = (line: string) => runCommand([...line.split(" "), "--json"], { url: db.url, config });
  await enqueue(db.pool, { table: "projects", key: 1 });
  await openArchive(new Engine(db.pool, parseConfig({})).db, DRAIN, 1_000);
  expect((await cli("archive drop 1 --yes")).json.error.code).toBe("unfinished");
  await pauseDrain(storeOn(db.pool), 1n);
  expect((await cli("archive drop 1 --yes")).json.status).toBe("dropped");
  await resumeDrain(storeOn(db.pool), 1n);
  await cli("worker --once");
  expect((await getDrain(db.pool, 1)).error?.code).toBe("archive_closed");
  expect(await db.count("issues")).toBe(40);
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

const partitioned = (projects: string) => `
  DROP TABLE issues; CREATE TABLE issues (id int, project_id int, title text) PARTITION BY LIST (project_id);
  CREATE TABLE part PARTITION OF issues FOR VALUES IN (${projects})`;

test.for([
  ["key_taken", "INSERT INTO issues VALUES (2, 2)"],
  ["key_taken", "INSERT INTO projects VALUES (9, 'A')"],
  [
    "key_taken",
    "ALTER TABLE projects ADD EXCLUDE USING btree (owner WITH =); UPDATE projects SET owner = 1 WHERE id = 2",
  ],
  ["key_taken", "ALTER TABLE projects ADD UNIQUE (owner) DEFERRABLE; UPDATE projects SET owner = 1 WHERE id = 2"],
  ["key_taken", "CREATE UNIQUE INDEX ON pins (coalesce(a, -id)); INSERT INTO pins VALUES (-1)"],
  ["key_taken", `${partitioned("1, 2")}; CREATE UNIQUE INDEX ON part (id); INSERT INTO issues VALUES (2, 2)`],
  ["check_fails", `${partitioned("1, 2")}; ALTER TABLE part ADD CHECK (id > 2)`],
  ["parent_gone", `${partitioned("1, 2")}; ALTER TABLE part ADD FOREIGN KEY (id) REFERENCES users`],
  ["partition_gone", partitioned("2")],
  ["parent_gone", "DELETE FROM users"],
  ["parent_gone", "DELETE FROM issues; ALTER TABLE issues ADD author int DEFAULT 7 REFERENCES users"],
  ["parent_gone", "DELETE FROM issues; ALTER TABLE issues ADD n int GENERATED ALWAYS AS (id) STORED REFERENCES users"],
  ["parent_gone", "DELETE FROM users; ALTER TABLE projects ADD position serial"],
  ["key_taken", "DELETE FROM issues WHERE id > 1; ALTER TABLE issues ADD n int DEFAULT 1 UNIQUE DEFERRABLE"],
  [
    "check_fails",
    "CREATE FUNCTION big(int) RETURNS bool IMMUTABLE RETURN $1 > 1; ALTER TABLE issues ADD CHECK (big(project_id))",
  ],
  ["table_gone", "DROP TABLE issues"],
  ["column_gone", "ALTER TABLE issues DROP title"],
  ["column_added", "DELETE FROM issues; ALTER TABLE issues ADD state text NOT NULL"],
  ["type_changed", "ALTER TABLE issues ALTER title TYPE int USING 0"],
  ["check_fails", "ALTER TABLE issues ADD CHECK (project_id > 1)"],
  ["insert_trigger", trigger("AFTER INSERT", "issues", "RETURN NULL")],
  [
    "deleted_again",
    `INSERT INTO pgdrain.drains (parent_table, parent_key, requested_by) VALUES ('public.projects', '{"id": "1"}', '')`,
  ],
])("a restore refuses with %s, and changes nothing", async ([code, change]) => {
  const { db } = await drained();
  await db.query(change);
  const before = await contents(db);
  const error = await undo(db).catch((cause) => cause);
  expect(error).toMatchObject({ kind: "refused", code });
  expect(error.message).not.toContain("secret");
  expect(await contents(db)).toEqual(before);
});

test("a restore refuses a NULL that a key with NULLS NOT DISTINCT has given away", async ({ skip }) => {
  const { db } = await drained("UPDATE projects SET name = NULL WHERE id = 1;");
  if (Number((await db.query("SHOW server_version_num"))[0]?.server_version_num) < 150000) skip();
  await db.query(
    "UPDATE projects SET name = NULL WHERE id = 2; ALTER TABLE projects ADD UNIQUE NULLS NOT DISTINCT (name)",
  );
  await expect(undo(db)).rejects.toMatchObject({ kind: "refused", code: "key_taken" });
});

test("a trigger that needs a row's parent does not make its rehearsal refuse", async () => {
  const { db, before } = await drained();
  await db.query(
    trigger(
      "BEFORE INSERT",
      "issues",
      "PERFORM FROM projects WHERE id = NEW.project_id; ASSERT FOUND OR NEW.id <> 2; RETURN NEW",
    ),
  );
  await undo(db, { allowTriggers: ["issues.act"] });
  expect(await contents(db)).toEqual(before);
});

test.for(["P0001", "23514", "XY123"])("a trigger's error %s shows no archived value", async (state) => {
  const { db } = await drained(
    trigger("AFTER INSERT", "issues", `RAISE 'bad %', NEW.title USING ERRCODE = '${state}'`),
  );
  const error = await undo(db, { allowTriggers: ["issues.act"] }).catch((cause) => cause);
  expect(error).toMatchObject({ code: "restore_rejected", message: expect.stringContaining(state) });
  expect(error.message).not.toContain("secret");
});

test("what a trigger changes elsewhere is counted, and an accepted INSERT trigger fires", async () => {
  const config = { allowTriggers: ["issues.act"] };
  const count = trigger(
    "AFTER INSERT OR DELETE",
    "issues",
    "UPDATE totals SET n = n + CASE TG_OP WHEN 'INSERT' THEN 1 ELSE -1 END; RETURN NULL",
  );
  const { db, before } = await drained(`CREATE TABLE totals AS SELECT 40 AS n; ${count}`, config);
  expect((await undo(db, config)).unarchivedByTable).toEqual({ "public.totals": 20 });
  expect(await contents(db)).toEqual(before);
});

test.for([
  [8, "TRIGGER"],
  [1_000, "TRIGGER"],
  [1_000, "CONSTRAINT TRIGGER"],
] as const)("a counter on a restored row is as it was (batches of %i, %s)", async ([batchSize, kind]) => {
  const config = { allowTriggers: ["issues.act"], batchSize };
  const counter = `ALTER TABLE projects ADD issues int; UPDATE projects SET issues = 20;
    CREATE FUNCTION act() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
      UPDATE projects SET issues = issues + CASE TG_OP WHEN 'INSERT' THEN 1 ELSE -1 END
      WHERE id = coalesce(NEW.project_id, OLD.project_id);
      RETURN NULL;
    END $$;
    CREATE ${kind} act AFTER INSERT OR DELETE ON issues ${kind === "TRIGGER" ? "" : "INITIALLY DEFERRED"}
      FOR EACH ROW EXECUTE FUNCTION act();`;
  const { db, before } = await drained(counter, config);
  await undo(db, config);
  expect(await contents(db)).toEqual(before);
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
  await undo(db, {}, { kind: "run", id: "1" });
  expect(await contents(db)).toEqual(before);
});

test("an archive is pruned once its time has passed since the work ended", async () => {
  const { db } = await drained();
  const engine = new Engine(db.pool, parseConfig({}));
  const prune = async (change: string) => {
    await db.query(change);
    await pruneExpiredArchives(engine, new AbortController().signal);
    return [(await listArchives(engine.db)).length, (await db.count("pgdrain.archive_rows")) > 0];
  };
  expect(await prune("UPDATE pgdrain.archives SET written_at = now() - interval '2 days'")).toEqual([1, true]);
  expect(await prune("UPDATE pgdrain.drains SET finished_at = NULL")).toEqual([1, true]);
  expect(await prune("UPDATE pgdrain.drains SET finished_at = now() - interval '2 days'")).toEqual([0, false]);
});
