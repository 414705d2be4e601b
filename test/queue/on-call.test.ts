import { pino } from "pino";
import { expect, vi } from "vitest";
import { type ConfigInput, parseConfig } from "../../src/config/schema.ts";
import { Engine } from "../../src/drain/engine.ts";
import { runInForeground } from "../../src/foreground/retention.ts";
import { drain } from "../../src/index.ts";
import { resetLiveRate, setLiveRate } from "../../src/store/live-rate.ts";
import { runOnce, startWorker } from "../../src/worker/index.ts";
import { runCommand } from "../support/command.ts";
import { createDatabase } from "../support/database.ts";
import { afterTest, overlapping } from "../support/overlap.ts";
import { openRelay } from "../support/relay.ts";
import { trigger } from "../support/twin.ts";
import { createQueue, EVENTS, eventually, expectDrained, POLICY, PROJECTS, type Queue, SETTINGS } from "./queue.ts";
import { installRelease } from "./upgrade.ts";

vi.setConfig({ maxConcurrency: 6 });

const logger = pino({ level: "silent" });
const once = ({ db }: Queue, config: ConfigInput = {}, signal?: AbortSignal) =>
  runOnce({ pool: db.pool, config: { ...SETTINGS, ...config }, logger, signal });
const command = ({ db }: Queue, line: string, config?: object) =>
  runCommand([...line.split(" "), "--json"], { url: db.url, config });

overlapping("two workers and a foreground drain keep to one rate together, until it is reset", async () => {
  const queue = await createQueue();
  await setLiveRate(queue.store, 40);
  const ids = [await queue.request(1), await queue.request(2)];
  const settings = { concurrency: 1, batchSize: 10, budget: { time: "10 minutes" } };
  const startedAt = performance.now();
  await Promise.all([queue.worker(settings), queue.worker(settings)]);
  const foreground = drain(queue.db.pool, { table: "projects", key: 3 }, settings);

  const rowsGone = async () => 1_200 - (await queue.db.count("comments")) - (await queue.db.count("issues"));
  const gone = await eventually(() => rowsGone().then((rows) => rows >= 240 && rows));
  // Each of the three may be one batch ahead.
  expect(Number(gone) - 30).toBeLessThanOrEqual((40 * (performance.now() - startedAt)) / 1000);
  for (const id of ids) await queue.underWay(id);

  await setLiveRate(queue.store, 0.001);
  await queue.drainWhen(ids[0] as bigint, ({ waiting }) => waiting?.detail.includes("pg-drain throttle"));
  await resetLiveRate(queue.store);
  expect((await foreground).status).toBe("completed");
  for (const id of ids) expect((await queue.finished(id)).status).toBe("completed");
});

overlapping("policies in other processes leave half of the rate to a worker's drain", async () => {
  const morePayloads = "INSERT INTO payloads SELECT 1000 * n + id, id FROM events, generate_series(1, 10) n";
  const queue = await createQueue(PROJECTS + EVENTS + morePayloads);
  const { db } = queue;
  // At this rate only the time that the test skips counts. A batch takes one event, or one issue with up to 5 rows.
  await setLiveRate(queue.store, 0.001);
  const settings = { budget: { time: "10 minutes" } };
  const [stop, waiting] = [new AbortController(), new Set()];
  const runs = [0, 1, 2].map((rest) => {
    const config = parseConfig({
      ...settings,
      retention: { [`part${rest}`]: { ...POLICY, where: `id % 3 = ${rest}` } },
    });
    const observer = { onWait: (wait) => wait?.reason === "rate" && waiting.add(rest) };
    return runInForeground(new Engine(db.openPool(), config), `part${rest}`, { signal: stop.signal, observer });
  });
  const changed = async () =>
    (
      await db.pool.query(`SELECT 12 * (500 - (SELECT count(*) FROM events))::int AS policies,
        1230 - ((SELECT count(*) FROM issues) + (SELECT count(*) FROM comments) + (SELECT count(issue_id) FROM bookmarks))::int AS drain`)
    ).rows[0];
  await eventually(() => waiting.size === 3);
  const firstRound = (await changed()).policies;
  await queue.request(1);
  await queue.worker(settings);

  // Time skips to when either share may go on, and stands until it has.
  const { drain: drained } = await eventually(async () => {
    const rows = await changed();
    if (rows.policies > firstRound) return rows;
    await db.query(
      "UPDATE pgdrain.throttle SET paid_at = least(paid_at, now() + abs(retention_lead) * interval '1 s')",
    );
    return undefined;
  });
  stop.abort();
  await Promise.all(runs);
  expect(firstRound).toBeGreaterThanOrEqual(12);
  // The drain may be a batch ahead, and may have had its next turn.
  expect(drained).toBeGreaterThanOrEqual(firstRound);
  expect(drained).toBeLessThanOrEqual(firstRound + 10);
});

overlapping("a live rate holds foreground work before the schema is upgraded", async () => {
  const db = await createDatabase(PROJECTS);
  await installRelease(db.pool, { migrations: 9 });
  await db.query("INSERT INTO pgdrain.throttle (rows_per_second) VALUES (1000)");
  expect((await drain(db.pool, { table: "projects", key: 1 })).status).toBe("completed");
  expect(await db.count("pgdrain.throttle", "paid_at >= set_at + '0.4 s'")).toBe(1);
});

overlapping("foreground work runs beside the schema of 0.1, which has no live rate", async () => {
  const db = await createDatabase(PROJECTS + EVENTS);
  await installRelease(db.pool, { migrations: 3 });
  expect((await drain(db.pool, { table: "projects", key: 1 })).status).toBe("completed");
  const engine = new Engine(db.pool, parseConfig({ retention: { old: POLICY } }));
  expect(await runInForeground(engine, "old", {})).toMatchObject({
    error: undefined,
    result: { cutoff: expect.any(String) },
  });
  expect(await db.count("events")).toBe(100);
});

overlapping("a drain whose parent is locked goes on saying so while other work uses up the rate", async () => {
  const queue = await createQueue();
  await setLiveRate(queue.store, 2_000);
  const holder = await queue.db.hold("SELECT FROM projects WHERE id = 1 FOR UPDATE");
  const id = await queue.request(1);
  await queue.worker({ budget: { time: "10 minutes" } });
  await queue.drainWhen(id, ({ waiting }) => waiting?.reason === "lock");

  await queue.db.query("UPDATE pgdrain.throttle SET paid_at = now() + '1 hour', set_at = now()");
  // A slice that waits for a lock makes way for others, and the next one meets the rate first.
  const next = await queue.drainWhen(id, ({ slices, waiting }) => slices > 1 || waiting?.reason === "rate");
  expect(next.waiting).toMatchObject({ reason: "lock" });

  await holder.rollback();
  await queue.drainWhen(id, ({ waiting }) => waiting?.reason === "rate");
  await resetLiveRate(queue.store);
  await expectDrained(queue, id);
});

overlapping("a live rate replaces the configured one, and a call's last batch is charged to it", async () => {
  const { db, store } = await createQueue();
  await setLiveRate(store, 1_000);
  const { now } = (await db.query("SELECT now()::text"))[0] as { now: string };
  const result = await drain(db.pool, { table: "projects", key: 1 }, { throttle: { rowsPerSecond: 0.001 } });
  expect(result.status).toBe("completed");
  expect(await db.count("pgdrain.throttle", `paid_at >= '${now}'::timestamptz + '0.4 s'`)).toBe(1);
});

overlapping("throttle sets, shows and resets the rate, and refuses what is none", async () => {
  const queue = await createQueue();
  expect((await command(queue, "throttle --rows-per-second 300")).json).toMatchObject({ rowsPerSecond: 300 });
  for (const wrong of ["0", "1e999", "5 --reset"])
    expect((await command(queue, `throttle --rows-per-second ${wrong}`)).code).toBe(2);
  expect((await command(queue, "throttle")).json).toMatchObject({ rowsPerSecond: 300 });
  expect((await command(queue, "throttle --reset")).json).toMatchObject({ rowsPerSecond: null });
});

overlapping("work that only waits for a slot does not count as waiting for a throttle", async () => {
  const queue = await createQueue();
  const ids = [await queue.request(1), await queue.request(2), await queue.request(3)];
  const throttle = { queries: { busy: "SELECT true" } };
  const { registry } = await queue.worker({ concurrency: 1, budget: { time: "1s" }, throttle });
  for (const id of ids) await queue.drainWhen(id, ({ waiting }) => waiting?.detail.includes('"busy"'));
  const waiting = async () => Number(/waiting\{reason="query"\} (\d+)/.exec(await registry.metrics())?.[1]);
  expect(await eventually(waiting)).toBe(1);
});

overlapping("runOnce does due drains, schedules and hooks, and leaves what is not due", async () => {
  const queue = await createQueue(PROJECTS + EVENTS);
  const [due, delayed] = [await queue.request(1), await queue.request(2, { delay: "1 hour" })];
  const heard: unknown[] = [];
  const retention = {
    events: { ...POLICY, schedule: "* * * * *" },
    rare: { ...POLICY, schedule: "0 0 29 2 *" },
  };
  const parents = { projects: { where: "doomed" } };
  await once(queue, { parents, retention, onFinished: ({ id }) => heard.push(id) });
  expect([(await queue.show(due)).status, (await queue.show(delayed)).status]).toEqual(["completed", "queued"]);
  expect(heard).toEqual([String(due)]);
  expect(await queue.allRuns()).toMatchObject([{ policy: "events", status: "completed" }]);
  expect(await queue.db.count("events")).toBe(100);
});

overlapping("runOnce does not sit out a broken hook, a closed window or its signal", async () => {
  const queue = await createQueue();
  const id = await queue.request(1);
  const clock = (hours: number) => new Date(Date.now() + hours * 3_600_000).toISOString().slice(11, 16);
  await once(queue, { throttle: { window: { from: clock(2), to: clock(3) } } });
  await once(queue, { throttle: { queries: { never: "SELECT true" } } }, AbortSignal.timeout(1_000));
  expect(await queue.db.count("comments")).toBe(900);

  const afterDelete = () => Promise.reject(new Error("bucket is away"));
  await once(queue, { batchSize: 1_000, hooks: { comments: { afterDelete } } });
  expect(await queue.show(id)).toMatchObject({ status: "running", waiting: { reason: "hook" } });
  await queue.skipBackoff();
  await once(queue, { hooks: { comments: { afterDelete() {} } } });
  expect((await queue.show(id)).status).toBe("completed");
});

const FAIL = "UPDATE pgdrain.drains SET status = 'failed', finished_at = now(), is_half_done = true";

overlapping("retry --all-failed retries one drain for each row", async () => {
  const queue = await createQueue();
  for (const key of [1, 1, 2]) await queue.request(key).then(() => queue.db.query(FAIL));
  expect((await command(queue, "retry --all-failed")).json).toEqual({ retried: 2, skipped: 1 });
  expect((await command(queue, "retry 1 --all-failed")).code).toBe(2);
  await once(queue);
  expect(await queue.db.count("projects")).toBe(1);
  expect(await queue.db.count("pgdrain.drains", "status = 'failed'")).toBe(0);
});

overlapping("a failed drain is closed once a newer one has removed its row, and takes no later row", async () => {
  const queue = await createQueue();
  const [older, other] = [await queue.request(1), await queue.request(2)];
  await queue.db.query(FAIL);
  await queue.worker();
  await expectDrained(queue, await queue.request(1));
  const closed = await queue.drainWhen(older, ({ status }) => status !== "failed");
  expect(closed).toMatchObject({ status: "cancelled", partial: false, error: { code: "superseded" } });
  expect((await queue.show(other)).status).toBe("failed");

  await queue.db.query("INSERT INTO projects VALUES (1)");
  expect((await command(queue, `retry ${older}`)).code).toBe(0);
  await queue.finished(older);
  expect(await queue.db.count("projects", "id = 1")).toBe(1);
});

overlapping("retention run --all gives each policy its turn, and running out of time is no failure", async () => {
  const queue = await createQueue(`${EVENTS} CREATE TABLE visits AS SELECT at FROM events WHERE id <= 5`);
  const retention = { events: POLICY, visits: { ...POLICY, table: "visits" } };
  const slow = await command(queue, "retention run --all --max-time 16s --yes", {
    retention,
    throttle: { rowsPerSecond: 20 },
  });
  expect(slow).toMatchObject({ code: 0, json: { status: "over_budget" } });
  expect(slow.json.runs).toMatchObject([
    {
      policy: "events",
      status: "over_budget",
      deletedByTable: { "public.events": 500 - (await queue.db.count("events")) },
    },
    { policy: "visits", status: "completed" },
  ]);
  expect(await queue.db.count("pgdrain.runs", "status = 'failed'")).toBe(0);

  await command(queue, "pause --policy visits");
  const config = { retention: { stale: { ...POLICY, column: "renamed" }, ...retention } };
  const rest = await command(queue, "retention run --all --yes", config);
  expect(rest).toMatchObject({ code: 1, json: { status: "failed", error: { code: "policy_failed" } } });
  expect(rest.json.runs).toMatchObject([{ status: "refused" }, { status: "completed" }, { status: "skipped" }]);
  expect(await queue.db.count("events")).toBe(100);
  expect((await command(queue, "retention run --all --yes")).json.error.code).toBe("needs_config");
});

overlapping("two idle workers make fewer than ten round trips a second, and still take a request", async () => {
  // No schedule may fall due: the hourly pruning is work, of some 80 round trips.
  const never = "NEW.cron = '0 0 29 2 *'; RETURN NEW";
  const queue = await createQueue(
    PROJECTS + EVENTS + trigger("never", "BEFORE INSERT ON pgdrain_boss.schedule", never),
  );
  const relay = await openRelay(queue.db);
  const { pool } = relay;
  const config = { parents: { projects: {} }, retention: { events: { ...POLICY, schedule: "0 0 29 2 *" } } };
  for (const _ of [1, 2]) afterTest((await startWorker({ pool, config, logger })).stop);
  // Each statement of the first upkeep follows the last at once, so it is over when none is under way.
  await eventually(() => pool.idleCount === pool.totalCount && pool.waitingCount === 0);

  // A busy machine can only make them take longer.
  const [before, startedAt] = [relay.roundTrips, performance.now()];
  await eventually(() => relay.roundTrips - before >= 100);
  expect(performance.now() - startedAt).toBeGreaterThan(10_000);

  const id = await queue.request(1);
  let untilStarted = 0;
  relay.before = async () => {
    if (await queue.db.count("pgdrain.drains", "started_at IS NULL")) untilStarted++;
  };
  await expectDrained(queue, id);
  // Ten idle seconds would take more.
  expect(untilStarted).toBeLessThan(60);
});
