import { pino } from "pino";
import { expect } from "vitest";
import { statusText } from "../../src/cli/output/status-text.ts";
import { parseConfig } from "../../src/config/schema.ts";
import { cancelDrain, drain, enqueueBulk } from "../../src/index.ts";
import { readBacklog } from "../../src/store/backlog.ts";
import { resetLiveRate, setLiveRate } from "../../src/store/live-rate.ts";
import { EVERYTHING, pauseDrain, pauseScope, pausesInForce } from "../../src/store/pauses.ts";
import { readStatus } from "../../src/store/status.ts";
import { runOnce, startWorker } from "../../src/worker/index.ts";
import { pruneRecords } from "../../src/worker/prune.ts";
import { runCommand } from "../support/command.ts";
import { afterTest, overlapping } from "../support/overlap.ts";
import { createQueue, eventually, expectDrained, PROJECTS, type Queue, SETTINGS } from "./queue.ts";

const logger = pino({ level: "silent" });
const command = ({ db }: Queue, ...words: string[]) =>
  runCommand([...words, "--json"], { url: db.url, config: SETTINGS });

overlapping("a request that lacks a grant waits, says for what, and goes on after it", async () => {
  const queue = await createQueue(`${PROJECTS}
    CREATE TABLE pins (issue_id int REFERENCES issues ON DELETE CASCADE); CREATE INDEX ON pins (issue_id)`);
  const { db, store, request, drainWhen, skipBackoff } = queue;
  const { name, pool } = await db.createRole();
  await db.query(`
    GRANT USAGE ON SCHEMA pgdrain, pgdrain_boss TO ${name}; GRANT pg_read_all_stats TO ${name};
    GRANT ALL ON ALL TABLES IN SCHEMA public, pgdrain, pgdrain_boss TO ${name};
    GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA pgdrain TO ${name}; REVOKE ALL ON pins FROM ${name}`);
  afterTest((await startWorker({ pool, config: SETTINGS, logger })).stop);
  const id = await request(1);
  await drainWhen(id, ({ waiting }) => waiting?.reason === "retry");
  await db.query("UPDATE pgdrain.drains SET failures = 50");
  await skipBackoff();
  await eventually(() => db.count("pgdrain.drains", "failures > 50"));
  const waiting = { reason: "retry", detail: expect.stringContaining("pins") };
  expect((await readStatus(store)).drains).toMatchObject([{ status: "running", waiting }]);
  expect(await db.count("pgdrain_boss.job", "start_after > now() + '1 minute'")).toBe(0);
  await db.query(`GRANT ALL ON pins TO ${name}`);
  await skipBackoff();
  await expectDrained(queue, id);
});

overlapping(
  "so does one whose trigger, tombstone, archive or row security needs a grant, until the next start",
  async () => {
    const parents = {
      audited: {},
      blanked: { tombstone: { name: "locked.blank()" } },
      archived: { archive: "1 day" },
      hidden: {},
    };
    const tables = Object.keys(parents);
    const { db, store, request } = await createQueue(`
    ${tables.map((name) => `CREATE TABLE ${name} (id int PRIMARY KEY, name text); INSERT INTO ${name} VALUES (1, 'a');`).join("")}
    CREATE SCHEMA locked; CREATE TABLE locked.log (id int); ALTER TABLE hidden ENABLE ROW LEVEL SECURITY;
    CREATE FUNCTION locked.blank() RETURNS text LANGUAGE plpgsql AS 'BEGIN RETURN NULL; END';
    REVOKE ALL ON FUNCTION locked.blank FROM PUBLIC;
    CREATE FUNCTION log() RETURNS trigger LANGUAGE plpgsql AS 'BEGIN INSERT INTO locked.log VALUES (1); RETURN OLD; END';
    CREATE TRIGGER log BEFORE DELETE ON audited FOR EACH ROW EXECUTE FUNCTION log()`);
    const { name, pool } = await db.createRole();
    const grant = (schemas: string) => `GRANT USAGE ON SCHEMA locked, ${schemas} TO ${name};
    GRANT ALL ON ALL TABLES IN SCHEMA ${schemas} TO ${name}; GRANT ALL ON ALL FUNCTIONS IN SCHEMA ${schemas} TO ${name};`;
    await db.query(`${grant("public, pgdrain, pgdrain_boss")} REVOKE INSERT ON pgdrain.archive_rows FROM ${name}`);
    for (const table of tables) await request(1, { table });
    await db.query("INSERT INTO audited VALUES (2), (3)");
    await enqueueBulk(db.pool, { table: "audited", keys: [2, 3] });
    const config = { parents, allowTriggers: ["audited.log"] };
    const worker = await startWorker({ pool, config, logger });
    afterTest(worker.stop);
    await eventually(async () => (await db.count("pgdrain.drains", "failures > 0")) === tables.length + 1);
    // A second try that the stop cuts short would have no cause to show.
    await eventually(async () => {
      await db.query("UPDATE pgdrain_boss.job SET start_after = now() + '1 hour' WHERE state < 'active'");
      return (await db.count("pgdrain_boss.job", "state <= 'active' AND start_after < now() + '30 minutes'")) === 0;
    });
    await worker.stop();
    const text = statusText(await readStatus(store)).replace(/\s+/g, " ");
    for (const cause of ["for table log", "for function blank", "for table archive_rows", "BYPASSRLS;"])
      expect(text).toContain(cause);

    await db.query(`${grant("locked, pgdrain")} ALTER ROLE ${name} BYPASSRLS`);
    expect(await runOnce({ pool, config, logger })).toEqual({ status: "completed", failures: [] });
    expect(await db.count("pgdrain.drains", "status = 'completed'")).toBe(tables.length + 1);
  },
);

overlapping("so does a drain whose grant is revoked halfway", async () => {
  const queue = await createQueue();
  const { db, request, underWay, drainWhen, skipBackoff } = queue;
  const { name, pool } = await db.createRole();
  await db.query(`
    GRANT USAGE ON SCHEMA pgdrain, pgdrain_boss TO ${name}; GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA pgdrain TO ${name};
    GRANT ALL ON ALL TABLES IN SCHEMA public, pgdrain, pgdrain_boss TO ${name}`);
  await setLiveRate(queue.store, 20);
  afterTest((await startWorker({ pool, config: { ...SETTINGS, batchSize: 10 }, logger })).stop);
  const id = await request(1);
  await underWay(id);
  await db.query(`REVOKE ALL ON issues, comments FROM ${name}`);
  await drainWhen(id, ({ waiting }) => waiting?.reason === "retry");
  await db.query("UPDATE pgdrain.drains SET failures = 50");
  await skipBackoff();
  await eventually(() => db.count("pgdrain.drains", "failures > 50 AND status = 'running'"));
  await db.query(`GRANT ALL ON issues, comments TO ${name}`);
  await resetLiveRate(queue.store);
  await skipBackoff();
  await expectDrained(queue, id);
});

overlapping("a refused request stays in status and on record until it is retried, cancelled or done anew", async () => {
  const queue = await createQueue(
    `${PROJECTS} INSERT INTO projects VALUES (4), (5), (6); UPDATE projects SET doomed = false`,
  );
  const { db, store, request, show } = queue;
  const work = () => runOnce({ pool: db.pool, config: { parents: { projects: { where: "doomed" } } }, logger });
  const stranded = async () => {
    const { drains, drainCounts } = await readStatus(store);
    const refused = drains.filter(({ status }) => status === "refused").map(({ key }) => Number(key));
    expect([drainCounts.refused, (await readBacklog(store, [])).strandedDrains]).toEqual([
      refused.length,
      refused.length,
    ]);
    return refused;
  };
  for (const key of [1, 2, 3, 4, 5, 6, 99]) await request(key);
  await work();
  await db.query("UPDATE pgdrain.drains SET finished_at = '2020-01-01', announced = true");
  await pruneRecords(db.pool, parseConfig({}));
  expect([await stranded(), await db.count("pgdrain.drains")]).toEqual([[1, 2, 3, 4, 5, 6], 6]);

  await cancelDrain(db.pool, 1);
  await drain(db.pool, { table: "projects", key: 2 });
  expect(await show(2n)).toMatchObject({ status: "cancelled", error: { code: "superseded" } });
  expect(await command(queue, "retry", "3", "77", "4")).toMatchObject({
    code: 3,
    json: { drains: [{ id: "3", status: "queued" }, { id: "4" }], error: { code: "unknown_drain" } },
  });
  expect(await stranded()).toEqual([5, 6]);
  expect((await command(queue, "retry", "--all-refused")).json).toEqual({ retried: 2, skipped: 0 });
  await db.query("UPDATE projects SET doomed = true");
  await work();
  expect([await stranded(), await db.query("SELECT id FROM projects")]).toEqual([[], [{ id: 1 }]]);
});

overlapping("a pause says why, ends by itself, and is never cut short by another", async () => {
  const queue = await createQueue();
  const { db, store, request, show } = queue;
  const [timed, held] = [await request(1), await request(2)];
  await pauseDrain(store, timed, { reason: "legal is asking", forMs: 3_600_000 });
  await pauseDrain(store, held);
  for (const id of [timed, held]) await pauseDrain(store, id, { forMs: 1 });
  expect((await show(timed)).waiting?.detail).toMatch(/^it is paused until 2\S+: legal is asking$/);

  const { json } = await command(queue, "pause", "--all", "--reason", "failover", "--for", "30m");
  expect(json).toMatchObject({ paused: { all: true }, pauses: [{ reason: "failover" }] });
  await pauseScope(store, EVERYTHING, { forMs: 1 });
  expect((await pausesInForce(store))[0]?.until?.toISOString()).toBe(json.pauses[0].until);
  await expect(drain(db.pool, { table: "projects", key: 3 })).rejects.toMatchObject({ code: "paused" });

  // No worker is needed for that.
  await db.query("UPDATE pgdrain.pauses SET until = now()");
  expect((await readStatus(store)).paused.all).toBe(false);
  await drain(db.pool, { table: "projects", key: 3 });
  await runOnce({ pool: db.pool, config: SETTINGS, logger });
  expect((await show(timed)).status).toBe("paused");
  await db.query(`UPDATE pgdrain.drains SET paused_until = now() WHERE id = ${timed}`);
  await runOnce({ pool: db.pool, config: SETTINGS, logger });
  expect([await show(timed), await show(held)]).toMatchObject([{ status: "completed" }, { status: "paused" }]);
});
