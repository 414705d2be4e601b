import { hash } from "node:crypto";
import { existsSync, mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import pg from "pg";
import { expect, test } from "vitest";
import { startLocalServer, startStandby } from "../../scripts/postgres/index.ts";
import { drain, exportRows } from "../../src/index.ts";
import { runCommand } from "../support/command.ts";
import { createDatabase, until } from "../support/database.ts";
import { afterTest } from "../support/overlap.ts";
import { openRelay } from "../support/relay.ts";
import { errorOf } from "../support/twin.ts";
import { newFolder, rowsIn } from "./support.ts";

/** User 1 has half the posts. A comment goes with its post, and loses its author and its editor. */
const users = (posts = 4) => `
  CREATE TABLE users (id int PRIMARY KEY, password_hash text); INSERT INTO users VALUES (1, 'secret'), (2, 'other');
  CREATE TABLE posts AS SELECT n AS id, 1 + n % 2 AS user_id FROM generate_series(1, ${posts}) n;
  CREATE TABLE comments AS SELECT id, id AS post_id, 1 AS author_id, 1 + id % 3 / 2 AS editor_id FROM posts;
  CREATE TABLE tokens AS SELECT 1 AS user_id, 'secret' AS token;
  ALTER TABLE posts ADD PRIMARY KEY (id), ADD FOREIGN KEY (user_id) REFERENCES users ON DELETE CASCADE NOT VALID;
  ALTER TABLE tokens ADD FOREIGN KEY (user_id) REFERENCES users ON DELETE CASCADE;
  ALTER TABLE comments ADD FOREIGN KEY (post_id) REFERENCES posts ON DELETE CASCADE NOT VALID,
    ADD FOREIGN KEY (author_id) REFERENCES users ON DELETE SET NULL NOT VALID,
    ADD FOREIGN KEY (editor_id) REFERENCES users ON DELETE SET NULL NOT VALID;
  CREATE INDEX ON posts (user_id); CREATE INDEX ON comments (post_id); CREATE INDEX ON comments (author_id);`;
const counts = (posts = 4) => ({
  "public.users": 1,
  "public.posts": posts / 2,
  "public.comments": posts,
  "public.tokens": 1,
});
const USER = { table: "users", key: 1 };

test("the command writes the rows, and a manifest with their counts and checksums", async () => {
  const db = await createDatabase(`${users()} CREATE TABLE visits AS SELECT 1 AS user_id`);
  const [before, to] = [await db.contents(), newFolder()];
  const config = { export: { omit: ["users.password_hash", "tokens.*"] } };
  const { code, stdout, stderr } = await runCommand(["export", "users", "1", "--to", to], { url: db.url, config });
  expect([code, stdout]).toEqual([0, expect.stringContaining("Exported 7 rows of public.users 1")]);
  expect(stderr).toContain("visits.user_id");
  expect(readFileSync(join(to, "public.users.jsonl"), "utf8")).toBe('{"row":{"id":"1"}}\n');
  const manifest = JSON.parse(readFileSync(join(to, "manifest.json"), "utf8"));
  expect(manifest).toMatchObject({ table: "public.users", key: { id: "1" }, omitted: config.export.omit });
  expect(manifest.rowsByTable).toEqual({ ...counts(), "public.tokens": undefined });
  for (const { name, sha256 } of manifest.files) expect(hash("sha256", readFileSync(join(to, name)))).toBe(sha256);
  expect(readdirSync(to)).toHaveLength(4);
  expect(await db.contents()).toEqual(before);
});

test("the library gives the command's result, with a warning for each reference that it did not follow", async () => {
  const db = await createDatabase(`${users()} CREATE TABLE visits AS SELECT 1 AS user_id`);
  const { json } = await runCommand(["export", "users", "1", "--to", newFolder(), "--json"], { url: db.url });
  const to = newFolder();
  const result = await exportRows(db.pool, USER, { to });
  expect(result).toEqual({ ...json, folder: to, exportedAt: expect.any(String) });
  expect(result).toMatchObject({ status: "exported", findings: [{ code: "unlinked_column", severity: "warning" }] });
});

test("rows that several keys reach, in many steps, are written once and from one snapshot", async () => {
  const db = await createDatabase(users(50_000));
  const [relay, to] = [await openRelay(db), newFolder()];
  relay.before = async () => {
    if (!existsSync(join(to, "public.users.jsonl"))) return;
    relay.before = () => {};
    await db.query("UPDATE comments SET editor_id = NULL WHERE id > 49000; DELETE FROM posts WHERE id < 100");
    await db.query("INSERT INTO posts VALUES (0, 1)");
    await expect(db.query("SET LOCAL lock_timeout = 1; TRUNCATE tokens")).rejects.toMatchObject({ code: "55P03" });
  };
  expect((await exportRows(relay.pool, USER, { to })).rowsByTable).toEqual(counts(50_000));
  const comments = rowsIn(to)["public.comments"];
  expect(new Set(comments.map(({ id }) => id)).size).toBe(50_000);
  expect([comments.filter(({ editor_id }) => !editor_id), await db.count("posts", "id < 100")]).toEqual([[], 1]);
});

test("values are exact under any settings, while a link's condition means what it does in the session", async () => {
  const db = await createDatabase(`
    CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1);
    CREATE TABLE log (user_id int, day date, big bigint, ratio float8, bytes bytea, "__proto__" text, code char(3), doc jsonb, nothing text);
    INSERT INTO log VALUES (1, '2020-02-01', 9007199254740993, 0.1::float8 + 0.2, 'a', E'"\\\\\\n😀', 'x', '{"a": 1.10}', NULL);
    INSERT INTO log (user_id, day) VALUES (1, '2020-01-02')`);
  const pool = db.openPool({ options: "-c datestyle=SQL,DMY -c extra_float_digits=0 -c bytea_output=escape" });
  const to = newFolder();
  const where = "day = '01/02/2020'";
  await exportRows(pool, USER, { to, links: [{ from: "log.user_id", to: "users.id", where }] });
  expect(rowsIn(to)["public.log"].map(Object.values)).toEqual([
    ["1", "2020-02-01", "9007199254740993", "0.30000000000000004", "\\x61", '"\\\n😀', "x  ", '{"a": 1.10}', null],
  ]);
});

test("partitions share a file, an heir has its own, and a table's name stays inside the folder", async () => {
  const db = await createDatabase(`
    CREATE TABLE users (id int PRIMARY KEY); INSERT INTO users VALUES (1);
    CREATE TABLE "../x" (user_id int REFERENCES users ON DELETE CASCADE, n int, secret text) PARTITION BY LIST (n);
    CREATE TABLE one (secret text, n int, user_id int); ALTER TABLE "../x" ATTACH PARTITION one FOR VALUES IN (1);
    CREATE TABLE two PARTITION OF "../x" DEFAULT; INSERT INTO "../x" VALUES (1, 1, 's'), (1, 2, 's');
    CREATE TABLE log (user_id int, secret text); CREATE TABLE "Log" (more text) INHERITS (log);
    INSERT INTO log VALUES (1, 's'); INSERT INTO "Log" VALUES (1, 's', 'm')`);
  const to = newFolder();
  const omit = ['"../x".secret', "log.secret"];
  await exportRows(db.pool, USER, { to, links: [{ from: "log.user_id", to: "users.id" }], export: { omit } });
  expect(rowsIn(to)).toEqual({
    "public.users": [{ id: "1" }],
    "public.../x": [1, 2].map((n) => ({ user_id: "1", n: `${n}` })),
    "public.log": [{ user_id: "1" }],
    "public.Log": [{ user_id: "1", more: "m" }],
  });
  expect([readdirSync(join(to, "..")), readdirSync(to).length]).toEqual([["out"], 5]);
  const error = await errorOf(exportRows(db.pool, USER, { to: newFolder(), export: { omit: ["one.secret"] } }));
  expect(error.message).toContain("is a partition");
});

test("it needs only SELECT, and no guard, hold or blocking row stops it", async () => {
  const db = await createDatabase(
    `${users()} CREATE TABLE holds (user_id int REFERENCES users); INSERT INTO holds VALUES (1)`,
  );
  const role = await db.createRole();
  const config = { parents: { users: { where: "false" } }, protect: [{ table: "posts", where: "true" }] };
  const attempt = () => exportRows(role.pool, USER, { ...config, to: newFolder() });
  await db.query(`GRANT SELECT ON users, posts, comments, holds TO ${role.name}`);
  expect((await errorOf(attempt())).message).toContain("permission denied for table tokens");
  await db.query(`GRANT SELECT ON tokens TO ${role.name}`);
  expect((await attempt()).rowsByTable).toEqual(counts());
  await db.query("ALTER TABLE comments ENABLE ROW LEVEL SECURITY");
  expect((await errorOf(attempt())).message).toContain("row-level security");
});

test("with a tombstone and a detach that blanks, it has the rows that the drain changes, as they were", async () => {
  const db = await createDatabase(`${users()}
    CREATE TABLE invoices (user_id int REFERENCES users); INSERT INTO invoices VALUES (1);
    CREATE TABLE reviews (user_id int REFERENCES users, name text); INSERT INTO reviews VALUES (1, 'Ann'), (2, 'Bob')`);
  const config = {
    parents: { users: { tombstone: { password_hash: "NULL" } } },
    detach: [{ from: "reviews.user_id", set: { name: "'deleted'" } }],
  };
  const to = newFolder();
  const { rowsByTable } = await exportRows(db.pool, USER, { ...config, to });
  expect(rowsByTable).toEqual({ ...counts(), "public.reviews": 1 });
  expect(rowsIn(to)).toMatchObject({
    "public.users": [{ password_hash: "secret" }],
    "public.reviews": [{ name: "Ann" }],
  });
  const { deletedByTable, updatedByTable } = await drain(db.pool, USER, config);
  expect(Object.keys({ ...deletedByTable, ...updatedByTable }).sort()).toEqual(Object.keys(rowsByTable).sort());
});

test("it works on a standby, and says what to do if the standby ends it", async () => {
  const primary = await startLocalServer({ settings: { fsync: "off" } });
  afterTest(() => primary.stop());
  const open = ({ url }) => new pg.Pool({ connectionString: url, allowExitOnIdle: true }).on("error", () => {});
  const writer = open(primary);
  await writer.query(users());
  const standby = await startStandby(primary, { name: "copy", settings: { max_standby_streaming_delay: 0 } });
  afterTest(() => standby.stop());
  const relay = await openRelay({
    url: standby.url,
    openPool: ({ connectionString }) => open({ url: connectionString }),
  });
  expect((await exportRows(relay.pool, USER, { to: newFolder() })).rowsByTable).toEqual(counts());

  const to = newFolder();
  const reader = open(standby);
  relay.before = async () => {
    if (!existsSync(join(to, "public.users.jsonl"))) return;
    relay.before = () => {};
    await writer.query("TRUNCATE tokens");
    await until(async () => (await reader.query("SELECT FROM tokens")).rowCount === 0);
  };
  expect((await errorOf(exportRows(relay.pool, USER, { to }))).message).toContain("hot_standby_feedback");
  expect(readdirSync(to)).toEqual([]);
});

test.for([
  ["unknown_column", USER, { export: { omit: ["users.password_has"] } }],
  ["invalid_config", USER, { export: { omit: ["token.*"] } }],
  ["invalid_config", USER, { export: { omit: ["password_hash"] } }],
  ["invalid_config", USER, { omit: ["users.password_hash"] }],
  ["invalid_folder", USER, { to: undefined }],
  ["not_found", { table: "users", key: 3 }, {}],
  ["invalid_key", { table: "users", key: "x" }, {}],
] as const)("bad input is %s, and makes no folder (%j, %j)", async ([code, parent, options]) => {
  const db = await createDatabase(users());
  const to = newFolder();
  expect([(await errorOf(exportRows(db.pool, parent, { to, ...options }))).code, existsSync(to)]).toEqual([
    code,
    false,
  ]);
});

test("a folder that is not empty stays as it is", async () => {
  const [db, to] = [await createDatabase(users()), newFolder()];
  mkdirSync(to);
  writeFileSync(join(to, "public.users.jsonl"), "mine");
  expect((await errorOf(exportRows(db.pool, USER, { to }))).code).toBe("invalid_folder");
  expect(readFileSync(join(to, "public.users.jsonl"), "utf8")).toBe("mine");
});

test("after a stop, a failed write or a lost connection no file is left, and a client is still usable", async () => {
  const db = await createDatabase(
    `${users()} INSERT INTO tokens SELECT 1, repeat('x', 100000) FROM generate_series(1, 60)`,
  );
  const [client, relay, stop, to] = [await db.connect(), await openRelay(db), new AbortController(), newFolder()];
  const amongTokens = (act) => (written) => written.table === "public.tokens" && act();
  const fail = async (source, options) => (await errorOf(exportRows(source, USER, { to, ...options }))).code;
  expect(await fail(client, { signal: stop.signal, onProgress: amongTokens(() => stop.abort()) })).toBe("interrupted");
  relay.cutAtAnswer = "xxxxxxxx";
  expect([await fail(relay.pool, {}), readdirSync(to)]).toEqual(["database_unreachable", []]);
  const removeFolder = () => rmSync(to, { recursive: true });
  expect(await fail(client, { onProgress: amongTokens(removeFolder) })).toBe("invalid_folder");
  expect((await exportRows(client, USER, { to })).rowsByTable["public.tokens"]).toBe(61);
  await client.end();
});

test("a table that is rewritten just before it is locked does not pass for empty", async () => {
  const db = await createDatabase(users());
  const [relay, to] = [await openRelay(db), newFolder()];
  relay.before = async () => {
    if (
      !(await db.count(
        "pg_stat_activity",
        "datname = current_database() AND query LIKE '%task=export%' AND backend_xmin IS NOT NULL AND pid <> pg_backend_pid()",
      ))
    )
      return;
    relay.before = () => {};
    await db.query("ALTER TABLE tokens ALTER user_id TYPE bigint");
  };
  expect((await errorOf(exportRows(relay.pool, USER, { to, export: { omit: ["tokens.token"] } }))).code).toBe(
    "schema_changed",
  );
});
