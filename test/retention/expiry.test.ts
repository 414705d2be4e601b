import { expect, test } from "vitest";
import type { BeforeDelete, Config } from "../../src/index.ts";
import { dryRun } from "../../src/retention/dry-run.ts";
import { nextPhase, startRun } from "../../src/retention/phases.ts";
import { addUp } from "../../src/retention/tally.ts";
import { runTask } from "../../src/retention/task.ts";
import { stopClock } from "../support/clock.ts";
import { createDatabase, until } from "../support/database.ts";
import { below, duringBatch, expectRefusal, pointer, trigger } from "../support/twin.ts";
import { DELETE_EXPIRED, engineFor, expectRunLike, expire, jobs, type Policy } from "./support.ts";

const STEPS = jobs() + below("jobs", "steps", 2);
const HEAVY = `${STEPS} INSERT INTO steps SELECT n, 60 FROM generate_series(1001, 1070) n;`;
const archive: BeforeDelete = (rows, tx) =>
  tx.query("INSERT INTO archive SELECT unnest($1::int[])", [rows.map(({ id }) => id)]);

test.for<[name: string, schema: string, sql?: string, policy?: Policy, config?: Config]>([
  ["nothing to expire", jobs(9)],
  [
    "rows without a time",
    `${jobs()} INSERT INTO jobs VALUES (0, NULL), (-1, 'infinity'), (99, '-infinity')`,
    `${DELETE_EXPIRED} AND id <> 99`,
  ],
  [
    "a filter with an OR",
    `${jobs()} UPDATE jobs SET status = (ARRAY['done', 'failed', 'running'])[id % 3 + 1]`,
    `${DELETE_EXPIRED} AND status <> 'running'`,
    { where: "status = 'done' OR jobs.status = 'failed'" },
  ],
  [
    "a filter that a partial index serves",
    `${jobs()} DROP INDEX jobs_ended_idx; CREATE INDEX ON jobs (ended) WHERE id % 2 = 0`,
    `${DELETE_EXPIRED} AND id % 2 = 0`,
    { where: "id % 2 = 0" },
  ],
  [
    "a filter that needs the row's own children",
    HEAVY,
    DELETE_EXPIRED,
    { where: "EXISTS (SELECT FROM steps WHERE job_id = jobs.id)" },
  ],
  ["more ties than a batch", `${jobs(200)} UPDATE jobs SET ended = '2020-01-01' WHERE id >= 10`],
  [
    "ties across several windows",
    `${jobs(25_000)} UPDATE jobs SET ended = '2020-01-01'::timestamptz + id / 7000 * interval '1 microsecond' WHERE id >= 10`,
    DELETE_EXPIRED,
    {},
    { batchSize: 3_000, budget: { rows: 7_000 } },
  ],
  ["no key and no index", `${jobs()} DROP INDEX jobs_ended_idx; ALTER TABLE jobs DROP CONSTRAINT jobs_pkey`],
  [
    "partitions",
    `${jobs()} ALTER TABLE jobs RENAME TO seed;
     CREATE TABLE jobs (id int PRIMARY KEY, ended timestamptz) PARTITION BY HASH (id); CREATE INDEX ON jobs (ended);
     CREATE TABLE jobs_0 PARTITION OF jobs FOR VALUES WITH (MODULUS 2, REMAINDER 0);
     CREATE TABLE jobs_1 PARTITION OF jobs FOR VALUES WITH (MODULUS 2, REMAINDER 1);
     INSERT INTO jobs SELECT id, ended FROM seed; ${below("jobs", "steps", 1)}
     INSERT INTO steps SELECT n, 60 FROM generate_series(1001, 1030) n`,
    DELETE_EXPIRED,
    { where: "jobs.id > 0" },
    { connections: 2 },
  ],
  ["inheritance", `${jobs()} CREATE TABLE old_jobs () INHERITS (jobs); INSERT INTO old_jobs SELECT * FROM jobs`],
  ["a heavy row, and SET NULL", HEAVY + below("steps", "visits", 1, "SET NULL")],
  [
    "a cascade from expired rows to young ones",
    jobs() + pointer("jobs", "retry_of", "jobs", "CASCADE", "CASE WHEN id > 5 THEN nullif(id + 1, 61) END"),
    DELETE_EXPIRED,
    { takeUnexpired: true },
  ],
  [
    "follow, a link and a hook",
    `${HEAVY} ${below("jobs", "runs", 1, "RESTRICT")} ${below("steps", "files", 1, null)} CREATE TABLE archive (id int)`,
    `WITH gone AS (DELETE FROM files WHERE step_id > 18 RETURNING id) INSERT INTO archive TABLE gone;
     DELETE FROM runs WHERE job_id >= 10; ${DELETE_EXPIRED}`,
    {},
    {
      follow: ["runs.job_id"],
      links: [{ from: "files.step_id", to: "steps.id" }],
      hooks: { files: { beforeDelete: archive } },
    },
  ],
  ["childrenFirst", HEAVY + below("steps", "logs", 1), DELETE_EXPIRED, { childrenFirst: true }],
  ["exactly maxRows", STEPS, DELETE_EXPIRED, { maxRows: 51 }],
])("%s", async ([, schema, sql = DELETE_EXPIRED, policy, config]) => {
  const result = await expectRunLike(await createDatabase(schema), sql, policy, config);
  expect(result).toMatchObject({ overdueSeconds: 0 });
  expect(result.skippedByKey).toEqual({});
});

test("more than maxRows is refused, as the dry run says", async () => {
  const db = await createDatabase(STEPS);
  expect((await dryRun(engineFor(db, { maxRows: 50 }), "old")).findings).toMatchObject([{ code: "too_many_rows" }]);
  expect((await expectRefusal(db, () => expire(db, { maxRows: 50 }))).code).toBe("too_many_rows");
});

test("the dry run shows the cutoff, the rows without a time, and how overdue the oldest is", async () => {
  const db = await createDatabase(`${jobs()} INSERT INTO jobs VALUES (0, NULL, 'done'), (-1, NULL, 'running')`);
  const result = await dryRun(engineFor(db, { where: "status = 'done'" }), "old");
  expect(result.rowsWithoutTime).toBe(1);
  expect(Number(result.overdueSeconds) / 86_400).toBeCloseTo(50.5, 1);
  expect(await db.count("jobs", `ended < '${result.cutoff}'`)).toBe(51);
});

test("a row that is revived while the run waits for it survives whole", async () => {
  const db = await createDatabase(HEAVY);
  const reviver = await db.hold("UPDATE jobs SET ended = now() WHERE id IN (30, 60)");
  const running = expire(db);
  await until(() => db.count("pg_stat_activity", `${reviver.pid} = ANY (pg_blocking_pids(pid))`));
  await reviver.commit();
  expect(await running).toMatchObject({ partial: false, deletedByTable: { "public.jobs": 49 } });
  expect(await db.count("steps", "job_id IN (30, 60)")).toBe(74);
});

test("a heavy row that is revived halfway keeps the rest, and is named", async () => {
  const db = await createDatabase(HEAVY);
  // Between two slices, when no batch holds the row.
  const afterSlice = async () => {
    await db.query(
      "UPDATE jobs SET ended = now() WHERE id = 60 AND (SELECT count(*) FROM steps WHERE job_id = 60) < 72",
    );
  };
  const result = await expire(db, {}, { budget: { rows: 20 } }, { afterSlice });
  expect(result).toMatchObject({ partialRows: ["public.jobs 60"], deletedByTable: { "public.jobs": 50 } });
  expect(await db.count("steps", "job_id = 60")).toBeGreaterThan(0);
});

test.for(["VACUUM FULL jobs", "DROP INDEX jobs_ended_idx"])("a run goes on after %s", async (change) => {
  const db = await createDatabase(jobs(100));
  const changes = [change];
  const afterSlice = async () => void (await db.query(changes.pop() ?? "SELECT"));
  const result = await expire(db, {}, { budget: { rows: 20 } }, { afterSlice });
  expect(result.deletedByTable).toEqual({ "public.jobs": 91 });
});

test.for<[string, string, string | undefined, RegExp]>([
  ["a filter that needs the children", "", "EXISTS (SELECT FROM steps WHERE job_id = jobs.id)", /reads public.steps/],
  [
    "a filter that needs other jobs",
    "",
    "EXISTS (SELECT FROM jobs next WHERE next.id = jobs.id + 1)",
    /reads public.jobs/,
  ],
  [
    "a trigger that could keep a job",
    trigger("hold", "BEFORE DELETE ON jobs", "RETURN NULL"),
    undefined,
    /trigger hold/,
  ],
  [
    "a filter that a SET NULL undoes",
    pointer("jobs", "last", "steps", "SET NULL", "id"),
    "last > 0",
    /public.jobs.last/,
  ],
  [
    "a filter that reads a column which a SET NULL clears elsewhere",
    below("steps", "visits", 1, "SET NULL"),
    "EXISTS (SELECT FROM visits WHERE step_id = jobs.id)",
    /reads public.visits/,
  ],
])("childrenFirst is refused with %s", async ([, more, where, cause]) => {
  const db = await createDatabase(STEPS + more);
  const run = () => expire(db, { childrenFirst: true, where }, { allowTriggers: ["jobs.hold"] });
  expect((await expectRefusal(db, run, "usage")).message).toMatch(cause);
});

test("childrenFirst stands back where a child's trigger would revive its parent", async () => {
  stopClock();
  const touch = "UPDATE jobs SET ended = now() WHERE id = OLD.job_id; RETURN NULL";
  const db = await createDatabase(
    jobs(20) + below("jobs", "steps", 2) + trigger("touch", "AFTER DELETE ON steps", touch),
  );
  const result = await expectRunLike(db, DELETE_EXPIRED, { childrenFirst: true }, { allowTriggers: ["steps.touch"] });
  expect(result.findings).toMatchObject([{ code: "children_not_first" }]);
});

const TAKES = { takeUnexpired: true };

test("with takeUnexpired, the dry run says how many unexpired rows a cascade would take", async () => {
  const retries = pointer("jobs", "retry_of", "jobs", "CASCADE", "CASE WHEN id > 5 THEN nullif(id + 1, 61) END");
  expect(await dryRun(engineFor(await createDatabase(jobs() + retries), TAKES), "old")).toMatchObject({
    deletedByTable: { "public.jobs": 55 },
    unexpiredRows: 4,
    findings: [{ code: "cascade_takes_unexpired" }],
  });
  const throughSteps = STEPS + pointer("jobs", "started_by", "steps", "CASCADE", "CASE WHEN id < 3 THEN 100 END");
  expect((await dryRun(engineFor(await createDatabase(throughSteps), TAKES), "old")).unexpiredRows).toBe(2);
  expect((await dryRun(engineFor(await createDatabase(STEPS)), "old")).unexpiredRows).toBe(0);
});

test("maxRows counts the rows that a cascade takes from the policy's table", async () => {
  const db = await createDatabase(
    jobs() + pointer("jobs", "part_of", "jobs", "CASCADE", "CASE WHEN id < 10 THEN 60 END"),
  );
  expect((await dryRun(engineFor(db, { ...TAKES, maxRows: 55 }), "old")).findings).toMatchObject([
    { code: "cascade_takes_unexpired" },
    { code: "too_many_rows" },
  ]);
  await expect(expire(db, { ...TAKES, maxRows: 55 })).rejects.toMatchObject({ code: "too_many_rows" });
  expect(await db.count("jobs")).toBeGreaterThanOrEqual(5);
});

test("maxRows counts the batches of other ranges that are about to commit", async () => {
  // Each partition is a range, with one expired job that takes five young ones with it.
  const db = await createDatabase(`
    CREATE TABLE jobs (id int PRIMARY KEY, ended timestamptz, part_of int REFERENCES jobs ON DELETE CASCADE) PARTITION BY LIST (id);
    CREATE TABLE one PARTITION OF jobs FOR VALUES IN (1); CREATE TABLE others PARTITION OF jobs DEFAULT;
    CREATE INDEX ON jobs (part_of);
    INSERT INTO jobs VALUES (1, '2020-01-01'), (2, '2020-01-01');
    INSERT INTO jobs SELECT n, now(), n % 2 + 1 FROM generate_series(3, 12) n`);
  // A sequence is not rolled back, so it shows when both batches have deleted. The first then waits for the other's end.
  await db.query(
    `CREATE SEQUENCE deleted; ${trigger("note", "AFTER DELETE ON jobs", "PERFORM nextval('deleted'); RETURN NULL")}`,
  );
  const isAlone = async () =>
    (await db.count("deleted", "last_value >= 12")) &&
    (await db.count("pg_stat_activity", "datname = current_database() AND backend_xid IS NOT NULL")) === 1;
  const config = { connections: 2, allowTriggers: ["jobs.note"] };
  const running = expire(db, { ...TAKES, maxRows: 10 }, config, { observer: duringBatch(() => until(isAlone)) });
  await expect(running).rejects.toMatchObject({ code: "too_many_rows" });
  expect(await db.count("jobs")).toBe(6);
});

test("a worker sweeps a partition that was attached after it read the catalog", async () => {
  const db = await createDatabase("CREATE TABLE jobs (id int, ended timestamptz) PARTITION BY LIST (id)");
  const engine = engineFor(db);
  const { run } = await startRun(engine, "old");
  await db.query("CREATE TABLE late PARTITION OF jobs DEFAULT; INSERT INTO jobs VALUES (1, '2020-01-01')");
  const [late] = await db.query("SELECT 'late'::regclass::oid::text AS oid");
  const result = await runTask(engine, run, { phase: { step: 1, name: "expire" }, leafOid: late?.oid });
  expect(result).toMatchObject({ status: "completed", deletedByTable: { "public.jobs": 1 } });
});

test("a run revisits rows that a pass has missed, and fails if they are missed twice more", async () => {
  const engine = engineFor(await createDatabase(jobs()));
  const state = await startRun(engine, "old");
  const first = { ...addUp(), phase: { step: 1, name: "expire" } } as const;
  const next = await nextPhase(engine, state, [first]);
  expect(next?.phase).toMatchObject({ step: 1, name: "revisit", rowsLeft: 51 });

  const second = { ...addUp(), phase: next?.phase ?? first.phase };
  const third = { ...addUp(), phase: (await nextPhase(engine, state, [first, second])).phase };
  await expect(nextPhase(engine, state, [first, second, third])).rejects.toMatchObject({
    kind: "failed",
    code: "rows_left",
  });
  const allSkipped = { ...second, skippedByKey: { "public.holds.job_id": 51 } };
  expect(await nextPhase(engine, state, [first, allSkipped])).toBeUndefined();
});

test("rows that the application keeps expiring neither fail a run nor keep it going", async () => {
  const db = await createDatabase(`${jobs()} CREATE SEQUENCE late START 100`);
  const afterSlice = async () => void (await db.query("INSERT INTO jobs VALUES (nextval('late'), '2000-01-01')"));
  await expire(db, {}, {}, { afterSlice });
  expect(await db.count("jobs", "id >= 10")).toBe(1);
});
