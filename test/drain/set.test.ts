import { expect, test } from "vitest";
import { type Config, drain, plan, restore } from "../../src/index.ts";
import { runCommand } from "../support/command.ts";
import { createDatabase, createMigratedDatabase } from "../support/database.ts";
import { inBothModes } from "../support/modes.ts";
import { below, drainAll, expectLikeSql, expectRefusal, pointer, trigger } from "../support/twin.ts";

const USER = { table: "users", key: 1 };
const USERS = `
  CREATE TABLE users (id int PRIMARY KEY, email text NOT NULL UNIQUE, name text, successor_id int);
  INSERT INTO users SELECT n, n || '@example.com', 'User ' || n, n + 2 FROM generate_series(1, 4) n;
  ${below("users", "sessions", 30) + below("sessions", "hits", 2) + below("users", "comments", 50, "SET NULL")}
  ALTER TABLE comments ADD name text NOT NULL DEFAULT 'Ann', ADD ip inet DEFAULT '192.0.2.1',
    ADD size int GENERATED ALWAYS AS (id * 2) STORED;`;
const INVOICES = below("users", "invoices", 3, "NO ACTION");
const DELETE_USER = "DELETE FROM users WHERE id = 1";

const detach = (set: Record<string, string>): Config => ({ detach: [{ from: "comments.user_id", set }] });
const tombstone = (set: Record<string, string>): Config => ({ parents: { users: { tombstone: set } } });
const BLANK = { email: "'deleted-' || id", name: "NULL" };
const blank = (users: string) => `
  DELETE FROM sessions WHERE user_id IN (${users}); UPDATE comments SET user_id = NULL WHERE user_id IN (${users});
  UPDATE users SET email = 'deleted-' || id, name = NULL WHERE id IN (${users});`;

const keepName = (table: string) => trigger("keep", `BEFORE UPDATE ON ${table}`, "NEW.name = OLD.name; RETURN NEW");

const USES: [name: string, schema: string, Config, sql: string, updated: Record<string, number>][] = [
  [
    "constants beside a detach",
    "ALTER TABLE comments DROP size;",
    detach({ name: "'deleted'", ip: "NULL" }),
    `UPDATE comments SET name = 'deleted', ip = NULL, user_id = NULL WHERE user_id = 1; ${DELETE_USER}`,
    { "public.comments": 50 },
  ],
  [
    "SQL over the row, DEFAULT and a comment",
    "UPDATE comments SET ip = NULL;",
    detach({ name: "'was ' || user_id -- the old value", ip: "default" }),
    `UPDATE comments SET name = 'was 1', ip = DEFAULT, user_id = NULL WHERE user_id = 1; ${DELETE_USER}`,
    { "public.comments": 50 },
  ],
  [
    "a hand-over to a successor",
    "",
    detach({ user_id: "(SELECT successor_id FROM users WHERE id = user_id)" }),
    `UPDATE comments SET user_id = 3 WHERE user_id = 1; ${DELETE_USER}`,
    { "public.comments": 50 },
  ],
  ["a tombstone", INVOICES, tombstone(BLANK), blank("1"), { "public.comments": 50, "public.users": 1 }],
  [
    "values that a trigger tidies",
    `${trigger("tidy", "BEFORE UPDATE ON users", "NEW.name = lower(NEW.name); RETURN NEW")}
     CREATE TRIGGER tidy BEFORE UPDATE ON comments FOR EACH ROW EXECUTE FUNCTION tidy();
     UPDATE users SET name = name; UPDATE comments SET name = name;`,
    { ...tombstone({ name: "'Was ' || name" }), ...detach({ name: "'Gone'" }) },
    `DELETE FROM sessions WHERE user_id = 1; UPDATE comments SET user_id = NULL, name = 'Gone' WHERE user_id = 1;
     UPDATE users SET name = 'Was ' || name WHERE id = 1`,
    { "public.comments": 50, "public.users": 1 },
  ],
  [
    "a tombstone whose invoices stay, blanked",
    `${below("users", "invoices", 30, "NO ACTION")} ALTER TABLE invoices ALTER user_id SET NOT NULL, ADD name text DEFAULT 'Ann';`,
    { ...tombstone(BLANK), detach: [{ from: "invoices.user_id", set: { user_id: "user_id", name: "NULL" } }] },
    `${blank("1")} UPDATE invoices SET name = NULL WHERE user_id = 1`,
    { "public.comments": 50, "public.invoices": 30, "public.users": 1 },
  ],
  [
    "a tombstone that points at itself and below itself",
    pointer("users", "invited_by", "users", "SET NULL", "1") + pointer("users", "last_hit", "hits", "SET NULL", "1"),
    tombstone(BLANK),
    `${blank("1")} UPDATE users SET invited_by = NULL`,
    { "public.comments": 50, "public.users": 9 },
  ],
];

inBothModes((mode) => {
  for (const batchSize of [20, 1_000])
    test.for(USES)(
      `%s, in batches of ${batchSize}, is as plain SQL and is undone`,
      async ([, schema, config, sql, updated]) => {
        const db = await createMigratedDatabase(USERS + schema);
        const before = await db.contents();
        const parents = { users: { ...config.parents?.users, archive: "1 day" } };
        const result = await expectLikeSql(
          db,
          sql,
          () => drain(db.pool, USER, { ...mode, ...config, parents, batchSize }),
          batchSize,
        );
        expect(result).toMatchObject({ status: "completed", updatedByTable: updated });
        await restore(db.pool, result.id as string, config);
        expect(await db.contents()).toEqual(before);
      },
    );
});

test("plan counts a tombstone as an update, and a second drain does no harm", async () => {
  const db = await createDatabase(USERS + INVOICES);
  const planned = await plan(db.pool, USER, tombstone(BLANK));
  expect(planned.rowsByTable).toEqual({ "public.sessions": 30, "public.hits": 60 });
  expect(planned.updatedByTable).toEqual({ "public.comments": 50, "public.users": 1 });
  for (let times = 0; times < 2; times++)
    await expectLikeSql(db, blank("1"), () => drainAll(db, tombstone(BLANK), USER));
});

test("a tombstone fires no DELETE trigger or hook of its table, and takes what its UPDATE logs", async () => {
  const db = await createDatabase(`${USERS} CREATE TABLE history (user_id int, email text);
    ${trigger("never", "BEFORE DELETE ON users", "RAISE 'no'")}
    ${trigger("log", "AFTER UPDATE ON users", "INSERT INTO history VALUES (OLD.id, OLD.email); RETURN NULL")}`);
  const hooks = { users: { beforeDelete: () => expect.unreachable() } };
  await drainAll(db, { ...tombstone(BLANK), hooks, links: [{ from: "history.user_id", to: "users.id" }] }, USER);
  expect([await db.count("users", "name IS NULL"), await db.count("history")]).toEqual([1, 0]);
});

test.for([20, 1_000])("a bulk job in batches of %i leaves tombstones, and skips a held row", async (batchSize) => {
  const db = await createDatabase(USERS + INVOICES + pointer("users", "invited_by", "users", "SET NULL", "1"));
  const config = { ...tombstone(BLANK), batchSize, protect: [{ table: "users", where: "id = 2" }] };
  const run = async () =>
    (await runCommand(["run", "users", "--where", "id < 4", "--yes", "--json"], { url: db.url, config })).json;
  const result = await expectLikeSql(db, `${blank("1, 3")} UPDATE users SET invited_by = NULL`, run, batchSize);
  expect(result.skippedByKey).toEqual({ "public.users (protect)": 1 });
});

test.for<[string, schema: string, Config, code: string]>([
  ["NULL in a NOT NULL column", "", detach({ name: "NULL" }), "update_fails"],
  [
    "a CHECK on a late row",
    "ALTER TABLE comments ADD CHECK (id <> 49 OR name = 'Ann');",
    detach({ name: "'x'" }),
    "update_fails",
  ],
  ["a successor who goes", "", detach({ user_id: "1" }), "update_fails"],
  ["a held row", "", { ...detach({ ip: "NULL" }), protect: [{ table: "comments", where: "id = 49" }] }, "protected"],
  ["a unique value", "", tombstone({ email: "'2@example.com'" }), "set_fails"],
  ["a trigger that skips it", trigger("keep", "BEFORE UPDATE ON users", "RETURN NULL"), tombstone(BLANK), "set_fails"],
  ["a trigger that keeps a value", keepName("users"), tombstone({ ...BLANK, name: "md5(name)" }), "set_fails"],
  ["a trigger that keeps a detached value", keepName("comments"), detach({ name: "'x'" }), "update_fails"],
  [
    "its own key to a row below",
    pointer("users", "last_hit", "hits", "NO ACTION", "CASE id WHEN 1 THEN 59 END"),
    tombstone(BLANK),
    "protected",
  ],
  ["a key that protect lists", INVOICES, { ...tombstone(BLANK), protect: ["invoices.user_id"] }, "protected"],
])("set is refused before the first row for %s", async ([, schema, config, code]) => {
  const db = await createDatabase(USERS + schema);
  expect((await expectRefusal(db, () => drainAll(db, config, USER))).code).toBe(code);
});

test.for<[Config, message: string]>([
  [detach({ nam: "NULL" }), "Did you mean name?"],
  [detach({ size: "0" }), "is generated"],
  [detach({ ip: "42" }), "of type inet"],
  [detach({ name: "deleted" }), "text goes in single quotes"],
  [detach({ name: "'a'), id = (1" }), "syntax error"],
  [detach({ ip: null as never }), 'such as "NULL"'],
  [{ detach: [{ from: "comments.user_id", value: 2, set: { user_id: "3" } }] }, "Keep one of them"],
  [detach({ name: "(SELECT min(id) FROM sessions s WHERE s.user_id = comments.user_id)" }), "reads public.sessions"],
  [tombstone({ name: "(SELECT count(*) FROM comments WHERE user_id = users.id)" }), "reads public.comments"],
  [tombstone({}), "Name a column"],
  [tombstone({ id: "-id" }), "points at public.users.id"],
  [{ parents: { hits: { tombstone: { id: "0" } } } }, "names a row"],
  [{ ...tombstone(BLANK), links: [{ from: "users.successor_id", to: "users.id" }] }, "cascades back"],
])("%j is an error", async ([config, message]) => {
  const db = await createDatabase(USERS);
  const parent = config.parents?.hits ? { table: "hits", key: 1 } : USER;
  expect((await expectRefusal(db, () => drainAll(db, config, parent), "usage")).message).toContain(message);
});

test("a row that stays with a tombstone is not lost to another cascade", async () => {
  const db = await createDatabase(USERS + INVOICES + pointer("invoices", "session_id", "sessions", "CASCADE", "1"));
  const error = await expectRefusal(db, () => drainAll(db, tombstone(BLANK), USER), "usage");
  expect(error.message).toContain("List public.invoices.session_id in detach");
  await drainAll(db, { ...tombstone(BLANK), detach: ["invoices.session_id"] }, USER);
  expect(await db.count("invoices", "user_id = 1")).toBe(3);
});

test.for([20, 1_000])("a link is handed only to a successor who stays, in batches of %i", async (batchSize) => {
  const db = await createDatabase(USERS + below("users", "docs", 30, null));
  const config = {
    batchSize,
    links: [{ from: "docs.user_id", to: "users.id" }],
    detach: [{ from: "docs.user_id", set: { user_id: "(SELECT successor_id FROM users WHERE id = user_id)" } }],
  };
  const error = await expectRefusal(db, () => drainAll(db, config, { table: "users", key: 3 }));
  expect(error.message).toContain("does not exist");
  await runCommand(["run", "users", "--where", "id <> 2", "--yes"], { url: db.url, config });
  expect(await db.query("SELECT id FROM users ORDER BY 1")).toEqual([{ id: 2 }, { id: 3 }, { id: 4 }]);
  expect(await db.count("docs", "user_id IN (SELECT id FROM users)")).toBe(120);
});

test("plan --sql shows a tombstone's UPDATE", async () => {
  const db = await createDatabase(USERS);
  const config = { ...tombstone(BLANK), ...detach({ user_id: "2" }) };
  const { stdout } = await runCommand(["plan", "users", "--sql"], { url: db.url, config });
  expect(stdout).toMatch(/UPDATE .*users SET email = /);
});

test("verify accepts a tombstone's DEFAULT that comes from a domain", async () => {
  const db = await createMigratedDatabase(
    `${USERS} CREATE DOMAIN label AS text DEFAULT 'gone'; ALTER TABLE users ALTER name TYPE label`,
  );
  const config = tombstone({ name: "DEFAULT" });
  await drainAll(db, config, USER);
  const { json } = await runCommand(["verify", "users", "1", "--json"], { url: db.url, config });
  expect(json.status).toBe("erased");
});
