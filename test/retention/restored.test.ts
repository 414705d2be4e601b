import { expect, test } from "vitest";
import { bulkSlice } from "../../src/drain/bulk/bulk.ts";
import { chooseRows } from "../../src/drain/bulk/choose.ts";
import { keysInMemory } from "../../src/drain/lists/keys.ts";
import { nextPhase, startRun } from "../../src/retention/phases.ts";
import { addUp } from "../../src/retention/tally.ts";
import { runTask } from "../../src/retention/task.ts";
import type { PhaseResult } from "../../src/retention/types.ts";
import { upgradeFrom } from "../queue/upgrade.ts";
import { createDatabase, type TestDatabase } from "../support/database.ts";
import { engineFor, only, type Policy } from "./support.ts";

const tables = (key: string, partitionKey = "") => `
  CREATE TABLE jobs (id int NOT NULL, ended timestamptz, team int${key}) PARTITION BY HASH (id);
  CREATE TABLE jobs_0 PARTITION OF jobs ${partitionKey} FOR VALUES WITH (MODULUS 2, REMAINDER 0);
  CREATE TABLE jobs_1 PARTITION OF jobs ${partitionKey} FOR VALUES WITH (MODULUS 2, REMAINDER 1);`;
const KEYED = tables(", PRIMARY KEY (id)");
const KEYED_BY_PARTITION = tables("", "(PRIMARY KEY (id))");
const STEPS = "CREATE TABLE steps (job_id int REFERENCES jobs ON DELETE CASCADE); CREATE INDEX ON steps (job_id);";
const ROWS = "INSERT INTO jobs SELECT n, now() - (n + 0.5) * interval '1 day', n % 3 FROM generate_series(1, 99) n;";
const LISTED = { where: "ended < now()" };

/** As a dump and restore does: the same tables and rows, under other oids. */
const restore = (schema: string) => `
  CREATE TEMP TABLE dump ON COMMIT DROP AS TABLE jobs; DROP TABLE IF EXISTS steps, jobs; ${schema} INSERT INTO jobs TABLE dump;`;

/** Runs the policy, with `change` between the planning of its first phase and that phase's tasks. Gives its phases. */
async function runAround(db: TestDatabase, change: string, policy: Policy, edit = (json: string) => json) {
  const engine = engineFor(db, policy, { budget: { rows: 1_000 } });
  const state = await startRun(engine, "old");
  const history: PhaseResult[] = [];
  for (let next = await nextPhase(engine, state, history); next; next = await nextPhase(engine, state, history)) {
    const stored = <Value>(value: Value): Value => JSON.parse(edit(JSON.stringify(value)));
    if (history.length === 0) {
      await db.query(change);
      next.tasks = stored(next.tasks);
      for (const [setting, lists] of state.lists) state.lists.set(setting, stored(lists));
    }
    let sum = addUp();
    for (const task of next.tasks)
      await runTask(engine, state.run, task, { observer: { afterCommit: (batch) => (sum = addUp(sum, batch)) } });
    history.push({ ...sum, phase: next.phase });
  }
  return history;
}

test.for<[string, string, Policy]>([
  ["ranges of time", KEYED, {}],
  ["lists", KEYED, LISTED],
  ["lists by each partition's own key", KEYED_BY_PARTITION, LISTED],
  ["keepNewest", KEYED, only({ column: "ended", keepNewest: { rows: 3, per: ["team"] } })],
])("after a restore, a run by %s goes on where it was", async ([, schema, policy]) => {
  const db = await createDatabase(schema + ROWS);
  const history = await runAround(db, restore(schema), policy);
  expect(history).toMatchObject([{ deletedByTable: { "public.jobs": 90 } }]);
  expect(await db.count("jobs", "id < 10")).toBe(9);
});

test("so does the sweep of the children", async () => {
  const db = await createDatabase(KEYED + STEPS + ROWS);
  const change = `${restore(KEYED + STEPS)} INSERT INTO steps SELECT id FROM jobs`;
  const [children] = await runAround(db, change, { childrenFirst: true });
  expect(children).toMatchObject({ phase: { name: "children" }, deletedByTable: { "public.steps": 90 } });
});

test("lists that were stored without their table's name finish, or fail where their keys cannot tell", async () => {
  const withoutNames = (json: string) => json.replace(/"leafName":"[^"]*",/g, "");
  const db = await createDatabase(KEYED + ROWS);
  await runAround(db, restore(KEYED), LISTED, withoutNames);
  expect(await db.count("jobs")).toBe(9);

  const other = await createDatabase(KEYED_BY_PARTITION + ROWS);
  await expect(runAround(other, restore(KEYED_BY_PARTITION), LISTED, withoutNames)).rejects.toMatchObject({
    code: "table_changed",
  });
});

test("a list of ctids fails after a restore, and passes over a partition that has been dropped", async () => {
  const db = await createDatabase(tables("") + ROWS);
  await expect(runAround(db, restore(tables("")), LISTED)).rejects.toMatchObject({ code: "table_changed" });
  expect(await db.count("jobs")).toBe(99);
  await runAround(db, "DROP TABLE jobs_0; ALTER TABLE jobs_1 RENAME TO odd", LISTED);
  expect(await db.count("jobs", "id >= 10")).toBe(0);
});

test.for([KEYED, KEYED_BY_PARTITION])("a bulk job finishes after a restore: %#", async (schema) => {
  const db = await createDatabase(schema + ROWS);
  const engine = engineFor(db, {}, { budget: { rows: 10 } });
  const { graph } = await engine.schema({ table: ["jobs"] });
  const job = {
    table: "jobs",
    keys: keysInMemory((await chooseRows(engine.db, graph.root, { where: "id > 9" })).lists),
  };
  let slice = await bulkSlice(engine, job);
  expect(slice.status).toBe("over_budget");
  await db.query(restore(schema));
  while (slice.status === "over_budget") slice = await bulkSlice(engine, job, { state: slice.state });
  expect(await db.count("jobs")).toBe(9);
});

test("the runs and bulk jobs that 0.2.0 stored finish although every oid is new", async () => {
  const { db, finished, runFinished } = await upgradeFrom("0.2.0", { isRestored: true, hasNewOids: true });
  for (const id of [3n, 4n, 5n]) expect(await runFinished(id)).toMatchObject({ status: "completed", skippedByKey: {} });
  for (const id of [6n, 7n]) expect(await finished(id)).toMatchObject({ status: "completed", partial: false });
  const left = ["users", "events", "drafts", "builds"].map((table) => db.count(table));
  expect(await Promise.all(left)).toEqual([10, 10, 10, 10]);
});
