import pg from "pg";
import { expect, test, vi } from "vitest";
import { Database } from "../../src/db/database.ts";
import { raw, sql } from "../../src/db/sql.ts";
import { bulkSlice } from "../../src/drain/bulk/bulk.ts";
import { chooseRows } from "../../src/drain/bulk/choose.ts";
import { keysInMemory } from "../../src/drain/lists/keys.ts";
import { Slice } from "../../src/drain/slice.ts";
import { isStillExpired, resolveExpiries } from "../../src/retention/policy.ts";
import { createDatabase } from "../support/database.ts";
import { afterTest } from "../support/overlap.ts";
import { engineOn } from "../support/twin.ts";
import { engineFor, expire, jobs, partitions } from "./support.ts";

/** The text of each round trip that `work` takes. */
async function tripsOf(work: () => Promise<unknown>): Promise<string[]> {
  const query = vi.spyOn(pg.Client.prototype, "query");
  afterTest(() => query.mockRestore());
  query.mockClear();
  await work();
  return query.mock.calls.map(([sent]) => (sent as { text?: string }).text ?? String(sent));
}

test("a read is rolled back only if it has sent something", async () => {
  const db = new Database((await createDatabase(jobs())).pool);
  expect(await tripsOf(() => db.read(async () => {}))).toEqual([]);
  expect((await tripsOf(() => db.read((tx) => tx.value(raw("SELECT 1"))))).slice(1)).toEqual(["ROLLBACK"]);
});

test.for(["btree", "brin"])("partitions that have not expired cost a run no round trip: %s", async (method) => {
  const tripsWith = async (count: number) => {
    const db = await createDatabase(`
      CREATE TABLE jobs (id int, ended timestamptz) PARTITION BY RANGE (ended);
      ${partitions("jobs", count)} CREATE INDEX ON jobs USING ${method} (ended)`);
    const run = async () => expect((await expire(db, { olderThan: "1000 days" })).findings).toEqual([]);
    return (await tripsOf(run)).length;
  };
  expect(await tripsWith(30)).toBe(await tripsWith(2));
});

test("a run that has counted no expired row does not look for the oldest", async () => {
  const db = await createDatabase(jobs());
  const trips = await tripsOf(async () => expect((await expire(db)).overdueSeconds).toBe(0));
  expect(trips.at(-1)).toContain("SELECT count(*) FROM public.jobs");
});

test.for([
  ["CREATE UNIQUE INDEX ON jobs (id)", false],
  ["", true],
])("a batch of orphans reads all the parents only if they have no index: %s", async ([index, isHashed]) => {
  const db = await createDatabase(`
    CREATE TABLE jobs AS SELECT n AS id, now() AS ended FROM generate_series(1, 20000) n; ${index};
    CREATE TABLE steps AS SELECT id AS job_id, ended FROM jobs; ANALYZE`);
  const engine = engineFor(db, { orphans: [{ from: "steps.job_id", to: "jobs.id", column: "ended" }] });
  const [, { expiry }] = await resolveExpiries(engine, "old");
  const plan = await engine.db.read(async (tx) => {
    const isOrphan = await isStillExpired(tx, expiry, new Date().toISOString());
    return tx.rows(sql`EXPLAIN SELECT FROM steps WHERE (${isOrphan}) IS TRUE`);
  });
  expect(plan.join().includes("hashed")).toBe(isHashed);
});

test("a list with a blocked row in every chunk is not rolled back for each", async () => {
  const db = await createDatabase(`${jobs(3000)}
    CREATE TABLE holds (job_id int PRIMARY KEY REFERENCES jobs); INSERT INTO holds SELECT generate_series(10, 3000, 10)`);
  const engine = engineOn(db, { batchSize: 100, budget: { rows: 10_000, time: "1 minute" } });
  const { root } = (await engine.schema({ table: ["jobs"] })).graph;
  const { lists } = await chooseRows(engine.db, root, { where: "true" });
  const rolledBack = vi.spyOn(Slice.prototype, "rolledBack");
  afterTest(() => rolledBack.mockRestore());
  const job = bulkSlice(engine, { table: "jobs", keys: keysInMemory(lists) });
  await expect(job).rejects.toMatchObject({ code: "rows_skipped" });
  expect(await db.count("jobs")).toBe(300);
  expect(rolledBack.mock.calls.filter(([, rollback]) => rollback.is("wrong_order")).length).toBeLessThan(3);
});
