import { expect, test } from "vitest";
import { startServer } from "../../scripts/postgres/index.ts";
import { createPool } from "../../src/db/pool.ts";
import { drain, plan } from "../../src/index.ts";
import { stopClock } from "../support/clock.ts";
import { afterTest } from "../support/overlap.ts";

test("a plan foretells the WAL of children that the batches return to over many checkpoints", async () => {
  const settings = {
    fsync: "off",
    full_page_writes: "on",
    autovacuum: "off",
    max_wal_size: "32MB",
    min_wal_size: "32MB",
  };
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
  const { cost } = await plan(pool, parent);
  await pool.query("CHECKPOINT");
  const { lsn } = (await pool.query("SELECT pg_current_wal_insert_lsn() AS lsn")).rows[0];
  stopClock();
  await drain(pool, parent, { batchSize: 12_500, budget: { rows: 1e6 } });
  const { bytes } = (await pool.query("SELECT pg_current_wal_insert_lsn() - $1 AS bytes", [lsn])).rows[0];
  expect(Number(cost?.walBytes) / bytes).toBeGreaterThan(0.5);
  expect(Number(cost?.walBytes) / bytes).toBeLessThan(2);
});
