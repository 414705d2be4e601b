import { expect, test } from "vitest";
import { drainSlice } from "../../src/drain/drain.ts";
import { drain } from "../../src/index.ts";
import { createDatabase } from "../support/database.ts";
import { below, drainAround, engineOn, errorOf, PROJECT, PROJECTS, trigger } from "../support/twin.ts";

const SCHEMA = `${PROJECTS} ${below("projects", "issues", 3)}
  CREATE TABLE notes (id int PRIMARY KEY, issue_id int REFERENCES issues ON DELETE CASCADE) PARTITION BY RANGE (id);
  CREATE TABLE notes_1 PARTITION OF notes FOR VALUES FROM (0) TO (1000);
  CREATE INDEX ON notes (issue_id);
  INSERT INTO notes SELECT n, n % 6 + 1 FROM generate_series(1, 300) n;`;
const ALL = { "public.projects": 1, "public.issues": 3, "public.notes": 150 };

test.for<[string, string, Record<string, number>?]>([
  ["a new cascade", below("issues", "likes", 30), { "public.likes": 90 }],
  [
    "a new partition",
    `CREATE TABLE notes_2 PARTITION OF notes DEFAULT; INSERT INTO notes SELECT n, 1 FROM generate_series(1001, 1050) n`,
    { "public.notes": 200 },
  ],
  ["a renamed key column", "ALTER TABLE notes RENAME issue_id TO ticket_id"],
  ["a renamed primary key", "ALTER TABLE issues RENAME id TO number"],
  [
    "two columns that swap their names",
    "ALTER TABLE notes RENAME id TO x; ALTER TABLE notes RENAME issue_id TO id; ALTER TABLE notes RENAME x TO issue_id",
  ],
  ["a wider key", "ALTER TABLE issues ALTER id TYPE bigint"],
  ["a dropped index", "DROP INDEX notes_issue_id_idx"],
  ["VACUUM FULL", "VACUUM FULL notes, issues"],
])("goes on after %s", async ([, change, more]) => {
  const db = await createDatabase(SCHEMA);
  const result = await drainAround(db, change);
  expect(result).toMatchObject({ deletedByTable: { ...ALL, ...more }, partial: false });
  expect(await db.count("notes")).toBe(150);
});

test("a heavy row is not mistaken for another once its primary key has changed", async () => {
  const db = await createDatabase(`${PROJECTS}
    CREATE TABLE issues (id int PRIMARY KEY, uid int NOT NULL UNIQUE, project_id int REFERENCES projects ON DELETE CASCADE);
    CREATE TABLE notes (issue_uid int REFERENCES issues (uid) ON DELETE CASCADE);
    CREATE INDEX ON notes (issue_uid);
    INSERT INTO issues VALUES (2, 2, 2), (1, 1, 1);
    INSERT INTO notes SELECT n % 2 + 1 FROM generate_series(1, 200) n;`);
  await drainAround(db, "ALTER TABLE issues DROP CONSTRAINT issues_pkey; UPDATE issues SET id = 1");
  expect(await db.query("SELECT issue_uid, count(*)::int FROM notes GROUP BY 1")).toEqual([
    { issue_uid: 2, count: 100 },
  ]);
  expect(await db.query("SELECT uid FROM issues")).toEqual([{ uid: 2 }]);
});

test("rows stay once their key has been dropped", async () => {
  const db = await createDatabase(SCHEMA);
  await drainAround(db, "ALTER TABLE notes DROP CONSTRAINT notes_issue_id_fkey; CREATE TABLE kept AS TABLE notes");
  expect(await db.count("notes")).toBe(await db.count("kept"));
  expect(await db.count("issues")).toBe(3);
});

test.for([
  ["protected", below("issues", "invoices", 1, "RESTRICT")],
  ["trigger_not_accepted", trigger("audit", "AFTER DELETE ON notes", "RETURN NULL")],
  ["rule", "CREATE RULE keep AS ON DELETE TO notes DO INSTEAD NOTHING"],
])("stops before the next batch as %s", async ([code, change]) => {
  const db = await createDatabase(SCHEMA);
  const error = await errorOf(drainAround(db, `${change}; CREATE TABLE kept AS TABLE notes`));
  expect(error).toMatchObject({ kind: "failed", code, progress: { partialRows: ["public.projects 1"] } });
  expect(await db.count("notes")).toBe(await db.count("kept"));
});

test("a new table under an old name keeps its rows", async () => {
  const db = await createDatabase(SCHEMA);
  await drainAround(
    db,
    "ALTER TABLE notes_1 RENAME TO moved; CREATE TABLE notes_1 AS TABLE moved; CREATE TABLE kept AS TABLE moved",
  );
  expect(await db.count("moved")).toBe(150);
  expect(await db.count("notes_1")).toBe(await db.count("kept"));
});

test("a schema that takes another's name is read anew, so that its rows are counted", async () => {
  const db = await createDatabase(`${SCHEMA} CREATE SCHEMA next; SET search_path = next; ${SCHEMA}`);
  const engine = engineOn(db);
  const schema = await engine.schema({ table: ["projects"] });
  await db.query("ALTER SCHEMA public RENAME TO former; ALTER SCHEMA next RENAME TO public");
  expect((await drainSlice(engine, PROJECT)).deletedByTable).toEqual(ALL);
  expect(await engine.isCurrent(schema)).toBe(false);
});

test.for([
  ["a new search path", "SET search_path = tenant"],
  ["a table that hides the first", "ALTER TABLE tenant.projects SET SCHEMA first"],
])("a second drain on a client goes by %s", async ([, change]) => {
  const db = await createDatabase(
    `${SCHEMA} CREATE SCHEMA first; CREATE SCHEMA tenant; SET search_path = tenant; ${SCHEMA}`,
  );
  const client = await db.connect();
  await client.query("SET search_path = first, public");
  await drain(client, { table: "projects", key: 2 });
  await client.query(change as string);
  expect((await drain(client, PROJECT)).deletedByTable["tenant.issues"]).toBe(3);
  expect(await db.count("public.issues")).toBe(3);
});

test("a second drain on a pool sees a foreign key that has been added since", async () => {
  const db = await createDatabase(SCHEMA);
  await drain(db.pool, { table: "projects", key: 2 }, { batchSize: 20 });
  await db.query(below("issues", "invoices", 1, "RESTRICT"));
  expect(await errorOf(drain(db.pool, PROJECT, { batchSize: 20 }))).toMatchObject({
    kind: "refused",
    code: "protected",
  });
  expect(await db.count("notes")).toBe(150);
});
