import { expect, test } from "vitest";
import { startServer } from "../../scripts/postgres/index.ts";
import { createPool } from "../../src/db/pool.ts";
import { drain, plan } from "../../src/index.ts";
import { stopClock } from "../support/clock.ts";
import { until } from "../support/database.ts";
import { afterTest } from "../support/overlap.ts";

const MAX_WAL_BYTES = 32 * 2 ** 20;

test("a plan foretells the WAL of children that the batches return to over many checkpoints", async () => {
  const settings = { fsync: "off", full_page_writes: "on", autovacuum: "off", min_wal_size: "32MB" };
  const server = await startServer({ settings });
  const pool = createPool(4, server.url);
  afterTest(() => pool.end().then(() => server.stop()));
  await pool.query(`
    CREATE TABLE projects (id int PRIMARY KEY); INSERT INTO projects VALUES (0), (1);
    CREATE TABLE issues AS SELECT n AS id, n % 2 AS project_id FROM generate_series(0, 19999) n;
    CREATE TABLE notes AS SELECT abs(hashint4(n) % 20000) AS issue_id, repeat('x', 300) FROM generate_series(1, 120000) n;
    ALTER TABLE issues ADD PRIMARY KEY (id), ADD FOREIGN KEY (project_id) REFERENCES projects ON DELETE CASCADE;
    ALTER TABLE notes ADD FOREIGN KEY (issue_id) REFERENCES issues ON DELETE CASCADE NOT VALID;
    CREATE INDEX ON issues (project_id); CREATE INDEX ON notes (issue_id)`);
  await pool.query("VACUUM ANALYZE");
  const parent = { table: "projects", key: 1 };
  const costWith = async (maxWalBytes: number) => {
    await pool.query(`ALTER SYSTEM SET max_wal_size = '${maxWalBytes}B'`);
    await pool.query("SELECT pg_reload_conf()");
    return until(() => plan(pool, parent).then(({ cost }) => cost?.maxWalBytes === maxWalBytes && cost));
  };
  const cost = await costWith(MAX_WAL_BYTES);

  // A checkpointer that is short of CPU skips checkpoints, so the test makes those that the server would start.
  await costWith(64 * MAX_WAL_BYTES);
  const position = async () =>
    Number((await pool.query("SELECT pg_current_wal_insert_lsn() - '0/0' AS at")).rows[0].at);
  let checkpointAt = 0;
  const checkpointIfDue = async () => {
    if ((await position()) - checkpointAt < MAX_WAL_BYTES / 2) return;
    await pool.query("CHECKPOINT");
    checkpointAt = await position();
  };
  await checkpointIfDue();
  const start = await position();
  stopClock();
  await drain(pool, parent, { batchSize: 12_500, budget: { rows: 1e6 }, observer: { beforeCommit: checkpointIfDue } });
  const bytes = (await position()) - start;
  expect(Number(cost?.walBytes) / bytes).toBeGreaterThan(0.5);
  expect(Number(cost?.walBytes) / bytes).toBeLessThan(2);
});
