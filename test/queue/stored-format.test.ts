import { expect } from "vitest";
import { addCounts } from "../../src/drain/counts.ts";
import { drain } from "../../src/index.ts";
import { migrate } from "../../src/worker/index.ts";
import { createDatabase } from "../support/database.ts";
import { overlapping } from "../support/overlap.ts";
import { createQueue, eventually, expectDrained, PROJECTS } from "./queue.ts";
import { type Fixture, installRelease, upgradeFrom } from "./upgrade.ts";

const IN_THIS_DATABASE = "database = (SELECT oid FROM pg_database WHERE datname = current_database())";

const EVENTS_EXPIRED = { status: "completed", deletedByTable: { "public.events": 60 } };

overlapping("work that 0.1.0 stored is finished after an upgrade", async () => {
  const { db, finished, runFinished, delivered } = await upgradeFrom("0.1.0");
  expect(await finished(1n)).toMatchObject({
    status: "completed",
    partial: false,
    deletedByTable: { "public.projects": 1, "public.issues": 2, "public.comments": 60 },
  });
  expect(await runFinished(1n)).toMatchObject(EVENTS_EXPIRED);
  expect(delivered.size).toBe(60);
  expect([await db.count("comments"), await db.count("events")]).toEqual([30, 10]);
});

const PROJECT = {
  "public.projects": 1,
  "public.issues": 2,
  "public.threads": 4,
  "public.comments": 60,
  "public.uploads": 3,
};

for (const isRestored of [false, true]) {
  overlapping(`work that 0.1.1 stored is finished after an upgrade${isRestored ? " and a restore" : ""}`, async () => {
    const { db, show, finished, runFinished, delivered, fixture } = await upgradeFrom("0.1.1", { isRestored });
    const expectCounts = async (id: bigint, more = {}) => {
      const { status, partial, deletedByTable } = await finished(id);
      expect({ id, status, partial, deletedByTable }).toEqual({
        ...{ id, status: "completed", partial: false },
        deletedByTable: { ...PROJECT, ...more },
      });
    };
    // Three rows deep; in its preflight; with only its links left; and seen by no worker.
    await expectCounts(1n);
    await expectCounts(2n, { "public.issues": 5102 });
    await expectCounts(3n, { "public.uploads": 5 });
    await expectCounts(5n);
    expect(await runFinished(1n)).toMatchObject(EVENTS_EXPIRED);

    expect(await show(4n)).toMatchObject({ status: "queued", slices: 0, waiting: { reason: "delay" } });
    await db.query("UPDATE pgdrain.drains SET due_at = now() WHERE id = 4");
    await expectCounts(4n);
    expect([...delivered].map(Number).sort((a, b) => a - b)).toEqual(Array.from({ length: 300 }, (_, i) => 60 + i));

    const { key, state, deletedByTable } = fixture.library as NonNullable<Fixture["library"]>;
    const rest = await drain(db.pool, { table: "projects", key }, { ...fixture.config, state });
    expect(rest).toMatchObject({ status: "completed", partial: false });
    expect(addCounts({ deletedByTable, updatedByTable: {} }, rest).deletedByTable).toEqual(PROJECT);

    const left = ["projects", "issues", "threads", "comments", "uploads", "events"].map((table) => db.count(table));
    expect(await Promise.all(left)).toEqual([1, 2, 4, 60, 3, 10]);
  });
}

for (const isRestored of [false, true]) {
  overlapping(`work that 0.2.0 stored is finished after an upgrade${isRestored ? " and a restore" : ""}`, async () => {
    const { db, show, finished, runFinished, delivered, fixture } = await upgradeFrom("0.2.0", { isRestored });
    const expectCounts = async (id: bigint, counts: object) => {
      const { status, partial, deletedByTable } = await finished(id);
      expect({ id, status, partial, deletedByTable }).toEqual({
        id,
        status: "completed",
        partial: false,
        deletedByTable: counts,
      });
    };
    // One row, three rows deep; a bulk job with a heavy row in hand; and one amid light rows.
    await expectCounts(5n, PROJECT);
    await expectCounts(6n, Object.fromEntries(Object.entries(PROJECT).map(([table, rows]) => [table, 2 * rows])));
    await expectCounts(7n, { "public.users": 40, "public.logins": 80 });
    expect(await runFinished(3n)).toMatchObject(EVENTS_EXPIRED);
    // Listed runs, the second on a partitioned table.
    expect(await runFinished(4n)).toMatchObject({ status: "completed", deletedByTable: { "public.drafts": 60 } });
    expect(await runFinished(5n)).toMatchObject({ status: "completed", deletedByTable: { "public.builds": 110 } });
    expect(await show(8n)).toMatchObject({ status: "queued", waiting: { reason: "delay" } });
    expect([...delivered].filter((id) => Number(id) >= 300)).toHaveLength(180);

    // No worker has touched the foreground's records: completed, between two calls, killed, and interrupted.
    await db.query("UPDATE pgdrain.drains SET alive_until = least(alive_until, now()) WHERE alive_until IS NOT NULL");
    await db.query("UPDATE pgdrain.runs SET alive_until = least(alive_until, now()) WHERE alive_until IS NOT NULL");
    await expectCounts(1n, PROJECT);
    expect(await show(2n)).toMatchObject({ status: "paused", partial: true, finishedAt: null });
    expect(await finished(3n)).toMatchObject({ status: "failed", partial: true, error: { code: "process_lost" } });
    expect(await show(4n)).toMatchObject({ status: "cancelled", partial: true, error: { code: "interrupted" } });
    const someVisits = { deletedByTable: { "public.visits": 4 } };
    expect(await runFinished(1n)).toMatchObject({ ...someVisits, status: "cancelled", error: { code: "interrupted" } });
    expect(await runFinished(2n)).toMatchObject({ ...someVisits, status: "failed", error: { code: "process_lost" } });

    const { key, state } = fixture.library as NonNullable<Fixture["library"]>;
    expect(await drain(db.pool, { table: "projects", key }, { ...fixture.config, state })).toMatchObject({ id: "2" });
    await expectCounts(2n, PROJECT);

    expect(await db.query("SELECT id FROM projects ORDER BY 1")).toEqual([3, 4, 8, 9].map((id) => ({ id })));
    const left = ["users", "events", "visits", "drafts", "builds"].map((table) => db.count(table));
    expect(await Promise.all(left)).toEqual([10, 10, 62, 10, 10]);
  });
}

overlapping("a drain of 0.1.0 whose parent has gone does not absorb a request for a new row", async () => {
  const { db, request } = await createQueue(undefined, createDatabase);
  await installRelease(db.pool, { migrations: 2 });
  const [gone, underWay] = [await request(1), await request(2)];
  await db.query(`
    UPDATE pgdrain.drains SET state = '{"format": 1, "leftovers": []}' WHERE id = ${gone};
    UPDATE pgdrain.drains SET state = '{"format": 1, "leftovers": [], "descent": {}}' WHERE id = ${underWay}`);
  await migrate(db.pool);
  expect(await request(1)).not.toBe(gone);
  expect(await request(2)).toBe(underWay);
});

overlapping("a request of 0.1.1 takes no row that came later, and none by a key that can pass on", async () => {
  const queue = await createQueue(`${PROJECTS} CREATE TABLE teams (slug text PRIMARY KEY)`, createDatabase);
  const { db, request, finished, drainWhen } = queue;
  await installRelease(db.pool, { migrations: 3 });
  const notFound = await request(7);
  const unseen = await request(8, { delay: "1 hour" });
  const bySlug = await request(9, { table: "teams" });
  // What its worker noted: no project 7, and team 9, whose delay has now passed.
  await db.query(`
    UPDATE pgdrain.drains SET due_at = now(), may_be_gone = id = ${bySlug}, requested_at = now() - interval '1 day'
    WHERE id <> ${unseen};
    INSERT INTO projects VALUES (7); INSERT INTO teams VALUES ('9')`);
  await migrate(db.pool);
  await queue.worker({ parents: { projects: {}, teams: {} } });
  await drainWhen(unseen, ({ dueAt }) => dueAt);
  await db.query("INSERT INTO projects VALUES (8); UPDATE pgdrain.drains SET due_at = now()");

  const drains = await Promise.all([notFound, unseen, bySlug].map(finished));
  expect(drains.map(({ error }) => error?.code)).toEqual(["not_found", "not_found", "needs_guard"]);
  expect([await db.count("projects"), await db.count("teams")]).toEqual([5, 1]);
});

overlapping("a producer's grant survives the upgrade, and a call that overlaps it succeeds", async () => {
  const queue = await createQueue(undefined, createDatabase);
  const { db } = queue;
  await installRelease(db.pool, { migrations: 3 });
  const producer = await db.createRole();
  await db.query(`
    GRANT USAGE ON SCHEMA pgdrain TO ${producer.name}; GRANT SELECT, DELETE ON projects TO ${producer.name};
    GRANT EXECUTE ON FUNCTION pgdrain.enqueue(text, text) TO ${producer.name}`);
  const request = (keys: string) =>
    producer.pool.query(`SELECT pgdrain.enqueue('projects', key) AS id FROM unnest('{${keys}}'::text[]) key`);

  // This call starts in the old functions, waits there for the migration, and gets to its second key after it.
  const waiting = (sessions: number) =>
    eventually(async () => (await db.count("pg_locks", `NOT granted AND ${IN_THIS_DATABASE}`)) === sessions);
  const holder = await db.hold("LOCK pgdrain.migrations IN SHARE MODE");
  const migration = migrate(db.pool);
  await waiting(1);
  const overlap = request("1,8");
  await waiting(2);
  await holder.commit();
  await migration;
  const { rows } = await overlap;
  expect(rows).toHaveLength(2);
  expect((await request("1")).rows).toEqual([rows[0]]);
  await queue.worker();
  await expectDrained(queue, BigInt(rows[0].id));
});
