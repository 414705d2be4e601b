import { expect, vi } from "vitest";
import type { HookRow } from "../../src/index.ts";
import { retryDrain } from "../../src/store/pauses.ts";
import { startCommand } from "../support/command.ts";
import { overlapping } from "../support/overlap.ts";
import {
  ALL_EXPIRED,
  createQueue,
  EVENTS,
  eventually,
  expectDrained,
  POLICY,
  type Queue,
  SETTINGS,
  SLOW,
} from "./queue.ts";

// Each of these mostly waits, for a heartbeat or a backoff.
vi.setConfig({ maxConcurrency: 8 });

const PROCESS = { ...SETTINGS, budget: { time: "10 minutes" }, http: { port: 0 } };

const workerProcess = ({ db }: Queue, config: object | string) => startCommand(["worker"], { url: db.url, config });

overlapping("a failing slice is retried with backoff, then failed with its cause; retry finishes it", async () => {
  const queue = await createQueue();
  let isBroken = true;
  const beforeDelete = () => isBroken && Promise.reject(new Error("ledger is closed"));
  const id = await queue.request(1);
  await queue.worker({ hooks: { comments: { beforeDelete } } });
  const cause = expect.stringContaining("ledger is closed");
  expect((await queue.drainWhen(id, (drain) => drain.waiting)).waiting).toEqual({ reason: "retry", detail: cause });

  expect(await queue.finished(id)).toMatchObject({ status: "failed", error: { code: "hook_failed", message: cause } });
  const jobs = await queue.db.query(`
    SELECT floor(extract(epoch FROM start_after - created_on))::int AS delay FROM pgdrain_boss.job WHERE name = 'drains' ORDER BY created_on`);
  expect(jobs.map(({ delay }) => delay)).toEqual([0, 1, 2, 4, 8]);

  isBroken = false;
  await retryDrain(queue.store, id);
  await expectDrained(queue, id);
});

overlapping("SIGTERM ends the slice at the next batch, and hands it over", async () => {
  const queue = await createQueue();
  const id = await queue.request(1);
  const { child, done } = workerProcess(queue, { ...PROCESS, ...SLOW });
  await queue.underWay(id);
  child.kill("SIGTERM");
  const { code, stderr } = await done;
  expect(code).toBe(0);
  expect(stderr).not.toContain(new URL(queue.db.url).password || "password");

  const jobs = await queue.db.query(
    "SELECT state, data FROM pgdrain_boss.job WHERE name = 'drains' ORDER BY created_on",
  );
  expect(jobs).toMatchObject([{ state: "completed" }, { state: "created", data: { state: {} } }]);
  await queue.worker();
  await expectDrained(queue, id);
});

overlapping("a worker that is slow to stop does not take back what it has handed over", async () => {
  const queue = await createQueue();
  const id = await queue.request(1);
  const worker = await queue.worker({ ...SLOW, budget: PROCESS.budget });
  await queue.underWay(id);
  const holder = await queue.db.hold("LOCK pgdrain.tasks");
  await eventually(() => queue.db.count("pg_stat_activity", `${holder.pid} = ANY (pg_blocking_pids(pid))`));
  const stopped = worker.stop();
  await eventually(() => queue.db.count("pgdrain_boss.job", "name = 'drains' AND state = 'completed'"));
  await holder.rollback();
  await stopped;
  expect((await queue.show(id)).slices).toBe(1);
});

overlapping("after SIGKILL another worker goes on", async () => {
  const queue = await createQueue();
  const id = await queue.request(1);
  const { child, done } = workerProcess(queue, { ...PROCESS, ...SLOW });
  await queue.underWay(id);
  await queue.worker();
  child.kill("SIGKILL");
  await done;
  expect((await expectDrained(queue, id)).slices).toBeGreaterThan(1);
});

overlapping("a crash between a commit and its afterDelete loses no call", async () => {
  const queue = await createQueue();
  const id = await queue.request(1);
  const hooks = `{ comments: { afterDelete: () => process.kill(process.pid, "SIGKILL") } }`;
  const { code } = await workerProcess(queue, `export default { ...${JSON.stringify(PROCESS)}, hooks: ${hooks} }`).done;
  expect(code).toBeNull();
  expect(await queue.db.count("comments")).toBeLessThan(900);

  const delivered: HookRow[] = [];
  await queue.worker({ hooks: { comments: { afterDelete: (rows) => delivered.push(...rows) } } });
  await expectDrained(queue, id);
  expect(new Set(delivered.map((row) => row.id)).size).toBe(300);
});

overlapping("a retention run loses nothing with a killed worker", async () => {
  const queue = await createQueue(EVENTS);
  const settings = { parents: {}, retention: { events: POLICY } };
  const id = await queue.requestRun("events");
  const { child, done } = workerProcess(queue, { ...PROCESS, ...SLOW, ...settings });
  await queue.runUnderWay(id);
  child.kill("SIGKILL");
  await done;
  await queue.worker(settings);
  expect(await queue.runFinished(id)).toMatchObject(ALL_EXPIRED);
  expect(await queue.db.count("payloads")).toBe(100);
});

for (const [loss, statement] of Object.entries({
  "has been deleted": "DELETE FROM pgdrain_boss.job",
  "has run out of retries": "UPDATE pgdrain_boss.job SET state = 'failed', completed_on = now()",
})) {
  overlapping(`a drain whose job ${loss} gets a new one`, async () => {
    const queue = await createQueue();
    const id = await queue.request(1);
    const first = await queue.worker(SLOW);
    await queue.underWay(id);
    await first.stop();
    await queue.db.query(statement);
    await queue.worker();
    await expectDrained(queue, id);
  });
}

overlapping("a tick that was missed during downtime runs once", async () => {
  const queue = await createQueue(EVENTS);
  const hour = (new Date().getUTCHours() + 12) % 24;
  const settings = { parents: {}, retention: { events: { ...POLICY, schedule: `0 ${hour} * * *` } } };
  await (await queue.worker(settings)).stop();
  await queue.db.query(`
    UPDATE pgdrain_boss.schedule SET created_on = now() - interval '4 days', sent_on = now() - interval '4 days';
    UPDATE pgdrain_boss.version SET cron_on = now() - interval '3 days'`);

  await queue.worker(settings);
  const run = await eventually(async () => (await queue.allRuns()).find(({ finishedAt }) => finishedAt));
  expect(run).toMatchObject({ ...ALL_EXPIRED, requestedBy: "schedule" });
  expect(await queue.db.count("pgdrain_boss.job", "name = 'retention-tick'")).toBe(1);
  expect(await queue.allRuns()).toHaveLength(1);
});

overlapping("a slice outlasts its heartbeats", async () => {
  const queue = await createQueue();
  const id = await queue.request(1);
  await queue.worker({ ...SLOW, budget: PROCESS.budget });
  await eventually(() => queue.db.count("pgdrain_boss.job", "name = 'drains' AND heartbeat_on > started_on + '3 s'"));
  expect((await queue.show(id)).slices).toBe(1);
});
