import { expect, test } from "vitest";
import { createDatabase } from "../support/database.ts";
import {
  below,
  DELETE_PROJECT,
  drainAll,
  drainAround,
  duringBatch,
  expectRefusal,
  PROJECTS,
  pointer,
  testCases,
} from "../support/twin.ts";

const ISSUES = PROJECTS + below("projects", "issues", 30);
const uploads = (type: string) => `${ISSUES}
  CREATE TABLE uploads (id serial PRIMARY KEY, owner_type text, owner_id ${type});
  CREATE INDEX ON uploads (owner_id);
  INSERT INTO uploads (owner_type, owner_id) SELECT unnest('{Issue,User,NULL}'::text[]), id FROM issues;
  INSERT INTO uploads (owner_type, owner_id) SELECT 'Issue', 5 FROM generate_series(1, 40);`;
const ISSUE_UPLOADS = { from: "uploads.owner_id", to: "issues.id", where: "owner_type = 'Issue'" };
const FILES = PROJECTS + below("projects", "files", 50, null);
const links = [{ from: "files.project_id", to: "projects.id" }];

testCases({
  "follow on every level": {
    schema: PROJECTS + below("projects", "issues", 3, "RESTRICT") + below("issues", "notes", 25, "NO ACTION"),
    options: { follow: ["issues.project_id", "notes.issue_id"] },
    sql: `DELETE FROM notes WHERE issue_id <= 3; DELETE FROM issues WHERE project_id = 1; ${DELETE_PROJECT}`,
  },
  "follow below a cascade, and a cascade below that": {
    schema: ISSUES + below("issues", "notes", 2, "RESTRICT") + below("notes", "likes", 2),
    options: { follow: ["notes.issue_id"] },
    sql: `DELETE FROM notes WHERE issue_id <= 30; ${DELETE_PROJECT}`,
  },
  "follow deletes what SET NULL would keep": {
    schema: ISSUES + below("issues", "notes", 2, "SET NULL"),
    options: { follow: ["notes.issue_id"] },
    sql: `DELETE FROM notes WHERE issue_id <= 30; ${DELETE_PROJECT}`,
    updated: {},
  },
  "follow around a cycle through the parent": {
    schema:
      PROJECTS +
      below("projects", "issues", 50, "RESTRICT") +
      pointer("projects", "pinned", "issues", "RESTRICT", "50 * id"),
    options: { follow: ["issues.project_id"] },
    sql: `WITH gone AS (DELETE FROM issues WHERE project_id = 1) ${DELETE_PROJECT}`,
  },
  "a polymorphic link": {
    schema: uploads("bigint") + below("uploads", "thumbnails", 1),
    options: { links: [ISSUE_UPLOADS] },
    sql: `DELETE FROM uploads WHERE owner_type = 'Issue' AND owner_id <= 30; ${DELETE_PROJECT}`,
  },
  "a link from text to a number, beside text that is no number": {
    schema: `${uploads("text")} INSERT INTO uploads (owner_type, owner_id) VALUES ('User', 'ann'), ('Issue', 'x')`,
    options: { links: [ISSUE_UPLOADS] },
    sql: `DELETE FROM uploads WHERE owner_type = 'Issue' AND owner_id IN (SELECT id::text FROM issues WHERE project_id = 1);
      ${DELETE_PROJECT}`,
  },
  "two links on one column, one with an OR": {
    schema: uploads("int"),
    options: {
      links: [
        ISSUE_UPLOADS,
        { from: "uploads.owner_id", to: "projects.id", where: "owner_type = 'User' OR owner_type IS NULL" },
      ],
    },
    sql: `DELETE FROM uploads WHERE owner_type = 'Issue' AND owner_id <= 30 OR owner_id = 1; ${DELETE_PROJECT}`,
  },
  "a composite link": {
    schema: `${ISSUES} CREATE TABLE hits AS SELECT n % 2 + 1 AS project, n % 7 AS issue FROM generate_series(1, 200) n`,
    options: { links: [{ from: ["hits.project", "hits.issue"], to: ["issues.project_id", "issues.id"] }] },
    sql: `DELETE FROM hits WHERE project = 1 AND issue > 0; ${DELETE_PROJECT}`,
  },
  "a link within one table": {
    schema: `${ISSUES} ALTER TABLE issues ADD copy_of int; UPDATE issues SET copy_of = id - 1 WHERE id <= 55`,
    options: { links: [{ from: "issues.copy_of", to: "issues.id" }] },
    sql: `DELETE FROM issues WHERE id <= 55; ${DELETE_PROJECT}`,
  },
});

test("a row that is linked to the parent during its last batch goes too", async () => {
  const db = await createDatabase(FILES);
  const observer = duringBatch(
    () => db.query("INSERT INTO files VALUES (0, 1)"),
    (batch) => "public.projects" in batch.deletedByTable,
  );
  const result = await drainAll(db, { links, observer });
  expect(result.deletedByTable).toEqual({ "public.files": 51, "public.projects": 1 });
  expect(await db.count("files", "project_id = 1")).toBe(0);
});

test("linked rows go although the application deletes the parent halfway", async () => {
  const db = await createDatabase(FILES);
  const result = await drainAround(db, DELETE_PROJECT, { links });
  expect(result.deletedByTable).toEqual({ "public.files": 50 });
  expect(await db.count("files")).toBe(50);
});

test("and although their table is then restored under another oid", async () => {
  const db = await createDatabase(FILES);
  const restore = "CREATE TABLE copy AS TABLE files; DROP TABLE files; ALTER TABLE copy RENAME TO files";
  await drainAround(db, `${DELETE_PROJECT}; ${restore}`, { links });
  expect(await db.count("files")).toBe(50);
});

test("a wrong follow or link is named, and nothing goes", async () => {
  const db = await createDatabase(`${FILES} ${below("projects", "issues", 1)} ALTER TABLE files ADD token uuid`);
  const link = (change: object) => ({ links: [{ from: "files.project_id", to: "projects.id", ...change }] });
  const cases = [
    [{ follow: ["files.project_id"] }, /no foreign key/],
    [{ follow: ["files"] }, /follow/],
    [link({ from: "files.projectid" }), /Did you mean project_id/],
    [link({ from: "files.token" }), /same type/],
    [link({ to: ["projects.id", "projects.doomed"] }), /differ in length/],
    [link({ where: "EXISTS (SELECT FROM issues WHERE issues.id = files.id)" }), /reads public.issues/],
    [link({ where: "nonsense" }), /nonsense/],
    [link({ where: "true) OR (true" }), /one SQL condition/],
  ] as const;
  for (const [options, message] of cases)
    expect.soft((await expectRefusal(db, () => drainAll(db, options as object), "usage")).message).toMatch(message);
});
