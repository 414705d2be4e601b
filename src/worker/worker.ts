import type { Pool } from "pg";
import { type Config, type ConfigInput, parseConfig } from "../config/schema.ts";
import { toDrainError } from "../db/errors.ts";
import { Engine } from "../drain/engine.ts";
import { rejectUnknownKeys } from "../errors.ts";
import type { Registry } from "../observe/metrics.ts";
import { type LaunchOptions, launch } from "./launch.ts";
import { finishDueWork, outcomeOf, type RunOnceResult } from "./once.ts";

export interface WorkerOptions extends Omit<LaunchOptions, "signal"> {
  /** It stays open after `stop`. See `connectionsFor` for its size. */
  readonly pool: Pool;
  readonly config: ConfigInput;
}

export type RunOnceOptions = Omit<WorkerOptions, "http"> & Pick<LaunchOptions, "signal">;

export interface Worker {
  readonly registry: Registry;
  /** Ends each slice at its next batch, hands it over, and resolves when nothing runs any more. */
  stop(): Promise<void>;
}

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

/** Starts a worker inside an application. */
export async function startWorker(options: WorkerOptions): Promise<Worker> {
  rejectUnknownKeys(options, ["pool", "config", "logger", "registry", "http"], "startWorker()'s argument");
  return launchWorker(new Engine(options.pool, parseConfig(options.config)), options);
}

/** Does all that is due, and ends: for a scheduled job or a test. Work that fails is in the result, and does not throw. */
export async function runOnce(options: RunOnceOptions): Promise<RunOnceResult> {
  rejectUnknownKeys(options, ["pool", "config", "logger", "registry", "signal"], "runOnce()'s argument");
  const engine = new Engine(options.pool, parseConfig(options.config));
  return workOnce(engine, options).catch((error) => Promise.reject(toDrainError(error)));
}

export async function workOnce(engine: Engine, options: LaunchOptions): Promise<RunOnceResult> {
  const { context, dispatcher, stop } = await launch(engine, options, false);
  const isDone = await finishDueWork(context, dispatcher).finally(stop);
  return outcomeOf(context, isDone);
}

export async function launchWorker(engine: Engine, options: LaunchOptions): Promise<Worker> {
  const { context, stop } = await launch(engine, options, true);
  return { registry: context.metrics.registry, stop };
}
