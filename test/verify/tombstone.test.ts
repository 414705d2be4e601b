import { expect, test } from "vitest";
import { drain, plan, verify } from "../../src/index.ts";
import { runCommand } from "../support/command.ts";
import { createDatabase, createMigratedDatabase } from "../support/database.ts";

const SCHEMA = `
  CREATE TABLE users (id int PRIMARY KEY, email text, name text DEFAULT 'nobody', prefs json, gone timestamptz, invited_by_user_id int);
  CREATE TABLE invoices (user_id int REFERENCES users);
  CREATE TABLE posts (user_id int REFERENCES users ON DELETE CASCADE);
  CREATE TABLE comments (user_id int REFERENCES users, author text);
  INSERT INTO users VALUES (1, 'ann@x', 'Ann', '[1]'); INSERT INTO invoices VALUES (1), (1);
  INSERT INTO posts VALUES (1); INSERT INTO comments VALUES (1, 'Ann')`;
const USER = { table: "users", key: 1 };
const settings = (tombstone: Record<string, string>) => ({
  parents: { users: { tombstone } },
  detach: [{ from: "comments.user_id", set: { author: "'deleted'" } }],
});

test("a tombstone and the rows beside it are kept only while every column is blank", async () => {
  const db = await createDatabase(SCHEMA);
  const config = settings({ email: "'deleted-' || id", name: "DEFAULT", prefs: "'{}'", gone: "now()" });
  expect(await verify(db.pool, USER, config)).toMatchObject({
    status: "remains",
    rowsByTable: { "public.invoices": 2 },
  });
  await drain(db.pool, USER, config);
  expect(await verify(db.pool, USER, { ...config, values: ["ann"] })).toMatchObject({
    status: "erased",
    kept: { "public.users": 1, "public.invoices": 2 },
  });
  expect((await verify(db.pool, USER)).status).toBe("remains");

  await db.query("INSERT INTO posts VALUES (1)");
  expect((await verify(db.pool, USER, config)).rowsByTable).toEqual({ "public.posts": 1 });
  await db.query("DELETE FROM posts; UPDATE users SET name = 'Ann'");
  const { status, kept } = await verify(db.pool, USER, config);
  expect([status, kept]).toEqual(["remains", {}]);
});

test("a column is blank with its domain's default, or with a value that its type rounds", async () => {
  const db = await createDatabase(`${SCHEMA}; CREATE DOMAIN nickname AS text DEFAULT 'gone';
    ALTER TABLE users ADD nick nickname, ADD score numeric(3, 1); UPDATE users SET nick = 'annie'`);
  const config = settings({ nick: "DEFAULT", score: "1 / 3.0" });
  expect((await verify(db.pool, USER, config)).status).toBe("remains");
  await drain(db.pool, USER, config);
  expect((await verify(db.pool, USER, config)).status).toBe("erased");
});

test.for(["md5(email)", "gen_random_uuid()::text"])(
  "only a drain's record shows that %s has been applied",
  async (email) => {
    const db = await createMigratedDatabase(`${SCHEMA}; DELETE FROM posts; DELETE FROM comments`);
    const config = settings({ email });
    expect((await verify(db.pool, USER, config)).status).toBe("unverified");
    await drain(db.pool, USER, config);
    expect((await verify(db.pool, USER, config)).status).toBe("erased");
  },
);

test("rows that are blanked in place are kept, but for one that is not blank", async () => {
  const db = await createDatabase(SCHEMA);
  const detach = [{ from: "comments.user_id", set: { user_id: "user_id", author: "NULL" } }];
  const config = { ...settings({ email: "NULL" }), detach };
  await drain(db.pool, USER, config);
  expect(await verify(db.pool, USER, config)).toMatchObject({ status: "erased", kept: { "public.comments": 1 } });
  await db.query("INSERT INTO comments VALUES (1, 'Ann')");
  expect(await verify(db.pool, USER, config)).toMatchObject({
    rowsByTable: { "public.comments": 1 },
    kept: { "public.comments": 1 },
  });
});

test("plan says what is set and what stays, and suggests nothing for that", async () => {
  const db = await createDatabase(`${SCHEMA}; CREATE TABLE tokens (user_id int)`);
  const config = settings({ email: "NULL" });
  const { suggestions, choices } = await plan(db.pool, USER, config);
  expect([suggestions, choices]).toMatchObject([
    [{ entry: { from: "tokens.user_id" } }],
    [{ entry: { from: "users.invited_by_user_id" } }],
  ]);
  const { stdout } = await runCommand(["plan", "users", "1"], { url: db.url, config });
  expect(stdout).toContain(`1 row would be deleted. 2 would be updated.
The row of public.users stays as a tombstone, and gets email = NULL.
Rows stay with it, unchanged, by public.invoices.user_id.
The rows of public.comments.user_id stay, and get user_id = NULL, author = 'deleted'.`);
});
