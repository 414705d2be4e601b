import { expect, test } from "vitest";
import { parseConfig } from "../../src/config/schema.ts";
import { Engine } from "../../src/drain/engine.ts";
import { finding } from "../../src/findings/catalogue.ts";
import { drainInForeground } from "../../src/foreground/drain.ts";
import { runInForeground } from "../../src/foreground/retention.ts";
import { cancelDrain, drain, enqueue, getDrain, type Observer, type SavedState } from "../../src/index.ts";
import { readBacklog } from "../../src/store/backlog.ts";
import { retryDrain } from "../../src/store/pauses.ts";
import { ENDED } from "../../src/store/records.ts";
import { claimRun, endRun, requestRun } from "../../src/store/runs.ts";
import { readStatus } from "../../src/store/status.ts";
import { storeOn } from "../../src/store/store.ts";
import { runCommand, startCommand } from "../support/command.ts";
import { createMigratedDatabase, type TestDatabase, until } from "../support/database.ts";

const SCHEMA = `
  CREATE TABLE projects (id int PRIMARY KEY);
  CREATE TABLE issues (id int PRIMARY KEY, project_id int REFERENCES projects ON DELETE CASCADE);
  CREATE INDEX ON issues (project_id);
  INSERT INTO projects VALUES (1), (2);
  INSERT INTO issues SELECT n, 1 + n % 2 FROM generate_series(1, 80) n;`;
const PROJECT = { table: "projects", key: 1 };
const RETENTION = { retention: { old: { table: "issues", olderThan: "any", where: "project_id = 2", vacuum: false } } };
const SLOW = { batchSize: 2, throttle: { rowsPerSecond: 2 } };

const statusOf = (db: TestDatabase) => readStatus(storeOn(db.pool));
const lapse = (db: TestDatabase, table: string) => db.query(`UPDATE pgdrain.${table} SET alive_until = now()`);

/** Settings that hold the work after its first slice. */
function gate() {
  const [reached, opened] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
  const afterDelete = () => {
    reached.resolve();
    return opened.promise;
  };
  const config = parseConfig({ ...RETENTION, budget: { rows: 4 }, hooks: { issues: { afterDelete } } });
  return { config, reached: reached.promise, open: opened.resolve };
}

test("a drain reads as running from its start, and its receipt has the hooks that ran", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const seen: unknown[] = [];
  const id = "1";
  const beforeDelete = async () => void seen.push(await getDrain(db.pool, id));
  const result = await drain(db.pool, PROJECT, {
    batchSize: 25,
    hooks: { issues: { beforeDelete, afterDelete() {} } },
    onFinished() {},
  });
  expect(result).toMatchObject({ status: "completed", id });
  expect(seen[0]).toMatchObject({ status: "running", finishedAt: null, error: null, foreground: { pid: process.pid } });
  expect(await getDrain(db.pool, id)).toMatchObject({
    table: "public.projects",
    key: "1",
    status: "completed",
    requestedBy: (await db.query("SELECT session_user"))[0]?.session_user,
    deletedByTable: { "public.projects": 1, "public.issues": 40 },
    hooks: [
      { hook: "beforeDelete", table: "issues", rows: 40 },
      { hook: "afterDelete", table: "issues", rows: 40 },
      { hook: "onFinished", table: null, rows: null },
    ],
  });
  expect((await runCommand(["show", id], { url: db.url })).stdout).toMatch(/afterDelete +issues +40/);
});

test("work whose batch holds the only connection of its pool does not read as lost", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const beforeDelete = async () => {
    await lapse(db, "drains");
    await until(async () => (await getDrain(db.pool, 1)).status === "running");
  };
  const hooks = { projects: { beforeDelete, timeout: "1 minute" } };
  expect(await drain(db.openPool({ max: 1 }), PROJECT, { hooks })).toMatchObject({ status: "completed" });
});

test("an observer waits for a lock no longer than its batch does", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const seen = new Set<number>();
  const observer: Observer = {
    async beforeCommit(tx) {
      const { rows } = await tx.query("SELECT setting FROM pg_settings WHERE name = 'lock_timeout'");
      seen.add(Number(rows[0].setting));
    },
  };
  await drain(db.pool, PROJECT, { observer });
  expect([...seen]).toEqual([50]);
});

test("a worker's receipt has the hooks that returned, and a request does not join a foreground drain", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const first = await drain(db.pool, PROJECT, { budget: { rows: 4 } });
  const { id } = await enqueue(db.pool, PROJECT);
  expect(id).not.toBe(first.id);
  const config = `export default { parents: { projects: {} }, http: { port: 0 }, onFinished() {}, hooks: { issues: { afterDelete() {} } } }`;
  expect(await runCommand(["worker", "--once"], { url: db.url, config })).toMatchObject({ code: 0 });
  expect((await getDrain(db.pool, id)).hooks).toEqual([
    { hook: "afterDelete", table: "issues", rows: 40 - (first.deletedByTable["public.issues"] ?? 0) },
    { hook: "onFinished", table: null, rows: null },
  ]);
  expect(await getDrain(db.pool, first.id)).toMatchObject({
    status: "cancelled",
    error: { code: "superseded" },
    hooks: [],
  });
});

test.for(["1", "1 --keep-parent", "--where id=1"])(
  "run projects %s supersedes a killed try of itself",
  async (rows) => {
    const db = await createMigratedDatabase(SCHEMA);
    const args = (line: string) => ["run", "projects", ...line.split(" "), "--yes"];
    const killed = startCommand(args(rows), { url: db.url, config: SLOW });
    await until(async () => (await db.count("issues")) < 80);
    killed.child.kill("SIGKILL");
    await killed.done;
    await db.query("UPDATE pgdrain.drains SET alive_until = now() + interval '1 hour'");
    await runCommand(args("--where id=2"), { url: db.url, config: {} });
    expect(await db.count("pgdrain.drains", "error IS NOT NULL")).toBe(0);

    expect(await runCommand(args(rows), { url: db.url, config: {} })).toMatchObject({ code: 0 });
    expect(await getDrain(db.pool, 1)).toMatchObject({
      status: "cancelled",
      partial: false,
      error: { code: "superseded" },
    });
    expect((await statusOf(db)).drains).toEqual([]);
  },
);

test("a drain that keeps its parent does not supersede one that was to delete it", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  await drain(db.pool, PROJECT, { budget: { rows: 4 } });
  await drain(db.pool, PROJECT, { keepParent: true });
  expect(await getDrain(db.pool, 1)).toMatchObject({ status: "paused" });
});

test("the calls of drain() share a record, which is paused between them and can be cancelled", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const client = await db.connect();
  const slice = (state?: SavedState) => drain(client, PROJECT, { budget: { rows: 4 }, state });
  const second = await slice((await slice()).state);
  expect(second).toMatchObject({ status: "over_budget", id: "1" });
  await expect(drain(client, { table: "projects", key: 2 }, { state: second.state })).rejects.toMatchObject({
    code: "invalid_state",
  });
  await expect(drain(client, { table: "projects", key: "x" })).rejects.toMatchObject({ code: "invalid_key" });
  expect((await statusOf(db)).drains).toMatchObject([
    { id: "1", status: "paused", slices: 2, partial: true, finishedAt: null },
  ]);
  expect(await db.count("pgdrain.drains")).toBe(1);
  expect(await readBacklog(storeOn(db.pool), [])).toMatchObject({ drains: {}, partialDrains: 0 });

  await cancelDrain(db.pool, 1, { force: true });
  await expect(slice(second.state)).rejects.toMatchObject({ code: "cancelled" });
  await expect(retryDrain(storeOn(db.pool), 1n)).rejects.toMatchObject({ code: "wrong_status" });
});

test("a state does not revive a drain that was cancelled after it had failed", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const { state } = await drain(db.pool, PROJECT, { budget: { rows: 4 } });
  const hooks = { issues: { beforeDelete: () => Promise.reject(new Error("down")) } };
  await expect(drain(db.pool, PROJECT, { state, hooks })).rejects.toMatchObject({ code: "hook_failed" });
  await cancelDrain(db.pool, 1, { force: true });
  const left = await db.count("issues");
  await expect(drain(db.pool, PROJECT, { state })).rejects.toMatchObject({ code: "cancelled" });
  expect(await db.count("issues")).toBe(left);
});

test("no batch of a foreground drain commits after it has been cancelled", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const { config, reached, open } = gate();
  const draining = drainInForeground(new Engine(db.pool, config), PROJECT, { goOn: () => true }).catch(
    (error) => error,
  );
  await reached;
  await cancelDrain(db.pool, 1, { force: true });
  const left = await db.count("issues");
  open();
  expect(await draining).toMatchObject({ code: "cancelled" });
  expect(await db.count("issues")).toBe(left);
  expect(await getDrain(db.pool, 1)).toMatchObject({ status: "cancelled", partial: true });
});

test("killed work reads as failed, with what it did, until it is done again", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const cli = (line: string, more = {}) =>
    startCommand([...line.split(" "), "--yes", "--json"], { url: db.url, config: { ...RETENTION, ...more } });
  const kill = async (commands: ReturnType<typeof cli>[], ...tables: string[]) => {
    for (const { child } of commands) child.kill("SIGKILL");
    await Promise.all(commands.map(({ done }) => done));
    await until(
      async () =>
        (await db.count(
          "pg_locks",
          "locktype = 'relation' AND mode = 'RowExclusiveLock' AND database = (SELECT oid FROM pg_database WHERE datname = current_database())",
        )) === 0,
    );
    for (const table of tables) await lapse(db, table);
  };
  const commands = [cli("run projects 1", SLOW), cli("retention run old", SLOW)];
  await until(async () => {
    const { drains, runs } = await statusOf(db);
    return (
      [...drains, ...runs].filter(({ status, progress }) => status === "running" && progress.rows > 0).length === 2
    );
  });
  await kill(commands, "drains", "runs");
  const lost = { status: "failed", error: { code: "process_lost" }, finishedAt: expect.any(Date) };
  const gone = async (project: number) => ({
    "public.issues": 40 - (await db.count("issues", `project_id = ${project}`)),
  });
  expect(await statusOf(db)).toMatchObject({
    drains: [{ ...lost, partial: true, deletedByTable: await gone(1) }],
    drainCounts: { running: 0, failed: 1 },
    runs: [{ ...lost, deletedByTable: await gone(2) }],
  });

  const again = await Promise.all([
    cli("run projects 1 --archive 1d", { batchSize: 2 }).done,
    cli("retention run old").done,
  ]);
  expect(again).toMatchObject([
    { code: 0, json: { id: "2" } },
    { code: 0, json: { id: "2" } },
  ]);
  expect(await statusOf(db)).toMatchObject({ drains: [], runs: [] });
  expect((await runCommand(["show", "--run", "1", "--json"], { url: db.url })).json).toMatchObject({
    error: lost.error,
  });

  const restoring = cli("restore 2", SLOW);
  await until(async () =>
    (await statusOf(db)).restores.some(({ status, progress }) => status === "running" && progress.rows > 0),
  );
  await kill([restoring], "archives");
  expect((await statusOf(db)).restores).toMatchObject([
    { kind: "drain", id: "2", status: "failed", error: lost.error },
  ]);
  // The killed drain had no archive.
  expect(await cli("restore 2").done).toMatchObject({ code: 1, json: { status: "incomplete" } });
  const receipt = await getDrain(db.pool, 2);
  expect(receipt.archive?.restore).toMatchObject({ status: "incomplete", insertedByTable: receipt.deletedByTable });
  expect((await statusOf(db)).restores).toEqual([]);
}, 120_000);

test("a hook's call is counted beside another write to the record, whatever the default isolation", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const pool = db.openPool({ options: "-c default_transaction_isolation=serializable" });
  const held = Promise.withResolvers<Awaited<ReturnType<TestDatabase["hold"]>>>();
  const afterDelete = async () => held.resolve(await db.hold("UPDATE pgdrain.drains SET waiting = NULL"));
  const draining = drain(pool, PROJECT, { hooks: { projects: { afterDelete } } }).catch((error) => error);
  const { pid, commit } = await held.promise;
  await until(() => db.count("pg_stat_activity", `${pid} = ANY (pg_blocking_pids(pid))`));
  await commit();
  expect(await draining).toMatchObject({ status: "completed" });
});

test("a foreground run keeps every other run of its policy out, and can be cancelled", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const store = storeOn(db.pool);
  const { config, reached, open } = gate();
  const running = runInForeground(new Engine(db.pool, config), "old", {});
  await reached;
  await expect(runInForeground(new Engine(db.pool, config), "old", {})).rejects.toMatchObject({
    code: "already_running",
  });
  const queued = await requestRun(store, config, "old", "test");
  expect(await claimRun(store, queued.id)).toBeUndefined();
  expect((await statusOf(db)).runs).toMatchObject([{ status: "running" }, { status: "queued" }]);

  await endRun(store, 1n, { ...ENDED, status: "cancelled" });
  const left = await db.count("issues");
  open();
  expect((await running).error).toMatchObject({ code: "cancelled" });
  expect(await db.count("issues")).toBe(left);
  expect(await claimRun(store, queued.id)).toMatchObject({ status: "running" });
});

test("a foreground run that was taken for lost commits nothing beside a worker's", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  const { config, reached, open } = gate();
  // On a lone client nothing renews the lease between two batches.
  const running = runInForeground(new Engine(await db.connect(), config), "old", {});
  await reached;
  await lapse(db, "runs");
  const queued = await requestRun(storeOn(db.pool), config, "old", "test");
  expect(await claimRun(storeOn(db.pool), queued.id)).toBeDefined();
  const left = await db.count("issues");
  open();
  expect((await running).error).toMatchObject({ code: "cancelled" });
  expect(await db.count("issues")).toBe(left);
});

test.for([
  ["no grant on our schema", ""],
  [
    "only what a pause needs",
    "GRANT USAGE ON SCHEMA pgdrain TO ROLE; GRANT EXECUTE ON FUNCTION pgdrain.may_commit TO ROLE; GRANT SELECT ON pgdrain.pauses, pgdrain.runs, pgdrain.throttle TO ROLE",
  ],
])("a role with %s works without a record", async ([, grants]) => {
  // A built-in role, since roles outlive a test's database.
  const role = "pg_signal_backend";
  const db = await createMigratedDatabase(
    `${SCHEMA} GRANT ALL ON projects, issues TO ${role}; ${grants.replaceAll("ROLE", role)}`,
  );
  const pool = db.openPool({ options: `-c role=${role}` });
  const config = { ...RETENTION, throttle: { replicaLag: false } };
  const result = await drain(pool, PROJECT, config);
  expect([result.status, result.id]).toEqual(["completed", undefined]);
  expect((await runInForeground(new Engine(pool, parseConfig(config)), "old", {})).error).toBeUndefined();
  expect([await db.count("issues"), await db.count("pgdrain.drains"), await db.count("pgdrain.runs")]).toEqual([
    0, 0, 0,
  ]);
});

test("retention list prints the findings of a policy's latest run in full", async () => {
  const db = await createMigratedDatabase(SCHEMA);
  await requestRun(storeOn(db.pool), parseConfig(RETENTION), "old", "test");
  const found = finding("vacuum_skipped", { table: "public.issues" });
  await db.pool.query("UPDATE pgdrain.runs SET findings = $1", [JSON.stringify([found])]);
  const { stdout } = await runCommand(["retention", "list"], { url: db.url, config: RETENTION });
  expect(stdout).toContain(`old: ${found.problem} ${found.remedy}`);
});
