import { once } from "node:events";
import { setFlagsFromString } from "node:v8";
import { Engine } from "../../drain/engine.ts";
import { DrainError } from "../../errors.ts";
import type { Failure } from "../../store/failures.ts";
import { connectionsFor, launch } from "../../worker/launch.ts";
import { type RunOnceResult, workOnce } from "../../worker/once.ts";
import type { Session } from "../session.ts";

export async function worker(session: Session, options: { once?: boolean }): Promise<void> {
  // On a large machine V8 lets garbage grow to three times what is live, and a bulk job's keys make much of it.
  setFlagsFromString("--heap-growing-percent=130");
  const signal = session.interruption();
  const stopped = once(signal, "abort");
  // A worker without its configuration would refuse every request and drop every schedule.
  session.requireConfigChoice(
    "A worker takes its parents and policies from the configuration, and there is no such file here or above.",
  );
  const { http, ...settings } = await session.config();
  const config = {
    ...settings,
    http: { ...http, token: http.token ?? (process.env.PGDRAIN_HTTP_TOKEN || undefined) },
  };

  const { logger } = session;
  const engine = new Engine(session.pool(connectionsFor(config)), config);
  if (options.once) return report(session, await workOnce(engine, { logger, signal }));
  const running = await launch(engine, { logger, http: true }, true);
  await stopped;
  logger.info("stopping after the current batches");
  await running.stop();
  logger.info("worker stopped");
}

/** Nothing scrapes a worker that ends, so its exit code is the only alert. */
function report(session: Session, result: RunOnceResult): void {
  const [first, ...others] = result.failures;
  for (const failure of others) session.logger.error({ code: failure.error.code }, describe(failure));
  const more = others.length > 0 ? ` The log has ${others.length} more.` : "";
  const text = result.status === "completed" ? "Nothing more is due." : "Stopped with work left.";
  session.print(result, first ? "" : text, first && new DrainError("failed", "work_failed", describe(first) + more));
}

function describe({ drainId, policy, status, error }: Failure): string {
  const outcome = { refused: "was refused", failed: "failed", retrying: "will be tried again" }[status];
  return `${drainId ? `Drain ${drainId}` : `Policy ${policy}`} ${outcome}: ${error.message}`;
}
