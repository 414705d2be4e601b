import type pg from "pg";
import { afterAll, beforeAll, expect, test } from "vitest";
import { type Server, startServer } from "../../scripts/postgres/index.ts";
import { costAhead } from "../../src/cli/output/cost-text.ts";
import { createPool } from "../../src/db/pool.ts";
import { runInForeground } from "../../src/foreground/retention.ts";
import { drain, plan } from "../../src/index.ts";
import { foreseeWork } from "../../src/retention/cost.ts";
import { dryRun } from "../../src/retention/dry-run.ts";
import { migrate } from "../../src/worker/index.ts";
import { engineOn } from "../support/twin.ts";
import type { Policy } from "./support.ts";

// A server of its own, which writes page images and no other test's WAL.
let server: Server;
let pool: pg.Pool;
beforeAll(async () => {
  server = await startServer({ settings: { fsync: "off", full_page_writes: "on", autovacuum: "off" } });
  pool = createPool(4, server.url);
  await migrate(pool);
});
afterAll(async () => {
  await pool?.end();
  await server?.stop();
});

async function expectWal(foretold: number | undefined, work: () => Promise<unknown>) {
  await pool.query("CHECKPOINT");
  const { lsn } = (await pool.query("SELECT pg_current_wal_insert_lsn() AS lsn")).rows[0];
  await work();
  const { bytes } = (await pool.query("SELECT pg_current_wal_insert_lsn() - $1 AS bytes", [lsn])).rows[0];
  expect(Number(foretold) / bytes).toBeGreaterThan(0.5);
  expect(Number(foretold) / bytes).toBeLessThan(2);
}

const events = (rows: number, isOld: string, body: string, more = "") => `
  DROP TABLE IF EXISTS events;
  CREATE TABLE events AS SELECT n AS id, now() - (${isOld})::int * interval '1 year' + n * interval '1 ms' AS at,
    ${body} AS body FROM generate_series(1, ${rows}) n;
  ALTER TABLE events ADD PRIMARY KEY (id); CREATE INDEX ON events (at); ${more}`;
const noise = (hashes: number) => `(SELECT string_agg(md5(n || ' ' || i), '') FROM generate_series(1, ${hashes}) i)`;
const WIDE = events(20_000, "n % 20 > 0", "repeat('x', 500)");

function engineFor(policy: Policy = {}) {
  return engineOn({ pool }, { retention: { old: { table: "events", column: "at", olderThan: "7 days", ...policy } } });
}

test.for<[string, string, Policy?]>([
  ["wide rows, never analyzed", WIDE],
  ["narrow rows with a shuffled index", events(20_000, "n < 2000", "md5(n::text)", "CREATE INDEX ON events (body)")],
  ["1% scattered", events(20_000, "n % 100 = 0", "repeat('x', 100)")],
  ["2% side by side", events(20_000, "n < 400", "repeat('x', 100)")],
  ["2% of a table that was never vacuumed", events(20_000, "n < 400", "repeat('x', 100)")],
  ["long values", events(600, "n < 300", noise(250))],
  ["a set", events(6_000, "n < 3000", "repeat('x', 100)"), { set: { body: "NULL" } }],
  ["an archive", events(6_000, "n < 3000", noise(10)), { archive: "1 day" }],
])("a dry run foretells the WAL within a factor of two: %s", async ([name, sql, policy]) => {
  await pool.query(sql);
  if (!name.includes("never")) await pool.query("VACUUM ANALYZE events");
  const { cost } = await dryRun(engineFor(policy), "old");
  await expectWal(cost?.walBytes, () => runInForeground(engineFor(policy), "old", {}));
});

test("a table that loses most of its rows is warned of, in a dry run and in the question", async () => {
  await pool.query(WIDE);
  const engine = engineFor();
  const { findings, cost } = await dryRun(engine, "old");
  const { bytes } = (await pool.query("SELECT pg_total_relation_size('events') AS bytes")).rows[0];
  expect(Number(cost?.reusableBytes) / bytes).toBeCloseTo(0.95, 1);
  expect(findings).toMatchObject([{ code: "space_not_returned", remedy: expect.stringContaining("better method") }]);
  const ahead = await foreseeWork(engine, "old");
  const text = ahead && (await costAhead(engine.db, ahead.work, ahead.counts));
  expect(text).toMatch(/MB of WAL.*max_wal_size is 1 GB.*will not shrink/s);
});

test("a dropped partition costs nothing", async () => {
  await pool.query(`
    CREATE TABLE logs (at timestamptz) PARTITION BY RANGE (at);
    CREATE TABLE logs_old PARTITION OF logs FOR VALUES FROM ('2000-01-01') TO ('2001-01-01');
    CREATE TABLE logs_new PARTITION OF logs FOR VALUES FROM ('2001-01-01') TO (MAXVALUE);
    INSERT INTO logs SELECT '2000-06-01' FROM generate_series(1, 1000)`);
  const costWith = async (dropPartitions: boolean) =>
    (await dryRun(engineFor({ table: "logs", dropPartitions }), "old")).cost?.walBytes;
  expect(await costWith(true)).toBe(0);
  expect(await costWith(false)).toBeGreaterThan(50_000);
});

test.for([
  ["side by side", "n / 400"],
  ["scattered", "n % 50"],
])("a plan foretells the WAL of a drain whose children lie %s", async ([, project]) => {
  await pool.query(`
    DROP TABLE IF EXISTS projects, notes;
    CREATE TABLE projects AS SELECT generate_series(0, 50) AS id; ALTER TABLE projects ADD PRIMARY KEY (id);
    CREATE TABLE notes AS SELECT ${project} AS project_id, repeat('x', 100) AS body FROM generate_series(1, 20000) n;
    ALTER TABLE notes ADD FOREIGN KEY (project_id) REFERENCES projects ON DELETE CASCADE;
    CREATE INDEX ON notes (project_id)`);
  await pool.query("VACUUM ANALYZE projects, notes");
  const parent = { table: "projects", key: 1 };
  await expectWal((await plan(pool, parent)).cost?.walBytes, () => drain(pool, parent));
});
