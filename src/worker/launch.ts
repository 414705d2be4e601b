import { setMaxListeners } from "node:events";
import { type Logger, pino } from "pino";
import type { Config } from "../config/schema.ts";
import { messageOf } from "../db/errors.ts";
import { type Diagnosis, diagnose, requireSound } from "../doctor/diagnosis.ts";
import type { Engine } from "../drain/engine.ts";
import { usageError } from "../errors.ts";
import { serveHttp } from "../observe/http.ts";
import { LOG_LEVELS, logFinding, logLevel, queueWarningLogger } from "../observe/log.ts";
import { Metrics, Registry } from "../observe/metrics.ts";
import { readGauges } from "../observe/reading.ts";
import { retryDrainsNow } from "../store/agenda.ts";
import type { KnownPolicy } from "../store/fleet-schema.ts";
import { rateLedger } from "../store/live-rate.ts";
import { requireMigrated } from "../store/migrations.ts";
import { policyVersion } from "../store/runs.ts";
import { requireIsoDates, type Store, storeOn } from "../store/store.ts";
import { registerWorker, retireWorker } from "../store/workers.ts";
import { createBoss } from "./boss.ts";
import type { WorkerContext } from "./context.ts";
import type { Dispatcher } from "./dispatcher.ts";
import { serveTicks, syncSchedules } from "./schedules.ts";
import { startSlots } from "./slots.ts";
import { keepUp, newerSchemaCheck } from "./upkeep.ts";

export interface LaunchOptions {
  readonly logger?: Logger;
  readonly registry?: Registry;
  /** Serves /metrics, the health checks and /v1 on the configuration's `http`. Off unless asked for. */
  readonly http?: boolean;
  /** Ends it early, after the current batches. The next worker goes on from there. */
  readonly signal?: AbortSignal;
}

const STOP_TIMEOUT_MS = 70_000;

/** A VACUUM, a run's planning, the dispatcher, pg-boss, a scrape, and an estimate or a look at who holds a lock. */
const SPARE_CONNECTIONS = 6;

/** With this many connections nothing in a worker waits for one. */
export function connectionsFor({
  concurrency,
  connections,
  readAhead = 4,
}: Pick<Config, "concurrency" | "connections"> & { readAhead?: number }): number {
  return concurrency * connections + readAhead + SPARE_CONNECTIONS;
}

/** An application's LOG_LEVEL may be meant for another logger, so a level that we lack stops nothing. */
function defaultLogger(): Logger {
  const level = logLevel();
  const logger = pino({ name: "pg-drain", level: level ?? "info" }, process.stderr);
  if (!level) logger.warn(`${LOG_LEVELS} Logging at info.`);
  return logger;
}

/** Throws unless a worker can start. A wrong policy does not keep it from its other work. */
async function examine(
  engine: Engine,
  store: Store,
  logger: Logger,
  checkSchema: () => Promise<void>,
): Promise<Diagnosis> {
  if (!engine.db.pool)
    throw usageError("invalid_connection", "A worker runs several transactions at once. Pass a pg Pool, not a client.");
  await engine.db.requireUsable();
  await requireMigrated(store);
  await checkSchema();
  await requireIsoDates(store);
  const diagnosis = await diagnose(engine);
  if (diagnosis.mistakes.length > 0) requireSound(diagnosis);
  for (const finding of diagnosis.findings) logFinding(logger, finding);
  for (const [policy, { code, message }] of diagnosis.invalidPolicies)
    logger.error({ policy, code }, `policy ${policy} cannot run: ${message}`);
  return diagnosis;
}

async function knownPolicies(store: Store, config: Config): Promise<Record<string, KnownPolicy>> {
  const known: Record<string, KnownPolicy> = {};
  for (const [name, { schedule, timezone }] of Object.entries(config.retention)) {
    const { definition, bareTable, tableSchema } = await policyVersion(store, config, name);
    known[name] = { definition, bareTable, tableSchema, schedule, timezone };
  }
  return known;
}

/** A worker that `stays` keeps the clock for the schedules. */
export async function launch(
  engine: Engine,
  options: LaunchOptions,
  stays: boolean,
): Promise<{ context: WorkerContext; dispatcher: Dispatcher; stop(): Promise<void> }> {
  const { logger = defaultLogger(), registry = new Registry(), signal } = options;
  const { config } = engine;
  const store = storeOn(engine.db.source);
  const checkSchema = newerSchemaCheck(store, logger);
  const { parents, graphs, invalidPolicies } = await examine(engine, store, logger, checkSchema);
  engine.throttle.heed(rateLedger(store));

  // The upkeep calls the supervisor when a worker has died, and the short monitor interval lets that call act.
  const boss = createBoss(store, {
    migrate: false,
    schedule: stays,
    superviseIntervalSeconds: 60,
    monitorIntervalSeconds: 1,
    maintenanceIntervalSeconds: 600,
    cronMonitorIntervalSeconds: 10,
    flowIntervalSeconds: 600,
  });
  // Its error events can carry the whole client, password included.
  boss.on("error", (error) => logger.warn(`queue: ${messageOf(error.message)}`));
  boss.on("warning", queueWarningLogger(logger));
  const stop = new AbortController();
  const stopping = AbortSignal.any([stop.signal, ...(signal ? [signal] : [])]);
  setMaxListeners(0, stopping);
  const self = await registerWorker(store, { parents: [...parents], policies: await knownPolicies(store, config) });
  const invalid = { policies: [...invalidPolicies.keys()], since: self.startedAt };
  const metrics = new Metrics(registry, () => readGauges(store, engine, { invalid, logger }));
  const tables = graphs.flatMap((graph) => [...graph.doomed].map(({ label }) => label));
  metrics.expectTables(tables, config);
  const context: WorkerContext = { engine, store, boss, self, invalidPolicies, logger, metrics, stopping };

  let closeHttp: (() => void) | undefined;
  let loops: Promise<unknown> | undefined;
  const warn = (error: unknown): void => logger.warn(`queue: ${messageOf(error)}`);
  const shutDown = async (): Promise<void> => {
    stop.abort();
    await loops;
    await boss.stop({ timeout: STOP_TIMEOUT_MS }).catch(warn);
    await retireWorker(store, self).catch(warn);
    closeHttp?.();
    metrics.unregister();
  };
  try {
    await boss.start();
    await syncSchedules(context);
    await retryDrainsNow(store);
    if (options.http) closeHttp = await serveHttp({ ...context, config, registry });
    const dispatcher = await startSlots(context);
    if (stays) await serveTicks(context, dispatcher.slots);
    // pg-boss's own first pass, which also clears finished jobs away, could come after this worker has ended.
    loops = Promise.all([dispatcher.run(), keepUp(context, checkSchema), boss.supervise().catch(warn)]);
    logger.info({ concurrency: config.concurrency }, "worker started");
    return { context, dispatcher, stop: shutDown };
  } catch (error) {
    await shutDown();
    throw error;
  }
}
