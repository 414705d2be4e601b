import { expect } from "vitest";
import { type ConfigInput, parseConfig } from "../../src/config/schema.ts";
import { pruneRecords } from "../../src/worker/prune.ts";
import { overlapping } from "../support/overlap.ts";
import { ALL_EXPIRED, createQueue, EVENTS, eventually, expectDrained, POLICY, PROJECTS, SLOW } from "./queue.ts";

const retention = { events: POLICY };
const ONLY_RETENTION = { parents: {}, retention };

overlapping("two workers share a run's ranges, and a policy has one unfinished run", async () => {
  const queue = await createQueue(EVENTS);
  const ids = await Promise.all([1, 2, 3].map(() => queue.requestRun("events")));
  expect(new Set(ids).size).toBe(1);

  // No batch commits until both workers have one open.
  const working = new Set<string>();
  const hooksOf = (name: string) => ({
    events: { timeout: "90s", beforeDelete: () => eventually(() => working.add(name).size === 2) },
  });
  await Promise.all(["a", "b"].map((name) => queue.worker({ ...ONLY_RETENTION, hooks: hooksOf(name) })));
  expect(await queue.runFinished(ids[0] as bigint)).toMatchObject({ ...ALL_EXPIRED, overdueSeconds: 0, tasksLeft: 0 });
  expect(await queue.db.count("events")).toBe(100);
  expect(await queue.db.count("pgdrain_boss.job", "name = 'vacuums' AND state = 'completed'")).toBe(2);
  expect(await queue.requestRun("events")).not.toBe(ids[0]);
});

for (const [change, policies] of Object.entries<ConfigInput["retention"]>({
  removed: {},
  changed: { events: { ...POLICY, olderThan: "100 years" } },
})) {
  overlapping(`a ${change} policy stops, with its queued jobs and its schedule`, async () => {
    const queue = await createQueue(EVENTS);
    const id = await queue.requestRun("events");
    const scheduled = { events: { ...POLICY, schedule: "0 0 29 2 *" } };
    const before = await queue.worker({ ...SLOW, parents: {}, retention: scheduled });
    await queue.runUnderWay(id);
    await before.stop();
    expect(await queue.liveJobs("ranges")).toBeGreaterThan(1);
    const contents = await queue.db.contents();

    const { log } = await queue.worker({ parents: {}, retention: policies, concurrency: 8 });
    expect(await queue.runFinished(id)).toMatchObject({ status: "cancelled", error: { code: "policy_changed" } });
    await queue.idle("ranges");
    expect(await queue.db.contents()).toEqual(contents);
    expect(await queue.db.count("pgdrain_boss.schedule", "name = 'retention-tick'")).toBe(0);
    expect(JSON.stringify(log)).not.toContain("deadlock");
  });
}

overlapping("a worker with an outdated policy does not run a request for the new one", async () => {
  const queue = await createQueue(EVENTS);
  await queue.worker(ONLY_RETENTION);
  const id = await queue.requestRun("events", { ...POLICY, olderThan: "100 years" });
  expect(await queue.runFinished(id)).toMatchObject({ status: "cancelled", error: { code: "policy_changed" } });
  expect(await queue.db.count("events")).toBe(500);
});

overlapping("what a run listed at its start binds the worker that takes over, in every phase", async () => {
  const queue = await createQueue(`${EVENTS}
    DELETE FROM events WHERE id % 4 = 1; CREATE TABLE notes AS SELECT id AS event_id, at FROM events`);
  const orphans = [
    {
      from: "notes.event_id",
      to: "events.id",
      column: "at",
      where: "event_id % 8 = 0 OR event_id NOT IN (SELECT id FROM events)",
    },
  ];
  const policy = { ...POLICY, where: "NOT EXISTS (SELECT FROM events e WHERE e.id = events.id + 1)", orphans };
  const id = await queue.requestRun("events", policy);
  const before = await queue.worker({ ...SLOW, parents: {}, retention: { events: policy } });
  await queue.runUnderWay(id);
  await before.stop();
  expect(await queue.db.count("pgdrain.tasks", "task ? 'list'")).toBeGreaterThan(1);

  await queue.worker({ parents: {}, retention: { events: policy } });
  expect(await queue.runFinished(id)).toMatchObject({
    status: "completed",
    deletedByTable: { "public.events": 100, "public.notes": 50 },
  });
  expect(await queue.db.count("events", "id % 4 > 0")).toBe(250);
  expect(await queue.db.count("pgdrain.runs", "state IS NOT NULL")).toBe(0);
});

overlapping("maxRows stops a run that a cascade takes past it", async () => {
  const queue = await createQueue(`${EVENTS}
    ALTER TABLE events ADD part_of int REFERENCES events ON DELETE CASCADE; UPDATE events SET part_of = id - 400 WHERE id > 400`);
  const policy = { ...POLICY, maxRows: 450, takeUnexpired: true };
  await queue.worker({ parents: {}, retention: { events: policy } });
  const run = await queue.runFinished(await queue.requestRun("events", policy));
  expect(run).toMatchObject({ status: "failed", error: { code: "too_many_rows" } });
  expect(await queue.db.count("events")).toBeGreaterThanOrEqual(50);
});

overlapping("a failing policy holds up no other", async () => {
  const queue = await createQueue(`${EVENTS}
    CREATE TABLE audits (LIKE events INCLUDING ALL); INSERT INTO audits TABLE events; ${PROJECTS}`);
  const hooks = { audits: { beforeDelete: () => Promise.reject(new Error("legal hold")) } };
  const audits = { ...POLICY, table: "audits" };
  const [failing, sound] = [await queue.requestRun("audits", audits), await queue.requestRun("events")];
  await queue.worker({ hooks, retention: { audits, events: POLICY } });
  expect(await queue.runFinished(sound)).toMatchObject(ALL_EXPIRED);

  await eventually(() => queue.skipBackoff().then(() => queue.db.count("pgdrain.runs", "status = 'failed'")));
  expect((await queue.runFinished(failing)).error?.message).toContain("legal hold");
  expect(await queue.db.count("audits")).toBe(500);
});

overlapping("a run in which every expired row is protected fails, and names the key", async () => {
  const queue = await createQueue(`${EVENTS}
    CREATE TABLE holds (event_id int PRIMARY KEY REFERENCES events);
    DELETE FROM events WHERE id BETWEEN 4 AND 400; INSERT INTO holds SELECT id FROM events`);
  await queue.worker(ONLY_RETENTION);
  expect(await queue.runFinished(await queue.requestRun("events"))).toMatchObject({
    status: "failed",
    error: { code: "all_protected" },
    skippedByKey: { "public.holds.event_id": 3 },
  });
});

overlapping("retention that is stuck in all its slots does not starve a drain", async () => {
  const queue = await createQueue(PROJECTS + EVENTS);
  const [entered, gate] = [Promise.withResolvers<void>(), Promise.withResolvers<void>()];
  const beforeDelete = () => {
    entered.resolve();
    return gate.promise;
  };
  const run = await queue.requestRun("events");
  await queue.worker({ retention, hooks: { events: { beforeDelete, timeout: "120s" } } });
  await entered.promise;
  await expectDrained(queue, await queue.request(1)).finally(gate.resolve);
  expect(await queue.runFinished(run)).toMatchObject(ALL_EXPIRED);
});

overlapping("a worker names every bad policy at its start, and runs the others", async () => {
  const queue = await createQueue(EVENTS);
  const id = await queue.requestRun("events");
  const bad = {
    typo: { ...POLICY, column: "att" },
    unit: { ...POLICY, column: "id" },
    filter: { ...POLICY, where: "x =" },
  };
  const { log } = await queue.worker({ parents: {}, retention: { ...retention, ...bad } });
  expect(JSON.stringify(log)).toMatch(/retention\.typo.*retention\.unit.*retention\.filter/);
  expect(await queue.runFinished(id)).toMatchObject(ALL_EXPIRED);
});

overlapping("pruning removes old records, but not failures, owed calls or what the metrics need", async () => {
  const { db } = await createQueue("");
  await db.query(`
    INSERT INTO pgdrain.drains (parent_table, parent_key, requested_by, status, announced, finished_at)
    SELECT 't', to_jsonb(note), note, status, announced, now() - age::interval FROM (VALUES
      ('old', 'completed', true, '31 days'), ('no row', 'refused', true, '31 days'), ('stranded', 'refused', true, '31 days'),
      ('recent', 'completed', true, '29 days'),
      ('failed', 'failed', true, '31 days'), ('unannounced', 'completed', false, '31 days'),
      ('owing', 'cancelled', true, '31 days'), ('unfinished', 'paused', false, NULL)) v (note, status, announced, age);
    UPDATE pgdrain.drains SET is_parent_gone = true WHERE requested_by = 'no row';
    INSERT INTO pgdrain.deliveries (drain_id) SELECT id FROM pgdrain.drains WHERE requested_by = 'owing';
    INSERT INTO pgdrain.runs (policy, definition, requested_by, status, finished_at)
    SELECT 'p', '', note, status, now() - interval '31 days' FROM (VALUES
      ('old success', 'completed'), ('last success', 'completed'), ('old failure', 'failed'), ('latest', 'failed')) v (note, status)`);

  await pruneRecords(db.pool, parseConfig({ keepRecords: "30 days" }));
  const kept = async (table: string) =>
    (await db.query(`SELECT requested_by FROM pgdrain.${table} ORDER BY id`)).map((row) => row.requested_by);
  expect(await kept("drains")).toEqual(["stranded", "recent", "failed", "unannounced", "owing", "unfinished"]);
  expect(await kept("runs")).toEqual(["last success", "latest"]);
});
