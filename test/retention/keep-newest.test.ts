import { expect, test } from "vitest";
import { stopClock } from "../support/clock.ts";
import { createDatabase } from "../support/database.ts";
import { below, duringBatch, expectRefusal } from "../support/twin.ts";
import { expectRunLike, expire, only, type Policy } from "./support.ts";

/** Job n ended n days and a half ago. */
const grouped = (type: string, owner: string, more = "") => `
  CREATE TABLE jobs (id int PRIMARY KEY, owner ${type}, kind int, ended timestamptz);
  INSERT INTO jobs SELECT n, ${owner}, nullif(n % 3, 0), now() - (n + 0.5) * interval '1 day' FROM generate_series(1, 120) n;
  ${below("jobs", "steps", 1)} ${more};`;
const keep = (rows: number, per = ["owner"], more: Policy = {}) =>
  only({ column: "ended", keepNewest: { rows, per }, ...more });
const surplus = (rows: number, per = "owner", where = "true", order = "ended") => `
  DELETE FROM jobs WHERE id IN (SELECT id FROM (
    SELECT id, rank() OVER (PARTITION BY ${per} ORDER BY ${order} DESC) FROM jobs WHERE ${where}) r WHERE rank > ${rows})`;
const OWNERS = grouped("int", "n % 4");
const NO_TIME = "UPDATE jobs SET ended = CASE WHEN id % 2 = 0 THEN 'epoch'::timestamptz END WHERE id % 5 = 0";

const CASES: [string, string, Policy, string][] = [
  ["a few large groups", OWNERS, keep(5), surplus(5)],
  ["many groups with one row too many", grouped("int", "nullif(n % 40, 0)"), keep(2), surplus(2)],
  ["the whole table", OWNERS, keep(7, []), surplus(7, "true::boolean")],
  ["groups with NULLs", grouped("int", "nullif(n % 4, 0)"), keep(2, ["kind", "owner"]), surplus(2, "owner, kind")],
  ["ties", `${OWNERS} UPDATE jobs SET ended = now() - id / 25 * interval '1 day';`, keep(8), surplus(8)],
  ["rows with no time", `${OWNERS} ${NO_TIME};`, keep(5), surplus(5, "owner", "id % 5 <> 0")],
  ["a filter", OWNERS, keep(3, ["owner"], { where: "jobs.kind = 1" }), surplus(3, "owner", "kind = 1")],
  ["an age too", OWNERS, keep(3, ["owner"], { olderThan: "50 days" }), `${surplus(3)} AND id >= 50`],
  ["a counter", OWNERS, keep(3, ["owner"], { column: "id" }), surplus(3, "owner", "true", "id")],
  ["equal values spelled apart", grouped("numeric", "round(n % 2, n % 5)"), keep(4), surplus(4)],
  ["awkward text", grouped("text", `(ARRAY['NULL', NULL, '', 'a"\\,{'])[1 + n % 4]`), keep(4), surplus(4)],
  ["padded text", grouped("char(5)", "n % 3"), keep(4), surplus(4)],
];

for (const hasIndex of [true, false]) {
  test.for(CASES)(`%s, ${hasIndex ? "with" : "without"} an index`, async ([, schema, policy, sql]) => {
    stopClock();
    const index = `CREATE INDEX ON jobs (${[...policy.keepNewest.per, policy.column]} DESC)`;
    const db = await createDatabase(`${schema} ${hasIndex ? index : ""}`);
    const { findings, overdueSeconds, deletedByTable } = await expectRunLike(db, sql, policy);
    expect(deletedByTable["public.jobs"]).toBeGreaterThan(0);
    expect(overdueSeconds).toBe(0);
    if (hasIndex) expect(findings).toEqual([]);
  });

  test.for([4, 40])(
    `rows stay in the place of newer ones that go meanwhile (%i groups, ${hasIndex})`,
    async (groups) => {
      const db = await createDatabase(
        grouped("int", `n % ${groups}`, hasIndex ? "CREATE INDEX ON jobs (owner, ended)" : ""),
      );
      const last = groups - 1;
      const observer = duringBatch(() => db.query(`DELETE FROM jobs WHERE id = ${last}`));
      await expire(db, keep(2), {}, { observer });
      const kept = await db.query(`SELECT id FROM jobs WHERE owner = ${last} ORDER BY 1`);
      expect(kept).toEqual([{ id: last + groups }, { id: last + 2 * groups }]);
      expect(await db.count("jobs")).toBe(2 * groups);
    },
  );

  test(`each group is judged by its own rows when others have gone meanwhile (${hasIndex})`, async () => {
    // Owner 0 has the newest twelve jobs, owner 1 the next twelve, and so on.
    const db = await createDatabase(
      grouped("int", "(n - 1) / 12", hasIndex ? "CREATE INDEX ON jobs (owner, ended)" : ""),
    );
    const interfere = () => db.query("DELETE FROM jobs WHERE owner IN (0, 2, 4, 6) OR (owner < 8 AND id % 12 = 1)");
    await expire(db, keep(2), { batchSize: 10 }, { observer: duringBatch(interfere) });
    const kept = await db.query("SELECT id FROM jobs WHERE owner < 8 ORDER BY 1");
    expect(kept.map(({ id }) => id)).toEqual([14, 15, 38, 39, 62, 63, 86, 87]);
  });
}

test("a group spans partitions", async () => {
  const db = await createDatabase(`
    CREATE TABLE jobs (id int, owner int, ended timestamp) PARTITION BY HASH (id);
    ${[0, 1, 2].map((n) => `CREATE TABLE jobs_${n} PARTITION OF jobs FOR VALUES WITH (MODULUS 3, REMAINDER ${n});`).join("")}
    INSERT INTO jobs SELECT n, n % 4, now() - n * interval '1 day' FROM generate_series(1, 90) n`);
  await expectRunLike(db, surplus(5), keep(5));
});

test("rows that newer ones push out during a run wait for the next", async () => {
  const db = await createDatabase(OWNERS);
  const observer = duringBatch(() => db.query("INSERT INTO jobs SELECT -n, 3, 1, now() FROM generate_series(1, 9) n"));
  expect((await expire(db, keep(5), {}, { observer })).deletedByTable["public.jobs"]).toBe(100);
  expect(await db.count("jobs", "owner = 3")).toBe(14);
});

test("maxRows counts the surplus only", async () => {
  const db = await createDatabase(OWNERS);
  const error = await expectRefusal(db, () => expire(db, keep(5, ["owner"], { maxRows: 99 })));
  expect(error.code).toBe("too_many_rows");
  await expectRunLike(db, surplus(5), keep(5, ["owner"], { maxRows: 100 }));
});
