import { expect, test } from "vitest";
import { policyQuestion } from "../../src/cli/retention/question.ts";
import { parseConfig } from "../../src/config/schema.ts";
import { restore } from "../../src/index.ts";
import { checkPolicy } from "../../src/retention/check.ts";
import { dryRun } from "../../src/retention/dry-run.ts";
import { runCommand } from "../support/command.ts";
import { createDatabase, createMigratedDatabase, type TestDatabase, until } from "../support/database.ts";
import { below, errorOf, expectLikeSql, expectRefusal, trigger } from "../support/twin.ts";
import { engineFor, expire, jobs, only, type Policy } from "./support.ts";

const JOBS = `${jobs()}
  ALTER TABLE jobs ADD ip text, ADD lat numeric(9, 2), ADD data json, ADD code varchar(5) DEFAULT 'none', ADD blanked timestamptz;
  UPDATE jobs SET ip = '192.0.2.' || id, lat = id + 0.25, data = '{"a": 1}', code = id;`;
const versions = (db: TestDatabase) => db.query("SELECT id, xmin::text FROM jobs ORDER BY id");

test.for<[policy: Policy, sql: string]>([
  [{ set: { ip: "NULL" } }, "ip = NULL WHERE id >= 10"],
  [
    { set: { lat: "round(lat)", data: "'{}'", code: "DEFAULT" } },
    "lat = id, data = '{}', code = 'none' WHERE id >= 10",
  ],
  [{ set: { lat: "1.005" } }, "lat = 1.01 WHERE id >= 10"],
  [{ set: { ip: "md5(ip)" }, where: "ip LIKE '%.%'" }, "ip = md5(ip) WHERE id >= 10"],
  [{ set: { ip: "(100 / (id - 5))::text -- fails for a young row" } }, "ip = 100 / (id - 5) WHERE id >= 10"],
  [only({ set: { ip: "NULL" }, olderThan: "any", where: "id % 2 = 0" }), "ip = NULL WHERE id % 2 = 0"],
  [only({ set: { ip: "NULL" }, expiresAt: "ended + interval '10 days'" }), "ip = NULL WHERE id >= 10"],
  [{ set: { ip: "NULL" }, olderThan: undefined, keepNewest: { rows: 9, per: [] } }, "ip = NULL WHERE id >= 10"],
])("set updates as plain SQL does, once: %j", async ([policy, sql]) => {
  const db = await createDatabase(JOBS + below("jobs", "steps", 2) + below("jobs", "invoices", 1, "RESTRICT"));
  const foreseen = await dryRun(engineFor(db, policy), "old");
  const result = await expectLikeSql(db, `UPDATE jobs SET ${sql}`, () => expire(db, policy));
  expect(result).toMatchObject({ overdueSeconds: 0, updatedByTable: foreseen.updatedByTable });
  expect([result.deletedByTable, foreseen.deletedByTable]).toEqual([{}, {}]);

  const before = await versions(db);
  expect((await expire(db, policy)).updatedByTable).toEqual({});
  expect(await versions(db)).toEqual(before);
});

test("a row that is so already is neither written nor counted", async () => {
  const db = await createDatabase(`${JOBS} UPDATE jobs SET ip = NULL WHERE id > 20`);
  const policy = { set: { ip: "NULL", blanked: "CASE WHEN ip IS NOT NULL THEN now() END" }, where: "blanked IS NULL" };
  expect((await expire(db, { ...policy, maxRows: 11 })).updatedByTable).toEqual({ "public.jobs": 11 });
  expect((await expire(db, { set: { blanked: "coalesce(blanked, now())" } })).updatedByTable).toEqual({
    "public.jobs": 40,
  });
});

test.for<Policy>([
  { set: { ip: "md5(ip)" } },
  { set: { ip: "md5(ip)" }, where: "ip IS NOT NULL" },
  { set: { ip: "CASE WHEN id = 10 THEN ip || 'x' END" } },
  { set: { ip: "gen_random_uuid()" } },
  { set: { ip: "NULL", blanked: "now()" } },
  { set: { blanked: "current_date" } },
  { set: { ip: "localtime(0)::text" } },
])("a set that would change a row again is refused: %j", async (policy) => {
  const db = await createDatabase(JOBS);
  expect((await expectRefusal(db, () => expire(db, policy))).code).toBe("set_repeats");
  expect(await checkPolicy(engineFor(db, policy), "old")).toMatchObject([{ code: "set_repeats" }]);
});

test("a row that the policy's own UPDATE trigger makes match keeps its value, as after a plain UPDATE", async () => {
  const marksNext = "UPDATE jobs SET status = 'closed' WHERE id = OLD.id - 1; RETURN NULL";
  const db = await createDatabase(`${JOBS} UPDATE jobs SET status = 'closed' WHERE id = 60;
    ${trigger("close_next", "AFTER UPDATE OF ip ON jobs", marksNext)}`);
  await expire(db, { set: { ip: "NULL" }, where: "status = 'closed'" }, { allowTriggers: ["*"] });
  expect(await db.query("SELECT id FROM jobs WHERE ip IS NULL")).toEqual([{ id: 60 }]);
});

// Job 10 has the last turn.
const LAST = (value: string, otherwise = "'x' || id") => ({
  ip: `CASE id WHEN 10 THEN ${value} ELSE ${otherwise} END`,
});

test.for<[schema: string, set: Policy["set"], cause: string]>([
  ["ALTER TABLE jobs ALTER ip SET NOT NULL", LAST("NULL"), "NOT NULL"],
  ["ALTER TABLE jobs ADD CONSTRAINT rule CHECK (ip IS NOT NULL OR id > 10)", { ip: "NULL" }, "check constraint rule"],
  ["ALTER TABLE jobs ADD CONSTRAINT rule CHECK (id <> 10) NOT VALID", { ip: "NULL" }, "check constraint rule"],
  ["ALTER TABLE jobs ADD CONSTRAINT rule UNIQUE (ip)", LAST("'x60'"), "unique index rule"],
  ["CREATE UNIQUE INDEX rule ON jobs (lower(ip)) WHERE id <> 20", LAST("'192.0.2.1'"), "unique index rule"],
  ["ALTER TABLE jobs ADD size int GENERATED ALWAYS AS (length(ip)) STORED CHECK (size > 0)", LAST("''"), "size_check"],
  ["CREATE DOMAIN address AS text CHECK (VALUE <> ''); ALTER TABLE jobs ALTER ip TYPE address", LAST("''"), "address"],
  [
    "CREATE TABLE hosts AS SELECT ip FROM jobs; ALTER TABLE hosts ADD UNIQUE (ip); ALTER TABLE jobs ADD CONSTRAINT rule FOREIGN KEY (ip) REFERENCES hosts (ip)",
    LAST("'x'", "NULL"),
    "foreign key rule",
  ],
  [
    "CREATE TABLE more (CONSTRAINT rule CHECK (ip IS NOT NULL)) INHERITS (jobs); INSERT INTO more SELECT * FROM jobs WHERE id = 10",
    { ip: "NULL" },
    "check constraint rule",
  ],
  ["", { code: "'x' || 1000000 / (id - 9) / 100" }, "too long for column code"],
  ["", { ip: "NULL", lat: "1 / (id - 10)" }, "division by zero"],
])("what would fail on the last row refuses before the first: %s", async ([schema, set, cause]) => {
  const db = await createDatabase(JOBS + schema);
  const error = await expectRefusal(db, () => expire(db, { set }));
  expect(error).toMatchObject({ code: "set_fails", message: expect.stringContaining(cause) });
});

test("a row that a trigger rejects or protect holds is skipped, and a DELETE trigger has no say", async () => {
  const db = await createDatabase(
    JOBS +
      trigger("keep", "BEFORE UPDATE ON jobs", "IF OLD.id = 20 THEN RAISE 'no'; END IF; RETURN NEW") +
      trigger("audit", "AFTER DELETE ON jobs", "RETURN NULL"),
  );
  const result = await expire(db, { set: { ip: "NULL" } }, { protect: [{ table: "jobs", where: "id = 30" }] });
  expect(result.updatedByTable).toEqual({ "public.jobs": 49 });
  expect(Object.values(result.skippedByKey)).toEqual([1, 1]);
  expect(await db.query("SELECT id FROM jobs WHERE id >= 10 AND ip IS NOT NULL ORDER BY 1")).toEqual([
    { id: 20 },
    { id: 30 },
  ]);
});

test("maxRows counts the updated rows, in a run and in its dry run", async () => {
  const db = await createDatabase(JOBS);
  const policy = { set: { ip: "NULL" }, maxRows: 50 };
  expect((await dryRun(engineFor(db, policy), "old")).findings).toMatchObject([{ code: "too_many_rows" }]);
  expect((await expectRefusal(db, () => expire(db, policy))).code).toBe("too_many_rows");

  const beforeCommit = async () =>
    void (await db.query("UPDATE jobs SET ended = '2000-01-01' WHERE id = 1 AND ended > '2001-01-01'"));
  const error = await errorOf(expire(db, { ...policy, maxRows: 51 }, {}, { observer: { beforeCommit } }));
  expect(error.code).toBe("too_many_rows");
  expect(await db.count("jobs", "ip IS NULL")).toBeLessThanOrEqual(51);
});

test("the table is vacuumed, so that the old values go", async () => {
  const db = await createDatabase(JOBS);
  await expire(db, { set: { ip: "NULL" }, vacuum: true });
  await until(async () => (await db.count("pg_stat_user_tables", "relname = 'jobs' AND vacuum_count > 0")) === 1);
});

test.for<[Policy, string]>([
  [{ set: {} }, "set"],
  [{ set: { nope: "NULL" } }, "nope"],
  [{ set: { lat: "'north'" } }, "set.lat"],
  [{ set: { id: "0" } }, "jobs.id"],
  [{ set: { ip: "NULL), status = ('x'" } }, "set.ip"],
  [{ set: { ip: "NULL" }, dropPartitions: true }, "Does not go with set"],
  [{ set: { ip: "NULL" }, orphans: [{ from: "jobs.lat", to: "jobs.id", column: "ended" }] }, "Does not go with set"],
])("a wrong set is a configuration error: %j", async ([policy, text]) => {
  const db = await createDatabase(JOBS);
  expect((await expectRefusal(db, () => expire(db, policy), "usage")).message).toContain(text);
});

test("the question names the values, and that nothing is deleted", () => {
  const policy = { table: "jobs", column: "ended", olderThan: "10 days", set: { ip: "NULL" } };
  const { old } = parseConfig({ retention: { old: policy } }).retention;
  expect(policyQuestion(old)).toBe(
    "Set ip = NULL in the rows of jobs older than 10 days, for good? No row is deleted.",
  );
});

test("a row whose old value a trigger puts back is skipped, and not counted", async () => {
  const keep = trigger("keep", "BEFORE UPDATE ON jobs", "IF OLD.id = 20 THEN NEW.ip = OLD.ip; END IF; RETURN NEW");
  const result = await expire(await createDatabase(JOBS + keep), { set: { ip: "NULL" } });
  expect([result.updatedByTable, Object.values(result.skippedByKey)]).toEqual([{ "public.jobs": 50 }, [1]]);
});

test("a restore is refused while the policy would blank its rows again", async () => {
  const db = await createMigratedDatabase(JOBS);
  const old = { table: "jobs", column: "ended", olderThan: "10 days", set: { ip: "NULL" }, archive: "1 day" };
  await runCommand(["retention", "run", "old", "--yes"], { url: db.url, config: { retention: { old } } });
  const error = await errorOf(restore(db.pool, { run: 1 }, { retention: { old } }));
  expect(error.message).toContain("would blank restored rows again");
});
