import { once } from "node:events";
import { Engine } from "../../drain/engine.ts";
import { connectionsFor, launchWorker, workOnce } from "../../worker/worker.ts";
import type { Session } from "../session.ts";

export async function worker(session: Session, options: { once?: boolean }): Promise<void> {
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
  if (options.once) {
    await workOnce(engine, { logger, signal });
    return logger.info(signal.aborted ? "worker stopped" : "nothing more is due");
  }
  const running = await launchWorker(engine, { logger, http: true });
  await stopped;
  logger.info("stopping after the current batches");
  await running.stop();
  logger.info("worker stopped");
}
