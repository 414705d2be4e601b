import { expect, test } from "vitest";
import type { BeforeDelete, HookRow, HookTransaction } from "../../src/index.ts";
import { stopClock } from "../support/clock.ts";
import { createDatabase } from "../support/database.ts";
import {
  BATCH_SIZE,
  below,
  DELETE_PROJECT,
  drainAll,
  duringBatch,
  expectLikeSql,
  expectRefusal,
  PROJECTS,
  pointer,
  testCases,
  trigger,
} from "../support/twin.ts";

const TREE = `${PROJECTS} ${below("projects", "issues", 30)} ${below("issues", "notes", 2)}
  INSERT INTO notes SELECT n, 7 FROM generate_series(1001, 1040) n;
  CREATE TABLE archive (id int);`;
const ids = (rows: HookRow[]) => rows.map(({ id }) => id);
const running =
  (sql: string): BeforeDelete =>
  (rows, tx) =>
    tx.query(sql, [ids(rows)]);
const archive = running("INSERT INTO archive SELECT unnest($1::int[])");
const ARCHIVE_NOTES = `INSERT INTO archive SELECT id FROM notes WHERE issue_id <= 30; ${DELETE_PROJECT}`;
const on = (table: string, beforeDelete: BeforeDelete) => ({ hooks: { [table]: { beforeDelete } } });

testCases({
  "a hook gets each row once, and its writes count toward the bound": {
    schema: TREE,
    options: on("notes", archive),
    sql: ARCHIVE_NOTES,
  },
  "a hook below a parent that fits": {
    schema: TREE,
    options: { ...on("notes", archive), batchSize: 1_000 },
    sql: ARCHIVE_NOTES,
  },
  "a hook on the parent": {
    schema: TREE,
    options: on("projects", archive),
    sql: `INSERT INTO archive VALUES (1); ${DELETE_PROJECT}`,
  },
  "a hook on a table that cascades to itself": {
    schema: TREE + pointer("notes", "reply_to", "notes", "CASCADE", "CASE WHEN id <= 60 THEN nullif(id / 2, 0) END"),
    options: on("notes", archive),
    sql: ARCHIVE_NOTES,
  },
  "a hook on a partitioned table": {
    schema: `${TREE} CREATE TABLE hits (id int PRIMARY KEY REFERENCES issues ON DELETE CASCADE) PARTITION BY RANGE (id);
      CREATE TABLE hits_1 PARTITION OF hits FOR VALUES FROM (0) TO (15); CREATE TABLE hits_2 PARTITION OF hits DEFAULT;
      INSERT INTO hits SELECT id FROM issues`,
    options: on("hits", archive),
    sql: `INSERT INTO archive SELECT generate_series(1, 30); ${DELETE_PROJECT}`,
  },
  "a hook that takes its rows out of the cascade's way": {
    schema: TREE,
    options: on("notes", running("UPDATE notes SET issue_id = NULL WHERE id = ANY ($1)")),
  },
  "a hook that deletes its rows": {
    schema: TREE,
    options: on("notes", running("DELETE FROM notes WHERE id = ANY ($1)")),
  },
  "a hook that deletes only some": {
    schema: TREE,
    options: on("issues", running("DELETE FROM issues WHERE id = ANY ($1) AND id % 2 = 0")),
  },
  "a hook that updates its own rows": {
    schema: TREE,
    options: on("notes", running("UPDATE notes SET id = id WHERE id = ANY ($1)")),
  },
  "a hook that updates doomed rows above it": {
    schema: TREE,
    options: on(
      "notes",
      running("UPDATE issues SET id = id WHERE id IN (SELECT issue_id FROM notes WHERE id = ANY ($1))"),
    ),
  },
  "a hook that updates the parent": {
    schema: TREE,
    options: on("notes", (_, tx) => tx.query("UPDATE projects SET doomed = true WHERE id = 1")),
  },
});

test("a row that several SET NULLs update does not split a batch with a hook", async () => {
  const db = await createDatabase(`${TREE} ${below("projects", "files", 1)}
    CREATE TABLE visits (a int REFERENCES projects ON DELETE SET NULL, b int REFERENCES projects ON DELETE SET NULL,
                         note_id int REFERENCES notes ON DELETE SET NULL);
    INSERT INTO visits VALUES (1, 1, 1)`);
  let batches = 0;
  await drainAll(db, { ...on("files", () => {}), batchSize: 1_000, observer: { afterCommit: () => batches++ } });
  expect(batches).toBe(1);
  expect(await db.query("TABLE visits")).toEqual([{ a: null, b: null, note_id: null }]);
});

test("hooks get the columns they asked for, in batches, leaves first", async () => {
  stopClock();
  const db = await createDatabase(TREE);
  const calls: HookRow[][] = [];
  const issues: BeforeDelete = async (rows, tx) => {
    expect((await tx.query("SELECT FROM notes WHERE issue_id = ANY ($1)", [ids(rows)])).rowCount).toBe(0);
    expect((await tx.query("SELECT FROM issues WHERE id = ANY ($1)", [ids(rows)])).rowCount).toBe(rows.length);
  };
  const notes = { columns: ["issue_id"], beforeDelete: (rows: HookRow[]) => calls.push(rows) };
  await drainAll(db, { hooks: { issues: { beforeDelete: issues }, notes } });
  expect(calls.flat()).toContainEqual({ issue_id: "7" });
  expect(calls.length).toBeLessThan(40);
  expect(Math.max(...calls.map((rows) => rows.length))).toBeLessThanOrEqual(BATCH_SIZE);
});

test("a batch takes as many queries for many rows as for few", async () => {
  stopClock();
  const queriesFor = async (each: number) => {
    const db = await createDatabase(PROJECTS + below("projects", "issues", each) + below("issues", "notes", 2));
    let queries = 0;
    const watched = new WeakSet();
    db.pool.on("acquire", (client) => {
      if (!watched.has(client)) client.connection.on("readyForQuery", () => queries++);
      watched.add(client);
    });
    let batches = 0;
    await drainAll(db, { ...on("notes", () => {}), batchSize: 1_000, observer: { afterCommit: () => batches++ } });
    return queries / batches;
  };
  expect(await queriesFor(300)).toBeLessThan(2 * (await queriesFor(3)));
});

test.for<[string, BeforeDelete, RegExp]>([
  ["throws", () => Promise.reject(new Error("no archive today")), /hook of notes failed: no archive today/],
  ["sends bad SQL", (_, tx) => tx.query("SELECT FROM nowhere"), /nowhere/],
  [
    "does not await its queries",
    (rows, tx) => rows.forEach(async () => void (await tx.query("SELECT 1 / 0"))),
    /Await each/,
  ],
  ["swallows an SQL error", (_, tx) => tx.query("SELECT 1 / 0").catch(() => {}), /division by zero/],
])("a hook that %s fails the drain, and its batch rolls back", async ([, misbehave, message]) => {
  const db = await createDatabase(TREE);
  const hook: BeforeDelete = async (rows, tx) => {
    await archive(rows, tx);
    await misbehave(rows, tx);
  };
  const error = await expectRefusal(db, () => drainAll(db, on("notes", hook)), "failed");
  expect(error).toMatchObject({ code: "hook_failed", message: expect.stringMatching(message) });
});

test("a hook that hangs is cut off, and loses its transaction", async () => {
  const db = await createDatabase(TREE);
  let lent: HookTransaction | undefined;
  const beforeDelete: BeforeDelete = (_, tx) => {
    lent = tx;
    return new Promise(() => {});
  };
  const hooks = { notes: { beforeDelete, timeout: "20ms" } };
  expect((await expectRefusal(db, () => drainAll(db, { hooks }))).code).toBe("hook_timeout");
  await expect(lent?.query("DELETE FROM notes")).rejects.toThrow(/batch is over/);
});

test("a row that arrives halfway gets its hook too", async () => {
  const db = await createDatabase(TREE);
  const insert = "INSERT INTO notes VALUES (0, 30)";
  const observer = duringBatch(() => db.query(insert));
  const result = await drainAll(db, { ...on("notes", archive), observer });
  expect(result.deletedByTable["public.notes"]).toBe(101);
  expect(await db.count("archive")).toBe(101);
});

test("a trigger cannot take rows past their hook", async () => {
  const db = await createDatabase(`${TREE} ${below("issues", "files", 1, null)}
    ${trigger("tidy", "AFTER DELETE ON issues", "DELETE FROM files WHERE issue_id = OLD.id; RETURN NULL")}`);
  const options = { ...on("files", archive), allowTriggers: ["issues.tidy"] };
  await expect(drainAll(db, options)).rejects.toMatchObject({ code: "hook_bypassed" });
  expect(await db.count("files")).toBe(60);

  const links = [{ from: "files.issue_id", to: "issues.id" }];
  const sql = `INSERT INTO archive SELECT id FROM files WHERE issue_id <= 30; ${DELETE_PROJECT}`;
  await expectLikeSql(db, sql, () => drainAll(db, { ...options, links }));
});

test("a hook that updates rows which have no key is told to give them one", async () => {
  const db = await createDatabase(`${TREE} ALTER TABLE notes DROP CONSTRAINT notes_pkey`);
  const hooks = { notes: { columns: ["id"], beforeDelete: running("UPDATE notes SET id = id WHERE id = ANY ($1)") } };
  await expect(drainAll(db, { hooks })).rejects.toThrow(/primary key/);
});
