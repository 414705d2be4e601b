import type { Logger } from "pino";
import { toDrainError } from "../db/errors.ts";
import { hasAbandonedJobs } from "../store/agenda.ts";
import { isSchemaNewer } from "../store/migrations.ts";
import type { Store } from "../store/store.ts";
import { forgetLostJobs } from "../store/work.ts";
import { keepAlive, requestCancelledRuns } from "../store/workers.ts";
import { pause } from "../timers.ts";
import { VERSION } from "../version.ts";
import type { WorkerContext } from "./context.ts";
import { pruneExpiredArchives } from "./prune.ts";
import { syncSchedules } from "./schedules.ts";

const RECOVERY_MS = 4_000;
const ROLLOUT_MS = 10_000;
const ARCHIVES_MS = 60_000;
const SCHEMA_MS = 10_000;

/** Does `step` until the worker stops, and logs a problem once for as long as it lasts. `rest` waits between two. */
export async function repeat(
  { stopping, logger }: WorkerContext,
  verb: string,
  step: () => Promise<void>,
  rest: () => Promise<void>,
): Promise<void> {
  let lastProblem: string | undefined;
  while (!stopping.aborted) {
    const error = await step().then(() => undefined, toDrainError);
    if (error && error.message !== lastProblem) logger.error({ code: error.code }, `cannot ${verb}: ${error.message}`);
    lastProblem = error?.message;
    await rest();
  }
}

/** Mends what workers with another configuration, earlier or running now, have left behind. */
export async function followRollout(context: WorkerContext): Promise<void> {
  const { store, self, logger } = context;
  await keepAlive(store, self);
  await syncSchedules(context);
  for (const policy of await requestCancelledRuns(store, self))
    logger.info({ policy }, "run requested again, under this worker's configuration");
}

/** A pass of pg-boss's supervisor takes some thirty statements, so it is called for only when a worker has died. */
async function recoverJobs({ store, boss }: WorkerContext): Promise<void> {
  if (await hasAbandonedJobs(store)) await boss.supervise();
  await forgetLostJobs(store);
}

/** Gives a check that warns once. An upgrade migrates while the old workers run, so a look at the start is not enough. */
export function newerSchemaCheck(store: Store, logger: Logger): () => Promise<void> {
  let isNewer = false;
  return async () => {
    if (isNewer) return;
    isNewer = await isSchemaNewer(store);
    const problem = `A later release has migrated this database, so this worker (${VERSION}) may get no more work.`;
    if (isNewer) logger.warn({ code: "schema_newer" }, `${problem} Upgrade it.`);
  };
}

/** Resolves once the worker stops. */
export async function keepUp(context: WorkerContext, checkSchema: () => Promise<void>): Promise<void> {
  const { engine, stopping } = context;
  const rest = (milliseconds: number) => (): Promise<void> => pause(milliseconds, stopping);
  await Promise.all([
    repeat(context, "recover jobs", () => recoverJobs(context), rest(RECOVERY_MS)),
    repeat(context, "keep schedules", () => followRollout(context), rest(ROLLOUT_MS)),
    repeat(context, "read the schema's version", checkSchema, rest(SCHEMA_MS)),
    repeat(context, "prune archives", () => pruneExpiredArchives(engine, stopping), rest(ARCHIVES_MS)),
  ]);
}
