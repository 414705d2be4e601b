import { expect, test } from "vitest";
import { drain, plan } from "../../src/index.ts";
import { verify } from "../../src/library/verify.ts";
import { createDatabase, createMigratedDatabase } from "../support/database.ts";

const USERS = "CREATE TABLE users (id int PRIMARY KEY, email text UNIQUE); INSERT INTO users VALUES (2, 'b');";
const USER = { table: "users", key: 1 };
const UUID = "a0eebc99-9c0b-4ef8-bb6d-6bb9bd380a11";
const DJANGO = `CREATE TABLE auth_user (id int PRIMARY KEY); CREATE TABLE shop_order (id int PRIMARY KEY);
  CREATE TABLE django_content_type (id int PRIMARY KEY, app_label text, model text);
  INSERT INTO django_content_type VALUES (7, 'auth', 'user'), (8, 'shop', 'order');`;

/** Each schema leaves one row of the parent in `left`, beside rows that are not its. */
test.for<[string, string, string?, string?]>([
  [
    "a name that a foreign key teaches",
    `CREATE TABLE firms (id int PRIMARY KEY); CREATE TABLE seats (org_id int REFERENCES firms);
     CREATE TABLE "left" (org_id int); INSERT INTO "left" VALUES (1), (2)`,
    "firms",
  ],
  [
    "the last word of the table",
    `${DJANGO} CREATE TABLE "left" (edited_by_user_id int); INSERT INTO "left" VALUES (1), (2)`,
    "auth_user",
  ],
  [
    "an abbreviation",
    `CREATE TABLE organizations (id int PRIMARY KEY); CREATE TABLE "left" (org_id int); INSERT INTO "left" VALUES (1), (2)`,
    "organizations",
  ],
  [
    "a polymorphic pair",
    `${USERS} CREATE TABLE teams (id int); CREATE TABLE "left" ("ownerType" text, "ownerId" text);
     INSERT INTO "left" VALUES ('Admin::User', '1'), ('Team', '1'), ('User', '2')`,
  ],
  [
    "a content type",
    `${DJANGO} CREATE TABLE "left" (content_type_id int REFERENCES django_content_type, object_pk text);
     INSERT INTO "left" VALUES (7, '1'), (8, '1'), (7, '2')`,
    "auth_user",
  ],
  [
    "a rare type at the end of a large table",
    `${USERS} CREATE TABLE teams (id int); CREATE TABLE "left" (item_type text, item_id int);
     INSERT INTO "left" SELECT 'Team', 1 FROM generate_series(1, 100001); INSERT INTO "left" VALUES ('User', 1)`,
  ],
  [
    "a key beside a type that only says what kind of user it is",
    `${USERS} CREATE TABLE admins (id int); CREATE TABLE "left" (user_id int, user_type text); INSERT INTO "left" VALUES (1, 'admin')`,
  ],
  ["a materialized view", `${USERS} CREATE MATERIALIZED VIEW "left" AS SELECT generate_series(1, 2) AS user_id`],
  ["an array", `${USERS} CREATE TABLE "left" (user_ids int[]); INSERT INTO "left" VALUES ('{3,1}'), ('{11}')`],
  [
    "a table that inherits a column and not its foreign key",
    `${USERS} CREATE TABLE "left" (parent int REFERENCES users); CREATE TABLE heir () INHERITS ("left"); INSERT INTO heir VALUES (1), (2)`,
  ],
  [
    "a partition without the foreign key of the others",
    `${USERS} CREATE TABLE "left" (n int, actor int) PARTITION BY LIST (n);
     CREATE TABLE one PARTITION OF "left" (FOREIGN KEY (actor) REFERENCES users) FOR VALUES IN (1);
     CREATE TABLE two PARTITION OF "left" DEFAULT; INSERT INTO "left" VALUES (1, 2), (2, 1)`,
  ],
  [
    "a UUID in capitals",
    `CREATE TABLE users (id uuid PRIMARY KEY); CREATE TABLE "left" (user_id text); INSERT INTO "left" VALUES (upper('{${UUID}}')), ('x')`,
    "users",
    UUID,
  ],
])("verify finds %s", async ([, schema, table = "users", key = "1"]) => {
  const db = await createDatabase(schema);
  const result = await verify(db.pool, { table, key });
  expect(result).toMatchObject({ status: "remains", findings: [] });
  expect(result.rowsByTable).toEqual({ "public.left": 1 });
});

test("a foreign table is searched, and one that cannot be read leaves the row unverified", async () => {
  const db =
    await createDatabase(`${USERS} CREATE EXTENSION file_fdw; CREATE SERVER files FOREIGN DATA WRAPPER file_fdw;
    CREATE FOREIGN TABLE far (user_id int, note text) SERVER files OPTIONS (program 'echo 1,Ann', format 'csv')`);
  expect((await verify(db.pool, USER)).rowsByTable).toEqual({ "public.far": 1 });
  expect((await verify(db.pool, { ...USER, key: 3 }, { values: ["ann"] })).rowsByTable).toEqual({ "public.far": 1 });
  await db.query("ALTER FOREIGN TABLE far OPTIONS (SET program 'false')");
  expect(await verify(db.pool, USER)).toMatchObject({ status: "unverified", findings: [{ code: "not_verified" }] });
  expect((await verify(db.pool, USER, { ignore: ["far.*"], values: ["ann"] })).status).toBe("erased");
});

test.for<[string, string, string, object?]>([
  ["a type that names no table", "(owner_type int, owner_id int)", "(4, 1)"],
  ["rows that point at a child that has gone", "(post_id int)", "(5)"],
  ["a link to another column", "(address text)", "('a')", { links: [{ from: "t.address", to: "users.email" }] }],
])("%s is unverified while such a row is there", async ([, columns, row, config]) => {
  const db =
    await createDatabase(`${USERS} CREATE TABLE posts (id int PRIMARY KEY, user_id int REFERENCES users ON DELETE CASCADE);
    CREATE TABLE t ${columns}`);
  expect((await verify(db.pool, USER, config)).status).toBe("erased");
  await db.query(`INSERT INTO t VALUES ${row}`);
  expect(await verify(db.pool, USER, config)).toMatchObject({
    status: "unverified",
    findings: [{ problem: expect.stringContaining("public.t.") }],
  });
});

test("what the role may not read is unverified, and the rest is still searched", async () => {
  const db = await createMigratedDatabase(`${USERS} CREATE TABLE closed (user_id int);
    CREATE TABLE hidden (user_id int); ALTER TABLE hidden ENABLE ROW LEVEL SECURITY`);
  const role = await db.createRole();
  await db.query(`GRANT SELECT ON users, hidden TO ${role.name}`);
  const { status, findings, checked } = await verify(role.pool, USER);
  expect([status, checked]).toEqual(["unverified", ["public.users.id"]]);
  expect(findings.map(({ problem }) => problem.split(" ")[0])).toEqual([
    "public.closed",
    "public.hidden",
    "pgdrain.deliveries",
    "pgdrain.archive_rows",
  ]);
});

test("the result names its subject, what is kept, and the drain if there was one", async () => {
  const db = await createMigratedDatabase(`${USERS} INSERT INTO users VALUES (1, 'a');
    CREATE TABLE audit (user_id int); INSERT INTO audit VALUES (1), (1), (2)`);
  const config = { ignore: ["audit.user_id"] };
  const { id } = await drain(db.pool, USER, config);
  const result = await verify(await db.connect(), USER, config);
  expect(result).toMatchObject({
    status: "erased",
    table: "public.users",
    key: "1",
    database: db.name,
    drain: { id, status: "completed" },
  });
  expect(result.kept).toEqual({ "public.audit": 2 });
  expect(Date.parse(result.checkedAt)).toBeGreaterThan(Date.parse(result.drain?.requestedAt ?? ""));
  expect(await verify(db.pool, { ...USER, key: 9 }, config)).toMatchObject({ status: "erased", drain: null });
});

test("rows under a hold are kept, but a parent under one is left", async () => {
  const db = await createDatabase(
    `${USERS} CREATE TABLE mails (user_id int, held boolean); INSERT INTO mails VALUES (1, true), (1, NULL)`,
  );
  const protect = [
    { table: "mails", where: "mails.held" },
    { table: "users", where: "true" },
  ];
  expect(await verify(db.pool, USER, { protect })).toMatchObject({
    rowsByTable: { "public.mails": 1 },
    kept: { "public.mails": 1 },
  });
  expect((await verify(db.pool, { ...USER, key: 2 }, { protect })).status).toBe("remains");
});

test("a call that a hook is owed holds its rows, whoever's drain made it", async () => {
  const db = await createMigratedDatabase(`${USERS} CREATE TABLE files (id int PRIMARY KEY, user_id int, path text);
    INSERT INTO files VALUES (1, 1, '/ann/cv.pdf')`);
  const afterDelete = () => Promise.reject(new Error("the bucket is down"));
  const hooks = { files: { columns: ["user_id", "path"], afterDelete } };
  await drain(db.pool, { table: "files", key: 1 }, { hooks }).catch(() => {});
  expect(await verify(db.pool, USER)).toMatchObject({ status: "remains", rowsByTable: {}, owedHookCalls: 1 });
  expect((await verify(db.pool, { ...USER, key: 3 })).status).toBe("erased");
  expect((await verify(db.pool, { ...USER, key: 3 }, { values: ["/Ann/"] })).owedHookCalls).toBe(1);
});

test("the archive of a table that has been renamed is searched, by key and by value", async () => {
  const db = await createMigratedDatabase(`${USERS} CREATE TABLE notes (id int PRIMARY KEY, user_id int, body text);
    INSERT INTO notes VALUES (1, 1, 'from "Ann" B')`);
  await drain(db.pool, { table: "notes", key: 1 }, { parents: { notes: { archive: "1 day" } } });
  await db.query("ALTER TABLE notes RENAME TO memos");
  expect((await verify(db.pool, USER)).archives).toEqual([{ kind: "drain", id: "1" }]);
  expect((await verify(db.pool, { ...USER, key: 3 }, { values: ['"ann" b'] })).archives).toHaveLength(1);
});

const inElevenSchemas = (create: (schema: string) => string) =>
  Array.from({ length: 11 }, (_, i) => `CREATE SCHEMA app_${i}; ${create(`app_${i}`)};`).join("");

test("every schema is searched, however many have a table of the parent's name", async () => {
  const twins = inElevenSchemas((schema) => `CREATE TABLE ${schema}.users (id int PRIMARY KEY)`);
  const db = await createDatabase(`${USERS} CREATE TABLE seats (actor_id int REFERENCES users); ${twins}
    CREATE TABLE app_10.visits AS SELECT 1 AS actor_id`);
  const result = await verify(db.pool, { table: "public.users", key: 1 });
  expect(result).toMatchObject({ status: "remains", rowsByTable: { "app_10.visits": 1 } });
});

test("a view of the parent's name hides no schema from the search, nor from a plan", async () => {
  const views = inElevenSchemas((schema) => `CREATE VIEW ${schema}.users AS TABLE public.users`);
  const db = await createDatabase(`${USERS} ${views} CREATE TABLE app_10.visits AS SELECT 1 AS user_id`);
  expect(await verify(db.pool, USER)).toMatchObject({ status: "remains", rowsByTable: { "app_10.visits": 1 } });
  expect(JSON.stringify((await plan(db.pool, { table: "users", key: 2 })).findings)).toContain("app_10.visits");
});
