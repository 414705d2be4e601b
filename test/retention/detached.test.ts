import { readFileSync } from "node:fs";
import pg from "pg";
import { expect, test } from "vitest";
import { diagnose } from "../../src/doctor/diagnosis.ts";
import { drain } from "../../src/index.ts";
import { dryRun } from "../../src/retention/dry-run.ts";
import { createDatabase } from "../support/database.ts";
import { errorOf, expectRefusal } from "../support/twin.ts";
import { engineFor, expire } from "./support.ts";

const fixture = JSON.parse(readFileSync(new URL("fixtures/partitions-0.2.0.json", import.meta.url), "utf8"));
const STAGES = ["pending", "detached"] as const;
const LINKED = { links: [{ from: "hits.user_id", to: "users.id" }] };
const WITHOUT_KEY = "ALTER TABLE hits DROP CONSTRAINT hits_user_id_fkey";

/** The tables as 0.2.0 left them, under a policy that has been renamed since. A restore gives them other oids. */
async function leftBy020(stage: (typeof STAGES)[number], { isRestored = false, first = "" } = {}) {
  const db = await createDatabase([...fixture.schema, first].join(";"));
  const { comment, oids } = fixture.left[stage];
  const [now] = await db.query("SELECT 'hits'::regclass::oid AS hits, 'hits_old'::regclass::oid AS hits_old");
  const oidOf = (old: string) => (isRestored ? `9${old}00` : now[old === oids.hits ? "hits" : "hits_old"]);
  const mark = comment.replace('"old"', '"former"').replace(/(?<=")\d+(?=")/g, oidOf);
  await db.query(`COMMENT ON TABLE hits_old IS ${pg.escapeLiteral(mark)}`);
  const reader = stage === "pending" && (await db.hold("SELECT FROM hits"));
  const client = await db.connect();
  await client.query("SET lock_timeout = 20");
  await client.query("ALTER TABLE hits DETACH PARTITION hits_old CONCURRENTLY").catch(() => {});
  await client.end();
  if (reader) await reader.commit();
  expect(await db.count("pg_inherits", "inhdetachpending")).toBe(Number(stage === "pending"));
  expect(await db.count("hits")).toBe(2);
  return db;
}
const warningOf = ({ findings }) => findings.find(({ code }) => code === "partition_detached");

test.for(STAGES)("a policy drops and counts a %s partition", async (stage) => {
  const db = await leftBy020(stage);
  const foreseen = await dryRun(engineFor(db, fixture.policy), "old");
  expect([foreseen.deletedByTable, foreseen.partitionsToDrop]).toEqual([{ "public.hits": 10 }, ["public.hits_old"]]);
  expect((await expire(db, fixture.policy)).deletedByTable).toEqual({ "public.hits": 10 });
  expect(await db.count("pg_class", "relname = 'hits_old'")).toBe(0);
});

test.for(STAGES)("a %s partition stays and is named, if its rows are needed now", async (stage) => {
  const db = await leftBy020(stage);
  for (const change of [{ archive: "7 days" }, { olderThan: "20000 days" }, { dropPartitions: false }]) {
    const policy = { ...fixture.policy, ...change };
    expect(warningOf(await diagnose(engineFor(db, policy))).problem).toContain("public.hits_old");
    expect(warningOf(await expire(db, policy)).problem).toContain("public.hits_old");
  }
  expect(await db.count("hits_old")).toBe(10);
});

test("so does one that has been given a row that has not expired", async () => {
  const db = await leftBy020("detached");
  await db.query(
    "ALTER TABLE hits_old DROP CONSTRAINT IF EXISTS hits_old_at_check; INSERT INTO hits_old VALUES (1, now())",
  );
  expect(JSON.stringify((await expire(db, fixture.policy)).findings)).toContain("have not expired");
  expect(await db.count("hits_old")).toBe(11);
});

test("after a restore it could be a copy, so it is named and not dropped", async () => {
  const db = await leftBy020("detached", { isRestored: true });
  await db.query("CREATE TABLE others (id int, at timestamptz) PARTITION BY RANGE (at)");
  expect(warningOf(await expire(db, { ...fixture.policy, table: "others" }))).toBeUndefined();
  const { problem, remedy } = warningOf(await expire(db, fixture.policy));
  expect([problem, await db.count("hits_old")]).toEqual([expect.stringContaining("seems to be public.hits"), 10]);
  await db.query(remedy.split("transaction: ")[1]);
  expect(await db.query("SELECT obj_description('hits_old'::regclass) AS text")).toEqual([{ text: "it's old" }]);
  expect(await expire(db, fixture.policy)).toMatchObject({ deletedByTable: { "public.hits": 10 }, findings: [] });
});

test.for([
  ["pending", {}, {}],
  ["pending", {}, { fastCascade: true }],
  ["detached", { first: WITHOUT_KEY }, LINKED],
  ["detached", { first: WITHOUT_KEY, isRestored: true }, LINKED],
] as const)(
  "a drain that would miss a %s partition is refused, until it is back (%j, %j)",
  async ([stage, how, config]) => {
    const db = await leftBy020(stage, how);
    const run = () => drain(db.pool, { table: "users", key: 1 }, config);
    const { code, findings } = await expectRefusal(db, run);
    expect(code).toBe("partition_hides_rows");
    await db.query(findings.find((found) => found.code === code).remedy.split("transaction: ")[1]);
    expect((await run()).deletedByTable).toEqual({ "public.users": 1, "public.hits": 6 });
  },
);

test("a foreign key reaches one that is fully detached", async () => {
  const db = await leftBy020("detached");
  await drain(db.pool, { table: "users", key: 1 });
  expect(await db.count("hits_old", "user_id = 1")).toBe(0);
});

test("the statements that put it back let no orphan in", async () => {
  const db = await leftBy020("pending");
  await db.query("DELETE FROM users WHERE id = 1");
  const { remedy } = warningOf(await diagnose(engineFor(db, fixture.policy)));
  await expect(db.query(remedy.split("transaction: ")[1])).rejects.toMatchObject({ code: "23503" });
});

test("somebody else's pending DETACH refuses a drain, and no policy drops that partition", async () => {
  const db = await leftBy020("pending");
  await db.query("COMMENT ON TABLE hits_old IS NULL");
  expect((await errorOf(drain(db.pool, { table: "users", key: 1 }))).message).toContain("FINALIZE");
  expect([(await expire(db, fixture.policy)).findings, await db.count("hits_old")]).toEqual([[], 10]);
});
