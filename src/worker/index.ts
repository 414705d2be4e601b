export type { Failure } from "../store/failures.ts";
export { type MigrateOptions, migrate } from "./migrate.ts";
export type { RunOnceResult } from "./once.ts";
export {
  connectionsFor,
  type RunOnceOptions,
  runOnce,
  startWorker,
  type Worker,
  type WorkerOptions,
} from "./worker.ts";
