import { expect, test } from "vitest";
import { raw } from "../../src/db/sql.ts";
import { keysOf } from "../../src/drain/lists/key-list.ts";
import { listRows } from "../../src/drain/lists/list-rows.ts";
import type { BeforeDelete, Config } from "../../src/index.ts";
import { startRun } from "../../src/retention/phases.ts";
import { resolveExpiries } from "../../src/retention/policy.ts";
import { createDatabase } from "../support/database.ts";
import { below, errorOf, pointer, trigger } from "../support/twin.ts";
import { DELETE_EXPIRED, engineFor, expectRunLike, expire, jobs, type Policy } from "./support.ts";

/** Every job before a gap matches, and each that goes makes the next younger one match. */
const GAPS = `${jobs(120)} DELETE FROM jobs WHERE id % 4 = 1;`;
const IS_LAST = "NOT EXISTS (SELECT FROM jobs older WHERE older.id = jobs.id + 1)";
const DELETE_LAST = `${DELETE_EXPIRED} AND id % 4 = 0`;
const isLast = (volatility: string) => `
  CREATE FUNCTION is_last(n int) RETURNS boolean ${volatility} LANGUAGE plpgsql
  AS 'BEGIN RETURN NOT EXISTS (SELECT FROM jobs WHERE id = n + 1); END';`;
const KEYLESS = "ALTER TABLE jobs DROP CONSTRAINT jobs_pkey;";
const READY = `${GAPS} UPDATE jobs SET status = 'waiting' WHERE id % 4 > 0;`;
const release: BeforeDelete = (rows, tx) =>
  tx.query("UPDATE jobs SET status = 'done' WHERE id + 1 = ANY ($1)", [rows.map(({ id }) => id)]);
const RELEASED = `${DELETE_LAST}; UPDATE jobs SET status = 'done' WHERE id % 4 = 3 AND id >= 10`;

test.for<[name: string, schema: string, policy: Policy, sql?: string, config?: Config]>([
  ["other rows", GAPS, { where: IS_LAST }],
  ["a view", `${GAPS} CREATE VIEW lasts AS SELECT id FROM jobs WHERE ${IS_LAST}`, { where: "id IN (TABLE lasts)" }],
  ["a function", GAPS + isLast("STABLE"), { where: "is_last(id)" }],
  ["a function that is not as immutable as it says", GAPS + isLast("IMMUTABLE"), { where: "Is_Last (id)" }],
  [
    "a table that the cascade empties",
    GAPS + below("jobs", "steps", 1),
    { where: "NOT EXISTS (SELECT FROM steps WHERE job_id = jobs.id + 1)" },
  ],
  [
    "a column that SET NULL clears",
    GAPS + pointer("jobs", "after", "jobs", "SET NULL", "CASE WHEN id % 4 > 0 THEN id + 1 END"),
    { where: "after IS NULL" },
  ],
  [
    "a column that a trigger sets",
    READY +
      trigger("release", "AFTER DELETE ON jobs", "UPDATE jobs SET status = 'done' WHERE id = OLD.id - 1; RETURN NULL"),
    { where: "status = 'done'" },
    DELETE_LAST,
    { allowTriggers: ["jobs.release"] },
  ],
  [
    "a column that a hook sets",
    READY,
    { where: "status = 'done'" },
    RELEASED,
    { hooks: { jobs: { beforeDelete: release } } },
  ],
  ["other rows of a table with no key", GAPS + KEYLESS, { where: IS_LAST }],
  [
    "other rows of a table with an odd composite key",
    `${GAPS + KEYLESS} ALTER TABLE jobs ADD "Tag" char(9) DEFAULT e'a"\\\\,{\\n', ADD cost money DEFAULT 1,
       ADD PRIMARY KEY ("Tag", ended, cost)`,
    { where: IS_LAST },
  ],
  [
    "other partitions",
    `${GAPS} ALTER TABLE jobs RENAME TO seed;
     CREATE TABLE jobs (id int, ended timestamptz) PARTITION BY HASH (id);
     CREATE TABLE jobs_0 PARTITION OF jobs (PRIMARY KEY (id)) FOR VALUES WITH (MODULUS 2, REMAINDER 0);
     CREATE TABLE jobs_1 PARTITION OF jobs FOR VALUES WITH (MODULUS 2, REMAINDER 1);
     INSERT INTO jobs SELECT id, ended FROM seed`,
    { where: IS_LAST },
  ],
  [
    "other rows, which would have childrenFirst take their children",
    GAPS + below("jobs", "steps", 1) + isLast("STABLE"),
    { where: "is_last(id)", childrenFirst: true },
  ],
])("a run takes what one DELETE does, with a filter that reads %s", async ([, schema, policy, sql, config]) => {
  const result = await expectRunLike(await createDatabase(schema), sql ?? DELETE_LAST, policy, config);
  expect(result.deletedByTable["public.jobs"]).toBe(28);
});

test.for<[where: string | undefined, isListed: boolean]>([
  [undefined, false],
  ["status IN ('done', 'failed') AND jobs.id % 2 = 0 OR lower(status) LIKE 'x%' -- note", false],
  ["ended < '2020-01-01' AND ('{}'::jsonb ->> status) IS NULL", false],
  ["ended < now()", true],
  ["id > 0 AND current_date > '2020-01-01'", true],
  ["ended < clock_timestamp()", true],
  ["ended < 'now'", true],
  ["ended < timestamptz 'Yesterday 10:00'", true],
  ["id > (SELECT 1)", true],
  ["num_nulls(jobs) = 0", true],
])("rows are listed only where the filter can shift: %s", async ([where, isListed]) => {
  const db = await createDatabase(jobs(12) + pointer("jobs", "retry_of", "jobs", "SET NULL", "NULL"));
  expect((await startRun(engineFor(db, { where }), "old")).lists.size).toBe(Number(isListed));
});

test("a row must match both when the run begins and in its batch", async () => {
  const db = await createDatabase(`${jobs(100)} CREATE TABLE holds AS SELECT 11 AS job_id`);
  const afterSlice = async () => void (await db.query("UPDATE holds SET job_id = 12"));
  await expire(db, { where: "id NOT IN (TABLE holds)" }, {}, { afterSlice });
  expect(await db.query("SELECT id FROM jobs WHERE id >= 10 ORDER BY id")).toEqual([{ id: 11 }, { id: 12 }]);
});

test("a filter on the clock takes no row whose time comes during the run", async () => {
  const db = await createDatabase(`${jobs(100)} ALTER TABLE jobs ADD due timestamptz DEFAULT '2020-01-01'`);
  await db.query("UPDATE jobs SET due = 'infinity' WHERE id = 10");
  const afterSlice = async () => void (await db.query("UPDATE jobs SET due = now() WHERE id = 10"));
  expect((await expire(db, { where: "due < now()" }, {}, { afterSlice })).deletedByTable).toEqual({
    "public.jobs": 90,
  });
});

test("a protector that has only come to match does not go with the row that it protects", async () => {
  const schema = jobs() + pointer("jobs", "retry_of", "jobs", "NO ACTION", "CASE WHEN id = 59 THEN 10 END");
  const result = await expectRunLike(await createDatabase(schema), "DELETE FROM jobs WHERE id = 60", {
    where: `id = 10 OR ${IS_LAST}`,
  });
  expect(result.skippedByKey).toEqual({ "public.jobs.retry_of": 1 });
});

test.for([
  ["newest pointing at oldest", "CASE WHEN id >= 10 THEN nullif(id + 1, 91) END"],
  ["oldest pointing at newest", "CASE WHEN id > 10 THEN id - 1 END"],
  ["in pairs from far apart", "CASE WHEN id >= 10 THEN 100 - id END"],
])("listed rows that protect each other all go, %s", async ([, value]) => {
  const db = await createDatabase(jobs(90) + pointer("jobs", "retry_of", "jobs", "NO ACTION", value as string));
  expect((await expectRunLike(db, DELETE_EXPIRED, { where: "ended < now()" })).skippedByKey).toEqual({});
});

test("a list of keys outlives a rewrite of its table, and one of addresses fails without taking another row", async () => {
  const run = async (schema: string) => {
    const db = await createDatabase(schema);
    const changes = ["VACUUM FULL jobs"];
    const afterSlice = async () => void (await db.query(changes.pop() ?? "SELECT"));
    const outcome = await expire(db, { where: IS_LAST }, {}, { afterSlice }).catch((error) => error);
    expect(await db.count("jobs", "id % 4 > 0")).toBe(60);
    return outcome;
  };
  expect(await run(GAPS)).toMatchObject({ deletedByTable: { "public.jobs": 28 } });
  expect(await run(GAPS + KEYLESS)).toMatchObject({ kind: "failed", code: "table_changed" });
});

test("a listed row whose key allows NULL goes although an earlier batch has updated it", async () => {
  const db = await createDatabase(`
    CREATE TABLE jobs (id int UNIQUE, previous int REFERENCES jobs (id) ON DELETE SET NULL);
    INSERT INTO jobs SELECT n, nullif(n - 1, 0) FROM generate_series(1, 30) n; INSERT INTO jobs VALUES (NULL, NULL)`);
  const policy = { column: undefined, olderThan: "any", where: "id IS DISTINCT FROM 30" };
  await expire(db, policy, { batchSize: 5 });
  expect(await db.query("SELECT id FROM jobs")).toEqual([{ id: 30 }]);
});

test("a listing that is out of room keeps the oldest rows, and says that it was cut", async () => {
  const engine = engineFor(await createDatabase(jobs(5_000)));
  const [{ expiry }] = await resolveExpiries(engine, "old");
  const listing = { source: expiry.source, where: raw("true"), order: raw("ended"), firstRows: 100, mostBytes: 10 };
  const { lists, isCut } = await engine.db.read((tx) => listRows(tx, listing));
  expect(isCut).toBe(true);
  expect(lists.map(keysOf).join().match(/\d+/g)).toEqual(Array.from({ length: 2_000 }, (_, i) => String(5_000 - i)));
});

test("a run fails if a trigger puts back the rows that it deletes", async () => {
  const putBack = "IF OLD.id > 57 THEN INSERT INTO jobs SELECT OLD.*; END IF; RETURN NULL";
  const db = await createDatabase(jobs() + trigger("put_back", "AFTER DELETE ON jobs", putBack));
  const error = await errorOf(expire(db, {}, { allowTriggers: ["jobs.put_back"] }));
  expect(error).toMatchObject({
    kind: "failed",
    code: "rows_left",
    message: expect.stringContaining("3 expired rows"),
  });
});
