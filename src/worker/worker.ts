import { setMaxListeners } from "node:events";
import type { Pool } from "pg";
import { type Logger, pino } from "pino";
import { type Config, type ConfigInput, parseConfig } from "../config/schema.ts";
import { messageOf } from "../db/errors.ts";
import { Engine } from "../drain/engine.ts";
import { rejectUnknownKeys } from "../errors.ts";
import { readGauges } from "../observe/gauges.ts";
import { serveHttp } from "../observe/http.ts";
import { logFinding, queueWarningLogger } from "../observe/log.ts";
import { Metrics, Registry } from "../observe/metrics.ts";
import { requireMigrated } from "../store/migrations.ts";
import { requireIsoDates, storeOn } from "../store/store.ts";
import { createBoss } from "./boss.ts";
import type { WorkerContext } from "./context.ts";
import { diagnose, requireSound } from "./diagnosis.ts";
import { startSchedules } from "./schedules.ts";
import { startSlots } from "./slots.ts";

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

/** A VACUUM, a run's planning, the dispatcher, pg-boss, a scrape, and a look at who holds a lock. */
const SPARE_CONNECTIONS = 6;
const STOP_TIMEOUT_MS = 70_000;

/** With this many connections nothing in a worker waits for one. */
export function connectionsFor({ concurrency, connections }: Pick<Config, "concurrency" | "connections">): number {
  return concurrency * connections + SPARE_CONNECTIONS;
}

/** Starts a worker inside an application. */
export async function startWorker(options: WorkerOptions): Promise<Worker> {
  rejectUnknownKeys(options, ["pool", "config", "logger", "registry", "http"], "startWorker()'s argument");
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
  for (const finding of diagnosis.findings) logFinding(logger, finding);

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
  boss.on("warning", queueWarningLogger(logger));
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
