import { expect, test } from "vitest";
import { parseConfig } from "../../src/config/schema.ts";
import { NO_COUNTS, total } from "../../src/drain/counts.ts";
import { Engine } from "../../src/drain/engine.ts";
import { RowsLeft } from "../../src/drain/forecast/count.ts";
import { estimateWork } from "../../src/drain/forecast/estimate.ts";
import { firstSample, forecastOf, nextSample } from "../../src/drain/forecast/rate.ts";
import { bulkWorkload, drainWorkload } from "../../src/drain/forecast/workloads.ts";
import { expiryRequest } from "../../src/retention/policy.ts";
import { runWorkload } from "../../src/retention/workload.ts";
import { createDatabase } from "../support/database.ts";

const errorIn = (estimate, truth) => Math.abs(estimate / truth - 1);

/** Project 1 has 60,000 of the issues. Each has a note, which also points at the project. */
const LARGE = `
  CREATE TABLE projects (id int PRIMARY KEY);
  CREATE TABLE issues (id int PRIMARY KEY, project_id int);
  CREATE TABLE notes (issue_id int, project_id int);
  INSERT INTO projects VALUES (1), (2);
  INSERT INTO issues SELECT n, 1 + (n > 60000)::int FROM generate_series(1, 70000) n;
  INSERT INTO notes SELECT * FROM issues;
  ALTER TABLE issues ADD FOREIGN KEY (project_id) REFERENCES projects ON DELETE CASCADE;
  ALTER TABLE notes ADD FOREIGN KEY (issue_id) REFERENCES issues ON DELETE CASCADE,
    ADD FOREIGN KEY (project_id) REFERENCES projects ON DELETE CASCADE;
  CREATE INDEX ON issues (project_id); CREATE INDEX ON notes (issue_id); CREATE INDEX ON notes (project_id);
  ANALYZE`;

test("a large parent is sampled, with a row that two keys reach counted once, and counted as it shrinks", async () => {
  const db = await createDatabase(LARGE);
  const engine = new Engine(db.pool, parseConfig({}));
  const workload = drainWorkload(await engine.schema({ table: ["projects"] }), "1");
  const first = await estimateWork(engine.db, workload, () => NO_COUNTS);
  expect(errorIn(first, 120_001)).toBeLessThan(0.05);

  // As when reading takes too long.
  let tries = 0;
  const tooSlow = (counter, done) =>
    tries++ % 2 === 0 ? Promise.reject(new Error("timeout")) : workload(counter, done);
  expect(errorIn(await estimateWork(engine.db, tooSlow, () => NO_COUNTS), 120_001)).toBeLessThan(0.05);

  await db.query("DELETE FROM notes WHERE issue_id <= 55000");
  const done = { ...NO_COUNTS, deletedByTable: { "public.notes": 55_000 } };
  expect(errorIn(await estimateWork(engine.db, workload, () => done, 1e6), 120_001)).toBeLessThan(0.05);
  expect(await estimateWork(engine.db, tooSlow, () => done, 1e6)).toBe(1e6);
});

test.for([
  ["ever more", 6_000, "n / 150"],
  ["the newest have nearly all, past what is counted", 60_000, "CASE WHEN n > 54000 THEN 30 ELSE n % 2 END"],
  ["every tenth of the newer ones has many", 4_000, "CASE WHEN n > 2000 AND n % 10 = 0 THEN 90 ELSE 2 END"],
] as const)("it is within 30 percent where newer issues have more comments: %s", async ([, issues, comments]) => {
  const db = await createDatabase(`
    CREATE TABLE projects (id int PRIMARY KEY); INSERT INTO projects VALUES (1);
    CREATE TABLE issues AS SELECT n AS id, 1 AS project_id, '2020-01-01'::timestamptz + n * interval '1 s' AS at, repeat('x', 300)
      FROM generate_series(1, ${issues}) n;
    CREATE TABLE comments AS SELECT n AS issue_id FROM generate_series(1, ${issues}) n, generate_series(1, ${comments});
    ALTER TABLE issues ADD PRIMARY KEY (id), ADD FOREIGN KEY (project_id) REFERENCES projects ON DELETE CASCADE NOT VALID;
    ALTER TABLE comments ADD FOREIGN KEY (issue_id) REFERENCES issues ON DELETE CASCADE NOT VALID;
    CREATE INDEX ON issues (project_id); CREATE INDEX ON issues (at); CREATE INDEX ON comments (issue_id)`);
  const truth = issues + (await db.count("comments"));
  const engine = new Engine(
    db.pool,
    parseConfig({ retention: { old: { table: "issues", column: "at", olderThan: "1 day" } } }),
  );
  await engine.schema(expiryRequest(engine.config, "old"));
  const keys = Array.from({ length: issues }, (_, i) => `{${i + 1}}`);
  const job = { table: "issues", keys: { count: issues, partAt: async () => ({ first: 0, keys, columns: ["id"] }) } };
  for (const workload of [
    drainWorkload(await engine.schema({ table: ["projects"] }), "1"),
    runWorkload(engine, "old", "2021-01-01T00:00:00Z"),
    bulkWorkload(await engine.schema({ table: ["issues"] }), () => job),
  ]) {
    // With no time limit, which a busy machine would pass.
    const rows = await engine.db.readAtLength((tx) => workload(new RowsLeft(tx, NO_COUNTS, true), NO_COUNTS));
    expect(errorIn(total(rows), truth)).toBeLessThan(0.3);
  }
});

test("the rate follows a change within two minutes, however often it is sampled", () => {
  const fast = nextSample(firstSample(0), 600_000, 600_000);
  expect(forecastOf(fast, 700_000)).toEqual({
    rows: 600_000,
    estimatedRows: 700_000,
    rowsPerSecond: 1000,
    etaSeconds: 100,
  });
  let often = fast;
  for (let second = 1; second <= 120; second++)
    often = nextSample(often, 600_000 + 100 * second, 600_000 + 1000 * second);
  const once = forecastOf(nextSample(fast, 612_000, 720_000), undefined);
  expect(once.rowsPerSecond).toBeLessThan(120);
  expect(forecastOf(often, undefined)).toEqual(once);
  expect(forecastOf(often, 1_000)).toMatchObject({ estimatedRows: 612_000, etaSeconds: null });
});
