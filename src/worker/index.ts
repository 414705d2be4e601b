import type { Pool } from "pg";
import { type ConfigInput, parseConfig } from "../config/schema.ts";
import { toDrainError } from "../db/errors.ts";
import { Engine } from "../drain/engine.ts";
import { rejectUnknownKeys } from "../errors.ts";
import type { Registry } from "../observe/metrics.ts";
import { type LaunchOptions, launch } from "./launch.ts";
import { type RunOnceResult, workOnce } from "./once.ts";

export type { Failure } from "../store/failures.ts";
export { connectionsFor } from "./launch.ts";
export { type MigrateOptions, migrate } from "./migrate.ts";
export type { RunOnceResult };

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

/** Starts a worker inside an application. */
export async function startWorker(options: WorkerOptions): Promise<Worker> {
  rejectUnknownKeys(options, ["pool", "config", "logger", "registry", "http"], "startWorker()'s argument");
  const { context, stop } = await launch(new Engine(options.pool, parseConfig(options.config)), options, true);
  return { registry: context.metrics.registry, stop };
}

/** Does all that is due, and ends: for a scheduled job or a test. Work that fails is in the result, and does not throw. */
export async function runOnce(options: RunOnceOptions): Promise<RunOnceResult> {
  rejectUnknownKeys(options, ["pool", "config", "logger", "registry", "signal"], "runOnce()'s argument");
  const engine = new Engine(options.pool, parseConfig(options.config));
  return workOnce(engine, options).catch((error) => Promise.reject(toDrainError(error)));
}
