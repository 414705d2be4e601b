import { expect, test } from "vitest";
import { checkPolicy } from "../../src/retention/check.ts";
import { dryRun } from "../../src/retention/dry-run.ts";
import { createDatabase } from "../support/database.ts";
import { expectRefusal } from "../support/twin.ts";
import { engineFor, expire, jobs, type Policy } from "./support.ts";

const SECONDS = "extract(epoch FROM at)";

test("every type, unit and zone puts the cutoff at the same instant", async () => {
  const columns: [type: string, value: string, policy?: Policy][] = [
    ["timestamptz", "at"],
    ["timestamptz(0)", "at"],
    ["instant", "at"],
    ["timestamp", "at AT TIME ZONE 'UTC'", { columnZone: "UTC" }],
    ["timestamp(3)", "at AT TIME ZONE 'Asia/Tokyo'", { columnZone: "Asia/Tokyo" }],
    ["timestamp", "at AT TIME ZONE 'America/Lima'", { columnZone: "America/Lima" }],
    ["int", SECONDS, { columnUnit: "seconds" }],
    ["float8", SECONDS, { columnUnit: "seconds" }],
    ["numeric(20, 3)", SECONDS, { columnUnit: "seconds" }],
    ["bigint", `1000 * ${SECONDS}`, { columnUnit: "milliseconds" }],
  ];
  // Rows lie an hour apart around the cutoff, so a wrong zone shows.
  const tables = columns.map(
    ([type, value], i) => `
      CREATE TABLE t${i} AS SELECT n, (${value})::${type} AS "Ended at"
      FROM generate_series(-15, 29) n, LATERAL (SELECT now() - (240.5 + n) * interval '1 hour' AS at) times;
      CREATE INDEX ON t${i} ("Ended at");`,
  );
  const db = await createDatabase(`CREATE DOMAIN instant AS timestamptz; ${tables.join("")}`);
  await db.query(
    `ALTER DATABASE ${db.name} SET timezone = 'Asia/Kolkata'; ALTER DATABASE ${db.name} SET datestyle = 'SQL, DMY'`,
  );
  (await db.pool.connect()).release(true);
  for (const [i, [type, , policy]] of columns.entries()) {
    const result = await expire(db, { table: `t${i}`, column: '"Ended at"', ...policy });
    expect.soft(result.deletedByTable, type).toEqual({ [`public.t${i}`]: 30 });
    expect.soft(await db.count(`t${i}`, "n < 0"), type).toBe(15);
  }
});

test("a date expires once the whole of that day has, in its zone", async () => {
  const db = await createDatabase(`CREATE TABLE days AS SELECT current_date - n AS day FROM generate_series(0, 20) n`);
  const { cutoff } = await expire(db, { table: "days", column: "day", columnZone: "Pacific/Kiritimati" });
  const [oldest] = await db.query(
    "SELECT min(day) = ($1::timestamptz AT TIME ZONE 'Pacific/Kiritimati')::date AS is_cutoff_day FROM days",
    [cutoff],
  );
  expect(oldest).toEqual({ is_cutoff_day: true });
});

test("a bad setting is named, and nothing goes", async () => {
  const db = await createDatabase(`${jobs()}
    ALTER TABLE jobs ADD local timestamp, ADD seconds bigint, ADD millis bigint;
    UPDATE jobs SET local = ended, seconds = extract(epoch FROM ended), millis = 1000 * extract(epoch FROM ended);
    CREATE TABLE invoices (job_id int REFERENCES jobs)`);
  const cases: [Policy, RegExp, kind?: string][] = [
    [{ table: "job" }, /Did you mean .*jobs/],
    [{ column: "endet" }, /Did you mean ended/],
    [{ column: "status" }, /of type text/],
    [{ column: "local" }, /columnZone/],
    [{ column: "local", columnZone: "Mars/Olympus" }, /time zone/],
    [{ column: "local", columnZone: "BST" }, /no abbreviation/],
    [{ column: "seconds" }, /columnUnit/],
    [{ columnUnit: "seconds" }, /Remove columnUnit/],
    [{ olderThan: "0 days" }, /olderThan/],
    [{ olderThan: "7" }, /unit/],
    [{ where: "state = 'done'" }, /state/],
    [{ where: "false) OR (true" }, /one SQL condition/],
    [{ schedule: "daily" }, /cron/],
    [{ childrenFirst: true }, /invoices.job_id/],
    [{ orphans: [{ from: "invoices.job_id", to: "jobs.id", column: "created" }] }, /orphans\[0\].*created/],
    [{ column: "seconds", columnUnit: "milliseconds" }, /before 1990/, "refused"],
    [{ column: "millis", columnUnit: "seconds" }, /after 2300/, "refused"],
  ];
  for (const [policy, message, kind = "usage"] of cases)
    expect.soft((await expectRefusal(db, () => expire(db, policy), kind)).message).toMatch(message);
});

test.for(["5000 years", "9999999 days"])("an age that reaches back before the year 1 is refused (%s)", async (age) => {
  const db = await createDatabase(jobs());
  expect((await expectRefusal(db, () => expire(db, { olderThan: age }), "usage")).message).toContain("olderThan");
});

test("a time before 1971 is no time, in every type", async () => {
  const old = "timestamptz '2020-01-01 00:00Z'";
  const times = ["'-infinity'", "'0001-01-01'", "'epoch'", "'1970-12-30'"];
  const columns: [type: string, expired: string, unset: string[], policy?: Policy][] = [
    ["timestamptz", old, times],
    ["timestamp", old, times, { columnZone: "America/Lima" }],
    ["date", old, times, { columnZone: "Asia/Tokyo" }],
    ["int", "1577836800", ["0", "-1", "1", "31535999"], { columnUnit: "seconds" }],
    ["float8", "1577836800", ["0", "'-infinity'", "1", "-62135596800"], { columnUnit: "seconds" }],
    ["bigint", "1577836800000", ["0", "-1", "1", "-62135596800000"], { columnUnit: "milliseconds" }],
  ];
  const tables = columns.map(
    ([type, expired, unset], i) => `
      CREATE TABLE t${i} (at ${type}); CREATE INDEX ON t${i} (at);
      INSERT INTO t${i} VALUES (${expired}), (NULL), (${unset.join("), (")}); ANALYZE t${i};`,
  );
  const db = await createDatabase(tables.join(""));
  for (const [i, [type, , , settings]] of columns.entries()) {
    const policy = { table: `t${i}`, column: "at", ...settings };
    const deletedByTable = { [`public.t${i}`]: 1 };
    const foreseen = await dryRun(engineFor(db, policy), "old");
    expect.soft(foreseen, type).toMatchObject({ deletedByTable, rowsWithoutTime: 5 });
    expect.soft(foreseen.overdueSeconds, type).toBeLessThan((Date.now() - Date.UTC(2020, 0)) / 1000);
    // With two connections, the statistics cut the table into ranges.
    expect
      .soft(await expire(db, policy, { connections: 2 }), type)
      .toMatchObject({ deletedByTable, overdueSeconds: 0 });
  }
});

test("outliers neither refuse the right unit nor hide a wrong one", async () => {
  const [SECOND, NEVER] = [1_600_000_000, 253_402_300_799];
  const run = (first: number, rows: number) => `SELECT ${first} + n FROM generate_series(1, ${rows}) n`;
  const same = (value: number | string, rows = 1) => `SELECT ${value} FROM generate_series(1, ${rows})`;
  const cases: [name: string, parts: string[], accepted: string[]][] = [
    ["one row in 9999", [run(SECOND, 50), same(NEVER)], ["seconds"]],
    ["most rows in 9999", [run(SECOND, 50), same(NEVER, 11_000)], ["seconds"]],
    ["most rows 0", [run(SECOND, 2), same(0, 500), same(1, 500)], ["seconds"]],
    ["a few rows in milliseconds", [run(SECOND, 50), run(1000 * SECOND, 5)], ["seconds"]],
    ["a few rows in seconds", [run(1000 * SECOND, 50), run(SECOND, 5), same(1000 * NEVER)], ["milliseconds"]],
    ["a single row", [same(SECOND)], ["seconds"]],
    ["microseconds", [run(1e6 * SECOND, 50), same(SECOND)], []],
    ["days", [run(19_000, 50)], []],
    ["only markers", [same(0, 9), same(1, 9), same("9223372036854775807", 9)], ["seconds", "milliseconds"]],
  ];
  const db = await createDatabase(
    cases.map(([, parts], i) => `CREATE TABLE t${i} (at) AS ${parts.join(" UNION ALL ")};`).join(""),
  );
  for (const [i, [name, , accepted]] of cases.entries()) {
    for (const columnUnit of ["seconds", "milliseconds"]) {
      const findings = await checkPolicy(engineFor(db, { table: `t${i}`, column: "at", columnUnit }), "old");
      const isRefused = findings.some(({ code }) => code === "implausible_unit");
      expect.soft(isRefused, `${name}, as ${columnUnit}`).toBe(!accepted.includes(columnUnit));
    }
  }
});
