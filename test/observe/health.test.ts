import { Writable } from "node:stream";
import { pino } from "pino";
import { expect, test } from "vitest";
import { PGBOUNCER, withPgBouncer } from "../../scripts/faults/pgbouncer.ts";
import { parseConfig } from "../../src/config/schema.ts";
import { httpApp } from "../../src/observe/http.ts";
import { Registry } from "../../src/observe/metrics.ts";
import { storeOn } from "../../src/store/store.ts";
import { startWorker } from "../../src/worker/index.ts";
import { freePort } from "../support/command.ts";
import { createDatabase, createMigratedDatabase, until } from "../support/database.ts";
import { afterTest } from "../support/overlap.ts";
import { openRelay } from "../support/relay.ts";
import { endpoints } from "./support.ts";

function statusOn(pool: Parameters<typeof storeOn>[0]) {
  const context = { store: storeOn(pool), config: parseConfig({}), registry: new Registry() };
  const app = httpApp({ ...context, logger: pino({ level: "silent" }), stopping: new AbortController().signal }, 1_000);
  return async (path: string) => (await app.request(path)).status;
}

test("/healthz fails while no query comes back, and recovers with the first that does", async () => {
  const relay = await openRelay(await createDatabase());
  const status = statusOn(relay.openPool());
  const untilReady = () => until(async () => (await status("/readyz")) === 200);
  await untilReady();
  expect(await status("/healthz")).toBe(200);
  relay.silence();
  expect([await status("/readyz"), await status("/healthz")]).toEqual([503, 503]);
  await untilReady();
  expect(await status("/healthz")).toBe(200);
});

test("/healthz holds while the database refuses connections, which a restart would not cure", async () => {
  const db = await createDatabase();
  const status = statusOn(db.openPool({ connectionString: `postgres://nobody@127.0.0.1:${await freePort()}/none` }));
  await until(async () => (await status("/healthz")) === 503);
  expect([await status("/readyz"), await status("/healthz")]).toEqual([503, 200]);
});

test("/healthz fails while the server rejects the login, although an older connection still works", async () => {
  const db = await createMigratedDatabase();
  const role = await db.createRole();
  const { pool, request, scrape } = endpoints(role.url);
  const status = async (path: string) => (await request(path)).status;
  const health = async () => [await status("/readyz"), await status("/healthz"), (await scrape()).login_rejected];
  expect(await health()).toEqual([200, 200, 0]);

  for (const rejection of ["PASSWORD 'rotated'", "NOLOGIN"]) {
    await status("/readyz");
    const older = await pool.connect();
    await db.query(`ALTER ROLE ${role.name} ${rejection}`);
    expect(await health()).toEqual([503, 503, 1]);
    older.release();
    expect(await health()).toEqual([200, 503, 1]);
    await db.query(`ALTER ROLE ${role.name} LOGIN PASSWORD '${new URL(role.url).password}'`);
    expect(await health()).toEqual([200, 200, 0]);
  }
});

test("so it does when the role may not connect, or has no password to give", async () => {
  const db = await createDatabase();
  const { url } = await db.createRole();
  await db.query(`REVOKE CONNECT ON DATABASE ${new URL(db.url).pathname.slice(1)} FROM PUBLIC`);
  for (const each of [url, Object.assign(new URL(url), { password: "" }).href]) {
    const { request } = endpoints(each);
    expect([(await request("/readyz")).status, (await request("/healthz")).status]).toEqual([503, 503]);
  }
});

test.skipIf(!PGBOUNCER)("/healthz fails when PgBouncer rejects the password (needs pgbouncer)", async () => {
  const db = await createDatabase();
  await withPgBouncer(db.url, async (url) => {
    const { request } = endpoints(Object.assign(new URL(url), { password: "stale" }).href);
    expect([(await request("/readyz")).status, (await request("/healthz")).status]).toEqual([503, 503]);
  });
});

test("a warning of pg-boss's is logged", async () => {
  const db = await createMigratedDatabase();
  await db.query(`UPDATE pgdrain_boss.queue SET warning_queued = 1 WHERE name = 'prune';
    INSERT INTO pgdrain_boss.job (name, data) SELECT 'prune', '{"key": "private"}' FROM generate_series(1, 500)`);
  const lines: string[] = [];
  const log = new Writable({ write: (line, _, done) => void (lines.push(String(line)) && done()) });
  const blocker = await db.hold("SELECT FROM pgdrain_boss.job FOR UPDATE");
  const worker = await startWorker({ pool: db.pool, config: {}, logger: pino(log) });
  afterTest(worker.stop);
  afterTest(blocker.rollback);
  const warning = await until(() => lines.find((line) => line.includes("queue_warning")));
  expect(JSON.parse(warning)).toMatchObject({ level: 40, msg: expect.stringContaining("large queue backlog") });
  expect(lines.join()).not.toContain("private");
});
