import { expect, test } from "vitest";
import type { Config } from "../../src/index.ts";
import { stopClock } from "../support/clock.ts";
import { createDatabase } from "../support/database.ts";
import { below, expectLikeSql, expectRefusal, pointer, trigger } from "../support/twin.ts";
import { DELETE_EXPIRED, expectRunLike, expire, jobs } from "./support.ts";

const STEPS = `${jobs(40)} ${below("jobs", "steps", 2)} INSERT INTO steps SELECT n, 40 FROM generate_series(1001, 1050) n;`;
const INVOICES = `${STEPS} ${below("steps", "invoices", 0, "RESTRICT")} INSERT INTO invoices VALUES (1, 40), (2, 42), (3, 1050);`;
const retries = (value: string) => jobs(40) + pointer("jobs", "retry_of", "jobs", "NO ACTION", value);

test.for<[name: string, schema: string, spared: string, skipped: Record<string, number>, config?: Config]>([
  ["light and heavy rows are skipped whole", INVOICES, "id IN (20, 21, 40)", { "public.invoices.step_id": 3 }],
  [
    "and likewise above a hook",
    INVOICES,
    "id IN (20, 21, 40)",
    { "public.invoices.step_id": 3 },
    { hooks: { steps: { beforeDelete() {} } } },
  ],
  [
    "a SET NULL that would fail spares its row",
    `${STEPS} ${below("jobs", "visits", 1, "SET NULL")} ALTER TABLE visits ADD CHECK (job_id IS NOT NULL OR id <> 20)`,
    "id = 20",
    { "public.visits.job_id": 1 },
  ],
  [
    "a chain of expired rows goes, newest pointing at oldest",
    retries("CASE WHEN id >= 10 THEN nullif(id + 1, 41) END"),
    "false",
    {},
  ],
  ["and oldest pointing at newest", retries("CASE WHEN id > 10 THEN id - 1 END"), "false", {}],
  [
    "expired rows that protect each other go together",
    retries("CASE WHEN id BETWEEN 10 AND 39 THEN 49 - id END"),
    "false",
    {},
  ],
  [
    "pairs that protect each other from far apart",
    jobs(120) + pointer("jobs", "twin_id", "jobs", "NO ACTION", "CASE WHEN id >= 10 THEN 130 - id END"),
    "false",
    {},
  ],
  [
    "a young row holds a whole chain",
    retries("CASE WHEN id < 15 THEN id + 1 END"),
    "id <= 15",
    { "public.jobs.retry_of": 6 },
  ],
  [
    "a child of one expired row protects another",
    STEPS + pointer("steps", "waits_for", "jobs", "RESTRICT", "CASE WHEN job_id BETWEEN 20 AND 25 THEN job_id + 1 END"),
    "false",
    {},
  ],
])("%s", async ([, schema, spared, skipped, config]) => {
  const result = await expectRunLike(await createDatabase(schema), sqlFor(schema, spared), {}, config);
  expect(result.skippedByKey).toEqual(skipped);
  expect(Number(result.overdueSeconds) > 0).toBe(spared !== "false");
});

/** A single DELETE could meet a step before its cascade has, so those that point at other jobs go first. */
function sqlFor(schema: string, spared: string) {
  const first = schema.includes("waits_for") ? "DELETE FROM steps WHERE waits_for IS NOT NULL;" : "";
  return `${first} ${DELETE_EXPIRED} AND NOT (${spared})`;
}

test("a row that a trigger refuses does not stop the others", async () => {
  stopClock();
  const hold = "IF OLD.id = 20 THEN RAISE 'on legal hold'; END IF; RETURN OLD";
  const db = await createDatabase(STEPS + trigger("hold", "BEFORE DELETE ON jobs", hold));
  const result = await expire(db, {}, { allowTriggers: ["jobs.hold"] });
  expect(result).toMatchObject({ deletedByTable: { "public.jobs": 30 }, skippedByKey: { delete_rejected: 1 } });
  expect(result.findings).toMatchObject([{ problem: expect.stringContaining("on legal hold") }]);
  expect(await db.count("steps", "job_id = 20")).toBe(2);
});

test.for<[string, Config]>([
  ["by the server's cascade", {}],
  ["through a hook", { hooks: { steps: { beforeDelete() {} } } }],
])("a row that a trigger silently keeps is skipped, with the children that would go %s", async ([, config]) => {
  const hold = "IF OLD.id IN (20, 21, 40) THEN RETURN NULL; END IF; RETURN OLD";
  const db = await createDatabase(
    `${STEPS} DELETE FROM steps WHERE job_id = 21; ${trigger("hold", "BEFORE DELETE ON jobs", hold)}`,
  );
  const result = await expectLikeSql(db, DELETE_EXPIRED, () =>
    expire(db, {}, { allowTriggers: ["jobs.hold"], ...config }),
  );
  expect(result).toMatchObject({ skippedByKey: { delete_rejected: 3 }, partial: false });
});

test("a trigger that is not accepted refuses the run", async () => {
  const db = await createDatabase(STEPS + trigger("audit", "AFTER DELETE ON steps", "RETURN NULL"));
  expect((await expectRefusal(db, () => expire(db))).code).toBe("trigger_not_accepted");
});

test("a run in which every expired row is protected fails", async () => {
  const db = await createDatabase(STEPS + below("jobs", "invoices", 1, "RESTRICT"));
  const error = await expectRefusal(db, () => expire(db), "failed");
  expect(error).toMatchObject({
    code: "all_protected",
    message: expect.stringContaining("31 by public.invoices.job_id"),
  });
  expect(error.message).toContain("follow public.invoices.job_id");
});

test.for([
  ["from the table to itself", retries("nullif(id + 1, 41)")],
  [
    "that leads back to the table",
    jobs(40) + below("jobs", "invoices", 1, "RESTRICT") + pointer("jobs", "paid_by", "invoices", "CASCADE", "NULL"),
  ],
])("and does not advise following a key %s", async ([, schema]) => {
  const db = await createDatabase(schema as string);
  const error = await expectRefusal(db, () => expire(db), "failed");
  expect(error.code).toBe("all_protected");
  expect(error.message).not.toContain("follow");
});

test("so does one in which a trigger silently keeps every row", async () => {
  const db = await createDatabase(jobs(12) + trigger("keep", "BEFORE DELETE ON jobs", "RETURN NULL"));
  await expectRefusal(db, () => expire(db, {}, { allowTriggers: ["jobs.keep"] }), "failed");
});

test("a hook that throws fails the run instead of skipping row after row", async () => {
  const db = await createDatabase(STEPS);
  const hooks = { steps: { beforeDelete: () => Promise.reject(new Error("no archive today")) } };
  expect((await expectRefusal(db, () => expire(db, {}, { hooks }), "failed")).code).toBe("hook_failed");
});
