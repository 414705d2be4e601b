import { beforeEach, expect, test } from "vitest";
import type { Observer } from "../../src/index.ts";
import { dryRun } from "../../src/retention/dry-run.ts";
import { startRun } from "../../src/retention/phases.ts";
import { runTask } from "../../src/retention/task.ts";
import { stopClock } from "../support/clock.ts";
import { createDatabase, type TestDatabase } from "../support/database.ts";
import { engineFor, expire, type Policy } from "./support.ts";

beforeEach(stopClock);

const BATCH_SIZE = 500;

/** Expired jobs in order of time, of which the first `spared` still run. */
const backlog = (rows: number, spared = 0) => `
  CREATE UNLOGGED TABLE jobs WITH (autovacuum_enabled = off) AS
  SELECT '2020-01-01'::timestamptz + n * interval '1 second' AS ended, n > ${spared} AS done
  FROM generate_series(1, ${spared + rows}) n;
  CREATE INDEX ON jobs (ended);`;

/** The buffers of the table and its index that were touched from each commit to the next, searches included. */
async function buffersByBatch(db: TestDatabase, policy: Policy = {}, batchSize = BATCH_SIZE) {
  const pool = db.openPool({ max: 1 });
  const totals: number[] = [];
  const observer: Observer = {
    async beforeCommit(tx) {
      // The one session's own pending counters, and what it has already reported.
      const { rows } = await tx.query(`
        SELECT sum(pg_stat_get_xact_blocks_fetched(oid) + pg_stat_get_blocks_fetched(oid))::int AS buffers
        FROM pg_class WHERE relname LIKE 'jobs%'`);
      totals.push(rows[0].buffers);
    },
  };
  const config = { batchSize, budget: { rows: 10 * batchSize } };
  const { deletedByTable } = await expire({ pool }, policy, config, { observer });
  const buffers = totals.slice(1).map((total, i) => total - (totals[i] as number));
  return { buffers, deleted: deletedByTable["public.jobs"] };
}

/** Of the quarter of the batches that starts at `share`. Counters arrive unevenly, which a median shrugs off. */
function median(buffers: number[], share: number) {
  const part = buffers.slice(share * buffers.length, (share + 0.25) * buffers.length).sort((a, b) => a - b);
  return part[part.length >> 1] as number;
}

/** Deleting a row touches its page a few times; a search from the top would touch every dead row as well. */
const LEVEL = 4 * BATCH_SIZE;

test("work per batch stays level under an old snapshot, also after an earlier run", async () => {
  const db = await createDatabase(backlog(60_000));
  await db.hold("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT");
  const earlier = await buffersByBatch(db, { where: "ended <= '2020-01-01'::timestamptz + interval '40000 seconds'" });
  const later = await buffersByBatch(db);
  expect([earlier.deleted, later.deleted]).toEqual([40_000, 20_000]);
  const first = median(earlier.buffers, 0);
  expect(first).toBeGreaterThan(0);
  expect(first).toBeLessThan(LEVEL);
  for (const buffers of [median(earlier.buffers, 0.75), median(later.buffers, 0), median(later.buffers, 0.75)])
    expect(buffers).toBeLessThan(1.25 * first);
});

test("work per batch stays level behind a million spared rows", async () => {
  const db = await createDatabase(backlog(40_000, 1_000_000));
  const { buffers, deleted } = await buffersByBatch(db, { where: "done" }, 10 * BATCH_SIZE);
  expect(deleted).toBe(40_000);
  // The spared rows are passed in bounded steps, and the batches that delete do not go over them again.
  expect(buffers.length).toBeGreaterThan(100);
  expect(median(buffers, 0.7)).toBeLessThan(10 * LEVEL);
  expect(median(buffers.slice(-8), 0.5)).toBeLessThan(10 * LEVEL);
});

/** Past the first 50,000 rows, which are read, such a table goes by ranges of blocks. */
const UNINDEXED = `${backlog(90_000)} DROP INDEX jobs_ended_idx;
  ALTER TABLE jobs ADD id serial PRIMARY KEY; UPDATE jobs SET done = false WHERE id % 100 = 0;`;
const LARGE = { batchSize: 5_000, budget: { rows: 20_000 } };

test("ranges of blocks spare the rows that a filter or a foreign key keeps", async () => {
  const db = await createDatabase(`${UNINDEXED}
    CREATE UNLOGGED TABLE invoices (job_id int PRIMARY KEY REFERENCES jobs); INSERT INTO invoices VALUES (80001)`);
  const foreseen = await dryRun(engineFor(db, { where: "done" }, LARGE), "old");
  for (const { deletedByTable, skippedByKey } of [foreseen, await expire(db, { where: "done" }, LARGE)])
    expect([deletedByTable, Object.values(skippedByKey)]).toEqual([{ "public.jobs": 89_099 }, [1]]);
  expect(await db.count("jobs", "NOT done OR id = 80001")).toBe(901);
});

test("and those of another task's range of time", async () => {
  const db = await createDatabase(UNINDEXED);
  const engine = engineFor(db, {}, { ...LARGE, budget: {} });
  const { run } = await startRun(engine, "old");
  const [{ oid, upTo }] = await db.query(
    `SELECT tableoid::text AS oid, ended::text AS "upTo" FROM jobs WHERE id = 70000`,
  );
  await runTask(engine, run, { phase: { step: 1, name: "expire" }, leafOid: oid, upTo });
  expect(await db.query("SELECT min(id), count(*)::int FROM jobs")).toEqual([{ min: 70_001, count: 20_000 }]);
});
