import { expect, test } from "vitest";
import { drain } from "../../src/index.ts";
import { expire, jobs } from "../retention/support.ts";
import { committedDuringWait } from "../support/application.ts";
import { createDatabase } from "../support/database.ts";
import { inBothModes } from "../support/modes.ts";
import { below, errorOf, PROJECT, PROJECTS } from "../support/twin.ts";

const PINS = `CREATE TABLE pins (job_id int REFERENCES jobs ON DELETE CASCADE, is_active boolean); CREATE INDEX ON pins (job_id);
  INSERT INTO pins VALUES (12, false);
  CREATE FUNCTION is_pinned(int) RETURNS boolean LANGUAGE plpgsql STABLE
    AS 'BEGIN RETURN EXISTS (SELECT FROM pins WHERE job_id = $1 AND is_active); END';`;
const UNPINNED = "NOT EXISTS (SELECT FROM pins WHERE job_id = jobs.id AND is_active)";

inBothModes((mode) => {
  test.for([
    ["an insert", UNPINNED, "INSERT INTO pins VALUES (12, true)"],
    ["an update of a row below", UNPINNED, "UPDATE pins SET is_active = true"],
    ["an insert that a function reads", "NOT is_pinned(id)", "INSERT INTO pins VALUES (12, true)"],
  ])("a policy's where sees %s that commits while its batch waits", async ([, where, change]) => {
    const db = await createDatabase(jobs(15) + PINS);
    await committedDuringWait(db, change, () => expire(db, { where }, mode));
    expect(await db.query("SELECT id FROM jobs WHERE id >= 10")).toEqual([{ id: 12 }]);
    expect(await db.count("pins", "is_active")).toBe(1);
  });

  test.for([
    ["a light parent", 1_000],
    ["a heavy parent", 20],
  ] as const)(
    "the guard of %s sees a row that is committed further down while a batch waits",
    async ([, batchSize]) => {
      const db = await createDatabase(PROJECTS + below("projects", "issues", 50) + below("issues", "notes", 0));
      const where = "NOT EXISTS (SELECT FROM issues JOIN notes ON issue_id = issues.id WHERE project_id = projects.id)";
      const error = await committedDuringWait(db, "INSERT INTO notes VALUES (1, 30)", () =>
        errorOf(drain(db.pool, PROJECT, { ...mode, batchSize, parents: { projects: { where } } })),
      );
      expect(error.code).toBe("guard_fails");
      expect(await db.count("notes")).toBe(1);
    },
  );
});

test("an orphan that is given a new parent while its batch waits stays", async () => {
  const db = await createDatabase(`${jobs(9)} CREATE TABLE logs (id int PRIMARY KEY, job_id int, at timestamptz);
    INSERT INTO logs SELECT n, 100 + n, now() - interval '1 year' FROM generate_series(1, 2) n;
    INSERT INTO logs SELECT 10 + id, id, now() FROM jobs`);
  const adopt = "INSERT INTO jobs VALUES (500, now()); UPDATE logs SET job_id = 500 WHERE id = 1";
  await committedDuringWait(db, adopt, () =>
    expire(db, { orphans: [{ from: "logs.job_id", to: "jobs.id", column: "at" }] }),
  );
  expect(await db.query("SELECT id FROM logs WHERE id < 10")).toEqual([{ id: 1 }]);
});

test("with childrenFirst, a child stays whose parent is revived while its batch waits", async () => {
  const db = await createDatabase(jobs(15) + PINS);
  const revive = "SELECT FROM pins FOR SHARE; UPDATE jobs SET ended = now() WHERE id = 12";
  await committedDuringWait(db, revive, () => expire(db, { childrenFirst: true }));
  expect(await db.query("SELECT id, is_active FROM jobs LEFT JOIN pins ON job_id = id WHERE id >= 10")).toEqual([
    { id: 12, is_active: false },
  ]);
});
