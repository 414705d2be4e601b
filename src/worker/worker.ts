import { setMaxListeners } from "node:events";
import pLimit from "p-limit";
import type { Pool } from "pg";
import { type Logger, pino } from "pino";
import { type Config, type ConfigInput, parseConfig } from "../config/schema.ts";
import { messageOf, toDrainError } from "../db/errors.ts";
import { Engine } from "../drain/engine.ts";
import { readGauges } from "../observe/gauges.ts";
import { serveHttp } from "../observe/http.ts";
import { Metrics, Registry } from "../observe/metrics.ts";
import { requireMigrated } from "../store/migrations.ts";
import { requireIsoDates, storeOn } from "../store/store.ts";
import { WORK } from "../store/work.ts";
import { createBoss } from "./boss.ts";
import type { WorkerContext } from "./context.ts";
import { deliveryWork } from "./delivery-work.ts";
import { Dispatcher } from "./dispatcher.ts";
import { diagnose, requireSound } from "./doctor.ts";
import { drainWork } from "./drain-work.ts";
import { runWork, taskWork } from "./retention-work.ts";
import { startSchedules } from "./schedules.ts";
import { type JobData, SliceJob, type Work, type WorkRecord } from "./slice-job.ts";

export interface WorkerOptions {
  /** It stays open after `stop`. See `connectionsFor` for its size. */
  readonly pool: Pool;
  readonly config: ConfigInput;
  readonly logger?: Logger;
  readonly registry?: Registry;
  /** Serves /metrics, the health checks and /v1 on the configuration's `http`. Off unless asked for. */
  readonly http?: boolean;
}

export interface Worker {
  readonly registry: Registry;
  /** Ends each slice at its next batch, hands it over, and resolves when nothing runs any more. */
  stop(): Promise<void>;
}

const HOOK_SLOTS = 2;
/** A VACUUM, a run's planning, the dispatcher, pg-boss, a scrape, and a look at who holds a lock. */
const SPARE_CONNECTIONS = 6;
const STOP_TIMEOUT_MS = 70_000;

/** With this many connections nothing in a worker waits for one. */
export function connectionsFor({ concurrency, connections }: Pick<Config, "concurrency" | "connections">): number {
  return concurrency * connections + SPARE_CONNECTIONS;
}

/** Starts a worker inside an application. */
export function startWorker(options: WorkerOptions): Promise<Worker> {
  return launchWorker(new Engine(options.pool, parseConfig(options.config)), options);
}

export async function launchWorker(engine: Engine, options: Omit<WorkerOptions, "pool" | "config">): Promise<Worker> {
  const { logger = pino({ name: "pg-drain" }, process.stderr), registry = new Registry() } = options;
  const { config } = engine;
  const store = storeOn(engine.db.source);
  await engine.db.requireUsable();
  await requireMigrated(store);
  await requireIsoDates(store);
  const diagnosis = await diagnose(engine);
  requireSound(diagnosis);
  for (const { severity, code, problem, remedy } of diagnosis.findings)
    logger[severity === "error" ? "error" : "warn"]({ code }, `${problem} ${remedy}`);

  // pg-boss finds a dead worker's job only when it supervises and monitors, so both intervals are short.
  const boss = createBoss(store, {
    migrate: false,
    superviseIntervalSeconds: 3,
    monitorIntervalSeconds: 3,
    maintenanceIntervalSeconds: 600,
    cronMonitorIntervalSeconds: 10,
  });
  // Its error events can carry the whole client, password included.
  boss.on("error", (error) => logger.warn(`queue: ${messageOf(error.message)}`));
  const stop = new AbortController();
  setMaxListeners(0, stop.signal);
  const metrics = new Metrics(registry, () => readGauges(store, config, logger));
  metrics.expectTables(diagnosis.graphs.flatMap((graph) => [...graph.doomed].map(({ label }) => label)));
  const context: WorkerContext = { engine, store, boss, logger, metrics, stopping: stop.signal };

  let closeHttp: (() => void) | undefined;
  let dispatching: Promise<void> | undefined;
  const shutDown = async (): Promise<void> => {
    stop.abort();
    await dispatching;
    await boss.stop({ timeout: STOP_TIMEOUT_MS }).catch((error) => logger.warn(`queue: ${messageOf(error)}`));
    closeHttp?.();
    metrics.unregister();
  };
  try {
    await boss.start();
    if (options.http) closeHttp = await serveHttp({ ...context, config, registry });
    await startSchedules(context);
    dispatching = (await startSlots(context)).run();
  } catch (error) {
    await shutDown();
    throw error;
  }
  logger.info({ concurrency: config.concurrency }, "worker started");
  return { registry, stop: shutDown };
}

/** Has pg-boss fetch jobs for every kind of work, and gives the dispatcher that feeds them. */
async function startSlots(context: WorkerContext): Promise<Dispatcher> {
  const { boss, engine, logger } = context;
  const { concurrency } = engine.config;
  const slots = new Map<string, string[]>();
  const wake = (queue: string): void => slots.get(queue)?.forEach((slot) => void boss.notifyWorker(slot));
  const dispatcher = new Dispatcher(context, wake);

  const serve = async <Item extends WorkRecord>(
    work: Work<Item>,
    count: number,
    limit = pLimit(count),
  ): Promise<void> => {
    const { queue } = work.source;
    const ids: string[] = [];
    slots.set(queue, ids);
    for (let i = 0; i < count; i++) {
      const id = await boss.work<JobData>(
        queue,
        { pollingIntervalSeconds: 1, heartbeatRefreshSeconds: 2 },
        async ([job]) => {
          try {
            if (job) await limit(() => new SliceJob(context, work, job).run());
          } catch (cause) {
            // pg-boss stores what a handler throws, so it gets the error without the query's values.
            const error = toDrainError(cause);
            logger.warn({ queue, code: error.code }, error.message);
            throw error;
          }
          boss.notifyWorker(id);
          if (work.kind === "retention") dispatcher.nudge();
        },
      );
      ids.push(id);
    }
  };

  // Drains and ranges take turns in the same slots, and ranges ask for half at most, so neither starves the other.
  const deleting = pLimit(concurrency);
  await serve(drainWork(context), concurrency, deleting);
  await serve(taskWork(context, WORK.ranges), Math.ceil(concurrency / 2), deleting);
  await serve(taskWork(context, WORK.vacuums), 1);
  await serve(runWork(context), 2);
  await serve(deliveryWork(context), HOOK_SLOTS);
  return dispatcher;
}
