import { pino } from "pino";
import { expect, test } from "vitest";
import { startLocalServer } from "../../scripts/postgres/index.ts";
import { parseConfig } from "../../src/config/schema.ts";
import { createPool } from "../../src/db/pool.ts";
import { requestRun } from "../../src/store/runs.ts";
import { storeOn } from "../../src/store/store.ts";
import { migrate, runOnce } from "../../src/worker/index.ts";
import { createMigratedDatabase, until } from "../support/database.ts";
import { afterTest } from "../support/overlap.ts";
import { allFinished, DAILY, endpoints, liveWorker, MAIL, VISITS } from "./support.ts";

const DAY = 86_400;
const epoch = (time: string) => Date.parse(time) / 1000;

test("a worker's counters start at zero, end exact, and name no key", async () => {
  const db = await createMigratedDatabase(MAIL);
  const worker = await liveWorker(db, {
    parents: { mailboxes: {} },
    batchSize: 50,
    budget: { rows: 200 },
    retention: { visits: { ...VISITS, schedule: DAILY } },
  });
  expect((await worker.request("/metrics")).headers.get("Content-Type")).toContain("version=0.0.4");
  expect(await worker.scrape()).toMatchObject({
    'rows_deleted_total{table="public.letters"}': 0,
    'rows_deleted_total{table="public.visits"}': 0,
    'drains_finished_total{status="failed"}': 0,
    'retention_last_success_timestamp_seconds{policy="visits"}': 0,
    last_progress_timestamp_seconds: 0,
  });

  await db.query("SELECT pgdrain.enqueue('mailboxes', address) FROM mailboxes");
  await db.query("SELECT pgdrain.enqueue('letters', '1')");
  await requestRun(storeOn(db.pool), parseConfig({ retention: { visits: VISITS } }), "visits", "test");
  await allFinished(db);
  const samples = await until(async () => {
    const now = await worker.scrape();
    return now['active_slices{kind="drain"}'] === 0 && now['active_slices{kind="retention"}'] === 0 ? now : undefined;
  });

  const [record] = await db.query(`
    SELECT sum(batches)::int AS batches, sum(slices)::int AS slices,
           (SELECT extract(epoch FROM finished_at)::float8 FROM pgdrain.runs) AS succeeded FROM pgdrain.drains`);
  expect(samples).toMatchObject({
    'rows_deleted_total{table="public.mailboxes"}': 2,
    'rows_deleted_total{table="public.letters"}': 600,
    'rows_deleted_total{table="public.visits"}': 39,
    'rows_updated_total{table="public.bookmarks"}': 10,
    'drains_finished_total{status="completed"}': 2,
    'drains_finished_total{status="refused"}': 1,
    drain_duration_seconds_count: 2,
    'batch_duration_seconds_count{kind="drain"}': record?.batches,
    'slices_total{kind="drain",outcome="completed"}': 2,
    'slices_total{kind="drain",outcome="over_budget"}': record?.slices - 2,
    oldest_due_drain_timestamp_seconds: 0,
    'retention_running{policy="visits"}': 0,
    'retention_last_run_deleted_rows{policy="visits"}': 39,
    'retention_last_run_skipped_rows{policy="visits",protected_by="public.audits.visit_id"}': 1,
    'retention_last_success_timestamp_seconds{policy="visits"}': expect.closeTo(record?.succeeded, 1),
    'retention_overdue_seconds{policy="visits"}': expect.closeTo(3 * DAY, -3),
    'retention_scheduled_since_timestamp_seconds{policy="visits"}': expect.closeTo(Date.now() / 1000, -3),
    'retention_previous_tick_timestamp_seconds{policy="visits"}': expect.closeTo(Date.now() / 1000 - 1.5 * DAY, -4),
  });
  expect(Object.keys(samples ?? {}).join()).not.toContain("example.com");
});

test("a drain behind a lock shows in the gauges, and the API names the session", async () => {
  const db = await createMigratedDatabase(MAIL);
  const worker = await liveWorker(db, { parents: { mailboxes: {} } });
  const lock = await db.hold("SELECT FROM mailboxes FOR UPDATE");
  await db.query("SELECT pgdrain.enqueue('mailboxes', 'ada@example.com')");

  await until(async () => (await (await worker.request("/v1/drains/1")).json()).waiting?.blockingPid === lock.pid);
  expect(await worker.scrape()).toMatchObject({
    'waiting{reason="lock"}': 1,
    oldest_due_drain_timestamp_seconds: expect.closeTo(Date.now() / 1000, -3),
    last_progress_timestamp_seconds: 0,
  });

  await lock.rollback();
  await allFinished(db);
  expect(await worker.scrape()).toMatchObject({ 'waiting{reason="lock"}': 0, oldest_due_drain_timestamp_seconds: 0 });
});

test("the gauges say what is due, moving, stuck, failed and partial", async () => {
  const db = await createMigratedDatabase();
  await db.query(`
    INSERT INTO pgdrain.drains (parent_table, parent_key, requested_by, status, requested_at, delay, due_at,
                                progress_at, finished_at, waiting, is_half_done)
    SELECT 't', to_jsonb(row_number() OVER ()), 'test', status, '2020-01-01Z', delay::interval, due::timestamptz,
           progress::timestamptz, finished::timestamptz, waiting::jsonb, status = 'failed'
    FROM (VALUES
      ('running',   NULL,        '2020-03-01Z', '2020-04-01Z', NULL,          '{"reason": "replica_lag"}'),
      ('queued',    NULL,        '2999-01-01Z', NULL,          NULL,          NULL),
      ('queued',    '900 years', NULL,          NULL,          NULL,          NULL),
      ('paused',    NULL,        '2020-01-01Z', NULL,          NULL,          NULL),
      ('completed', NULL,        '2020-01-01Z', '2020-02-01Z', '2020-02-01Z', NULL),
      ('failed',    NULL,        '2020-01-01Z', '2020-02-01Z', '2020-05-01Z', NULL),
      ('refused',   NULL,        NULL,          NULL,          '2020-06-01Z', NULL)
    ) given (status, delay, due, progress, finished, waiting);
    INSERT INTO pgdrain.runs (policy, definition, requested_by, status, progress_at, finished_at, waiting) VALUES
      ('busy', '', 'test', 'completed', NULL, '2020-01-01Z', NULL),
      ('busy', '', 'test', 'failed', NULL, '2020-01-02Z', NULL),
      ('busy', '', 'test', 'running', '2020-01-03Z', NULL, NULL),
      ('constructor', '', 'test', 'running', NULL, NULL, '{"reason": "retry"}');
    INSERT INTO pgdrain.tasks (run_id, task, waiting) VALUES (3, '{}', '{"reason": "lock"}');
    INSERT INTO pgdrain.deliveries (created_at) VALUES ('2020-07-01Z'), (now())`);
  const { scrape } = endpoints(db.url, { retention: { busy: VISITS, constructor: VISITS } });

  expect(await scrape()).toMatchObject({
    'drains{status="queued"}': 2,
    'drains{status="running"}': 1,
    'drains{status="paused"}': 1,
    'drains{status="failed"}': 1,
    'drains{status="refused"}': 1,
    partial_drains: 1,
    'waiting{reason="replica_lag"}': 1,
    'waiting{reason="lock"}': 1,
    'waiting{reason="retry"}': 1,
    // Neither a pause nor a grace period is a backlog, and neither a refusal nor a failure is progress.
    oldest_due_drain_timestamp_seconds: epoch("2020-03-01"),
    last_progress_timestamp_seconds: epoch("2020-04-01"),
    pending_hook_calls: 2,
    oldest_hook_call_timestamp_seconds: epoch("2020-07-01"),
    'retention_running{policy="busy"}': 1,
    'retention_last_run_failed{policy="busy"}': 1,
    'retention_last_success_timestamp_seconds{policy="busy"}': epoch("2020-01-01"),
    'retention_last_progress_timestamp_seconds{policy="busy"}': epoch("2020-01-03"),
  });

  await db.query("INSERT INTO pgdrain.pauses VALUES ('busy')");
  expect(await scrape()).toMatchObject({
    paused: 0,
    'retention_paused{policy="busy"}': 1,
    'waiting{reason="lock"}': 0,
    'waiting{reason="replica_lag"}': 1,
  });
  await db.query("INSERT INTO pgdrain.pauses VALUES ('*')");
  expect(await scrape()).toMatchObject({ paused: 1, 'waiting{reason="replica_lag"}': 0 });
});

test("table labels are bounded, and the rest still add up", async () => {
  const { metrics, scrape } = endpoints((await createMigratedDatabase()).url);
  const deletedByTable = Object.fromEntries(Array.from({ length: 2_000 }, (_, i) => [`tenant_${i}.letters`, 3]));
  const report = { state: {}, isLast: false, deliveries: [], skippedByKey: {}, partialRows: [] };
  metrics.batchCommitted("drain", { ...report, table: "letters", deletedByTable, updatedByTable: {} }, 0.01);

  const series = Object.entries(await scrape()).filter(([name]) => name.startsWith("rows_deleted_total"));
  expect(series).toHaveLength(501);
  expect(series).toContainEqual(['rows_deleted_total{table="other"}', 1_500 * 3]);
});

test("through a database crash a scrape answers and claims nothing, and only readiness fails", async () => {
  const server = await startLocalServer({ settings: { fsync: "off" } });
  afterTest(server.stop);
  const pool = createPool(3, server.url);
  await migrate(pool).finally(() => pool.end());
  const { request, scrape, stop } = endpoints(server.url, { retention: { visits: VISITS } });
  const health = async () => [(await request("/healthz")).status, (await request("/readyz")).status];
  const before = await scrape();
  expect(before).toMatchObject({ database_up: 1, paused: 0 });
  expect(await health()).toEqual([200, 200]);

  await server.crash();
  const during = await scrape();
  expect(during).toMatchObject({ database_up: 0, 'drains_finished_total{status="completed"}': 0 });
  const processOnly = /^(database_up|login_rejected|build_info|active_slices|\w+_total|\w+_duration_seconds_)/;
  expect(Object.keys(during).filter((series) => !processOnly.test(series))).toEqual([]);
  expect(await health()).toEqual([200, 503]);

  await server.start();
  expect(await scrape()).toEqual(before);
  expect(await health()).toEqual([200, 200]);
  stop.abort();
  expect(await health()).toEqual([200, 503]);
});

test("an archive is overdue from its expiry until its rows have gone", async () => {
  const db = await createMigratedDatabase(MAIL);
  await db.query("SELECT pgdrain.enqueue('mailboxes', 'ada@example.com')");
  const work = {
    pool: db.pool,
    config: { parents: { mailboxes: { archive: "1 day" } } },
    logger: pino({ level: "silent" }),
  };
  await runOnce(work);
  const { scrape } = endpoints(db.url);
  const expiredAt = async () => (await scrape()).oldest_expired_archive_timestamp_seconds;
  expect(await expiredAt()).toBe(0);

  await db.query("UPDATE pgdrain.archives SET written_at = '2020-01-01Z'");
  expect(await expiredAt()).toBe(0);
  await db.query("UPDATE pgdrain.drains SET finished_at = '2020-01-02Z'");
  expect(await expiredAt()).toBe(epoch("2020-01-03T00:00Z"));
  await db.query("UPDATE pgdrain.archives SET status = 'dropped'");
  expect(await expiredAt()).toBe(epoch("2020-01-02T00:00Z"));
  await runOnce(work);
  expect(await expiredAt()).toBe(0);
});
