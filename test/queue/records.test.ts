import { pino } from "pino";
import { expect } from "vitest";
import { parseConfig } from "../../src/config/schema.ts";
import { Engine } from "../../src/drain/engine.ts";
import { drainInForeground } from "../../src/foreground/drain.ts";
import { runInForeground } from "../../src/foreground/retention.ts";
import { type Config, drain, enqueueBulk, getDrain } from "../../src/index.ts";
import { storeOn } from "../../src/store/store.ts";
import { createBoss } from "../../src/worker/boss.ts";
import { migrate, runOnce } from "../../src/worker/index.ts";
import { pruneRecords } from "../../src/worker/prune.ts";
import { createDatabase, type TestDatabase } from "../support/database.ts";
import { afterTest, overlapping } from "../support/overlap.ts";
import { ALL_EXPIRED, createQueue, EVENTS, POLICY, PROJECTS, WHOLE_PROJECT } from "./queue.ts";
import { installRelease, upgradeFrom } from "./upgrade.ts";

const PROJECT = { table: "projects", key: 1 };
const RETENTION = { retention: { old: { ...POLICY, vacuum: false } } };
const SLICED = { ...RETENTION, batchSize: 40, budget: { rows: 40 } };

const engineOn = (db: TestDatabase, config: Config = {}) => new Engine(db.pool, parseConfig({ ...SLICED, ...config }));

/** Options that stop the work after its first batch, as Ctrl-C does. */
function interrupting() {
  const stop = new AbortController();
  return { signal: stop.signal, observer: { afterCommit: () => stop.abort() }, goOn: () => !stop.signal.aborted };
}

/** A failover to a standby that is behind: `save` is what the standby has, and `lose` goes back to that. */
function failover(db: TestDatabase, record: string, tables: string[]) {
  const counted = "batches, state, deleted_by_table, updated_by_table";
  const copy = (table: string) => `saved_${table.replace(".", "_")}`;
  const locked = (sql: string[]) => db.query(`LOCK ${tables} IN EXCLUSIVE MODE; ${sql.join(";")}`);
  return {
    save: () => locked([...tables, record].map((table) => `CREATE TABLE ${copy(table)} AS TABLE ${table}`)),
    lose: () =>
      locked([
        ...tables.map((table) => `INSERT INTO ${table} TABLE ${copy(table)} ON CONFLICT DO NOTHING`),
        `UPDATE ${record} SET (${counted}) = (SELECT ${counted} FROM ${copy(record)})`,
      ]),
  };
}

/** A hook that has the failover lose the slices between its second call and its fourth. */
function losing({ save, lose }: ReturnType<typeof failover>) {
  let calls = 0;
  return { afterDelete: async () => void (await [undefined, save, undefined, lose][calls++]?.()) };
}

overlapping("a record has no end until its work has, and Ctrl-C cancels a drain and a run alike", async () => {
  const { db, allRuns } = await createQueue(PROJECTS + EVENTS);
  const open: number[] = [];
  const beforeDelete = async () =>
    void open.push(
      await db.count("pgdrain.drains", "finished_at IS NULL"),
      await db.count("pgdrain.runs", "finished_at IS NULL"),
    );
  const engine = engineOn(db, { hooks: { comments: { beforeDelete }, events: { beforeDelete } } });
  await drainInForeground(engine, PROJECT, interrupting());
  await runInForeground(engine, "old", interrupting());
  expect([open.slice(0, 2), open.slice(-2)]).toEqual([
    [1, 0],
    [0, 1],
  ]);
  const cancelled = { status: "cancelled", error: { code: "interrupted" }, finishedAt: expect.anything() };
  expect([await getDrain(db.pool, 1), ...(await allRuns())]).toMatchObject([cancelled, cancelled]);
});

overlapping("work that finishes the job supersedes the tries that were interrupted", async () => {
  const { db, request, worker, drainWhen } = await createQueue(PROJECTS + EVENTS);
  for (const key of [1, 2]) await drainInForeground(engineOn(db), { ...PROJECT, key }, interrupting());
  expect(await getDrain(db.pool, 1)).toMatchObject({ partial: true });
  await drain(db.pool, PROJECT);
  expect(await getDrain(db.pool, 1)).toMatchObject({
    status: "cancelled",
    partial: false,
    error: { code: "superseded" },
  });
  expect(await getDrain(db.pool, 2)).toMatchObject({ partial: true });
  await request(2);
  await worker();
  await drainWhen(2n, ({ partial }) => !partial);

  await runInForeground(engineOn(db), "old", interrupting());
  for (const _ of [2, 3]) await runInForeground(engineOn(db), "old", {});
  const successors = (table: string) => db.query(`SELECT superseded_by::int AS by FROM pgdrain.${table} ORDER BY id`);
  expect((await successors("drains")).map(({ by }) => by)).toEqual([3, 4, null, null]);
  expect((await successors("runs")).map(({ by }) => by)).toEqual([2, null, null]);
});

overlapping("after a failover that loses commits, a foreground drain and run count each row once", async () => {
  const { db, allRuns } = await createQueue(`${PROJECTS} DROP TABLE bookmarks; ${EVENTS}`);
  const hooks = {
    comments: losing(failover(db, "pgdrain.drains", ["issues", "comments"])),
    events: losing(failover(db, "pgdrain.runs", ["events", "payloads"])),
  };
  const { deletedByTable } = WHOLE_PROJECT;
  const drained = await drainInForeground(engineOn(db, { hooks }), PROJECT, { goOn: () => true });
  expect([drained, await getDrain(db.pool, 1)]).toMatchObject([{ deletedByTable }, { deletedByTable }]);
  const { result, error } = await runInForeground(engineOn(db, { hooks }), "old", {});
  expect([error, result.deletedByTable, await db.count("events")]).toEqual([
    undefined,
    ALL_EXPIRED.deletedByTable,
    100,
  ]);
  expect(await allRuns()).toMatchObject([ALL_EXPIRED]);
  expect([await db.count("saved_comments"), await db.count("saved_events")]).not.toContain(0);
});

overlapping("a worker's slice that outlives such a failover goes on from what the server has", async () => {
  const { db, worker, finished, drainWhen } = await createQueue(`
    CREATE TABLE projects (id int PRIMARY KEY); INSERT INTO projects SELECT generate_series(1, 60)`);
  const { save, lose } = failover(db, "pgdrain.drains", ["projects"]);
  await enqueueBulk(db.pool, { table: "projects", keys: Array.from({ length: 60 }, (_, i) => i + 1) });
  const reaches = (rows: number) => drainWhen(1n, ({ progress }) => progress.rows >= rows);
  await worker({ batchSize: 5, throttle: { rowsPerSecond: 20 } });
  await reaches(5).then(save);
  await reaches(70 - (await db.count("saved_projects"))).then(lose);
  expect(await finished(1n)).toMatchObject({ status: "completed", deletedByTable: { "public.projects": 60 } });
  expect(await db.count("projects")).toBe(0);
});

overlapping("no worker takes up foreground work that is lost or paused, and its record is pruned in time", async () => {
  const { db, worker, request, finished, requestRun, runFinished, allRuns } = await createQueue(PROJECTS + EVENTS);
  await drain(db.pool, PROJECT, { ...SLICED, keepParent: true });
  await runInForeground(engineOn(db), "old", interrupting());
  await db.query(`
    UPDATE pgdrain.runs SET status = 'running', error = NULL, finished_at = NULL, alive_until = now(), dispatched = false`);
  const left = await db.count("events");
  const running = await worker(RETENTION);
  await finished(await request(2));
  expect([await db.count("events"), await db.count("pgdrain_boss.job", "name = 'runs'")]).toEqual([left, 0]);
  expect(await getDrain(db.pool, 1)).toMatchObject({ status: "paused", slices: 1 });

  await runFinished(await requestRun("old", RETENTION.retention.old));
  expect(await allRuns()).toMatchObject([
    { status: "failed", error: { code: "process_lost" } },
    { status: "completed" },
  ]);
  await running.stop();
  await db.query("UPDATE pgdrain.drains SET alive_until = '2020-01-01', progress_at = '2020-01-01' WHERE id = 1");
  await pruneRecords(db.pool, parseConfig({}));
  expect(await db.query("SELECT id FROM pgdrain.drains")).toEqual([{ id: "2" }]);
});

overlapping("an upgrade links what 0.2.0 interrupted to the drain that repeated it", async () => {
  const meanwhile = `
    UPDATE pgdrain.drains SET status = 'completed', parent_key = '{"id": "4"}', finished_at = now(), foreground = '{}',
      state = '{"keepParent": false}' WHERE id = 8`;
  const { db, show } = await upgradeFrom("0.2.0", { meanwhile });
  expect(await show(4n)).toMatchObject({ status: "cancelled", partial: false });
  expect(await db.query("SELECT id FROM pgdrain.drains WHERE superseded_by = 8")).toEqual([{ id: "4" }]);
});

overlapping("an upgrade leaves a worker of 0.2.0 no queue to fetch from or send to, and no claim", async () => {
  const db = await createDatabase(PROJECTS);
  await installRelease(db.pool, { migrations: 9 });
  const old = createBoss(storeOn(db.pool), { supervise: false, schedule: false }).on("error", () => {});
  await old.start();
  afterTest(() => old.stop());
  const queues = ["drain", "retention-run", "retention-range", "vacuum", "hook"];
  for (const name of queues) await old.createQueue(name).then(() => old.send(name, { id: "1" }));
  await db.query(
    "SELECT pgdrain.enqueue('projects', '1'); UPDATE pgdrain.drains SET status = 'running', attempt = 1, dispatched = true, due_at = now()",
  );

  await migrate(db.pool);
  expect(await db.count("pgdrain.drains", "attempt = 1")).toBe(0);
  for (const name of queues) {
    await old.insert(name, [{ data: { id: "1" } }]).catch(() => {});
    expect(await old.fetch(name).catch(() => [])).toEqual([]);
  }
  const config = { parents: { projects: {} } };
  expect(await runOnce({ pool: db.pool, config, logger: pino({ level: "silent" }) })).toMatchObject({
    status: "completed",
  });
  expect(await getDrain(db.pool, 1)).toMatchObject(WHOLE_PROJECT);
});
