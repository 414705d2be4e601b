import { expect } from "vitest";
import { drain } from "../../src/index.ts";
import {
  cancelDrain,
  EVERYTHING,
  pauseDrain,
  pauseScope,
  resumeDrain,
  resumeScope,
  retryDrain,
} from "../../src/store/pauses.ts";
import { ENDED } from "../../src/store/records.ts";
import { claimRun, endRun, startPhase } from "../../src/store/runs.ts";
import type { RunRecord } from "../../src/store/schema.ts";
import { inTransaction } from "../../src/store/store.ts";
import { overlapping } from "../support/overlap.ts";
import {
  ALL_EXPIRED,
  createQueue,
  EVENTS,
  eventually,
  expectDrained,
  POLICY,
  PROJECTS,
  type Queue,
  SLOW,
  WHOLE_PROJECT,
} from "./queue.ts";

const retention = { events: POLICY };

/** A hook that holds the third batch open, and any after it, while `brake` is pulled. */
function brakeInMidBatch(brake: () => Promise<void>) {
  const pulled = Promise.withResolvers<void>();
  let batches = 0;
  const beforeDelete = async () => {
    if (++batches === 3) pulled.resolve(brake());
    if (batches >= 3) await pulled.promise;
  };
  return { hook: { beforeDelete, timeout: "60s" }, pulled: pulled.promise };
}

/** Pulls `brake`, and expects that nothing changes from the moment it returns until the queue has let go. */
async function expectExactStop(queue: Queue, jobs: string, table: string, brake: () => Promise<void>) {
  let atBrake: unknown;
  const { hook, pulled } = brakeInMidBatch(async () => {
    await brake();
    atBrake = await queue.db.contents();
  });
  await queue.worker({ retention, hooks: { [table]: hook } });
  await pulled;
  await queue.idle(jobs);
  expect(await queue.db.contents()).toEqual(atBrake);
}

overlapping("pausing a drain rolls back the batch under way, and resume finishes it", async () => {
  const queue = await createQueue(PROJECTS + EVENTS);
  const id = await queue.request(1);
  await expectExactStop(queue, "drains", "comments", () => pauseDrain(queue.store, id));
  const paused = await queue.show(id);
  expect(paused.status).toBe("paused");
  expect(paused.deletedByTable["public.comments"]).toBe(900 - (await queue.db.count("comments")));
  expect(await queue.request(1)).toBe(id);

  await resumeDrain(queue.store, id);
  await expectDrained(queue, id);
});

overlapping("pausing everything stops drains, retention and foreground work until it is lifted", async () => {
  const queue = await createQueue(PROJECTS + EVENTS);
  const id = await queue.request(1);
  await expectExactStop(queue, "drains", "comments", () => pauseScope(queue.store, EVERYTHING));
  expect((await queue.show(id)).waiting).toMatchObject({ reason: "paused" });

  const run = await queue.requestRun("events");
  await expect(drain(queue.db.pool, { table: "projects", key: 2 })).rejects.toMatchObject({ code: "paused" });
  // Its admission shows that the dispatcher has been by.
  await queue.drainWhen(await queue.request(3, { delay: "1 day" }), ({ dueAt }) => dueAt);
  expect(await queue.allRuns()).toMatchObject([{ status: "queued" }]);

  await resumeScope(queue.store, EVERYTHING);
  await expectDrained(queue, id);
  expect(await queue.runFinished(run)).toMatchObject(ALL_EXPIRED);
});

overlapping("pausing a policy stops it at the next batch, and lets drains go on", async () => {
  const queue = await createQueue(PROJECTS + EVENTS);
  const run = await queue.requestRun("events");
  await expectExactStop(queue, "ranges", "events", () => pauseScope(queue.store, "events"));
  const left = await queue.db.count("events");
  await expectDrained(queue, await queue.request(1));
  expect(await queue.db.count("events")).toBe(left);

  await resumeScope(queue.store, "events");
  expect(await queue.runFinished(run)).toMatchObject(ALL_EXPIRED);
});

overlapping("pausing and resuming over and over miscounts nothing", async () => {
  const queue = await createQueue();
  const id = await queue.request(1);
  const slow = await queue.worker(SLOW);
  for (let round = 0; round < 3; round++) {
    const { progressAt } = await queue.show(id);
    await queue.drainWhen(id, (now) => Number(now.progressAt) > Number(progressAt));
    await pauseDrain(queue.store, id);
    await resumeDrain(queue.store, id);
  }
  await slow.stop();
  await queue.worker();
  await expectDrained(queue, id);
});

overlapping("a drain that has changed nothing is cancelled without force, and frees its row", async () => {
  const queue = await createQueue();
  const id = await queue.request(1);
  await cancelDrain(queue.store, id, false);
  await expect(resumeDrain(queue.store, id)).rejects.toMatchObject({ code: "wrong_status" });
  const again = await queue.request(1);
  await expect(retryDrain(queue.store, id)).rejects.toMatchObject({ code: "already_requested" });

  await queue.worker();
  await expectDrained(queue, again);
  expect(await queue.show(id)).toMatchObject({ status: "cancelled", partial: false, slices: 0 });
  await expect(cancelDrain(queue.store, again, true)).rejects.toMatchObject({ code: "wrong_status" });
  await expect(pauseDrain(queue.store, 99n)).rejects.toMatchObject({ code: "unknown_drain" });
});

overlapping("cancelling halfway needs force, stops at once and is partial; retry takes it up again", async () => {
  const queue = await createQueue(PROJECTS + EVENTS);
  const id = await queue.request(1);
  await expectExactStop(queue, "drains", "comments", async () => {
    await expect(cancelDrain(queue.store, id, false)).rejects.toMatchObject({ code: "needs_force" });
    await cancelDrain(queue.store, id, true);
  });
  expect(await queue.show(id)).toMatchObject({ status: "cancelled", partial: true });

  await retryDrain(queue.store, id);
  await eventually(async () => (await queue.db.count("projects")) === 2);
  expect(await queue.finished(id)).toMatchObject(WHOLE_PROJECT);
});

overlapping("cancelling a run also ends the phase that a worker is just starting", async () => {
  const queue = await createQueue(EVENTS);
  const { db, store } = queue;
  const id = await queue.requestRun("events");
  const run = (await claimRun(store, id)) as RunRecord;
  const phase = { step: 1, name: "expire" } as const;
  const frozen = { policy: "events", cutoff: "2021-01-01Z", firstXid: "1" };
  let cancelled: Promise<unknown> | undefined;
  await inTransaction(store, async (tx) => {
    await startPhase(tx, run, { frozen, findings: [], phase, tasks: [{ phase, leafOid: "1" }] });
    cancelled = inTransaction(store, (other) => endRun(other, id, { ...ENDED, status: "cancelled" }));
    await eventually(() => db.count("pg_stat_activity", "datname = current_database() AND wait_event_type = 'Lock'"));
  });
  await cancelled;
  expect(await queue.allRuns()).toMatchObject([{ status: "cancelled", tasksLeft: 0 }]);
});
