import { expect, test } from "vitest";
import { drain } from "../../src/index.ts";
import { createDatabase } from "../support/database.ts";

const USER = { table: "users", key: 1 };
const plpgsql = (name, body, returns = "text") =>
  `CREATE FUNCTION ${name}(wanted int) RETURNS ${returns} LANGUAGE plpgsql AS $$ DECLARE got ${returns}; BEGIN ${body}; RETURN got; END $$;`;
const SQL = `
  CREATE TABLE users (id int PRIMARY KEY, name text); INSERT INTO users VALUES (1, 'ann'), (2, 'bob');
  CREATE TABLE profiles (user_id int REFERENCES users ON DELETE CASCADE, alias text) PARTITION BY HASH (user_id);
  CREATE TABLE part PARTITION OF profiles FOR VALUES WITH (MODULUS 1, REMAINDER 0); INSERT INTO profiles VALUES (1, 'a');
  CREATE TABLE files (user_id int REFERENCES users ON DELETE CASCADE); INSERT INTO files VALUES (1);
  CREATE TABLE logins (user_id int);
  CREATE VIEW aliases AS SELECT user_id, alias FROM profiles;
  ${plpgsql("alias_of", "SELECT alias INTO got FROM profiles WHERE user_id = wanted")}
  ${plpgsql('"Outer One"', "got := ALIAS_OF(wanted)")}
  ${plpgsql("by_view", "SELECT alias INTO got FROM aliases WHERE user_id = wanted")}
  ${plpgsql("built", "EXECUTE 'SELECT alias FROM pro' || 'files' INTO got")}
  ${plpgsql("name_of", "SELECT name INTO got FROM users WHERE id = wanted")}
  ${plpgsql("masked", "got := 'user-' || wanted")}
  ${plpgsql("got", "EXECUTE 'SELECT 1'")}
  CREATE OPERATOR @@@ (RIGHTARG = int, FUNCTION = alias_of);
  CREATE VIEW calling AS SELECT id, alias_of(id) AS alias FROM users;
  CREATE TABLE posts (author_id int REFERENCES users, signed text DEFAULT alias_of(1)); INSERT INTO posts VALUES (1, 'x');`;
const signing = (signed) => ({ detach: [{ from: "posts.author_id", set: { signed } }] });

test("SQL that reads an emptied table through a function is refused", async () => {
  const db = await createDatabase(SQL);
  const before = await db.contents();
  const plain = { detach: ["posts.author_id"] };
  const hidden = ["alias_of(author_id)", '"Outer One"(1)', "by_view(1)", "@@@ author_id", "DEFAULT"];
  const cases = [
    ...hidden.map((value) => [signing(value), /set\.signed: it calls a function that names public.profiles.* Copy/]),
    [signing("(SELECT alias FROM calling WHERE id = author_id)"), /names public.profiles/],
    [signing("built(1)"), /runs dynamic SQL/],
    [signing("query_to_xml('TABLE profiles', true, true, '')::text"), /runs dynamic SQL/],
    [{ parents: { users: { tombstone: { name: "alias_of(id)" } } } }, /tombstone\.name: it calls a function/],
    [{ ...plain, protect: [{ table: "files", where: "alias_of(user_id) = 'a'" }] }, /protect: .* names public.prof/],
    [
      { ...plain, links: [{ from: "logins.user_id", to: "users.id", where: "alias_of(user_id) IS NULL" }] },
      /links: .* names public.profiles/,
    ],
  ];
  for (const [config, message] of cases) await expect(drain(db.pool, USER, config)).rejects.toThrow(message);
  expect(await db.contents()).toEqual(before);
});

test("a set may call functions that read the parent, or no table", async () => {
  const db = await createDatabase(SQL);
  const value = "concat(name_of(author_id), masked(author_id), (SELECT upper(name) FROM users WHERE id = author_id))";
  await drain(db.pool, USER, signing(value));
  expect((await db.pool.query("TABLE posts")).rows).toEqual([{ author_id: null, signed: "annuser-1ANN" }]);
});

test("a call that names its schema is not taken for another schema's function", async () => {
  const db = await createDatabase(`${SQL} CREATE SCHEMA other;
    ${plpgsql("other.alias_of", "got := 'own'")} ${plpgsql("by_schema", "got := other . alias_of (wanted)")}
    ${plpgsql("commented", "got := -- unlike the other.\n alias_of(wanted)")}
    ${plpgsql("long".repeat(17), "got := alias_of(wanted)")} ${plpgsql("by_long", `got := ${"long".repeat(17)}(wanted)`)}
    ${plpgsql("by_path", 'got := \'a " b\' || alias_of(wanted) || "name_of"(wanted)')}`);
  for (const name of ["by_path", "commented", "by_long"])
    await expect(drain(db.pool, USER, signing(`${name}(author_id)`))).rejects.toThrow(/names public.profiles/);
  await drain(db.pool, USER, signing("by_schema(author_id)"));
  expect((await db.pool.query("TABLE posts")).rows).toEqual([{ author_id: null, signed: "own" }]);
});

test("the where of a link is checked where its rows are blanked beside a tombstone", async () => {
  const db = await createDatabase(`${SQL} ALTER TABLE logins ADD ip text; INSERT INTO logins VALUES (1, 'x')`);
  const config = {
    parents: { users: { tombstone: { name: "NULL" } } },
    links: [{ from: "logins.user_id", to: "users.id", where: "alias_of(user_id) = 'a'" }],
    detach: [{ from: "logins.user_id", set: { user_id: "user_id", ip: "NULL" } }],
  };
  await expect(drain(db.pool, USER, config)).rejects.toThrow(/links: .* names public.profiles/);
  expect(await db.count("profiles")).toBe(1);
});

test("ORDER BY and GROUP BY in a function name no table", async () => {
  const below = (name) => `CREATE TABLE "${name}" (user_id int REFERENCES users ON DELETE CASCADE);`;
  const db = await createDatabase(`${SQL} ${below("order")} ${below("group")}
    ${plpgsql("other", "SELECT name INTO got FROM users WHERE id <> wanted GROUP BY name order\n by name")}
    ${plpgsql("ordered", "SELECT count(*) INTO got FROM public.order ORDER BY 1")}`);
  await expect(drain(db.pool, USER, signing("ordered(author_id)"))).rejects.toThrow(/names public.order/);
  await drain(db.pool, USER, signing("other(author_id)"));
  expect((await db.pool.query("TABLE posts")).rows).toEqual([{ author_id: null, signed: "bob" }]);
});

test("a hold whose condition fails on a row is named", async () => {
  const db = await createDatabase(SQL);
  const config = { detach: ["posts.author_id"], protect: [{ table: "files", where: "1 / (user_id - 1) > 0" }] };
  const message = /division by zero, while checking the where of public.files in protect\. Make/;
  await expect(drain(db.pool, USER, config)).rejects.toThrow(message);
  expect(await db.count("files")).toBe(1);
});
