import { describe, expect, test } from "vitest";
import { type Config, drain } from "../../src/index.ts";
import { neededPrivileges } from "../../src/preflight/grants.ts";
import { expectRunLike, expire, jobs } from "../retention/support.ts";
import { runCommand } from "../support/command.ts";
import { createDatabase, createMigratedDatabase } from "../support/database.ts";
import {
  below,
  DELETE_PROJECT,
  drainAll,
  drainAround,
  engineOn,
  errorOf,
  expectLikeSql,
  expectRefusal,
  PROJECT,
  PROJECTS,
  pointer,
  testCases,
  trigger,
} from "../support/twin.ts";

const files = (action: string | null, each = 50) => PROJECTS + below("projects", "files", each, action);
const move = (value: string) => `UPDATE files SET project_id = ${value} WHERE project_id = 1; ${DELETE_PROJECT}`;
const links = [{ from: "files.project_id", to: "projects.id" }];
const toNull = ["files.project_id"];
const to = (value: string) => [{ from: "files.project_id", value }];

describe.each([false, true])("with fastCascade %s", (fastCascade) => {
  for (const [action, each] of [
    ["RESTRICT", 50],
    ["NO ACTION", 3],
    ["CASCADE", 3],
    [null, 50],
    [null, 3],
  ] as const) {
    const options = { fastCascade, links: action ? [] : links };
    const shared = { schema: files(action, each), updated: { "public.files": each } };
    testCases({
      [`${each} rows of ${action ?? "a link"} become NULL`]: {
        ...shared,
        options: { ...options, detach: toNull },
        sql: move("NULL"),
      },
      [`${each} rows of ${action ?? "a link"} pass to a placeholder`]: {
        ...shared,
        options: { ...options, detach: to("2") },
        sql: move("2"),
      },
    });
  }

  testCases({
    "a chain whose rows partly go": {
      schema: files("CASCADE") + pointer("files", "prev", "files", "RESTRICT", "nullif(id - 1, 0)"),
      options: { fastCascade, detach: ["files.prev"] },
      sql: `UPDATE files SET prev = NULL WHERE id = 51; ${DELETE_PROJECT}`,
    },
    "a composite key keeps its NOT NULL column": {
      schema: `${files("CASCADE")} ALTER TABLE files ADD UNIQUE (project_id, id);
        CREATE TABLE pins (tenant int NOT NULL, file int, FOREIGN KEY (tenant, file) REFERENCES files (project_id, id));
        INSERT INTO pins SELECT project_id, id FROM files`,
      options: { fastCascade, detach: [["pins.file", "pins.tenant"]] },
      sql: `UPDATE pins SET file = NULL WHERE tenant = 1; ${DELETE_PROJECT}`,
    },
    "a composite placeholder with quotes in it, in another partition": {
      schema: `${PROJECTS} CREATE TABLE tags (project_id int REFERENCES projects ON DELETE CASCADE, name text, PRIMARY KEY (project_id, name));
        INSERT INTO tags VALUES (1, 'a'), (2, ' it''s \\ $1');
        CREATE TABLE uses (project int, tag text, FOREIGN KEY (project, tag) REFERENCES tags) PARTITION BY LIST (project);
        CREATE TABLE uses_1 PARTITION OF uses FOR VALUES IN (1); CREATE TABLE uses_2 PARTITION OF uses DEFAULT;
        INSERT INTO uses SELECT 1, 'a' FROM generate_series(1, 3)`,
      options: { fastCascade, detach: [{ from: ["uses.tag", "uses.project"], value: [" it's \\ $1", 2] }] },
      sql: `UPDATE uses SET project = 2, tag = ' it''s \\ $1'; ${DELETE_PROJECT}`,
    },
  });

  test.each(["NO ACTION", null])("a placeholder of %s that is missing or would go is refused", async (action) => {
    const db = await createDatabase(files(action) + below("projects", "issues", 50));
    for (const [value, code] of [
      ["9", "no_placeholder"],
      ["1", "placeholder_goes"],
    ]) {
      const error = await expectRefusal(db, () =>
        drainAll(db, { fastCascade, links: action ? [] : links, detach: to(value) }),
      );
      expect(error.findings.map((finding) => finding.code)).toContain(code);
    }
  });

  test.each(["NO ACTION", null])("retention hands over the rows of %s, and skips the placeholder", async (action) => {
    const db = await createDatabase(jobs() + below("jobs", "logs", 2, action));
    const config = {
      fastCascade,
      links: action ? [] : [{ from: "logs.job_id", to: "jobs.id" }],
      detach: [{ from: "logs.job_id", value: 30 }],
    };
    const sql = "UPDATE logs SET job_id = 30 WHERE job_id >= 10; DELETE FROM jobs WHERE id >= 10 AND id <> 30";
    expect((await expectRunLike(db, sql, {}, config)).skippedByKey).toEqual({ placeholder_goes: 1 });
  });

  test("a row whose update a trigger skips is not lost to the cascade", async () => {
    const db = await createDatabase(
      jobs(12) +
        below("jobs", "logs", 1) +
        trigger("frozen", "BEFORE UPDATE ON logs", "IF OLD.id = 11 THEN RETURN NULL; END IF; RETURN NEW"),
    );
    const result = await expire(db, {}, { fastCascade, detach: ["logs.job_id"] });
    expect(result).toMatchObject({ deletedByTable: { "public.jobs": 2 }, skippedByKey: { "public.logs.job_id": 1 } });
    expect(await db.count("logs")).toBe(12);
  });

  test("a bulk job detaches, and its plan shows the UPDATE", async () => {
    const db = await createDatabase(files("RESTRICT"));
    const options = { url: db.url, config: { fastCascade, detach: to("2") } };
    expect((await runCommand(["plan", "projects", "1", "--sql"], options)).stdout).toContain("SET project_id = '2'");
    expect((await runCommand(["run", "projects", "--where", "true", "--yes"], options)).code).toBe(1);
    expect(await db.query("SELECT id FROM projects")).toEqual([{ id: 2 }]);
    expect(await db.count("files", "project_id = 2")).toBe(100);
  });
});

test("no row is handed to a link's placeholder that has gone halfway", async () => {
  const db = await createDatabase(`${files(null)} INSERT INTO projects VALUES (0)`);
  const error = await errorOf(drainAround(db, "DELETE FROM projects WHERE id = 0", { links, detach: to("0") }));
  expect(error.message).toContain("placeholder");
  expect(await db.count("files", "project_id = 1")).toBeGreaterThanOrEqual(30);
});

test("doctor --grants asks for UPDATE on a detached table, and not for DELETE", async () => {
  const db = await createDatabase(files("RESTRICT"));
  const needs = neededPrivileges((await engineOn(db, { detach: to("2") }).schema({ table: ["projects"] })).graph);
  expect(Object.fromEntries([...needs].map(([{ label }, privileges]) => [label, [...privileges]]))).toEqual({
    "public.projects": ["SELECT", "UPDATE", "DELETE"],
    "public.files": ["SELECT", "UPDATE"],
  });
});

test("a refusal offers detach, with a placeholder for a NOT NULL key", async () => {
  const db = await createDatabase(files("RESTRICT"));
  expect((await expectRefusal(db, () => drainAll(db))).message).toContain('"detach": ["files.project_id"]');
  await db.query("ALTER TABLE files ALTER project_id SET NOT NULL");
  expect((await expectRefusal(db, () => drainAll(db))).message).toContain(
    '"detach": [{ "from": "files.project_id", "value":',
  );
});

test("a wrong entry is named, and nothing changes", async () => {
  const db = await createDatabase(`${files("RESTRICT")} ALTER TABLE files ALTER project_id SET NOT NULL`);
  const cases: [Config, RegExp][] = [
    [{ detach: toNull }, /is NOT NULL/],
    [{ detach: to("two") }, /detach: invalid input syntax/],
    [{ detach: [{ from: "files.project_id", value: ["1", "2"] }] }, /one value for each/],
    [{ detach: to("2"), follow: toNull }, /in follow too/],
    [{ detach: [...to("2"), ...to("3")] }, /listed twice/],
    [{ detach: ["files.id"] }, /no foreign key or link/],
    [{ detach: ["files.projectid"] }, /Did you mean project_id/],
    [{ detach: [{ from: "files.project_id", valeu: "2" } as never] }, /Did you mean value/],
  ];
  for (const [options, message] of cases)
    expect.soft((await expectRefusal(db, () => drainAll(db, options), "usage")).message).toMatch(message);
});

test.for<[string, Config["detach"], string]>([
  ["NULL", toNull, "NULL"],
  ["a placeholder", to("2"), "2"],
])("a link of a parent that has gone is still detached, to %s", async ([, detach, value]) => {
  const db = await createDatabase(`${files(null)} ${DELETE_PROJECT}`);
  const sql = `UPDATE files SET project_id = ${value} WHERE project_id = 1`;
  await expectLikeSql(db, sql, () => drainAll(db, { links, detach, ifExists: true }));
});

test("so is that of a parent which the application deletes halfway, and a restore undoes all of it", async () => {
  const db = await createMigratedDatabase(files(null));
  const config = { links, detach: toNull, batchSize: 20, parents: { projects: { archive: "1 day" } } };
  const { id, state } = await drain(db.pool, PROJECT, { ...config, budget: { rows: 20 } });
  await db.query(DELETE_PROJECT);
  expect(await drain(db.pool, PROJECT, { ...config, state })).toMatchObject({ status: "completed" });
  expect(await db.count("files", "project_id IS NULL")).toBe(50);

  await db.query("INSERT INTO projects VALUES (1)");
  expect(await runCommand(["restore", id, "--yes"], { url: db.url, config })).toMatchObject({ code: 0 });
  expect(await db.count("files", "project_id = 1")).toBe(50);
});
