export { migrate } from "./boss.ts";
export {
  connectionsFor,
  type RunOnceOptions,
  runOnce,
  startWorker,
  type Worker,
  type WorkerOptions,
} from "./worker.ts";
