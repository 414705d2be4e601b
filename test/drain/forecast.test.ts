import { expect, test } from "vitest";
import { parseConfig } from "../../src/config/schema.ts";
import { NO_COUNTS } from "../../src/drain/counts.ts";
import { Engine } from "../../src/drain/engine.ts";
import { estimateWork } from "../../src/drain/forecast/estimate.ts";
import { firstSample, forecastOf, nextSample } from "../../src/drain/forecast/rate.ts";
import { drainWorkload } from "../../src/drain/forecast/workloads.ts";
import { createDatabase } from "../support/database.ts";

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
  const first = await estimateWork(engine.db, workload, () => NO_COUNTS, undefined);
  expect(first?.isGuess).toBeUndefined();
  expect(Math.abs(first.rows / 120_001 - 1)).toBeLessThan(0.05);

  await db.query("DELETE FROM notes WHERE issue_id <= 55000");
  const done = { ...NO_COUNTS, deletedByTable: { "public.notes": 55_000 } };
  const later = await estimateWork(engine.db, workload, () => done, first);
  expect(Math.abs(later.rows / 120_001 - 1)).toBeLessThan(0.05);

  const tooSlow = { ...workload, left: ({ tx }) => tx.script("SELECT 1 / 0").then(() => 0) };
  expect(await estimateWork(engine.db, tooSlow, () => done, later)).toBe(later);
  const guess = await estimateWork(engine.db, tooSlow, () => NO_COUNTS, undefined);
  expect(guess.isGuess).toBe(true);
  expect(Math.abs(guess.rows / 120_001 - 1)).toBeLessThan(0.05);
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
