import { expect } from "vitest";
import { retryDrain } from "../../src/store/pauses.ts";
import { overlapping } from "../support/overlap.ts";
import { createQueue, eventually, expectDrained, PROJECTS, SLOW, WHOLE_PROJECT } from "./queue.ts";

const INVOICES = `${PROJECTS} CREATE TABLE invoices (project_id int PRIMARY KEY REFERENCES projects);`;

overlapping("each slice is one pg-boss job that carries the remaining state, and the counts are exact", async () => {
  const queue = await createQueue();
  const id = await queue.request(1, { requestedBy: "ticket-7" });
  await queue.worker({ budget: { rows: 100 } });
  const drain = await expectDrained(queue, id);
  await queue.idle("drains");

  const jobs = await queue.db.query(
    "SELECT state, data FROM pgdrain_boss.job WHERE name = 'drains' ORDER BY created_on",
  );
  expect(drain.slices).toBeGreaterThanOrEqual(4);
  expect(drain.requestedBy).toBe("ticket-7");
  expect(jobs.map(({ state }) => state)).toEqual(Array(drain.slices).fill("completed"));
  expect(jobs.map(({ data }) => "state" in data)).toEqual(jobs.map((_, i) => i > 0));
});

overlapping("a successor goes behind the drains that are waiting", async () => {
  const queue = await createQueue(`${PROJECTS} INSERT INTO projects VALUES (4)`);
  const [large, small] = [await queue.request(1), await queue.request(4)];
  await queue.worker({ concurrency: 1, budget: { rows: 50 } });
  const [last, first] = [await queue.finished(large), await queue.finished(small)];
  expect(Number(first.finishedAt)).toBeLessThan(Number(last.finishedAt));
});

overlapping("an unlisted parent is refused with the entry that allows it, and holds up no other", async () => {
  const queue = await createQueue();
  const unlisted = await queue.request(200, { table: "issues" });
  const first = await queue.worker();
  await expectDrained(queue, await queue.request(1));
  expect(await queue.finished(unlisted)).toMatchObject({
    status: "refused",
    error: { code: "unlisted_parent", message: expect.stringContaining('"parents"') },
  });

  await first.stop();
  await retryDrain(queue.store, unlisted);
  await queue.worker({ parents: { issues: {} } });
  expect(await queue.finished(unlisted)).toMatchObject({ status: "completed", error: null });
});

overlapping("a protected, guarded or missing row is refused, with nothing changed", async () => {
  const queue = await createQueue(`${INVOICES} INSERT INTO invoices VALUES (1); UPDATE projects SET doomed = id <> 2`);
  const before = await queue.db.contents();
  const ids = [await queue.request(1), await queue.request(2), await queue.request(9)];
  await queue.worker({ parents: { projects: { where: "doomed" } } });

  const drains = await Promise.all(ids.map(queue.finished));
  for (const drain of drains) expect(drain).toMatchObject({ status: "refused", partial: false });
  expect(drains.map(({ error }) => error?.message)).toEqual([
    expect.stringContaining("invoices"),
    expect.stringContaining("doomed"),
    expect.stringContaining("9"),
  ]);
  expect(await queue.db.contents()).toEqual(before);
});

overlapping("a row that is protected halfway is failed and partial, and retry goes on from there", async () => {
  const queue = await createQueue(INVOICES);
  const id = await queue.request(1);
  const slow = await queue.worker(SLOW);
  await queue.underWay(id);
  await queue.db.query("INSERT INTO invoices VALUES (1)");
  await slow.stop();

  await queue.worker();
  expect(await queue.finished(id)).toMatchObject({
    status: "failed",
    partial: true,
    partialRows: ["public.projects 1"],
  });
  await queue.db.query("DELETE FROM invoices");
  await retryDrain(queue.store, id);
  await expectDrained(queue, id);
});

overlapping("a waiting drain shows the pid that blocks it, and makes way for others", async () => {
  const queue = await createQueue();
  const holder = await queue.db.hold("SELECT FROM projects WHERE id = 1 FOR UPDATE");
  const blocked = await queue.request(1);
  await queue.worker({ concurrency: 1, budget: { time: "10 minutes" } });
  const { waiting } = await queue.drainWhen(blocked, (drain) => drain.waiting?.blockingPid);
  expect(waiting).toMatchObject({ reason: "lock", blockingPid: holder.pid });

  expect(await queue.finished(await queue.request(2))).toMatchObject(WHOLE_PROJECT);
  await holder.rollback();
  expect(await queue.finished(blocked)).toMatchObject({ ...WHOLE_PROJECT, waiting: null });
});

overlapping("a delay holds a drain back; a request can lengthen the configured one, but not shorten it", async () => {
  const queue = await createQueue();
  const shorter = await queue.request(1, { delay: "1ms" });
  const longer = await queue.request(2, { delay: "7 days" });
  expect((await queue.show(longer)).waiting).toMatchObject({ reason: "delay" });
  await queue.worker({ parents: { projects: { delay: "2s" } } });

  const done = await expectDrained(queue, shorter);
  expect(Number(done.startedAt) - Number(done.requestedAt)).toBeGreaterThanOrEqual(2_000);
  const waiting = await queue.show(longer);
  expect(waiting).toMatchObject({ status: "queued", slices: 0, waiting: { reason: "delay" } });
  expect(Number(waiting.dueAt) - Number(waiting.requestedAt)).toBe(7 * 86_400_000);
});

overlapping("a row that something else deletes during its delay is completed, not refused", async () => {
  const queue = await createQueue();
  const id = await queue.request(1, { delay: "1 hour" });
  await queue.worker();
  await queue.drainWhen(id, (drain) => drain.dueAt);
  await queue.db.query("DELETE FROM projects WHERE id = 1; UPDATE pgdrain.drains SET due_at = now()");
  const { status, deletedByTable } = await queue.finished(id);
  expect({ status, deletedByTable }).toEqual({ status: "completed", deletedByTable: {} });
});

overlapping("logs name the drain, table and slice, and never a password or a row's contents", async () => {
  const queue = await createQueue(`${PROJECTS}
    CREATE TABLE archive (body text CHECK (body = ''));
    CREATE FUNCTION archive() RETURNS trigger LANGUAGE plpgsql AS
      $$ BEGIN IF OLD.issue_id >= 200 THEN INSERT INTO archive VALUES (OLD.body); END IF; RETURN OLD; END $$;
    CREATE TRIGGER archive BEFORE DELETE ON comments FOR EACH ROW EXECUTE FUNCTION archive()`);
  const hooks = { comments: { columns: ["body"], afterDelete() {} } };
  const { log } = await queue.worker({ allowTriggers: ["comments.archive"], budget: { rows: 200 }, hooks });
  const good = await queue.request(1);
  await queue.finished(good);
  for (const slice of [1, 2])
    expect(log).toContainEqual(expect.objectContaining({ drainId: String(good), table: "public.projects", slice }));

  // The server's error quotes the row that fails the check.
  const bad = await queue.request(2);
  await eventually(() => log.some(({ drainId, msg }) => drainId === String(bad) && /archive_body/.test(String(msg))));
  await queue.db.query(`
    SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database() AND pid <> pg_backend_pid()`);
  const drain = await queue.drainWhen(bad, () => true);
  const written = JSON.stringify([
    log,
    drain,
    await eventually(() => queue.db.query("SELECT output FROM pgdrain_boss.job")),
  ]);
  expect(written).not.toContain("private words");
  expect(written).not.toContain(new URL(queue.db.url).password || "password");
});

overlapping("a request waits while the configuration names a table that has gone", async () => {
  const queue = await createQueue(`${PROJECTS} CREATE TABLE teams (id int PRIMARY KEY)`);
  const { log } = await queue.worker({ parents: { projects: {}, teams: {} } });
  await queue.db.query("ALTER TABLE teams RENAME TO crews");
  const id = await queue.request(1);
  await eventually(() => log.some(({ msg }) => String(msg).includes("There is no table teams")));
  expect((await queue.show(id)).status).toBe("queued");
  await queue.db.query("ALTER TABLE crews RENAME TO teams");
  await expectDrained(queue, id);
});

overlapping("a drain that falls due waits too, while a setting names a column that has gone", async () => {
  const queue = await createQueue();
  const id = await queue.request(1, { delay: "1 hour" });
  await queue.worker({ hooks: { comments: { columns: ["body"], beforeDelete() {} } } });
  await queue.drainWhen(id, (drain) => drain.dueAt);
  await queue.db.query("ALTER TABLE comments RENAME body TO words; UPDATE pgdrain.drains SET due_at = now()");
  const drain = await queue.drainWhen(id, ({ waiting, error }) => waiting?.reason === "retry" || error);
  expect(drain).toMatchObject({ finishedAt: null, waiting: { detail: expect.stringContaining("no column body") } });
  await queue.db.query("ALTER TABLE comments RENAME words TO body");
  await expectDrained(queue, id);
});

overlapping("a guard is not held against a drain while a second request is making it true", async () => {
  const queue = await createQueue(`${PROJECTS} UPDATE projects SET doomed = false`);
  const id = await queue.request(1);
  const again = await queue.db.hold("UPDATE projects SET doomed = true; SELECT pgdrain.enqueue('projects', '1')");
  await queue.worker({ parents: { projects: { where: "doomed" } } });
  await queue.drainWhen(id, ({ waiting, finishedAt }) => waiting ?? finishedAt);
  await again.commit();
  await expectDrained(queue, id);
});
