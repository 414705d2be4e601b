import type { PgBoss } from "pg-boss";
import type { Logger } from "pino";
import type { Engine } from "../drain/engine.ts";
import type { DrainError } from "../errors.ts";
import type { Metrics } from "../observe/metrics.ts";
import type { Store } from "../store/store.ts";
import type { WorkerRecord } from "../store/workers.ts";

/** What the parts of one worker share. */
export interface WorkerContext {
  readonly engine: Engine;
  readonly store: Store;
  readonly boss: PgBoss;
  /** This worker, as the others see it. */
  readonly self: WorkerRecord;
  /** The configured policies that do not fit the database, each with the reason. */
  readonly invalidPolicies: ReadonlyMap<string, DrainError>;
  readonly logger: Logger;
  readonly metrics: Metrics;
  /** Aborts when the worker is told to stop. */
  readonly stopping: AbortSignal;
}
