import { expect, test } from "vitest";
import { verify } from "../../src/library/verify.ts";
import { runCommand } from "../support/command.ts";
import { createDatabase } from "../support/database.ts";

const USERS = "CREATE TABLE users (id int PRIMARY KEY);";
const USER = { table: "users", key: 1 };

test("a value is found in any case, however its column writes it", async () => {
  const db = await createDatabase(`${USERS} CREATE DOMAIN document AS jsonb; CREATE TYPE pair AS (a text, b int);
    CREATE TABLE log (plain varchar, list text[], raw json, parsed document, dumped text, nested pair, other text, n int)`);
  const value = 'Zoë "Z" a/b\\c+😀@x.io';
  const escaped = JSON.stringify(value.toUpperCase())
    .replace(/[^ -~]|\+/g, (unit) => `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0").toUpperCase()}`)
    .replace("/", "\\/");
  await db.query(
    "INSERT INTO log VALUES (upper($1), ARRAY[$1], $2::text::json, to_jsonb($1), to_json($2::text), ROW($1, 1), 'Zoë')",
    [value, escaped].map((each, i) => (i === 0 ? each.normalize("NFD") : each)),
  );
  const { rowsByTable, rowsByColumn } = await verify(db.pool, USER, { values: ["absent", value] });
  expect(rowsByTable).toEqual({ "public.log": 1 });
  expect(Object.keys(rowsByColumn)).toEqual(
    ["plain", "list", "raw", "parsed", "dumped", "nested"].map((name) => `public.log.${name}`),
  );
  for (const pattern of ["Z%", "Z_ë", "Z.ë", "(Zoë", "Zoë|x", "[Z]"])
    expect((await verify(db.pool, USER, { values: [pattern] })).status, pattern).toBe("erased");
});

test("every block of every partition is read once, a row with the key too is one row, and ignore keeps a column", async () => {
  const db =
    await createDatabase(`${USERS} CREATE TABLE log (n int, user_id int, body text, note text) PARTITION BY HASH (n);
    CREATE TABLE a PARTITION OF log FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE b PARTITION OF log FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    INSERT INTO log SELECT n, n, CASE WHEN n <= 20000 THEN 'to ann' END, 'ann' FROM generate_series(1, 20007) n`);
  const result = await verify(db.pool, USER, { values: ["ANN"], ignore: ["log.note"] });
  expect([result.rowsByTable, result.kept]).toEqual([{ "public.log": 20000 }, { "public.log": 7 }]);
});

test("the search waits for a throttle", async () => {
  const db = await createDatabase(`${USERS} CREATE TABLE busy AS SELECT 'ann' AS name`);
  const throttle = { queries: { busy: "SELECT EXISTS (SELECT FROM busy)" } };
  const onWait = () => db.query("DELETE FROM busy");
  expect((await verify(db.pool, USER, { values: ["ann"], throttle, onWait })).status).toBe("erased");
});

test("a value that is blank, too long or no text is refused", async () => {
  const db = await createDatabase(USERS);
  for (const values of [[""], [" "], ["a\0"], ["x".repeat(501)], [7], "ann"])
    await expect(verify(db.pool, USER, { values } as object)).rejects.toMatchObject({ kind: "usage" });
});

test("the value is in no statement and in no output", async () => {
  const db = await createDatabase(`${USERS} CREATE TABLE log (body text); INSERT INTO log VALUES ('secretann')`);
  const args = ["verify", "users", "1", "--value", "other", "--value", "secretann"];
  for (const more of [[], ["--json"]]) {
    const { code, stdout, stderr } = await runCommand([...args, ...more], { url: db.url, env: { LOG_LEVEL: "trace" } });
    expect([code, stdout]).toEqual([1, expect.stringContaining("public.log.body")]);
    expect(stdout + stderr).not.toContain("secretann");
  }
  // A view of the statement from inside it.
  await db.query(`DELETE FROM log; CREATE TYPE spy AS (n int); CREATE TABLE spied (s spy); INSERT INTO spied VALUES (ROW(1));
    CREATE FUNCTION statement(spy) RETURNS text LANGUAGE sql AS 'SELECT current_query()';
    CREATE CAST (spy AS text) WITH FUNCTION statement`);
  const status = async (value: string) => (await verify(db.pool, USER, { values: [value] })).status;
  expect([await status("FILTER"), await status("secretann")]).toEqual(["remains", "erased"]);
});
