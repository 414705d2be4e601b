import { mkdtempSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect, test } from "vitest";
import { cheapestForm, ownChangeRead } from "../../src/catalog/conditions.ts";
import { createQueue } from "../queue/queue.ts";
import { runCommand, startCommand } from "../support/command.ts";
import { createDatabase, until } from "../support/database.ts";
import { afterTest } from "../support/overlap.ts";
import { engineOn, trigger } from "../support/twin.ts";

const TABLES = `
  CREATE TABLE users (id int PRIMARY KEY, is_spam boolean, invited_by int REFERENCES users ON DELETE SET NULL);
  CREATE TABLE posts (user_id int REFERENCES users ON DELETE CASCADE);
  CREATE TABLE tags (name text PRIMARY KEY);
  CREATE TABLE boards (tenant text, id int, PRIMARY KEY (tenant, id));
  CREATE TABLE logs (line int);
  CREATE INDEX ON posts (user_id); CREATE INDEX ON users (invited_by);
  INSERT INTO users SELECT n, n % 2 = 0, nullif(n - 1, 0) FROM generate_series(1, 40) n;
  INSERT INTO posts SELECT CASE WHEN n <= 40 THEN n ELSE 6 END FROM generate_series(1, 100) n;
  INSERT INTO tags VALUES ('a'), (' a'), ('a,b'), ('say "hi"'), ('NULL'), ('}"},{'), ('é\\');
  INSERT INTO boards VALUES ('a', 1), ('a', 2), ('b;c', 1);
  INSERT INTO logs SELECT n % 4 FROM generate_series(1, 40) n`;

function withKeys(url: string, table: string, text: string | Buffer, command = "run") {
  const args = [command, table, "--keys-from", "-", "--json", ...(command === "run" ? ["--yes"] : [])];
  const { child, done } = startCommand(args, { url });
  child.stdin.end(text);
  return done;
}

test("key files as people save them give the result of a clean one", async () => {
  const { url } = await createDatabase(TABLES);
  const files = [
    "1\n2\n99",
    '\ufeffID\r\n"1"\r\n\r\n 2 \r\n02\r\n99\r\n099\r\n',
    'id,bio\r\n\r\n1,"""Hi,\r\nall"" I said"\r\n2,5" disk\r\n99,"a\n\nb"',
    Buffer.from('\ufeffid,bio\n1,"a\nb"\n2,x\n99,y\n', "utf16le"),
    'name;Id\r"x;\ny";1\r;\rz;2\rq;99\r',
    Buffer.from("\ufeffid\tname\r\n1\tx\r\n2\ty\r\n99\tz\r\n", "utf16le"),
  ];
  for (const { json } of await Promise.all(files.map((text) => withKeys(url, "users", text, "plan"))))
    expect(json).toMatchObject({
      matchedRows: 2,
      missingKeys: 1,
      rowsByTable: { "public.users": 2, "public.posts": 2 },
    });
});

test("text and composite keys are taken as typed", async () => {
  const db = await createDatabase(TABLES);
  await withKeys(db.url, "tags", ' a\na,b\n"say ""hi"""\nNULL\n"}""},{"\né\\\n');
  expect(await db.query("SELECT name FROM tags")).toEqual([{ name: "a" }]);
  await withKeys(db.url, "boards", 'id; Tenant\n2; a\n1; "b;c"\n');
  expect(await db.query("SELECT * FROM boards")).toEqual([{ tenant: "a", id: 1 }]);
});

test("a malformed file is refused with its line, and no row goes", async () => {
  const db = await createDatabase(TABLES);
  const before = await db.contents();
  const cases: [string, string | Buffer, string][] = [
    ["users", `id\n${"1\n".repeat(4_500)}\n1.5\nx\n`, "line 4503: Not a key"],
    ["users", "name,id\nx,1\nSmith,2,3\n", "line 3: it has 3 fields"],
    ["users", "id,name\n1,x\n,y\n", "line 3: id is empty"],
    ["users", 'id,name\n1,"x\n2,y\n', "Check the quotes"],
    ["users", 'id,name\n1,"Big\n2,5" disk\n3,c\n', "line 3: a quote that opens above"],
    ["users", 'id,name\r\n1,"a\r\nb"\r\nx,c\r\n', "line 4: Not a key"],
    ["users", "id\n", "has no keys"],
    ["tags", "label,colour\na,red\n", "line 1: every line has several fields"],
    ["tags", Buffer.from("a\né\n", "latin1"), "line 2: this is not UTF-8"],
    ["tags", `a\n${"x".repeat(9_000)}\n`, "line 2: A key of 9000 bytes"],
    ["boards", "a,1\n", "a header that has tenant,id"],
  ];
  const results = await Promise.all(cases.map(([table, text]) => withKeys(db.url, table, text)));
  expect(results.map(({ code, json }) => [code, json.error.message])).toEqual(
    cases.map(([, , text]) => [2, expect.stringContaining(text)]),
  );
  expect(await db.contents()).toEqual(before);
});

test("bad options are refused, and no row goes", async () => {
  const db = await createDatabase(TABLES);
  const before = await db.contents();
  const cwd = mkdtempSync(join(tmpdir(), "pg-drain-test-"));
  afterTest(() => rmSync(cwd, { recursive: true }));
  writeFileSync(join(cwd, "huge"), "");
  truncateSync(join(cwd, "huge"), 600e6);
  const cases = [
    ["invalid_where", "--where", " "],
    ["invalid_where", "--where", "false) OR (true"],
    ["invalid_where", "--where", "1 / (id - 30) = 0"],
    ["invalid_usage", "1", "--where", "true"],
    ["invalid_usage", "--where", "true", "--keep-parent"],
    ["invalid_usage", "--where", "false", "--where", "true"],
    ["invalid_usage", "--keys-from", "huge", "--keys-from", "huge"],
    ["invalid_usage", "--keys-from", "huge", "--if-exists"],
    ["invalid_usage", "--keys-from", "absent"],
    ["too_many_keys", "--keys-from", "huge"],
    ["invalid_usage"],
  ];
  const results = await Promise.all(
    cases.map(([, ...args]) => runCommand(["run", "users", ...args, "--yes", "--json"], { url: db.url, cwd })),
  );
  expect(results.map(({ code, json }) => [code, json.error.code])).toEqual(cases.map(([code]) => [2, code]));
  expect(await db.contents()).toEqual(before);
});

test.each([
  ["users", "invited_by IS NULL OR id = 20"],
  ["users", "invited_by IS NOT NULL"],
  ["users", "(SELECT count(*) FROM posts WHERE user_id = users.id) > 30"],
  ["users", "id IN (SELECT id FROM users ORDER BY id LIMIT 12)"],
  ["logs", "line = 1"],
])("run %s --where %s takes the rows that a plain DELETE does", async (table, where) => {
  const db = await createDatabase(TABLES);
  const twin = await db.twin();
  await twin.query(`DELETE FROM ${table} WHERE ${where}`);
  const { code, stderr } = await runCommand(["run", table, "--where", where, "--yes"], {
    url: db.url,
    config: { batchSize: 5 },
  });
  expect(code, stderr).toBe(0);
  expect(await db.contents()).toEqual(await twin.contents());
});

test("a row that the application takes out of the condition stays, and one that it puts in does too", async () => {
  const db = await createDatabase(TABLES);
  const application = await db.connect();
  await application.query("BEGIN; UPDATE users SET is_spam = NOT is_spam WHERE id IN (20, 31)");
  const { done } = startCommand(["run", "users", "--where", "is_spam", "--yes", "--json"], {
    url: db.url,
    config: { batchSize: 8 },
  });
  await until(async () => (await db.count("users")) < 40);
  await application.query("COMMIT");
  expect(await done).toMatchObject({
    code: 0,
    json: { matchedRows: 20, unmatchedRows: 1, deletedByTable: { "public.users": 19 } },
  });
  expect(await db.count("users", "id IN (20, 31)")).toBe(2);
});

test("only what the job is sure to change makes its list final", async () => {
  const db = await createDatabase(`${TABLES};
    CREATE TYPE standing AS ENUM ('ok', 'spam');
    ALTER TABLE users ADD standing standing, ADD joined timestamptz, ADD CHECK (invited_by <> id),
      ADD is_founder boolean GENERATED ALWAYS AS (invited_by IS NULL) STORED;
    ALTER TABLE boards ADD owner_id int REFERENCES users ON DELETE SET NULL;
    CREATE VIEW authors AS SELECT user_id FROM posts;
    ${trigger("audit", "AFTER DELETE ON users", "INSERT INTO logs VALUES (OLD.id); RETURN NULL")}`);
  const { graph } = await engineOn(db).schema({ table: ["users"] });
  const cases = {
    "standing::text = 'spam' AND joined::date < current_date": undefined,
    "standing::text <> 'invited_by' -- invited_by": undefined,
    "id IN (SELECT id FROM boards WHERE tenant = 'a')": undefined,
    "id IN (SELECT line FROM logs)": undefined,
    "Users.Invited_By > 3": "public.users.invited_by",
    is_founder: "public.users.invited_by",
    "id IN (SELECT owner_id FROM boards)": "public.boards.owner_id",
    "id IN (TABLE authors)": "public.posts",
    "id > (SELECT min(id) FROM users)": "public.users",
  };
  for (const [where, changed] of Object.entries(cases))
    expect(await engineOn(db).db.read((tx) => ownChangeRead(tx, graph, where)), where).toBe(changed);
});

test("a large subquery is checked again through its index", async () => {
  const db = await createDatabase(`${TABLES};
    CREATE TABLE reported (id int PRIMARY KEY); INSERT INTO reported SELECT generate_series(2, 100000, 2); ANALYZE`);
  const engine = engineOn(db);
  const { root } = (await engine.schema({ table: ["users"] })).graph;
  const formOf = (where: string) => engine.db.read((tx) => cheapestForm(tx, root, where));
  expect(await formOf("is_spam")).toBe("is_spam");
  const form = await formOf("users.id IN (TABLE reported) -- even");
  expect(JSON.stringify(await db.query(`EXPLAIN SELECT ${form} FROM users`))).toContain("Index Cond");
  expect(await db.query(`SELECT id FROM users WHERE ${form} <> is_spam`)).toEqual([]);
});

test("a queued job checks its condition again, and a role that could not store it is refused", async () => {
  const queue = await createQueue(TABLES);
  const { db } = queue;
  const config = { parents: { users: {} } };
  const args = ["enqueue", "users", "--where", "is_spam", "--yes", "--json"];
  const { json } = await runCommand(args, { url: db.url, config });
  await db.query("UPDATE users SET is_spam = NOT is_spam WHERE id IN (20, 31)");
  await queue.worker(config);
  expect(await queue.finished(BigInt(json.id))).toMatchObject({
    status: "completed",
    matchedRows: 20,
    unmatchedRows: 1,
    deletedByTable: { "public.users": 19 },
  });
  expect(await db.count("users", "id IN (20, 31)")).toBe(2);

  const role = await db.createRole();
  await db.query(`GRANT ALL ON ALL TABLES IN SCHEMA public TO ${role.name}; GRANT USAGE ON SCHEMA pgdrain TO ${role.name};
    GRANT SELECT ON ALL TABLES IN SCHEMA pgdrain TO ${role.name}; GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA pgdrain TO ${role.name}`);
  const refused = await runCommand(args, { url: role.url, config });
  expect(refused.json.error).toMatchObject({ code: "missing_grant", message: expect.stringContaining("--keys-from") });
  expect(await db.count("pgdrain.drains")).toBe(1);
});

test("a job whose list is final says so", async () => {
  const { url } = await createDatabase(TABLES);
  const { json } = await runCommand(["run", "users", "--where", "invited_by = 3", "--yes", "--json"], { url });
  expect(json.findings).toMatchObject([{ code: "list_is_final", problem: expect.stringContaining("invited_by") }]);
});

test("the table's guard and delay bind a job, and plan foresees what it skips", async () => {
  const db = await createDatabase(
    `${TABLES}; CREATE TABLE invoices (user_id int PRIMARY KEY REFERENCES users); INSERT INTO invoices VALUES (6)`,
  );
  const options = { url: db.url, config: { batchSize: 10, parents: { users: { where: "is_spam", delay: "1 day" } } } };
  const args = ["users", "--where", "id <= 10", "--json"];
  const skippedByKey = { guard_fails: 5, "public.invoices.user_id": 1 };
  const rows = { "public.users": 4, "public.posts": 4 };
  expect(await runCommand(["plan", ...args], options)).toMatchObject({
    code: 1,
    json: { skippedByKey, rowsByTable: rows },
  });
  expect(await runCommand(["run", ...args, "--yes"], options)).toMatchObject({
    code: 3,
    json: { error: { code: "has_delay" } },
  });
  expect(await runCommand(["run", ...args, "--yes", "--now"], options)).toMatchObject({
    code: 1,
    json: { skippedByKey, deletedByTable: rows, partial: false, error: { code: "rows_skipped" } },
  });
  expect(await db.count("posts", "user_id = 6")).toBe(61);
});
