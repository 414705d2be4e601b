import { expect, test } from "vitest";
import { parseConfig } from "../../src/config/schema.ts";
import { enqueueBulk } from "../../src/index.ts";
import { cancelDrain, pauseDrain, resumeDrain, retryDrain } from "../../src/store/pauses.ts";
import { pruneRecords } from "../../src/worker/prune.ts";
import { createQueue, eventually, PROJECTS, type Queue, SLOW, WHOLE_PROJECT } from "./queue.ts";

const TAGS = `
  CREATE TABLE tags (name text PRIMARY KEY, id int UNIQUE);
  CREATE TABLE pins (name text PRIMARY KEY REFERENCES tags);
  CREATE TABLE uses (tag_id int);
  CREATE INDEX ON uses (tag_id);
  INSERT INTO tags SELECT 't' || n, n FROM generate_series(1, 60) n;
  INSERT INTO uses SELECT id FROM tags;`;
const NAMES = Array.from({ length: 60 }, (_, i) => `t${i + 1}`);

const request = async ({ db }: Queue, table: string, keys: Parameters<typeof enqueueBulk>[1]["keys"], delay?: string) =>
  BigInt((await enqueueBulk(db.pool, { table, keys, delay })).id);

test("a job takes only rows that were there, calls its hooks, and is pruned with its keys", async () => {
  const queue = await createQueue();
  const id = await request(queue, "projects", [1, "01", 2n, 4]);
  await queue.db.query("INSERT INTO projects VALUES (4)");
  const [seen, finished] = [new Set(), [] as unknown[]];
  await queue.worker({
    hooks: { comments: { afterDelete: (rows) => rows.forEach((row) => void seen.add(row.id)) } },
    onFinished: (drain) => finished.push(drain),
  });
  const deletedByTable = { "public.projects": 2, "public.issues": 200, "public.comments": 600 };
  expect(await queue.finished(id)).toMatchObject({
    status: "completed",
    matchedRows: 2,
    missingKeys: 1,
    deletedByTable,
  });
  expect(await queue.db.query("SELECT id FROM projects ORDER BY 1")).toEqual([{ id: 3 }, { id: 4 }]);
  expect(seen.size).toBe(600);
  await eventually(async () => finished.length > 0 && (await queue.db.count("pgdrain.deliveries")) === 0);
  expect(finished).toMatchObject([{ id: String(id), key: {}, deletedByTable }]);

  await queue.db.query("UPDATE pgdrain.drains SET finished_at = '2020-01-01Z'");
  await pruneRecords(queue.db.pool, parseConfig({}));
  expect(await queue.db.count("pgdrain.drain_keys")).toBe(0);
});

test("retry takes the rows that were skipped, and no new row that has the key of one that went", async () => {
  const queue = await createQueue(`${TAGS} INSERT INTO pins VALUES ('t7')`);
  const id = await request(queue, "tags", NAMES);
  await queue.worker({ parents: { tags: {} }, batchSize: 10 });
  expect(await queue.finished(id)).toMatchObject({
    status: "failed",
    partial: false,
    skippedByKey: { "public.pins.name": 1 },
    error: { code: "rows_skipped" },
  });
  await queue.db.query("DELETE FROM pins; INSERT INTO tags VALUES ('t6'), ('t60')");
  await retryDrain(queue.store, id);
  const drain = await queue.finished(id);
  expect([drain.status, drain.skippedByKey, drain.deletedByTable]).toEqual(["completed", {}, { "public.tags": 60 }]);
  expect(await queue.db.query("SELECT name FROM tags ORDER BY 1")).toEqual([{ name: "t6" }, { name: "t60" }]);
});

test("rows that are linked to a parent as it goes are swept afterwards", async () => {
  const queue = await createQueue(`${TAGS}
    INSERT INTO uses SELECT 30 FROM generate_series(1, 50);
    CREATE FUNCTION late() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO uses VALUES (OLD.id); RETURN NULL; END';
    CREATE CONSTRAINT TRIGGER late AFTER DELETE ON tags INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION late()`);
  const id = await request(queue, "tags", NAMES.slice(1));
  await queue.worker({
    parents: { tags: {} },
    batchSize: 20,
    allowTriggers: ["tags.late"],
    links: [{ from: "uses.tag_id", to: "tags.id" }],
  });
  expect(await queue.finished(id)).toMatchObject({
    status: "completed",
    deletedByTable: { "public.tags": 59, "public.uses": 168 },
  });
  expect(await queue.db.query("SELECT tag_id FROM uses")).toEqual([{ tag_id: 1 }]);
});

test("a delay holds a job back, and needs a guard on a key that can be used again", async () => {
  const queue = await createQueue(PROJECTS + TAGS);
  const [byId, byName] = [await request(queue, "projects", [1]), await request(queue, "tags", NAMES, "1 hour")];
  await queue.worker({ parents: { tags: {}, projects: { delay: "1 hour" } } });
  expect(await queue.finished(byName)).toMatchObject({ status: "refused", error: { code: "needs_guard" } });
  expect(await queue.drainWhen(byId, ({ dueAt }) => dueAt)).toMatchObject({
    status: "queued",
    waiting: { reason: "delay" },
  });
});

test("a job lets another request pass, names the row that a cancel leaves half done, and counts exactly to its end", async () => {
  const queue = await createQueue(PROJECTS + TAGS);
  const id = await request(queue, "projects", [1]);
  const slow = await queue.worker({
    ...SLOW,
    parents: { projects: {}, tags: {} },
    concurrency: 1,
    budget: { time: "300 ms" },
  });
  await queue.underWay(id);
  expect(await queue.finished(await request(queue, "tags", ["t1"]))).toMatchObject({ status: "completed" });
  await pauseDrain(queue.store, id);
  await resumeDrain(queue.store, id);
  await cancelDrain(queue.store, id, true);
  expect(await queue.show(id)).toMatchObject({ status: "cancelled", partialRows: ["public.projects 1"] });
  await slow.stop();
  await retryDrain(queue.store, id);
  await queue.worker();
  expect(await queue.finished(id)).toMatchObject(WHOLE_PROJECT);
});

test("composite keys find their rows in every partition, past the size of one stored part", async () => {
  const queue = await createQueue(`
    CREATE TABLE days (at timestamptz, id int, PRIMARY KEY (id, at)) PARTITION BY HASH (id);
    CREATE TABLE days_0 PARTITION OF days FOR VALUES WITH (MODULUS 2, REMAINDER 0);
    CREATE TABLE days_1 PARTITION OF days FOR VALUES WITH (MODULUS 2, REMAINDER 1);
    INSERT INTO days SELECT '2020-01-01 00:00:00.000001Z', generate_series(0, 6000)`);
  const keys = Array.from({ length: 6_000 }, (_, id) => ({ id, at: "2020-01-01 02:00:00.000001+02" }));
  const id = await request(queue, "days", keys);
  await queue.worker({ parents: { days: {} }, batchSize: 700 });
  expect(await queue.finished(id)).toMatchObject({ status: "completed", deletedByTable: { "public.days": 6_000 } });
  expect(await queue.db.query("SELECT id FROM days")).toEqual([{ id: 6_000 }]);
});

test.for([
  ["float8", "extra_float_digits = 0", "0.1::float8 + 0.2", "0.3"],
  ["interval", "intervalstyle = sql_standard", "'-1 day -1 hour'", "'-1 day +1 hour'"],
  ["date", "datestyle = 'SQL, DMY'", "'2020-01-02'", "'2020-02-01'"],
])("a %s key names the same row whatever the caller's %s", async ([type, setting, chosen, other]) => {
  const queue = await createQueue(
    `CREATE TABLE points (at ${type} PRIMARY KEY); INSERT INTO points VALUES (${chosen}), (${other})`,
  );
  const client = await queue.db.connect();
  await client.query(`SET ${setting}`);
  const { rows } = await client.query(`SELECT pgdrain.enqueue_bulk('points', ARRAY[(${chosen})::${type}]) AS id`);
  await queue.worker({ parents: { points: {} } });
  expect(await queue.finished(BigInt(rows[0].id))).toMatchObject({ deletedByTable: { "public.points": 1 } });
  expect(await queue.db.count("points", `at = ${other}`)).toBe(1);
});

test("a bad request, or one from a role that could not delete the rows, leaves no record", async () => {
  const queue = await createQueue();
  for (const keys of [[1, "x"], [1, { name: 1 }], [{ id: 1, more: 2 }], [1.5], ["1".repeat(9_000)]])
    await expect(request(queue, "projects", keys)).rejects.toMatchObject({ code: "invalid_key" });
  await expect(request(queue, "projects", Array(5_000_001))).rejects.toMatchObject({ code: "too_many_keys" });
  await expect(queue.db.query("SELECT pgdrain.enqueue_bulk('projects', ARRAY[1, NULL])")).rejects.toThrow(
    "Key 2 does not fit",
  );

  const { name } = await queue.db.createRole();
  const client = await queue.db.connect();
  const asRole = async (grant: string) => {
    await client.query(`RESET ROLE; GRANT ${grant} TO ${name}; SET ROLE ${name}`);
    return enqueueBulk(client, { table: "projects", keys: [1] });
  };
  for (const grant of [
    "USAGE ON SCHEMA pgdrain",
    "EXECUTE ON FUNCTION pgdrain.enqueue(text, jsonb, text, interval)",
    "SELECT (id) ON projects",
  ])
    await expect(asRole(grant)).rejects.toMatchObject({ code: "missing_grant" });
  expect(await queue.db.count("pgdrain.drains")).toBe(0);
  expect(await queue.show(BigInt((await asRole("DELETE ON projects")).id))).toMatchObject({ matchedRows: 1 });
});
