import type { Pool } from "pg";
import { toDrainError } from "../db/errors.ts";
import { requestRun } from "../store/runs.ts";
import { PRUNE_QUEUE, TICK_QUEUE } from "./boss.ts";
import type { WorkerContext } from "./context.ts";
import { pruneRecords } from "./prune.ts";

const POLLING = { pollingIntervalSeconds: 2 };
const HOURLY = "17 * * * *";

/** Makes pg-boss's schedules those of the configuration, and turns each tick into a run. */
export async function startSchedules({ boss, store, engine, logger, stopping }: WorkerContext): Promise<void> {
  const { retention } = engine.config;
  const scheduled = new Map(Object.entries(retention).filter(([, policy]) => policy.schedule));
  for (const { key } of await boss.getSchedules(TICK_QUEUE))
    if (!scheduled.has(key)) await boss.unschedule(TICK_QUEUE, key);
  for (const [policy, { schedule, timezone }] of scheduled) {
    await boss.schedule(
      TICK_QUEUE,
      schedule as string,
      { policy },
      { key: policy, singletonKey: policy, tz: timezone, missed: "once" },
    );
  }
  await boss.work<{ policy: string }>(TICK_QUEUE, { ...POLLING, batchSize: 100 }, async (ticks) => {
    for (const { data } of ticks)
      if (scheduled.has(data.policy)) await requestRun(store, engine.config, data.policy, "schedule");
  });

  await boss.schedule(PRUNE_QUEUE, HOURLY, null, { missed: "once", retryLimit: 0 });
  await boss.work(PRUNE_QUEUE, POLLING, () =>
    pruneRecords(store.$client as Pool, engine.config, stopping).catch((cause) => {
      const error = toDrainError(cause);
      if (!stopping.aborted) logger.error({ code: error.code }, `cannot prune records: ${error.message}`);
      throw error;
    }),
  );
}
