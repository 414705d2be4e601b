import pg from "pg";
import { expect, test } from "vitest";
import { type Batch, drain } from "../../src/index.ts";
import { createDatabase } from "../support/database.ts";
import {
  BATCH_SIZE as batchSize,
  below,
  DELETE_PROJECT,
  drainAll,
  errorOf,
  expectLikeSql,
  expectRefusal,
  PROJECT,
  PROJECTS,
  pointer,
  testCases,
  trigger,
} from "../support/twin.ts";

const TREE = PROJECTS + below("projects", "issues", 3) + below("issues", "notes", 30);
const guarded = (where: string) => ({ parents: { projects: { where } } });

testCases({
  "a guard that holds": { schema: TREE, options: guarded("doomed") },
  "a guard that needs a row below the parent": {
    schema: TREE,
    options: guarded("EXISTS (SELECT FROM issues WHERE project_id = projects.id AND id = 2)"),
  },
  "a guard that a SET NULL would falsify": {
    schema: PROJECTS + below("projects", "visits", 50, "SET NULL"),
    options: guarded("EXISTS (SELECT FROM visits WHERE project_id = projects.id)"),
  },
  "an accepted trigger that keeps a count on the rows above": {
    schema: `${TREE} ALTER TABLE issues ADD notes int DEFAULT 30;
      ${trigger("recount", "AFTER DELETE ON notes", "UPDATE issues SET notes = notes - 1 WHERE id = OLD.issue_id; RETURN NULL")}`,
    options: { allowTriggers: ["notes.recount"] },
  },
  "an accepted trigger that lets the last row go only with the one above it": {
    schema: `${TREE}
      CREATE FUNCTION needs_a_note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
        IF OLD.issue_id IN (SELECT id FROM issues EXCEPT SELECT issue_id FROM notes) THEN RAISE 'needs a note'; END IF;
        RETURN NULL;
      END $$;
      CREATE CONSTRAINT TRIGGER needs_a_note AFTER DELETE ON notes INITIALLY DEFERRED
        FOR EACH ROW EXECUTE FUNCTION needs_a_note()`,
    options: { allowTriggers: ["notes.needs_a_note"] },
  },
  keepParent: {
    schema: TREE + below("projects", "visits", 30, "SET NULL"),
    options: { keepParent: true },
    sql: `${DELETE_PROJECT}; INSERT INTO projects VALUES (1)`,
  },
  "keepParent on a parent that would fit in one batch": {
    schema: PROJECTS + below("projects", "issues", 3),
    options: { keepParent: true },
    sql: "DELETE FROM issues WHERE project_id = 1",
  },
  "keepParent empties a row that the parent cannot outlive, and leaves it": {
    schema: TREE + pointer("projects", "pinned", "issues", "CASCADE", "3 * id"),
    options: { keepParent: true },
    sql: "DELETE FROM notes WHERE issue_id <= 3; DELETE FROM issues WHERE id < 3",
  },
  "two connections": {
    schema: PROJECTS + below("projects", "issues", 150) + below("issues", "notes", 1),
    options: { connections: 2, budget: {} },
  },
  "two connections on a table that is dense enough to go by blocks": {
    schema: PROJECTS + below("projects", "issues", 30_000),
    options: { connections: 2, batchSize: 2_000, budget: {} },
  },
  "two connections on rows that cascade to each other": {
    schema: PROJECTS + below("projects", "issues", 150) + pointer("issues", "twin_id", "issues", "CASCADE", "301 - id"),
    options: { connections: 2, budget: {} },
  },
  "a budget of one row": {
    schema: PROJECTS + below("projects", "issues", 3) + below("issues", "notes", 3),
    options: { budget: { rows: 1 } },
  },
  "a budget that is spent before the first step": {
    schema: TREE + pointer("notes", "quotes", "issues", "NO ACTION DEFERRABLE INITIALLY DEFERRED", "issue_id"),
    options: { budget: { time: "1ms" } },
  },
});

test("a parent that fits is one batch", async () => {
  const db = await createDatabase(TREE);
  const batches: Batch[] = [];
  const result = await drain(db.pool, PROJECT, { observer: { afterCommit: (batch) => batches.push(batch) } });
  const deletedByTable = { "public.projects": 1, "public.issues": 3, "public.notes": 90 };
  expect(result).toEqual({ status: "completed", deletedByTable, updatedByTable: {}, partial: false, partialRows: [] });
  expect(batches).toMatchObject([{ deletedByTable, isLast: true }]);
});

test.for(["NOT doomed", "NULL"])("a guard of %s refuses", async (where) => {
  const db = await createDatabase(TREE);
  for (const size of [batchSize, 1_000])
    expect((await expectRefusal(db, () => drainAll(db, { ...guarded(where), batchSize: size }))).code).toBe(
      "guard_fails",
    );
});

test("keepParent ends although the application keeps adding rows", async () => {
  const db = await createDatabase(TREE);
  let id = 1_000;
  const observer = {
    beforeCommit: async () => void (await db.query("INSERT INTO issues VALUES ($1, 1)", [id++])),
  };
  await drainAll(db, { keepParent: true, observer });
  expect(await db.count("issues", "project_id = 1 AND id < 1000")).toBe(0);
  expect(await db.count("notes")).toBe(90);
});

test("an error does not quote the row that caused it", async () => {
  const db = await createDatabase(`${TREE} ALTER TABLE projects ADD owner text DEFAULT 'ann@example.com'`);
  const error = await expectRefusal(db, () => drainAll(db, guarded("owner::int > 0")), "failed");
  expect(error.message).toContain("invalid input syntax");
  expect(error.message).not.toContain("ann@");
});

test("a failing onFinished leaves the counts in its error", async () => {
  const db = await createDatabase(TREE);
  const error = await errorOf(drain(db.pool, PROJECT, { onFinished: () => Promise.reject(new Error("no mail")) }));
  expect(error).toMatchObject({ code: "hook_failed", progress: { deletedByTable: { "public.notes": 90 } } });
});

test("ifExists accepts a missing row", async () => {
  const db = await createDatabase(TREE);
  const result = await drain(db.pool, { table: "projects", key: 3 }, { ifExists: true });
  expect(result).toMatchObject({ status: "completed", deletedByTable: {} });
});

test("a slice stops at its budget, with a small state that only its own parent accepts", async () => {
  const db = await createDatabase(PROJECTS + below("projects", "issues", 2) + below("issues", "notes", 2_000));
  const options = { batchSize: 100, budget: { rows: 250 } };
  const slice = await drain(db.pool, PROJECT, options);
  if (slice.status !== "over_budget") return expect.unreachable();
  expect(slice.deletedByTable).toEqual({ "public.notes": 250 });
  expect(JSON.stringify(slice.state).length).toBeLessThan(2_000);

  for (const [key, state] of [
    [2, slice.state],
    [1, { format: 2 }],
  ] as const) {
    const error = await expectRefusal(db, () => drain(db.pool, { table: "projects", key }, { state }), "usage");
    expect(error.code).toBe("invalid_state");
  }
});

test("a state that is out of date loses no row", async () => {
  const db = await createDatabase(TREE);
  const options = { batchSize, budget: { rows: 25 } };
  const first = await drain(db.pool, PROJECT, options);
  if (first.status !== "over_budget") return expect.unreachable();
  await drain(db.pool, PROJECT, { ...options, state: first.state });
  await expectLikeSql(db, DELETE_PROJECT, () => drainAll(db, { state: first.state }));
});

test("a throw before the commit rolls that batch back", async () => {
  const db = await createDatabase(TREE);
  const veto = new Error("veto");
  await expect(drainAll(db, { observer: { beforeCommit: () => Promise.reject(veto) } })).rejects.toBe(veto);
  expect(await db.count("notes")).toBe(180);
});

test("a single client serves and keeps its settings, but not inside a transaction", async () => {
  const db = await createDatabase(TREE);
  const client = await db.connect();
  await client.query("BEGIN");
  expect((await expectRefusal(db, () => drain(client, PROJECT), "usage")).code).toBe("inside_transaction");
  await client.query("COMMIT; SET default_transaction_isolation = serializable; SET search_path = ''");

  const settings = async () => (await client.query("SELECT name, setting FROM pg_settings")).rows;
  const before = await settings();
  const result = await drain(client, { table: "public.projects", key: 1n }, { batchSize, connections: 2 });
  expect(result).toMatchObject({ status: "completed", deletedByTable: { "public.notes": 90 } });
  expect(await settings()).toEqual(before);
});

test("one client serves one drain at a time", async () => {
  const db = await createDatabase(TREE);
  const client = await db.connect();
  const outcomes = await Promise.allSettled([1, 2].map((key) => drain(client, { table: "projects", key })));
  expect(outcomes).toMatchObject([
    { value: { deletedByTable: { "public.notes": 90 } } },
    { reason: { code: "invalid_connection" } },
  ]);
});

test.for([{ ...PROJECT, keepParent: true }, undefined])("a parent of %j is an error", async (parent) => {
  const db = await createDatabase(TREE);
  await expectRefusal(db, () => drain(db.pool, parent as typeof PROJECT), "usage");
});

test.for(['"private"', "»private«", "« private »"])(
  "an error leaves out a value that is quoted as %s",
  async (value) => {
    const raise = `RAISE invalid_text_representation USING MESSAGE = 'bad number: ${value}'`;
    const db = await createDatabase(TREE + trigger("parse", "BEFORE DELETE ON notes", raise));
    const { message } = await expectRefusal(db, () => drainAll(db, { allowTriggers: ["notes.parse"] }));
    expect(message).toContain('bad number: "…"');
  },
);

test("a client that is not connected, and a pool that reads binary, are named as the cause", async () => {
  const db = await createDatabase(TREE);
  const binary = db.openPool({ binary: true } as pg.PoolConfig);
  for (const [source, remedy] of [
    [new pg.Client(db.url), /connect\(\)/],
    [binary, /binary/],
  ] as const)
    expect((await expectRefusal(db, () => drain(source, PROJECT), "usage")).message).toMatch(remedy);
});

test("a mistyped option is an error that suggests the right one", async () => {
  const db = await createDatabase(TREE);
  const error = await expectRefusal(db, () => drain(db.pool, PROJECT, { keepparent: true } as object), "usage");
  expect(error).toMatchObject({ code: "invalid_config", message: expect.stringContaining("Did you mean keepParent?") });
});

test.for([
  ["a parent that would fit in a batch", 0],
  ["a heavy row among light ones", 150],
] as const)("under a rate, %s goes a second's worth at a time", async ([, lightRows]) => {
  const db =
    await createDatabase(`${PROJECTS + below("projects", "issues", lightRows + 1) + below("issues", "notes", 0)}
    INSERT INTO notes SELECT n, ${lightRows + 1} FROM generate_series(1, 9000) n`);
  const work = () => drain(db.pool, PROJECT, { throttle: { rowsPerSecond: 4_000 } });
  await expectLikeSql(db, DELETE_PROJECT, work, 4_000);
});
