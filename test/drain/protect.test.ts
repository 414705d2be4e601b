import { expect, test } from "vitest";
import { type Config, drain, plan } from "../../src/index.ts";
import { expectRunLike, expire, jobs, only, partitions } from "../retention/support.ts";
import { committedDuringWait } from "../support/application.ts";
import { runCommand } from "../support/command.ts";
import { createDatabase } from "../support/database.ts";
import { inBothModes } from "../support/modes.ts";
import {
  below,
  DELETE_PROJECT,
  drainAll,
  drainAround,
  errorOf,
  expectLikeSql,
  expectRefusal,
  PROJECT,
  PROJECTS,
  pointer,
  trigger,
} from "../support/twin.ts";

const TREE = `${PROJECTS + below("projects", "issues", 3) + below("issues", "notes", 50)}
  ALTER TABLE issues ADD is_held boolean; ALTER TABLE notes ADD is_held boolean;`;
const held = (table: string): Config => ({ protect: [{ table, where: "is_held" }] });
const holds = (action: string | null) => below("issues", "holds", 0, action);
const BY_KEY: Config = { protect: ["holds.issue_id"] };

inBothModes((mode) => {
  test.for<[string, string, Config]>([
    ["a held parent", "", { protect: [{ table: "projects", where: "doomed" }] }],
    ["a held row far down", "UPDATE notes SET is_held = true WHERE id = 140", held("notes")],
    ["a cascading key", `${holds("CASCADE")} INSERT INTO holds VALUES (1, 3)`, BY_KEY],
    ["a SET NULL key", `${holds("SET NULL")} INSERT INTO holds VALUES (1, 3)`, BY_KEY],
    [
      "a link",
      `${holds(null)} INSERT INTO holds VALUES (1, 3)`,
      { ...BY_KEY, links: [{ from: "holds.issue_id", to: "issues.id" }] },
    ],
    [
      "a key whose row would go too",
      `${holds("NO ACTION")} INSERT INTO holds VALUES (1, 3); ${pointer("holds", "project_id", "projects", "CASCADE", "1")}`,
      BY_KEY,
    ],
    [
      "a hold that is a row below",
      `${holds("CASCADE")} INSERT INTO holds VALUES (1, 3)`,
      { protect: [{ table: "issues", where: "EXISTS (SELECT FROM holds WHERE issue_id = issues.id)" }] },
    ],
  ])("%s refuses a drain of any size, and not another row's", async ([name, sql, config]) => {
    const db = await createDatabase(TREE + sql);
    for (const batchSize of [20, 10_000]) {
      const error = await expectRefusal(db, () => drainAll(db, { ...mode, ...config, batchSize }));
      expect(error.code).toBe("protected");
    }
    expect(await plan(db.pool, PROJECT, config)).toMatchObject({ status: "refused" });
    if (name === "a held parent") await db.query("UPDATE projects SET doomed = false WHERE id = 2");
    const other = { table: "projects", key: 2 };
    await expectLikeSql(db, "DELETE FROM projects WHERE id = 2", () => drainAll(db, { ...mode, ...config }, other));
  });

  test.for<[string, string, Config, left: string]>([
    ["a row below", "UPDATE notes SET is_held = true WHERE id = 140", held("notes"), "notes WHERE id = 140"],
    ["the row in hand", "UPDATE issues SET is_held = true WHERE id = 1", held("issues"), "notes WHERE issue_id = 1"],
    ["a key to the row in hand", "INSERT INTO holds VALUES (1, 1, NULL)", BY_KEY, "notes WHERE issue_id = 1"],
    ["a key whose row would go first", "INSERT INTO holds VALUES (1, 3, 140)", BY_KEY, "holds"],
  ])("a hold that is set halfway on %s stops the drain", async ([, sql, config, left]) => {
    const db = await createDatabase(TREE + holds("CASCADE") + pointer("holds", "note_id", "notes", "CASCADE", "NULL"));
    const error = await errorOf(drainAround(db, sql, { ...mode, ...config }));
    expect(error).toMatchObject({ kind: "failed", code: "protected" });
    expect(await db.count(`(SELECT FROM ${left}) kept`)).toBeGreaterThan(0);
  });

  test("a hold that commits while the batch waits for its row is seen", async () => {
    const db = await createDatabase(TREE);
    const error = await committedDuringWait(db, "UPDATE notes SET is_held = true WHERE id = 140", () =>
      errorOf(drain(db.pool, PROJECT, { ...mode, ...held("notes") })),
    );
    expect(error.code).toBe("protected");
    expect(await db.count("notes", "is_held")).toBe(1);
  });

  test("a policy skips a held row, and one above a held row, whole", async () => {
    const db =
      await createDatabase(`${jobs()} ${below("jobs", "steps", 30)} ALTER TABLE steps DROP id, ADD is_held boolean;
      UPDATE steps SET is_held = true WHERE job_id = 20`);
    const config = { ...mode, protect: [{ table: "jobs", where: "id = 30" }, ...(held("steps").protect ?? [])] };
    const { skippedByKey } = await expectRunLike(
      db,
      "DELETE FROM jobs WHERE id >= 10 AND id NOT IN (20, 30)",
      {},
      config,
    );
    expect(skippedByKey).toEqual({ "public.jobs (protect)": 1, "public.steps (protect)": 1 });
    expect((await expire(db, {}, config)).deletedByTable, "a run that finds only held rows is no failure").toEqual({});
  });
});

test("a bulk job skips the rows that protect keeps, and says so", async () => {
  const db = await createDatabase(`${TREE} UPDATE notes SET is_held = true WHERE id = 140`);
  const args = ["run", "issues", "--where", "project_id = 1", "--yes", "--json"];
  expect(await runCommand(args, { url: db.url, config: held("notes") })).toMatchObject({
    code: 1,
    json: { deletedByTable: { "public.issues": 2 }, skippedByKey: { "public.notes (protect)": 1 } },
  });
  expect(await db.count("notes", "issue_id = 3")).toBe(50);
});

test("dropPartitions takes no held row", async () => {
  const db = await createDatabase(`CREATE TABLE jobs (id int, ended timestamptz) PARTITION BY RANGE (ended);
    ${partitions("jobs", 6)} INSERT INTO jobs SELECT n, now() - (n + 0.5) * interval '24 hours' FROM generate_series(1, 28) n`);
  await expire(db, { dropPartitions: true }, { protect: [{ table: "jobs", where: "jobs.id = 22" }] });
  expect(await db.query("SELECT id FROM jobs WHERE id >= 10")).toEqual([{ id: 22 }]);
});

test("a trigger cannot take rows from a table with holds", async () => {
  const db =
    await createDatabase(`${TREE} CREATE TABLE files (note_id int, is_held boolean); INSERT INTO files VALUES (1, true);
    ${trigger("tidy", "AFTER DELETE ON notes", "DELETE FROM files WHERE note_id = OLD.id; RETURN NULL")}`);
  const error = await errorOf(drainAll(db, { ...held("files"), allowTriggers: ["notes.tidy"] }));
  expect(error.code).toBe("protect_bypassed");
  expect(await db.count("files")).toBe(1);
});

test("a protected key that the server enforces leaves a small parent to one DELETE", async () => {
  const db = await createDatabase(TREE + holds("RESTRICT") + trigger("note", "AFTER DELETE ON notes", "RETURN NULL"));
  await expectLikeSql(db, DELETE_PROJECT, () => drain(db.pool, PROJECT, BY_KEY), 1_000);
});

test.for<[Config["protect"], string]>([
  [[{ table: "notes", where: "is_hold" }], "is_hold"],
  [[{ table: "note", where: "is_held" }], "Did you mean notes?"],
  [["notes.is_held"], "there is no foreign key or link"],
  [[{ table: "issues", where: "EXISTS (SELECT FROM labels WHERE id = issues.id)" }], "whose rows may be gone"],
])("protect: %j is an error", async ([protect, message]) => {
  const db = await createDatabase(TREE + below("projects", "labels", 1));
  expect((await expectRefusal(db, () => drainAll(db, { protect }), "usage")).message).toContain(message);
});

const VERSIONS = `${jobs(20)} ${pointer("jobs", "previous_id", "jobs", "CASCADE", "nullif(id + 1, 21)")}`;

test.for([
  ["an age", {}],
  ["keepNewest", only({ column: "ended", keepNewest: { rows: 9, per: [] } })],
] as const)("under %s, a row waits while its cascade would take one that has not expired", async ([, policy]) => {
  const db = await createDatabase(`${VERSIONS} UPDATE jobs SET previous_id = NULL WHERE id = 14`);
  const { skippedByKey } = await expectRunLike(db, "DELETE FROM jobs WHERE id >= 15", policy);
  expect(skippedByKey).toEqual({ "public.jobs.previous_id": 5 });
  await expectRunLike(db, "DELETE FROM jobs WHERE id >= 10", { ...policy, takeUnexpired: true });
  expect(await db.count("jobs")).toBe(0);
});

test("a row that waits keeps its children under childrenFirst", async () => {
  const db = await createDatabase(
    `${VERSIONS} UPDATE jobs SET previous_id = NULL WHERE id = 14; ${below("jobs", "steps", 2)}`,
  );
  await expectRunLike(db, "DELETE FROM jobs WHERE id >= 15", { childrenFirst: true });
});

test("a role needs only SELECT on a table that protects", async () => {
  const db = await createDatabase(TREE + holds("CASCADE"));
  const role = await db.createRole();
  await db.query(
    `GRANT SELECT, UPDATE, DELETE ON projects, issues, notes TO ${role.name}; GRANT SELECT ON holds TO ${role.name}`,
  );
  await expectLikeSql(db, DELETE_PROJECT, () => drainAll(role, BY_KEY));
});

const LINKED = `${PROJECTS} CREATE TABLE files (project_id int, is_held boolean, name text);
  INSERT INTO files VALUES (9, false, 'free'), (9, true, 'held');`;
const LINK = { links: [{ from: "files.project_id", to: "projects.id" }] };
const BLANK = { detach: [{ from: "files.project_id", set: { name: "NULL" } }] };

test("a held row that is linked while its parent goes is not blanked", async () => {
  const db = await createDatabase(`${jobs(10)} CREATE TABLE files (job_id int, is_held boolean, name text);
    CREATE TABLE late_files () INHERITS (files);
    ${trigger("late", "AFTER DELETE ON jobs", "INSERT INTO late_files VALUES (OLD.id, true, 'held'), (OLD.id, NULL, 'free'); RETURN NULL")}`);
  await expire(
    db,
    {},
    {
      links: [{ from: "files.job_id", to: "jobs.id" }],
      detach: [{ from: "files.job_id", set: { name: "NULL" } }],
      protect: [{ table: "late_files", where: "late_files.is_held" }],
      allowTriggers: ["jobs.late"],
    },
  );
  expect(await db.query("SELECT name FROM files ORDER BY name")).toEqual([{ name: "held" }, { name: null }]);
});

test.for(["DROP TABLE", "TRUNCATE"])("a trigger cannot %s where rows are held", async (verb) => {
  const db = await createDatabase(`${LINKED} CREATE TABLE old_files () INHERITS (files);
    INSERT INTO old_files VALUES (1, true, 'held');
    ${trigger("tidy", "AFTER DELETE ON projects", `${verb} old_files; RETURN NULL`)}`);
  const error = await errorOf(drainAll(db, { ...held("files"), allowTriggers: ["projects.tidy"] }));
  expect(error.code).toBe("protect_bypassed");
  expect(await db.count("old_files")).toBe(1);
});

test("a link leaves a file's protect in force, until follow lifts it", async () => {
  const db = await createDatabase(`${LINKED} UPDATE files SET project_id = 1`);
  const config = { ...LINK, extends: [{ ...LINK, protect: ["files.project_id"] }] };
  expect((await expectRefusal(db, () => drain(db.pool, PROJECT, config))).code).toBe("protected");
  await drain(db.pool, PROJECT, { ...config, follow: ["files.project_id"] });
  expect(await db.count("files")).toBe(0);
});

test.for<[string, Config]>([
  ["a held row", held("files")],
  ["a held row to blank", { ...held("files"), ...BLANK }],
  ["a link in protect", { protect: ["files.project_id"] }],
])("%s refuses the drain of a parent that has gone", async ([, config]) => {
  const db = await createDatabase(LINKED);
  const run = (key: number) => drainAll(db, { ...LINK, ...config, ifExists: true }, { table: "projects", key });
  const error = await expectRefusal(db, () => run(9));
  expect(error).toMatchObject({ code: "protected", message: expect.stringContaining("public.files") });
  expect((await run(8)).deletedByTable).toEqual({});
});

test.for(["protect", "detach"])("orphans may not sweep a link that is in %s", async (rule) => {
  const db = await createDatabase(`${jobs()} ${LINKED} ALTER TABLE files ADD made timestamptz DEFAULT '2000-01-01'`);
  const link = { from: "files.project_id", to: "jobs.id" };
  const run = () => expire(db, { orphans: [{ ...link, column: "made" }] }, { links: [link], [rule]: [link.from] });
  expect((await expectRefusal(db, run, "usage")).message).toContain(`is in ${rule}`);
});

test("a row that detach may not blank is reported as held", async () => {
  const db = await createDatabase(`${LINKED} UPDATE files SET project_id = 1`);
  const { message } = await expectRefusal(db, () => drainAll(db, { ...LINK, ...BLANK, ...held("files") }));
  expect(message).toContain("protect keeps the rows where is_held. Lift the hold");
});
