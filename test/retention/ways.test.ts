import { expect, test } from "vitest";
import { parseConfig } from "../../src/config/schema.ts";
import { checkPolicy } from "../../src/retention/check.ts";
import { nextPhase, startRun } from "../../src/retention/phases.ts";
import { definitionOf } from "../../src/retention/policy.ts";
import { stopClock } from "../support/clock.ts";
import { createDatabase, until } from "../support/database.ts";
import { below, duringBatch, expectRefusal, pointer } from "../support/twin.ts";
import { DELETE_EXPIRED, engineFor, expectRunLike, expire, only, type Policy, uuidAt } from "./support.ts";

const EPOCH = "extract(epoch FROM ended)";
/** Every column says the same, and the policies below expire the jobs from 10 on. */
const jobs = (rows = 60) => `
  CREATE TABLE jobs AS SELECT id, id % 3 AS owner, ended, ended + interval '240 hours' AS expires, ${uuidAt("ended")} AS v7,
    gen_random_uuid() AS v4, (${EPOCH} * 1e6)::bigint AS micros, (${EPOCH} * 1e9)::bigint AS nanos, ${EPOCH}::float8 AS seconds,
    json_build_object('expires', ended + interval '240 hours') AS data
  FROM generate_series(1, ${rows}) id, LATERAL (SELECT now() - (id + 0.5) * interval '24 hours') t (ended);`;

const INDEXABLE: [string, Policy][] = [
  ["a UUIDv7", { column: "v7" }],
  ["microseconds", { column: "micros", columnUnit: "microseconds" }],
  ["nanoseconds", { column: "nanos", columnUnit: "nanoseconds" }],
  ["a column that says when", only({ expiresAt: "expires" })],
  ["an immutable expression", only({ expiresAt: "to_timestamp(jobs.seconds + 864000) -- ten days" })],
  ["any age", only({ olderThan: "any", where: "jobs.id >= 10" })],
  ["the newest", only({ column: "v7", keepNewest: { rows: 3, per: ["owner"] } })],
];

test.for([...INDEXABLE, ["a JSON field", only({ expiresAt: "(data ->> 'expires')::timestamptz" })] as const])(
  "%s, with no index",
  async ([, policy]) => {
    const db = await createDatabase(jobs());
    expect((await expectRunLike(db, DELETE_EXPIRED, policy)).overdueSeconds).toBe(0);
  },
);

/** With one connection, a table is one range. */
const SHARED = { connections: 2 };

async function expectIndexAdvice(schema: string, policy: Policy) {
  // Or else a slow batch would add a warning.
  stopClock();
  const db = await createDatabase(schema);
  const findings = await checkPolicy(engineFor(db, policy), "old");
  expect(findings).toMatchObject([{ code: "missing_index" }]);
  await db.query(findings[0].remedy);
  await db.query("ANALYZE jobs");
  const engine = engineFor(db, policy);
  expect((await nextPhase(engine, await startRun(engine, "old"), []))?.tasks.length).toBeGreaterThan(2);
  expect((await expectRunLike(db, DELETE_EXPIRED, policy, SHARED)).findings).toEqual([]);
}

test.for(INDEXABLE)("%s gets an index that serves, and fans out", ([, policy]) => expectIndexAdvice(jobs(150), policy));

test.for<Policy>([
  { column: "made" },
  { column: "made", keepNewest: { rows: 1, per: ["team"] } },
  only({ olderThan: "any", where: "made IS NOT NULL AND id >= 10" }),
])("so does a virtual column: %j", async (policy, { skip }) => {
  const [{ server_version_num }] = await (await createDatabase()).query("SHOW server_version_num");
  skip(Number(server_version_num) < 180_000);
  const columns = `ALTER TABLE jobs ADD made timestamptz GENERATED ALWAYS AS (to_timestamp(seconds)) VIRTUAL,
    ADD team int GENERATED ALWAYS AS (owner + 1) VIRTUAL`;
  await expectIndexAdvice(jobs(150) + columns, policy);
});

test("an expression may fail on the rows that the filter leaves out, and on no other", async () => {
  const schema = `${jobs(150)} ALTER TABLE jobs ADD due text;
    UPDATE jobs SET due = CASE WHEN id < 5 THEN 'never' ELSE (seconds + 864000)::text END;`;
  const policy = only({ expiresAt: "to_timestamp(due::float8)", where: "id >= 5" });
  await expectIndexAdvice(schema, policy);
  const db = await createDatabase(schema);
  const error = await expectRefusal(db, () => expire(db, only({ expiresAt: "due::timestamptz" })), "failed");
  expect(error.message).toMatch(/retention.old fails on a row of public.jobs.*have expiresAt give NULL/);
  await expectRunLike(db, DELETE_EXPIRED, policy);
});

test("a BRIN index is used, and none is missed", async () => {
  const db = await createDatabase(`${jobs(150)} CREATE INDEX by_block ON jobs USING brin (ended)`);
  const pool = db.openPool();
  const { findings, deletedByTable } = await expire({ pool }, {}, SHARED);
  expect([findings, deletedByTable]).toEqual([[], { "public.jobs": 141 }]);
  // A session reports its counters when it ends. Each range takes a scan, besides the counts at the end.
  await pool.end();
  await until(() => db.count("pg_stat_user_indexes", "indexrelname = 'by_block' AND idx_scan > 10"));
});

test("a UUID of another version never expires, however small it is", async () => {
  const db = await createDatabase(`${jobs()} UPDATE jobs SET v7 = ${uuidAt("ended", 4)} WHERE id % 2 = 0`);
  await expectRunLike(db, `${DELETE_EXPIRED} AND id % 2 = 1`, { column: "v7" });
  expect((await expectRefusal(db, () => expire(db, { column: "v4" }))).message).toContain("no UUID of version 7");
});

test.for(INDEXABLE.slice(0, 3))("%s with a cutoff before 1970 takes nothing", async ([, policy]) => {
  await expectRunLike(await createDatabase(jobs()), "SELECT", { ...policy, olderThan: "900 years" });
});

test("an indexed expression has the last word on a row that is found by its ctid or key", async () => {
  const expiresAt = "to_timestamp(seconds + 864000)";
  // Young job 1 protects job 20, and job 60 is too heavy for one batch.
  const db =
    await createDatabase(`${jobs()} ALTER TABLE jobs ADD PRIMARY KEY (id); CREATE INDEX ON jobs ((${expiresAt}));
    ${pointer("jobs", "retry_of", "jobs", "NO ACTION", "CASE id WHEN 1 THEN 20 END")} ${below("jobs", "steps", 0)}
    INSERT INTO steps SELECT n, 60 FROM generate_series(1, 100) n`);
  const afterSlice = async () => {
    await db.query("UPDATE jobs SET seconds = 4e9 WHERE id = 60 AND (SELECT count(*) FROM steps) < 100");
  };
  const result = await expire(db, only({ expiresAt }), { budget: { rows: 20 } }, { afterSlice });
  expect(result).toMatchObject({ partialRows: ["public.jobs 60"], deletedByTable: { "public.jobs": 49 } });
  expect(await db.count("jobs", "id IN (1, 20, 60)")).toBe(3);
});

test("a period that changes during a run spares rows, and dooms none", async () => {
  const db = await createDatabase(`${jobs(150)}
    CREATE TABLE plans AS SELECT owner, CASE owner WHEN 0 THEN NULL ELSE interval '240 hours' END AS keep FROM generate_series(0, 2) owner`);
  let left = 0;
  const observer = duringBatch(async (tx) => {
    await tx.query("UPDATE plans SET keep = CASE owner WHEN 1 THEN interval '99 years' ELSE '240 hours' END");
    left = (await tx.query("SELECT FROM jobs WHERE owner = 1")).rowCount;
  });
  await expire(
    db,
    only({ expiresAt: "ended + (SELECT keep FROM plans WHERE plans.owner = jobs.owner)" }),
    {},
    { observer },
  );
  expect(await Promise.all([0, 1, 2].map((owner) => db.count("jobs", `owner = ${owner}`)))).toEqual([50, left, 3]);
  expect(left).toBeGreaterThan(3);
});

test("bad input gets a clear error, and nothing goes", async () => {
  const db = await createDatabase(jobs());
  const newest = (rows: number, per?: string[]) => only({ column: "ended", keepNewest: { rows, per } });
  const cases: [Policy, RegExp][] = [
    [{ olderThan: "0s" }, /olderThan: Must be longer than zero.*expiresAt/],
    [{ olderThan: "soon" }, /olderThan: "soon" is not a duration/],
    [{ olderThan: undefined }, /olderThan: Say when a row expires/],
    [{ column: undefined }, /column: Name the column/],
    [{ expiresAt: "expires" }, /olderThan: Does not go with expiresAt/],
    [{ ...newest(1, []), expiresAt: "expires" }, /keepNewest: Does not go with expiresAt/],
    [only({ olderThan: "any" }), /where: Required/],
    [only({ olderThan: "any", where: " " }), /where: Must not be empty/],
    [only({ olderThan: "any", where: "id" }), /where: .*boolean/],
    [{ olderThan: "any", where: "true" }, /column: Does not go with/],
    [newest(0, []), /rows: Must be 1 or more/],
    [newest(1), /per: Name the columns/],
    [newest(1, ["ownr"]), /Did you mean owner/],
    [newest(1, ["data"]), /per: .*json/],
    [newest(1, ["ended"]), /per: .*policy's column too/],
    [{ ...newest(1, []), childrenFirst: true }, /childrenFirst: Does not go with keepNewest/],
    [only({ expiresAt: "expires", orphans: [{ from: "a.b", to: "jobs.id", column: "c" }] }), /orphans: Needs an age/],
    [only({ expiresAt: "" }), /expiresAt: Must not be empty/],
    [only({ expiresAt: "micros" }), /expiresAt: it is of type bigint/],
    [only({ expiresAt: "expires::timestamp" }), /expiresAt: it is of type timestamp without/],
    [only({ expiresAt: "expired" }), /expiresAt: column "expired" does not exist/],
    [only({ expiresAt: "max(expires)" }), /expiresAt: aggregate/],
    [only({ expiresAt: "expires) IS NULL OR (expires" }), /expiresAt: syntax error/],
    [only({ expiresAt: "now() - interval '7 days'" }), /expiresAt: it reads no column/],
    [{ column: "v7", columnUnit: "seconds" }, /Remove columnUnit/],
  ];
  for (const [policy, message] of cases)
    expect((await expectRefusal(db, () => expire(db, policy), "usage")).message).toMatch(message);
  const wrongUnit = await expectRefusal(db, () => expire(db, { column: "nanos", columnUnit: "microseconds" }));
  expect(wrongUnit.message).toContain("they look like nanoseconds");
});

test("a policy of 0.1.1 keeps its digest, so that its queued run goes on", () => {
  const old = { maxRows: 5, where: "true", olderThan: "7 days", columnUnit: "seconds", column: "at", table: "events" };
  for (const policy of [old, { ...old, dropPartitions: false }])
    expect(definitionOf(parseConfig({ retention: { old: policy } }).retention.old)).toBe("TiXKR0iVMvrD");
});
