import pLimit from "p-limit";
import { toDrainError } from "../db/errors.ts";
import { WORK } from "../store/work.ts";
import { WOKEN_ONLY } from "./boss.ts";
import type { WorkerContext } from "./context.ts";
import { Dispatcher } from "./dispatcher.ts";
import { drainWork } from "./drain-work.ts";
import { outboxWork } from "./outbox-work.ts";
import { runWork, taskWork } from "./retention-work.ts";
import { type JobData, SliceJob } from "./slice-job.ts";
import type { Work, WorkRecord } from "./work.ts";

const HOOK_SLOTS = 2;

/** Has pg-boss fetch jobs for every kind of work, and gives the dispatcher that feeds them. */
export async function startSlots(context: WorkerContext): Promise<Dispatcher> {
  const { boss, engine, logger } = context;
  const { concurrency } = engine.config;
  const dispatcher = new Dispatcher(context);

  const serve = async <Item extends WorkRecord>(
    work: Work<Item>,
    count: number,
    limit = pLimit(count),
  ): Promise<void> => {
    const { queue } = work.source;
    const ids: string[] = [];
    dispatcher.slots.set(queue, ids);
    for (let i = 0; i < count; i++) {
      const id = await boss.work<JobData>(queue, { ...WOKEN_ONLY, heartbeatRefreshSeconds: 2 }, async ([job]) => {
        try {
          if (job) await limit(() => new SliceJob(context, work, job).run());
        } catch (cause) {
          // pg-boss stores what a handler throws, so it gets the error without the query's values.
          const error = toDrainError(cause);
          logger.warn({ queue, code: error.code }, error.message);
          throw error;
        }
        // A worker that is stopping would fetch the job that it has just handed over.
        if (!context.stopping.aborted) boss.notifyWorker(id);
        if (work.kind === "retention") dispatcher.nudge();
      });
      ids.push(id);
    }
  };

  // Drains and ranges take turns in the same slots, and ranges ask for half at most, so neither starves the other.
  const deleting = pLimit(concurrency);
  await serve(drainWork(context), concurrency, deleting);
  await serve(taskWork(context, WORK.ranges), Math.ceil(concurrency / 2), deleting);
  await serve(taskWork(context, WORK.vacuums), 1);
  await serve(runWork(context), 2);
  await serve(outboxWork(context), HOOK_SLOTS);
  return dispatcher;
}
