export { migrate } from "./boss.ts";
export { connectionsFor, startWorker, type Worker, type WorkerOptions } from "./worker.ts";
