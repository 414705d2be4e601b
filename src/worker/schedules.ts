import { CronExpressionParser } from "cron-parser";
import { latestRuns } from "../store/run-views.ts";
import { requestRun, requestVersion } from "../store/runs.ts";
import { runningSchedules } from "../store/workers.ts";
import { PRUNE_QUEUE, TICK_QUEUE, WOKEN_ONLY } from "./boss.ts";
import type { WorkerContext } from "./context.ts";
import { prune } from "./prune.ts";

const HOURLY = "17 * * * *";
/** pg-boss gives a new schedule a tick that is no older than this. */
const TICK_WINDOW_MS = 60_000;

/** Makes pg-boss's schedules those of the running workers together, so that none removes what another needs. */
export async function syncSchedules({ boss, store, logger }: WorkerContext): Promise<void> {
  // A worker registers before it schedules, so in this order no schedule is seen without its worker.
  const stored = new Map((await boss.getSchedules(TICK_QUEUE)).map((schedule) => [schedule.key, schedule]));
  const wanted = new Map((await runningSchedules(store)).map((version) => [version.policy, version]));
  for (const policy of stored.keys()) {
    if (wanted.has(policy)) continue;
    await boss.unschedule(TICK_QUEUE, policy);
    logger.warn({ policy }, "schedule removed: the running workers no longer have it");
  }
  for (const [policy, { schedule, timezone = "UTC" }] of wanted) {
    if (stored.get(policy)?.cron === schedule && stored.get(policy)?.timezone === timezone) continue;
    const options = { key: policy, singletonKey: policy, tz: timezone, missed: "once" } as const;
    await boss.schedule(TICK_QUEUE, schedule, { policy }, options);
    logger.info({ policy, schedule, timezone }, "schedule set");
  }
}

/** Turns each tick into a run, also for a policy that only another worker has. Prunes every hour. */
export async function serveTicks(context: WorkerContext, slots: Map<string, string[]>): Promise<void> {
  const { boss, store } = context;
  const ticks = await boss.work<{ policy: string }>(TICK_QUEUE, { ...WOKEN_ONLY, batchSize: 100 }, async (jobs) => {
    const due = new Set(jobs.map(({ data }) => data.policy));
    for (const version of await runningSchedules(store))
      if (due.has(version.policy)) await requestVersion(store, version, "schedule");
  });
  await boss.schedule(PRUNE_QUEUE, HOURLY, null, { missed: "once", retryLimit: 0 });
  slots.set(TICK_QUEUE, [ticks]);
  slots.set(PRUNE_QUEUE, [await boss.work(PRUNE_QUEUE, WOKEN_ONLY, () => prune(context))]);
}

/** For a worker that does not stay for ticks: requests each policy whose latest scheduled time has had no run. */
export async function requestDueRuns({ boss, store, engine: { config } }: WorkerContext): Promise<void> {
  const latest = await latestRuns(store, Object.keys(config.retention));
  for (const { key, cron, timezone, createdOn } of await boss.getSchedules(TICK_QUEUE)) {
    if (!Object.hasOwn(config.retention, key)) continue;
    const ranAt = Number(latest.find(({ policy }) => policy === key)?.requestedAt ?? 0);
    const tick = CronExpressionParser.parse(cron, { tz: timezone }).prev().getTime();
    if (tick > Math.max(ranAt, Number(createdOn) - TICK_WINDOW_MS)) await requestRun(store, config, key, "schedule");
  }
}
