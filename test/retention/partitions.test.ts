import * as fc from "fast-check";
import { expect, test } from "vitest";
import type { Config } from "../../src/index.ts";
import { checkPolicy } from "../../src/retention/check.ts";
import { dryRun } from "../../src/retention/dry-run.ts";
import { stopClock } from "../support/clock.ts";
import { createDatabase, type TestDatabase, until } from "../support/database.ts";
import { openRelay } from "../support/relay.ts";
import { duringBatch, errorOf, expectRefusal, trigger } from "../support/twin.ts";
import { engineFor, expectRunLike, expire, type Policy, partitions, uuidAt } from "./support.ts";

const same = (time: string) => time;
/** Twelve days expire jobs 12 to 24: some of partition 2, and all of 3 and 4. */
const jobs = (type = "timestamptz", as = same) => `
  CREATE TABLE jobs (id int, ended ${type}, UNIQUE (ended, id)) PARTITION BY RANGE (ended);
  ${partitions("jobs", 5, as)}
  INSERT INTO jobs SELECT n, ${as("now() - (n + 0.5) * interval '24 hours'")} FROM generate_series(0, 24) n;`;
const DROP: Policy = { olderThan: "12 days", dropPartitions: true };
const EXPIRED = "DELETE FROM jobs WHERE id >= 12";
const DEFAULT = "CREATE TABLE jobs_rest PARTITION OF jobs DEFAULT;";
const nanos = (time: string) => `(extract(epoch FROM ${time}) * 1e9)::bigint`;
const uuid = (time: string) => uuidAt(time).replace("random()", "0");

async function tables(db: TestDatabase) {
  const rows = await db.query("SELECT substr(relname, 6) AS n FROM pg_class WHERE relname ~ '^jobs_\\d$' ORDER BY 1");
  return rows.map(({ n }) => n).join("");
}
const codes = ({ findings }) => findings.map(({ code }) => code);

test.for<[string, string, Policy?]>([
  ["timestamptz", jobs()],
  ["beside a default partition", jobs() + DEFAULT],
  ["timestamp", jobs("timestamp", (time) => `(${time}) AT TIME ZONE 'Asia/Tokyo'`), { columnZone: "Asia/Tokyo" }],
  ["nanoseconds", jobs("bigint", nanos), { columnUnit: "nanoseconds" }],
  ["UUIDv7", jobs("uuid", uuid)],
  [
    "expiresAt",
    jobs("timestamptz", (time) => `${time} + interval '288 hours'`),
    { column: undefined, olderThan: undefined, expiresAt: "ended" },
  ],
  [
    "with partitions of its own, from MINVALUE",
    `${jobs()} CREATE TABLE jobs_5 PARTITION OF jobs FOR VALUES FROM (MINVALUE) TO ('2020-01-01') PARTITION BY HASH (id);
     CREATE TABLE jobs_6 PARTITION OF jobs_5 FOR VALUES WITH (MODULUS 1, REMAINDER 0); INSERT INTO jobs VALUES (99, '2019-01-01')`,
  ],
])("expired partitions are dropped and counted: %s", async ([, schema, policy]) => {
  stopClock();
  const db = await createDatabase(schema);
  const { partitionsToDrop } = await dryRun(engineFor(db, { ...DROP, ...policy }), "old");
  expect(partitionsToDrop.slice(-2)).toEqual(["public.jobs_4", "public.jobs_3"]);
  expect((await expectRunLike(db, EXPIRED, { ...DROP, ...policy })).findings).toEqual([]);
  expect(await tables(db)).toBe("012");
});

test("at any age, it leaves the rows that the plain SQL leaves", async () => {
  const cases = fc.tuple(fc.integer({ min: 1, max: 27 }), fc.boolean(), fc.subarray([3, 8, 13, 18, 23]));
  const property = fc.asyncProperty(cases, async ([days, hasDefault, timeless]) => {
    const others = timeless.map((n) => `INSERT INTO jobs VALUES (-1, ${uuidAt(`now() - interval '${n} days'`, 4)});`);
    const db = await createDatabase(jobs("uuid", uuid) + others.join("") + (hasDefault ? DEFAULT : ""));
    await expectRunLike(
      db,
      `DELETE FROM jobs WHERE id >= ${days}`,
      { ...DROP, olderThan: `${days} days` },
      { batchSize: 30 },
    );
    expect(await tables(db)).toBe([0, 1, 2, 3, 4].filter((n) => 5 * n < days || timeless.includes(5 * n + 3)).join(""));
  });
  await fc.assert(property, { numRuns: 5, endOnFailure: true });
});

const STEPS = "CREATE TABLE steps AS SELECT * FROM jobs; CREATE INDEX ON steps (ended, id);";
test.for<[string, string, Policy?, Config?]>([
  ["has a where", "", { where: "id >= 0" }],
  ["has keepNewest", "", { keepNewest: { rows: 1, per: [] } }],
  [
    "points at its rows",
    `${STEPS} ALTER TABLE steps ADD FOREIGN KEY (ended, id) REFERENCES jobs (ended, id) ON DELETE CASCADE`,
  ],
  [
    "points at its rows",
    "CREATE TABLE steps (id int, ended timestamptz)",
    {},
    { links: [{ from: ["steps.ended", "steps.id"], to: ["jobs.ended", "jobs.id"] }] },
  ],
  ["a hook", "", {}, { hooks: { jobs: { beforeDelete: () => {} } } }],
  [
    "trigger audit",
    trigger("audit", "AFTER DELETE ON jobs", "RETURN NULL", "STATEMENT"),
    {},
    { allowTriggers: ["jobs.audit"] },
  ],
  [
    "publication feed",
    `${["", "_0", "_1", "_2", "_3", "_4"].map((n) => `ALTER TABLE jobs${n} REPLICA IDENTITY FULL;`).join("")}
     CREATE PUBLICATION feed FOR TABLE jobs WITH (publish_via_partition_root)`,
  ],
  ["depends on it", "CREATE VIEW old AS TABLE jobs_3 UNION TABLE jobs_4"],
  ["depend on it", "CREATE TABLE copies (three jobs_3, four jobs_4)"],
])("rows go in batches, with a warning that says: %s", async ([cause, schema, policy, config]) => {
  const db = await createDatabase(jobs() + schema);
  const { findings } = await expectRunLike(db, EXPIRED, { ...DROP, ...policy }, config);
  expect(findings.find(({ code }) => code === "partition_not_dropped")?.problem).toContain(cause);
  expect(await tables(db)).toBe("01234");
});

test("a trigger that a partition gets while another is dropped keeps it", async () => {
  const db = await createDatabase(jobs());
  const addTrigger = () => db.query(trigger("audit", "AFTER DELETE ON jobs_3", "RETURN NULL"));
  const observer = duringBatch(addTrigger, ({ deletedByTable }) => "public.jobs" in deletedByTable);
  const error = await errorOf(expire(db, DROP, {}, { observer }));
  expect(error.message).toContain("audit");
  expect([await tables(db), await db.count("jobs_3")]).toEqual(["0123", 5]);
});

test.for([
  ["CREATE PUBLICATION feed FOR TABLE jobs_3", "publication feed needs its rows"],
  ["CREATE VIEW report AS TABLE jobs_3", "depends on it"],
] as const)("so does what no change of the table shows: %s", async ([statement, obstacle]) => {
  const db = await createDatabase(`${jobs()} ALTER TABLE jobs_3 REPLICA IDENTITY FULL`);
  const observer = duringBatch(
    () => db.query(statement),
    ({ deletedByTable }) => "public.jobs" in deletedByTable,
  );
  expect((await expire(db, DROP, {}, { observer })).deletedByTable).toEqual({ "public.jobs": 13 });
  expect([await tables(db), await db.count("jobs_3")]).toEqual(["0123", 0]);
  expect(JSON.stringify(await checkPolicy(engineFor(db, DROP), "old"))).toContain(obstacle);
});

test("a role that does not own the partitions deletes their rows", async () => {
  const db = await createDatabase(jobs());
  const role = await db.createRole();
  await db.query(`GRANT SELECT, UPDATE, DELETE ON ALL TABLES IN SCHEMA public TO ${role.name}`);
  const result = await expire(role, DROP);
  expect([codes(result), result.deletedByTable]).toEqual([["partition_not_dropped"], { "public.jobs": 13 }]);
});

test("maxRows refuses before any partition goes", async () => {
  const db = await createDatabase(jobs());
  expect((await expectRefusal(db, () => expire(db, { ...DROP, maxRows: 12 }))).code).toBe("too_many_rows");
  await expectRunLike(db, EXPIRED, { ...DROP, maxRows: 13 });
});

test("doctor suggests it where it would apply", async () => {
  stopClock();
  const db = await createDatabase(jobs());
  const check = async (policy: Policy) => codes({ findings: await checkPolicy(engineFor(db, policy), "old") });
  expect(await check({})).toEqual(["could_drop_partitions"]);
  for (const policy of [DROP, { dropPartitions: false }, { where: "id > 1" }]) expect(await check(policy)).toEqual([]);
  expect((await expire(db)).findings).toEqual([]);
  expect(await tables(db)).toBe("01234");
});

test.for(["", DEFAULT])("it yields to a reader, and writers go on meanwhile (%s)", async (more) => {
  const db = await createDatabase(jobs() + more);
  const reader = await db.hold("SELECT FROM jobs");
  const onWait = async (wait) => {
    if (!wait) return;
    await db.query("SET LOCAL lock_timeout = '2s'; INSERT INTO jobs VALUES (0, now() - interval '1 hour')");
    await reader.commit().catch(() => {});
  };
  const result = await expire(db, DROP, {}, { observer: { onWait } });
  expect([result.findings, result.deletedByTable]).toEqual([[], { "public.jobs": 13 }]);
  expect(await tables(db)).toBe("012");
  expect(await db.count("jobs")).toBeGreaterThan(12);
});

test.for(["", DEFAULT])("a reader that stays leaves each partition attached, and its rows go (%s)", async (more) => {
  const db = await createDatabase(jobs() + more);
  const reader = await db.hold("SELECT FROM jobs");
  const first = await expire(db, DROP, { budget: { time: "300ms" } });
  expect([codes(first)[0], first.deletedByTable]).toEqual(["partition_not_dropped", { "public.jobs": 13 }]);
  expect(await db.count("pg_inherits", "inhrelid::regclass::text ~ '^jobs_.$' AND NOT inhdetachpending")).toBe(5);
  await reader.commit();
  expect((await expire(db, DROP)).deletedByTable).toEqual({});
  expect(await tables(db)).toBe("012");
});

test("a crash before the commit leaves the partition as it was", async () => {
  const db = await createDatabase(jobs());
  const observer = { beforeCommit: () => Promise.reject(new Error("crash")) };
  await expect(expire(db, DROP, {}, { observer })).rejects.toThrow("crash");
  expect([await tables(db), await db.count("jobs")]).toEqual(["01234", 25]);
});

test.for([
  ["test_decoding", "01234"],
  ["pgoutput", "012"],
])("a %s slot beside a publication of other tables leaves partitions %s", async ([plugin, left]) => {
  const db = await createDatabase(`${jobs()} CREATE PUBLICATION others`);
  await db.query("SELECT pg_create_logical_replication_slot($1, $2)", [db.name, plugin]);
  const result = await expire(db, DROP).finally(() => db.query("SELECT pg_drop_replication_slot($1)", [db.name]));
  expect([await tables(db), result.deletedByTable]).toEqual([left, { "public.jobs": 13 }]);
  expect(JSON.stringify(result.findings).includes(`replication slot ${db.name}`)).toBe(plugin !== "pgoutput");
});

/** Runs the policy, and sends `write` once the count of jobs_4 has its lock. */
async function expireBeside(db: TestDatabase, write: string) {
  let writing: Promise<unknown> | undefined;
  const locks = (where: string) => db.count("pg_locks", `relation = to_regclass('jobs_4') AND ${where}`);
  const relay = await openRelay(db);
  relay.before = async () => {
    if (writing || !(await locks("mode = 'ShareLock'"))) return;
    let hasEnded = false;
    writing = db.query(write).finally(() => (hasEnded = true));
    await until(async () => hasEnded || (await locks("NOT granted")));
  };
  const result = await expire(relay, DROP);
  expect(writing).toBeDefined();
  await writing;
  return result;
}
const oldRows = (rows: number) =>
  `INSERT INTO jobs SELECT -n, now() - interval '22 days' FROM generate_series(1, ${rows}) n;`;

test.for([
  ["an insert of today's row", 101_000, "INSERT INTO jobs VALUES (0, now() - interval '1 hour')", 101_013, []],
  ["a delete in a small partition", 10, "DELETE FROM jobs WHERE id < 0", 13, []],
  ["an update in a large one", 101_000, "UPDATE jobs SET id = 0 WHERE id = 1", 101_013, ["partition_rows_estimated"]],
] as const)("the count lets through %s", async ([, rows, write, deleted, warnings]) => {
  const db = await createDatabase(jobs() + oldRows(rows));
  const result = await expireBeside(db, write);
  expect([result.deletedByTable, codes(result)]).toEqual([{ "public.jobs": deleted }, warnings]);
  expect(await tables(db)).toBe("012");
});

test("a row with no time that arrives during the count keeps its partition", async () => {
  const db = await createDatabase(jobs("uuid", uuid));
  await expireBeside(db, `INSERT INTO jobs VALUES (-1, ${uuidAt("now() - interval '22 days'", 4)})`);
  expect([await tables(db), await db.count("jobs_4")]).toEqual(["0124", 1]);
});

test("a partition that somebody else has detached stays", async () => {
  const db = await createDatabase(`${jobs()} ALTER TABLE jobs DETACH PARTITION jobs_4`);
  await expire(db, DROP);
  expect([await tables(db), await db.count("jobs_4")]).toEqual(["0124", 5]);
});
