import type pg from "pg";
import { expect, test } from "vitest";
import { describeStatements } from "../../src/drain/statements.ts";
import type { Config } from "../../src/index.ts";
import { planDrain } from "../../src/plan/drain.ts";
import { createDatabase } from "../support/database.ts";
import { below, drainAll, engineOn, PROJECTS, pointer, trigger } from "../support/twin.ts";

const TREE = PROJECTS + below("projects", "issues", 30) + below("issues", "notes", 2);

async function plan(source: { pool: pg.Pool }, key?: number, config?: Config) {
  const engine = engineOn(source, config);
  return planDrain(engine.db, await engine.schema({ table: ["projects"] }), key);
}

test.for<[string, string, Config?]>([
  ["a diamond", TREE + pointer("notes", "project_id", "projects", "CASCADE", "id % 2 + 1")],
  ["a diamond with sides of one length", TREE + pointer("notes", "quotes", "issues", "CASCADE", "id % 60 + 1")],
  ["a ring", TREE + pointer("issues", "next", "issues", "CASCADE", "id % 40 + 1")],
  ["a cycle through the parent", TREE + pointer("projects", "pinned", "notes", "CASCADE", "60 * id")],
  [
    "a diamond too large to read at once",
    PROJECTS +
      below("projects", "issues", 2) +
      below("issues", "notes", 3_000) +
      pointer("notes", "quotes", "issues", "CASCADE", "id % 4 + 1"),
  ],
  [
    "two links to one row",
    `${TREE} ${below("issues", "files", 5, null)} ALTER TABLE files ADD project_id int DEFAULT 1`,
    {
      links: [
        { from: "files.issue_id", to: "issues.id" },
        { from: "files.project_id", to: "projects.id" },
      ],
    },
  ],
])("counts each row once in %s", async ([, schema, config]) => {
  const db = await createDatabase(schema);
  const { status, rowsByTable } = await plan(db, 1, config);
  expect(status).toBe("ready");
  expect(rowsByTable).toEqual((await drainAll(db, { ...config, batchSize: 10_000 })).deletedByTable);
});

test("shows each key with its action, and a refusal with its counts", async () => {
  const db = await createDatabase(
    TREE + below("notes", "visits", 1, "SET NULL") + below("projects", "invoices", 2, "RESTRICT"),
  );
  const { status, edges, findings } = await plan(db, 1);
  expect(status).toBe("refused");
  expect(findings).toMatchObject([{ code: "protected", key: "public.invoices.project_id" }]);
  expect(edges.map(({ key, action, rows }) => `${key} ${action} ${rows}`).sort()).toEqual([
    "public.invoices.project_id RESTRICT 2",
    "public.issues.project_id CASCADE 30",
    "public.notes.issue_id CASCADE 60",
    "public.visits.note_id SET NULL 60",
  ]);
  expect(await plan(db)).toMatchObject({ status: "ready", rowsByTable: undefined });
});

test("rehearses without a trace, and on a read-only connection says that it did not", async () => {
  const db = await createDatabase(`${TREE} ${below("notes", "visits", 1, "SET NULL")}
    ALTER TABLE visits ADD CHECK (note_id > 0); CREATE TABLE history (id int);
    ${trigger("remember", "BEFORE DELETE ON projects", "INSERT INTO history VALUES (OLD.id); RETURN OLD")}`);
  const config = { allowTriggers: ["projects.remember"] };
  const before = await db.contents();
  expect(await plan(db, 1, config)).toMatchObject({ status: "ready", findings: [] });
  expect(await db.contents()).toEqual(before);

  const pool = db.openPool({ options: "-c default_transaction_read_only=on" });
  expect(await plan({ pool }, 1, config)).toMatchObject({
    status: "ready",
    rowsByTable: { "public.notes": 60 },
    findings: [{ code: "read_only", severity: "warning" }],
  });
});

test("prints the link for a column that is named like a key, and that link works", async () => {
  const db = await createDatabase(`${TREE} CREATE TABLE "Run" AS SELECT id AS "issueId" FROM issues`);
  const { findings } = await plan(db);
  expect(findings).toMatchObject([{ code: "unlinked_column", key: "public.Run.issueId" }]);
  const config = JSON.parse(`{${findings[0]?.remedy.match(/"links".*\]/)}}`);
  expect((await plan(db, undefined, config)).findings.map(({ code }) => code)).not.toContain("unlinked_column");
  expect((await drainAll(db, config)).deletedByTable["public.Run"]).toBe(30);
});

test("prints no link for a column that cannot hold the key", async () => {
  const db = await createDatabase("CREATE TABLE projects (id text PRIMARY KEY); CREATE TABLE tickets (project_id int)");
  expect((await plan(db)).findings).toEqual([]);
});

test("the server parses every statement that is shown for approval", async () => {
  const db = await createDatabase(`${TREE} ${below("notes", "visits", 1, "SET NULL")} ${below("notes", "likes", 1)}
    ${below("issues", "runs", 1, "RESTRICT")} CREATE TABLE "Odd name" (owner text, kind text)`);
  const links = [{ from: '"Odd name".owner', to: "issues.id", where: "kind = 'Issue' -- not users" }];
  const engine = engineOn(db, { links, follow: ["runs.issue_id"], parents: { projects: { where: "doomed -- soft" } } });
  const text = await describeStatements(await engine.schema({ table: ["projects"] }));
  const statements = text.split(/;$/gm).filter((statement) => /^(SELECT|UPDATE|DELETE|WITH)/m.test(statement));
  for (const [i, statement] of statements.entries()) await db.query(`PREPARE s${i} AS ${statement}`);
  for (const table of ["projects", "issues", "runs", "likes", '"Odd name"'])
    expect(text).toMatch(new RegExp(`DELETE FROM (ONLY )?public.${table}`));
  expect(text).toMatch(/UPDATE (ONLY )?public.visits/);
});
