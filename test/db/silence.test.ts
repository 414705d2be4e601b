import { pino } from "pino";
import { expect, vi } from "vitest";
import { startLocalServer } from "../../scripts/postgres/index.ts";
import { Database } from "../../src/db/database.ts";
import { isConnectionLoss, toDrainError } from "../../src/db/errors.ts";
import { createPool } from "../../src/db/pool.ts";
import { raw } from "../../src/db/sql.ts";
import { startWorker } from "../../src/worker/index.ts";
import { runCommand } from "../support/command.ts";
import { createDatabase, createMigratedDatabase, until } from "../support/database.ts";
import { afterTest, overlapping } from "../support/overlap.ts";
import { openRelay } from "../support/relay.ts";
import { below, DELETE_PROJECT, drainAll, duringBatch, expectLikeSql, PROJECTS } from "../support/twin.ts";

// These tests mostly wait.
vi.setConfig({ maxConcurrency: 20 });

const TREE = PROJECTS + below("projects", "issues", 3) + below("issues", "notes", 30);
/** Outlasts the first deadline and the second look. */
const SLOW = "SELECT 'done' FROM pg_sleep(9)";

const ask = (db: Database, text: string) => db.withConnection((connection) => connection.value(raw(text)));
const failure = (work: Promise<unknown>) => work.then(String, (error) => error);

for (const hidesPids of [false, true]) {
  const where = hidesPids ? "behind a pooler" : "on a direct connection";

  overlapping(`a slow query is left to finish ${where}, though the pool is full`, async () => {
    const relay = await openRelay(await createDatabase(), { hidesPids });
    expect(await ask(new Database(relay.openPool({ max: 1 })), SLOW)).toBe("done");
    expect(relay.connections).toBeGreaterThan(1);
  });

  overlapping(`a slow query whose answer is lost fails ${where}`, async () => {
    const relay = await openRelay(await createDatabase(), { hidesPids });
    relay.silenceAfter = "pg_sleep";
    const error = await failure(ask(new Database(relay.openPool()), SLOW));
    expect(toDrainError(error)).toMatchObject({
      code: "database_unreachable",
      message: expect.stringContaining("silent"),
    });
  });
}

overlapping("a slow query is left to finish when the server has no connection to spare", async () => {
  const db = await createDatabase();
  const role = await db.createRole();
  await db.query(`ALTER ROLE ${role.name} CONNECTION LIMIT 1`);
  expect(await ask(new Database(role.pool), SLOW)).toBe("done");
});

overlapping("a slow query is left to finish in a session that has set another role", async () => {
  const db = await createDatabase();
  const { name } = await db.createRole();
  expect(await ask(new Database(db.openPool({ options: `-c role=${name}` })), SLOW)).toBe("done");
});

overlapping("a query fails when new connections are silent too", async () => {
  const relay = await openRelay(await createDatabase());
  const db = new Database(relay.openPool());
  await ask(db, "SELECT 1");
  relay.isAway = true;
  relay.silence();
  expect(isConnectionLoss(await failure(ask(db, "SELECT 1")))).toBe(true);
});

overlapping("one silent connection clears the pool of the others, and spares its other users", async () => {
  const relay = await openRelay(await createDatabase());
  const pool = relay.openPool({ max: 20, idleTimeoutMillis: 0 });
  const idle = await Promise.all(Array.from({ length: 15 }, () => pool.connect()));
  relay.silence();
  const healthy = await pool.connect();
  const theirs = pool.query(SLOW);
  for (const client of [healthy, ...idle]) client.release();

  const db = new Database(pool);
  expect(isConnectionLoss(await failure(ask(db, "SELECT 1")))).toBe(true);
  expect(await ask(db, "SELECT 1")).toBe("1");
  expect((await theirs).rowCount).toBe(1);
  await until(() => pool.totalCount <= 3 && pool.idleCount === pool.totalCount);
  expect((await healthy.query("SELECT")).rowCount).toBe(1);
});

overlapping("a ROLLBACK that gets no answer ends", async () => {
  const relay = await openRelay(await createDatabase());
  const pool = relay.openPool();
  relay.silenceAfter = "ROLLBACK";
  expect(await new Database(pool).read((tx) => tx.value(raw("SELECT 1")))).toBe("1");
  expect(pool.totalCount).toBe(0);
});

overlapping("a COMMIT that is met with silence counts once", async () => {
  const db = await createDatabase(TREE);
  const relay = await openRelay(db);
  const observer = duringBatch(
    () => Object.assign(relay, { silenceAfter: "COMMIT\0" }),
    (batch) => "public.notes" in batch.deletedByTable,
  );
  await expectLikeSql(db, DELETE_PROJECT, () => drainAll({ pool: relay.openPool() }, { observer }));
  expect(relay.connections).toBeGreaterThan(2);
});

overlapping("a drain goes on after a hook's query is met with silence", async () => {
  const db = await createDatabase(TREE);
  const relay = await openRelay(db);
  relay.silenceAfter = "from the hook";
  await expectLikeSql(db, DELETE_PROJECT, () =>
    drainAll(
      { pool: relay.openPool() },
      {
        hooks: {
          notes: { timeout: "1 hour", beforeDelete: async (_, tx) => void (await tx.query("SELECT 'from the hook'")) },
        },
      },
    ),
  );
  expect(relay.silenceAfter).toBeUndefined();
});

overlapping("a worker goes on after all of its connections fall silent", async () => {
  const db = await createMigratedDatabase(TREE);
  const relay = await openRelay(db);
  const pool = relay.openPool({ idleTimeoutMillis: 0 });
  const worker = await startWorker({ pool, config: { parents: { projects: {} } }, logger: pino({ level: "silent" }) });
  afterTest(worker.stop);
  relay.silence();
  await db.query("SELECT pgdrain.enqueue('projects', '1')");
  await until(() => db.count("pgdrain.drains", "status = 'completed'"));
  expect(await db.count("projects", "id = 1")).toBe(0);
});

overlapping("a COMMIT that waits for a synchronous standby is left to finish", async () => {
  const server = await startLocalServer({ settings: { fsync: "off", synchronous_standby_names: "absent" } });
  afterTest(server.stop);
  const pool = createPool(2, server.url);
  afterTest(() => pool.end());
  const committing = new Database(pool).withConnection((tx) => tx.script("BEGIN; CREATE TABLE made (); COMMIT"));
  const waiting = "SELECT FROM pg_stat_activity WHERE wait_event = 'SyncRep' AND query_start < now() - interval '9 s'";
  await until(async () => (await pool.query(waiting)).rowCount);
  await pool.query("ALTER SYSTEM SET synchronous_standby_names = ''");
  await pool.query("SELECT pg_reload_conf()");
  await expect(committing).resolves.toHaveLength(3);
});

overlapping("a command whose connection falls silent goes on if it drains, and otherwise ends", async () => {
  const db = await createMigratedDatabase(TREE);
  const run = async (silenceAfter: string, ...args: string[]) => {
    const relay = Object.assign(await openRelay(db), { silenceAfter });
    return {
      ...(await runCommand([...args, "--json", "--no-config"], { url: relay.url })),
      silenceAfter: relay.silenceAfter,
    };
  };
  const [drained, listed] = await Promise.all([
    run("COMMIT\0", "run", "projects", "1", "--yes"),
    run("drains", "list"),
  ]);
  expect(drained).toMatchObject({ code: 0, json: { status: "completed" }, silenceAfter: undefined });
  expect(listed).toMatchObject({ code: 1, stdout: expect.stringContaining("database_unreachable") });
});

overlapping("a command ends although a connection falls silent while it is being set up", async () => {
  const relay = Object.assign(await openRelay(await createMigratedDatabase(TREE)), { silenceAfter: "SHOW datestyle" });
  const listed = await runCommand(["list", "--json", "--no-config"], { url: relay.url });
  expect(listed).toMatchObject({ code: 1, stdout: expect.stringContaining("database_unreachable") });
});
