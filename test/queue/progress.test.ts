import { expect, vi } from "vitest";
import { startDescent } from "../../src/drain/descent/state.ts";
import { drain, enqueueBulk } from "../../src/index.ts";
import { pauseDrain, pauseScope } from "../../src/store/pauses.ts";
import { pruneProgress } from "../../src/store/progress.ts";
import { readStatus } from "../../src/store/status.ts";
import { runCommand, startCommand } from "../support/command.ts";
import { overlapping } from "../support/overlap.ts";
import { createQueue, EVENTS, eventually, POLICY, PROJECTS, SETTINGS, SLOW } from "./queue.ts";

vi.setConfig({ maxConcurrency: 3 });

const PROJECT_ROWS = 411;

/** On a busy machine a count runs out of time and gives way to a guess, until the next one. */
const isCounted = (rows) => (work) => work.progress.etaSeconds && work.progress.estimatedRows === rows;

overlapping("a drain has an estimate, a rate and an ETA, in show, status and the metrics", async () => {
  const queue = await createQueue(PROJECTS);
  const id = await queue.request(1);
  expect((await queue.show(id)).progress).toEqual({ rows: 0, estimatedRows: null, rowsPerSecond: 0, etaSeconds: null });
  const worker = await queue.worker(SLOW);
  const { progress } = await queue.drainWhen(id, isCounted(PROJECT_ROWS));
  expect(progress.estimatedRows).toBe(PROJECT_ROWS);
  expect(progress.rowsPerSecond).toBeLessThan(20);
  expect(progress.etaSeconds).toBe(Math.ceil((PROJECT_ROWS - progress.rows) / progress.rowsPerSecond));

  const metrics = await worker.registry.metrics();
  expect(metrics).toMatch(/^pgdrain_eta_seconds\{kind="drain"\} [1-9]/m);
  expect(metrics).toMatch(/^pgdrain_remaining_rows\{kind="drain"\} [1-4]\d\d$/m);
  expect(metrics).toMatch(/^pgdrain_eta_seconds\{kind="retention"\} 0$/m);
  const { url } = queue.db;
  expect((await runCommand(["show", String(id)], { url })).stdout).toMatch(/of about 411 rows, \d+ a second, .* left/);
  expect((await runCommand(["status"], { url })).stdout).toMatch(/drain 1 +public.projects 1 +running +\d+ +411 /);

  await pauseDrain(queue.store, id);
  await worker.stop();
  await queue.db.query("UPDATE pgdrain.progress SET sampled_at = now() - interval '1 hour'");
  await pruneProgress(queue.store);
  expect((await queue.show(id)).progress).toMatchObject({ estimatedRows: 411, rowsPerSecond: 0, etaSeconds: null });

  await runCommand(["resume", String(id)], { url });
  await queue.worker();
  expect((await queue.finished(id)).progress).toMatchObject({ rows: 411, estimatedRows: 411, etaSeconds: 0 });
  await queue.db.query("UPDATE pgdrain.progress SET sampled_at = now() - interval '1 hour'");
  await pruneProgress(queue.store);
  expect(await queue.db.count("pgdrain.progress")).toBe(0);
});

overlapping("so do a bulk job and a retention run", async () => {
  const queue = await createQueue(PROJECTS + EVENTS);
  const { id } = await enqueueBulk(queue.db.pool, { table: "projects", keys: [1, 2] });
  const runId = await queue.requestRun("old");
  await queue.worker({ ...SLOW, retention: { old: POLICY } });
  const job = await queue.drainWhen(BigInt(id), isCounted(2 * PROJECT_ROWS));
  expect(job.progress.estimatedRows).toBe(2 * PROJECT_ROWS);
  expect((await queue.runWhen(runId, isCounted(800))).progress.estimatedRows).toBe(800);

  await pauseScope(queue.store, "old");
  expect(await readStatus(queue.store)).toMatchObject({
    workers: 1,
    paused: { all: false, policies: ["old"] },
    runs: [{ policy: "old", waiting: { reason: "paused" }, progress: { rowsPerSecond: 0, etaSeconds: null } }],
  });
});

overlapping("status lists foreground work while it lasts", async () => {
  const { db, store } = await createQueue(PROJECTS + EVENTS);
  const config = { ...SETTINGS, ...SLOW, retention: { old: POLICY } };
  const commands = [
    startCommand(["run", "projects", "1", "--yes"], { url: db.url, config }),
    startCommand(["retention", "run", "old", "--yes"], { url: db.url, config }),
  ];
  const listed = async () => readStatus(store).then(({ drains, runs }) => [...drains, ...runs]);
  const foreground = await eventually(async () => {
    const estimated = (await listed()).filter(({ progress }) => progress.etaSeconds);
    return estimated.length === 2 && estimated;
  });
  expect(foreground).toMatchObject([
    { table: "public.projects", foreground: { pid: commands[0].child.pid } },
    { policy: "old", foreground: { pid: commands[1].child.pid } },
  ]);
  for (const { policy, progress } of foreground)
    expect(Math.abs(progress.estimatedRows - (policy ? 800 : PROJECT_ROWS))).toBeLessThanOrEqual(20);

  for (const { child } of commands) child.kill("SIGINT");
  await Promise.all(commands.map(({ done }) => done));
  expect(await listed()).toEqual([]);
});

overlapping("status bounds each kind of drain, shows a policy's failure until it runs again, and watches", async () => {
  const queue = await createQueue();
  const { db } = queue;
  expect((await runCommand(["status"], { url: db.url })).stdout).toMatch(/No worker is running.\s+Nothing is running/);
  await db.query(`
    INSERT INTO projects SELECT generate_series(4, 40);
    SELECT pgdrain.enqueue('projects', id::text) FROM projects;
    UPDATE pgdrain.drains SET status = 'failed', finished_at = now(), error = '{"code": "odd", "message": "\\u001b[2J"}' WHERE id = 40;
    INSERT INTO pgdrain.runs (policy, definition, requested_by, status, finished_at) VALUES
      ('broken', '', 'test', 'failed', now()), ('removed', '', 'test', 'failed', now() - interval '8 days'),
      ('mended', '', 'test', 'failed', now() - interval '1 hour'), ('mended', '', 'test', 'completed', now())`);
  const { json } = await runCommand(["status", "--json"], { url: db.url });
  expect(json.drainCounts).toEqual({ running: 0, failed: 1, refused: 0, paused: 0, queued: 39 });
  expect(json.drains.map(({ status }) => status)).toEqual(["failed", ...Array(25).fill("queued")]);
  expect(json.runs.map(({ policy }) => policy)).toEqual(["broken"]);

  const watch = startCommand(["status", "--watch"], { url: db.url });
  let shown = "";
  watch.child.stdout.on("data", (text) => (shown += text));
  await eventually(() => shown.includes("31 more queued"));
  await pauseScope(queue.store, "*");
  await eventually(() => shown.includes("Everything is paused."));
  watch.child.kill("SIGINT");
  const { code, stdout } = await watch.done;
  expect(code).toBe(0);
  expect(stdout).not.toContain("\x1b[2J");
});

overlapping("a drain that has changed no row for a minute is stalled, in the log and in its record", async () => {
  const queue = await createQueue();
  const id = await queue.request(1);
  const state = { format: 1, descent: startDescent(), leftovers: [], idleMs: 60_000 };
  await queue.db.query(`UPDATE pgdrain.drains SET state = '${JSON.stringify(state)}'`);
  // The first row to change would clear the note, so the first batch waits here.
  const { promise: held, resolve: release } = Promise.withResolvers<void>();
  const hold = { beforeDelete: () => held, timeout: "90s" };
  const { log } = await queue.worker({ hooks: { issues: hold, comments: hold } });
  const { waiting } = await queue.drainWhen(id, (drain) => drain.waiting).finally(release);
  expect(waiting).toMatchObject({ reason: "stalled", detail: expect.stringContaining("no row has changed") });
  expect(log).toContainEqual(expect.objectContaining({ reason: "stalled", drainId: String(id), level: 40 }));
  expect(await queue.finished(id)).toMatchObject({ status: "completed", waiting: null });
});

overlapping("status lists a restore, with its ETA", async () => {
  const { db, store } = await createQueue();
  const config = { parents: { projects: { archive: "1 day" } }, batchSize: 20 };
  const { id } = await drain(db.pool, { table: "projects", key: 1 }, config);
  startCommand(["restore", id, "--yes"], { url: db.url, config: { ...config, ...SLOW } });
  const work = await eventually(async () =>
    (await readStatus(store)).restores.find(({ progress }) => progress.etaSeconds),
  );
  expect(work).toMatchObject({ kind: "drain", id, progress: { estimatedRows: PROJECT_ROWS } });
  expect((await runCommand(["status"], { url: db.url })).stdout).toContain(`restore of drain ${id}`);
});
