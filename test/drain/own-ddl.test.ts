import { expect, test } from "vitest";
import { drain } from "../../src/index.ts";
import { createDatabase } from "../support/database.ts";
import { inBothModes } from "../support/modes.ts";
import { below, drainAll, errorOf, PROJECT, PROJECTS, trigger } from "../support/twin.ts";

// Each issue has a table of its own for its logs, which a trigger drops with it.
const LOGS = `${PROJECTS + below("projects", "issues", 3)} CREATE TABLE logs (issue_id int);
  DO $$ BEGIN FOR n IN 1..6 LOOP
    EXECUTE format('CREATE TABLE logs_%s () INHERITS (logs); INSERT INTO logs_%1$s SELECT %1$s FROM generate_series(1, 30)', n);
  END LOOP; END $$;
  ${trigger("drop_logs", "AFTER DELETE ON issues", "EXECUTE 'DROP TABLE logs_' || OLD.id; RETURN NULL")}`;
const config = { allowTriggers: ["issues.drop_logs"], links: [{ from: "logs.issue_id", to: "issues.id" }] };

inBothModes((mode) => {
  test.for([20, 40, 1_000])("a trigger may drop a linked table, in batches of %i", async (batchSize) => {
    const db = await createDatabase(LOGS);
    const { deletedByTable } = await drainAll(db, { ...mode, ...config, batchSize });
    const logs = { "public.logs_1": 30, "public.logs_2": 30, "public.logs_3": 30 };
    expect(deletedByTable).toEqual({ "public.projects": 1, "public.issues": 3, ...logs });
    expect(await db.query("SELECT DISTINCT issue_id FROM logs ORDER BY 1")).toEqual(
      [4, 5, 6].map((issue_id) => ({ issue_id })),
    );
  });
});

test("a rollback that repeats with no other session at fault ends the drain, also across slices", async () => {
  const db = await createDatabase(
    PROJECTS + trigger("busy", "AFTER DELETE ON projects", "RAISE 'try again' USING ERRCODE = '40001'"),
  );
  const error = await errorOf(drainAll(db, { budget: { time: "1ms" } }));
  expect(error).toMatchObject({ code: "no_headway", message: expect.stringContaining("try again") });
});

test("a batch's time limit covers the writes of its record", async () => {
  const db = await createDatabase(PROJECTS + below("projects", "issues", 30));
  const limits: number[] = [];
  const read = "SELECT setting::int FROM pg_settings WHERE name = 'statement_timeout'";
  await drain(db.pool, PROJECT, {
    observer: { beforeCommit: async (tx) => void limits.push((await tx.query(read)).rows[0].setting) },
  });
  expect(limits).toHaveLength(1);
  expect(limits[0]).toBeLessThanOrEqual(750);
});

test("so does a trigger that puts a new row below the parent for each one that goes", async () => {
  const marker = "INSERT INTO issues (id, project_id) VALUES (nextval('markers'), OLD.project_id); RETURN NULL";
  const db = await createDatabase(`${PROJECTS} ${below("projects", "issues", 20)} CREATE SEQUENCE markers START 1000;
    ${trigger("mark", "AFTER DELETE ON issues", marker)}`);
  const error = await errorOf(drainAll(db, { batchSize: 10, allowTriggers: ["issues.mark"] }));
  expect(error).toMatchObject({ code: "no_headway" });
});

test("so does a trigger that raises a lock's error in a rehearsal", async () => {
  const db = await createDatabase(`${PROJECTS} ${below("projects", "issues", 20)}
    ${trigger("busy", "BEFORE DELETE ON projects", "RAISE 'try again' USING ERRCODE = '55P03'")}`);
  const error = await errorOf(
    drainAll(db, { batchSize: 10, budget: { time: "1ms" }, allowTriggers: ["projects.busy"] }),
  );
  expect(error).toMatchObject({ code: "no_headway", message: expect.stringContaining("try again") });
});
