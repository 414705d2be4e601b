import { pino } from "pino";
import { expect } from "vitest";
import { type Config, drain, getDrain } from "../../src/index.ts";
import { runOnce } from "../../src/worker/index.ts";
import { createQueue, EVENTS, POLICY, PROJECTS, type Queue, SETTINGS, WHOLE_PROJECT } from "../queue/queue.ts";
import { runCommand } from "../support/command.ts";
import { createDatabase } from "../support/database.ts";
import { overlapping } from "../support/overlap.ts";

const logger = pino({ level: "silent" });

const once = ({ db }: Pick<Queue, "db">, config: Config = {}, signal?: AbortSignal) =>
  runOnce({ pool: db.pool, config: { ...SETTINGS, ...config }, logger, signal });

overlapping("worker --once exits with 1 for what failed or was refused while it ran, and only then", async () => {
  const { db, request } = await createQueue(`${PROJECTS} ${EVENTS}
    CREATE TABLE invoices (project_id int REFERENCES projects, event_id int REFERENCES events);
    INSERT INTO invoices SELECT 2, id FROM events`);
  const command = (config: object = SETTINGS) => runCommand(["worker", "--once", "--json"], { ...db, config });
  const [good, blocked] = [await request(1), await request(2)];
  await db.query("SELECT pgdrain.enqueue_bulk('projects', ARRAY[2, 3])");
  const retention = { events: { ...POLICY, schedule: "* * * * *" }, stale: { ...POLICY, column: "renamed" } };

  const { code, json } = await command({ ...SETTINGS, retention });
  expect({ code, ...json }).toMatchObject({ code: 1, status: "failed", error: { code: "work_failed" } });
  expect(json.failures).toMatchObject([
    { drainId: String(blocked), status: "refused", error: { code: "protected" } },
    { drainId: "3", status: "failed", error: { code: "rows_skipped" } },
    { policy: "events", error: { code: "all_protected" } },
    { policy: "stale", status: "refused", error: { code: "unknown_column" } },
  ]);
  expect(await getDrain(db.pool, good)).toMatchObject(WHOLE_PROJECT);
  expect(await command()).toMatchObject({ code: 0, json: { status: "completed", failures: [] } });
});

overlapping("runOnce reports a hook that throws, until it returns", async () => {
  const queue = await createQueue();
  const id = String(await queue.request(1));
  const broken = () => Promise.reject(new Error("bucket is away"));
  const retrying = { drainId: id, status: "retrying", error: { message: expect.stringContaining("bucket is away") } };
  expect(await once(queue, { hooks: { projects: { afterDelete: broken } } })).toMatchObject({
    status: "failed",
    failures: [retrying],
  });
  await queue.skipBackoff();
  expect(await once(queue, { hooks: { projects: { afterDelete() {} } } })).toEqual({
    status: "completed",
    failures: [],
  });
});

overlapping("runOnce that its signal ends is over budget, and the next one goes on", async () => {
  const queue = await createQueue();
  const id = await queue.request(1);
  const controller = new AbortController();
  const hooks = { comments: { beforeDelete: () => controller.abort() } };
  expect(await once(queue, { hooks }, controller.signal)).toEqual({ status: "over_budget", failures: [] });
  expect((await getDrain(queue.db.pool, id)).status).toBe("running");
  await once(queue);
  expect(await getDrain(queue.db.pool, id)).toMatchObject(WHOLE_PROJECT);
});

overlapping("runOnce says at once that a parent is not listed, or what is wrong with its database", async () => {
  const queue = await createQueue();
  await queue.request(1);
  const controller = new AbortController();
  const warnings = pino({ level: "warn" }, { write: (line) => controller.abort(JSON.parse(line).msg) });
  await runOnce({ pool: queue.db.pool, config: {}, logger: warnings, signal: controller.signal });
  expect(controller.signal.reason).toMatch(/"parents": \{ "projects": \{\} \}.* wait 20 s/);

  await expect(once({ db: await createDatabase(PROJECTS) })).rejects.toMatchObject({ code: "not_migrated" });
  const client = (await queue.db.connect()) as never;
  await expect(runOnce({ pool: client, config: SETTINGS })).rejects.toMatchObject({ code: "invalid_connection" });
});

overlapping("runOnce does not answer for work that fails in the foreground meanwhile", async () => {
  const queue = await createQueue();
  await queue.request(1);
  const hooks = { projects: { beforeDelete: () => Promise.reject(new Error("not this one")) } };
  const onFinished = () => drain(queue.db.pool, { table: "projects", key: 2 }, { hooks }).catch(() => {});
  expect(await once(queue, { onFinished })).toEqual({ status: "completed", failures: [] });
  expect(await getDrain(queue.db.pool, 2)).toMatchObject({ status: "failed", foreground: { pid: process.pid } });
});
