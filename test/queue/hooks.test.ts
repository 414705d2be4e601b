import { expect, test } from "vitest";
import { drain, type FinishedDrain, type HookRow } from "../../src/index.ts";
import { cancelDrain, retryDrain } from "../../src/store/pauses.ts";
import { afterFailures, FAILURES_IN_A_DAY } from "../../src/worker/delays.ts";
import { createDatabase } from "../support/database.ts";
import { overlapping } from "../support/overlap.ts";
import {
  ALL_EXPIRED,
  createQueue,
  EVENTS,
  eventually,
  expectDrained,
  POLICY,
  PROJECTS,
  WHOLE_PROJECT,
} from "./queue.ts";

const COMMENTS_OF_PROJECT_1 = Array.from({ length: 300 }, (_, i) => 300 + i);
/** However busy the machine is. */
const IN_ONE_SLICE = { batchSize: 50, budget: { time: "10 minutes" } };

/** An afterDelete hook on comments, which notes the rows of each call that `behave` lets return. */
function recordingHook(behave: (rows: HookRow[]) => unknown = () => {}, timeout?: string) {
  const ids: number[] = [];
  const afterDelete = async (rows: HookRow[]) => {
    await behave(rows);
    ids.push(...rows.map(({ id }) => Number(id)));
  };
  return { hooks: { comments: { columns: ["id"], afterDelete, timeout } }, delivered: () => ids.toSorted() };
}

overlapping("afterDelete gets each row once it is really gone, and completed waits for it", async () => {
  const queue = await createQueue();
  const gate = Promise.withResolvers<void>();
  let stillThere = 0;
  const { hooks, delivered } = recordingHook(async (rows) => {
    stillThere += await queue.db.count("comments", `id IN (${rows.map(({ id }) => id)})`);
    await gate.promise;
  });
  const id = await queue.request(1);
  await queue.worker({ hooks });

  const waiting = await queue.drainWhen(id, (now) => now.waiting?.reason === "hook");
  expect(waiting).toMatchObject({ status: "running", deletedByTable: WHOLE_PROJECT.deletedByTable });
  gate.resolve();
  expect((await expectDrained(queue, id)).slices).toBe(waiting.slices);
  expect(delivered()).toEqual(COMMENTS_OF_PROJECT_1);
  expect(stillThere).toBe(0);
  expect(await queue.db.count("pgdrain.deliveries")).toBe(0);
});

overlapping("a call that throws or hangs is made again", async () => {
  const queue = await createQueue();
  const troubles = [() => Promise.reject(new Error("bucket is away")), () => new Promise(() => {})];
  const { hooks, delivered } = recordingHook(() => troubles.shift()?.(), "500ms");
  const { log } = await queue.worker({ hooks });
  await expectDrained(queue, await queue.request(1));
  expect(delivered()).toEqual(COMMENTS_OF_PROJECT_1);
  expect(JSON.stringify(log)).toMatch(/bucket is away.*did not return within 500 ms/);
});

overlapping("a drain sits out an outage of its hook, and completes by itself", async () => {
  const queue = await createQueue();
  let isBroken = true;
  const { hooks, delivered } = recordingHook(() => isBroken && Promise.reject(new Error("bucket is away")));
  const id = await queue.request(1);
  await queue.worker({ hooks, batchSize: 1_000 });
  await eventually(() => queue.skipBackoff().then(() => queue.db.count("pgdrain.deliveries", "failures > 7")));
  expect(await queue.show(id)).toMatchObject({ status: "running", waiting: { reason: "hook" } });

  isBroken = false;
  await eventually(() => queue.skipBackoff().then(async () => (await queue.show(id)).finishedAt));
  await expectDrained(queue, id);
  expect(delivered()).toEqual(COMMENTS_OF_PROJECT_1);
});

test("the backoffs before a hook's last try add up to a day", () => {
  const backoffs = Array.from({ length: FAILURES_IN_A_DAY - 1 }, (_, i) => afterFailures(i + 1));
  expect(backoffs.reduce((sum, seconds) => sum + seconds) / 3_600).toBeCloseTo(24, 0);
});

overlapping(
  "a hook that fails for a day fails the drain; its call stays owed, and retry makes it at once",
  async () => {
    const queue = await createQueue();
    let isBroken = true;
    const { hooks, delivered } = recordingHook(() => isBroken && Promise.reject(new Error("bucket is away")));
    const id = await queue.request(1);
    await queue.worker({ hooks, batchSize: 1_000 });
    await eventually(() => queue.db.count("pgdrain.deliveries", "failures > 0"));
    await queue.db.query(`UPDATE pgdrain.deliveries SET failures = ${FAILURES_IN_A_DAY - 1}`);
    await eventually(() => queue.skipBackoff().then(async () => (await queue.show(id)).finishedAt));
    expect(await queue.show(id)).toMatchObject({ status: "failed", error: { code: "hook_failed" } });

    // By the time someone looks, the backoff has grown long.
    await eventually(async () => {
      const postponed =
        "UPDATE pgdrain_boss.job SET start_after = now() + '1 hour' WHERE name = 'hook-calls' AND state = 'created'";
      return (await queue.db.pool.query(postponed)).rowCount;
    });
    isBroken = false;
    await retryDrain(queue.store, id);
    await expectDrained(queue, id);
    expect(delivered()).toEqual(COMMENTS_OF_PROJECT_1);
  },
);

overlapping("onFinished hears of every end, and again if it throws", async () => {
  const queue = await createQueue();
  const heard: FinishedDrain[] = [];
  let calls = 0;
  const onFinished = (ended: FinishedDrain) => (calls++ === 0 ? Promise.reject(new Error("later")) : heard.push(ended));
  const ids = [await queue.request(1), await queue.request(9), await queue.request(2)];
  await cancelDrain(queue.store, ids[2] as bigint, false);
  await queue.worker({ onFinished });

  await eventually(async () => heard.length >= 3 && (await queue.db.count("pgdrain.deliveries")) === 0);
  expect(heard.toSorted((one, other) => Number(one.id) - Number(other.id))).toMatchObject([
    { ...WHOLE_PROJECT, id: String(ids[0]), table: "public.projects", key: "1" },
    { status: "refused" },
    { status: "cancelled" },
  ]);
});

overlapping("a retention run waits for afterDelete too", async () => {
  const queue = await createQueue(EVENTS);
  const gate = Promise.withResolvers<void>();
  let rowsDelivered = 0;
  const afterDelete = (rows: HookRow[]) => gate.promise.then(() => (rowsDelivered += rows.length));
  const id = await queue.requestRun("events");
  await queue.worker({ parents: {}, retention: { events: POLICY }, hooks: { payloads: { afterDelete } } });
  await queue.runWhen(id, (run) => run.waiting?.reason === "hook");
  gate.resolve();
  expect(await queue.runFinished(id)).toMatchObject(ALL_EXPIRED);
  expect(rowsDelivered).toBe(400);
});

overlapping("a foreground drain makes its own calls, with no worker", async () => {
  const { db } = await createQueue();
  const { hooks, delivered } = recordingHook();
  const result = await drain(db.pool, { table: "projects", key: 1 }, { hooks, ...IN_ONE_SLICE });
  expect(result.status).toBe("completed");
  expect(delivered()).toEqual(COMMENTS_OF_PROJECT_1);
  expect(await db.count("pgdrain.deliveries")).toBe(0);
});

overlapping(
  "a worker makes the calls that failed in the foreground, and they hold up no caller with other hooks",
  async () => {
    const queue = await createQueue();
    const broken = recordingHook(() => Promise.reject(new Error("bucket is away")));
    const foreground = drain(queue.db.pool, { table: "projects", key: 1 }, { hooks: broken.hooks, ...IN_ONE_SLICE });
    await expect(foreground).rejects.toMatchObject({ code: "hook_failed" });

    const otherHooks = { issues: { afterDelete() {} } };
    expect((await drain(queue.db.pool, { table: "projects", key: 2 }, { hooks: otherHooks })).status).toBe("completed");

    const { hooks, delivered } = recordingHook();
    await queue.worker({ hooks });
    await eventually(async () => (await queue.db.count("pgdrain.deliveries")) === 0);
    expect(delivered()).toEqual(COMMENTS_OF_PROJECT_1);
  },
);

overlapping("a call that fails halfway through a foreground drain reports its parent as partial", async () => {
  const { db } = await createQueue();
  const { hooks } = recordingHook(() => Promise.reject(new Error("bucket is away")));
  const foreground = drain(db.pool, { table: "projects", key: 1 }, { hooks, batchSize: 50, budget: { rows: 100 } });
  await expect(foreground).rejects.toMatchObject({ progress: { partialRows: ["public.projects 1"] } });
});

overlapping("without our tables, a foreground drain with afterDelete deletes nothing", async () => {
  const db = await createDatabase(PROJECTS);
  const foreground = drain(db.pool, { table: "projects", key: 1 }, { hooks: recordingHook().hooks });
  await expect(foreground).rejects.toMatchObject({ code: "not_migrated" });
  expect(await db.count("comments")).toBe(900);
});

overlapping("a new row with the key of a drain that only waits for its hooks gets a drain of its own", async () => {
  const queue = await createQueue();
  const gate = Promise.withResolvers<void>();
  const first = await queue.request(1);
  await queue.worker({ hooks: recordingHook(() => gate.promise).hooks });
  await queue.drainWhen(first, (now) => now.waiting?.reason === "hook");
  await queue.db.query("INSERT INTO projects VALUES (1)");
  const second = await queue.request(1).finally(gate.resolve);

  expect((await queue.finished(second)).deletedByTable).toEqual({ "public.projects": 1 });
  await expectDrained(queue, first);
});
