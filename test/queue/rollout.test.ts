import { expect, vi } from "vitest";
import { registerWorker, requestCancelledRuns, runningSchedules } from "../../src/store/workers.ts";
import { runCommand } from "../support/command.ts";
import { overlapping } from "../support/overlap.ts";
import { ALL_EXPIRED, createQueue, EVENTS, eventually, expectDrained, POLICY, PROJECTS, SLOW } from "./queue.ts";

// Each of these mostly waits, for the time that workers give each other.
vi.setConfig({ maxConcurrency: 8 });

const SCHEDULED = { parents: {}, retention: { events: { ...POLICY, schedule: "0 0 29 2 *" } } };
const SCHEDULES = ["pgdrain_boss.schedule", "key = 'events'"] as const;

overlapping(
  "an old worker leaves a new policy's schedule alone, and turns its tick into the new one's run",
  async () => {
    const queue = await createQueue(EVENTS);
    await queue.worker(SCHEDULED);
    await queue.worker({ parents: {} });
    expect(await queue.db.count(...SCHEDULES)).toBe(1);
    await queue.db.query(`INSERT INTO pgdrain_boss.job (name, data) VALUES ('retention-tick', '{"policy": "events"}')`);
    expect(await queue.runFinished(1n)).toMatchObject({ ...ALL_EXPIRED, requestedBy: "schedule" });
  },
);

overlapping("doctor sees a missing schedule, and a running worker puts it back", async () => {
  const queue = await createQueue(EVENTS);
  const codes = async () =>
    (await runCommand(["doctor", "--json"], { url: queue.db.url, config: SCHEDULED })).json.findings.map(
      ({ code }: { code: string }) => code,
    );
  expect(await codes()).toContain("no_schedule");
  const { registry } = await queue.worker(SCHEDULED);
  expect(await codes()).not.toContain("no_schedule");

  await eventually(async () => {
    await queue.db.query("DELETE FROM pgdrain_boss.schedule WHERE key = 'events'");
    return (await registry.metrics()).includes('pgdrain_retention_schedule_missing{policy="events"} 1');
  });
  await eventually(() => queue.db.count(...SCHEDULES));
  expect(await registry.metrics()).toContain('pgdrain_retention_schedule_missing{policy="events"} 0');
});

overlapping("of two versions of a schedule the newer holds, whichever worker started last", async () => {
  const { store } = await createQueue();
  for (const definition of ["old", "new", "old"])
    await registerWorker(store, {
      parents: [],
      policies: { events: { tableSchema: "", definition, schedule: "0 3 * * *" } },
    });
  expect(await runningSchedules(store)).toMatchObject([{ policy: "events", definition: "new" }]);
});

overlapping("an old worker leaves a newly listed parent to a new one, however long that takes over it", async () => {
  const queue = await createQueue();
  const old = await queue.worker({ parents: { issues: {} } });
  const id = await queue.request(1);
  // The 20 seconds that a request waits for a new worker must not run out before that one has started.
  await queue.db.query("UPDATE pgdrain.drains SET requested_at = now() + '1 hour'");
  // Once a later request has been worked, the old worker has seen this one.
  await queue.finished(await queue.request(300, { table: "issues" }));
  expect((await queue.show(id)).status).toBe("queued");

  await queue.worker({ throttle: { rowsPerSecond: 15 }, budget: { rows: 20 }, batchSize: 10 });
  await queue.db.query("UPDATE pgdrain.drains SET requested_at = now() - interval '1 minute'");
  const drain = await queue.finished(id);
  expect(drain).toMatchObject({ status: "completed", deletedByTable: { "public.comments": 300 } });
  expect(old.log.filter(({ level }) => Number(level) >= 50)).toEqual([]);
});

overlapping("a policy with a renamed column stops only itself, loudly", async () => {
  const queue = await createQueue(PROJECTS + EVENTS);
  const stale = { ...POLICY, column: "renamed" };
  const filter = { ...POLICY, where: "x =" };
  const { log, registry } = await queue.worker({ retention: { stale, events: POLICY, filter } });
  expect(log).toContainEqual(expect.objectContaining({ level: 50, policy: "filter" }));
  expect(log).toContainEqual(
    expect.objectContaining({ level: 50, policy: "stale", msg: expect.stringContaining("renamed") }),
  );
  expect(await registry.metrics()).toMatch(/invalid\{policy="stale"\} 1\n.*invalid\{policy="events"\} 0/);

  expect(await queue.runFinished(await queue.requestRun("stale", stale))).toMatchObject({ status: "failed" });
  expect(await queue.runFinished(await queue.requestRun("events"))).toMatchObject(ALL_EXPIRED);
  await expectDrained(queue, await queue.request(1));

  await queue.db.query("ALTER TABLE events RENAME at TO renamed");
  expect(await queue.runFinished(await queue.requestRun("stale", stale))).toMatchObject({ status: "completed" });
  expect(await registry.metrics()).toContain('invalid{policy="stale"} 0');
});

overlapping("a run that a change of configuration cancels is requested again under the new one", async () => {
  const queue = await createQueue(EVENTS);
  const first = await queue.requestRun("events");
  const old = await queue.worker({ ...SLOW, parents: {}, retention: { events: POLICY } });
  await queue.runUnderWay(first);
  await old.stop();
  await queue.worker({ parents: {}, retention: { events: { ...POLICY, olderThan: "8 days" } } });
  expect(await queue.runFinished(first)).toMatchObject({ status: "cancelled", error: { code: "policy_changed" } });
  expect(await queue.runFinished(first + 1n)).toMatchObject({ status: "completed", requestedBy: "test" });
  expect(await queue.db.count("events")).toBe(100);
});

overlapping(
  "a worker with the outdated version never requests a cancelled run again, even after a restart",
  async () => {
    const { db, store } = await createQueue();
    const start = (definition: string) =>
      registerWorker(store, { parents: [], policies: { events: { tableSchema: "", definition } } });
    const old = await start("old");
    await db.query(`
    INSERT INTO pgdrain.runs (policy, definition, requested_by, status, error, finished_at)
    VALUES ('events', 'new', 'test', 'cancelled', '{"code": "policy_changed"}', now())`);
    expect(await requestCancelledRuns(store, old)).toEqual([]);
    expect(await requestCancelledRuns(store, await start("old"))).toEqual([]);
    const current = await start("new");
    // A day on, and with an old worker that started after the new one.
    await db.query("UPDATE pgdrain.workers SET alive_until = now() - interval '2 days' WHERE policies::text ~ 'old'");
    expect(await requestCancelledRuns(store, await start("old"))).toEqual([]);
    expect(await requestCancelledRuns(store, current)).toEqual(["events"]);
    expect(await requestCancelledRuns(store, current)).toEqual([]);
  },
);
