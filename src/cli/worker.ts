import { once } from "node:events";
import { Engine } from "../drain/engine.ts";
import { type Cli, example } from "./session.ts";

export function workerCommand(cli: Cli): void {
  cli.program
    .command("worker")
    .description("Run queued drains and scheduled retention, and serve /metrics")
    .addHelpText("after", example("worker --config /etc/pg-drain/pg-drain.config.json"))
    .action(async () => {
      const session = cli.session();
      const stopped = once(session.interruption(), "abort");
      // A worker without its configuration would refuse every request and drop every schedule.
      session.requireConfigChoice(
        "A worker takes its parents and policies from the configuration, and no file is here.",
      );
      const { connectionsFor, launchWorker } = await import("../worker/worker.ts");
      const { http, ...settings } = await session.config();
      const config = {
        ...settings,
        http: { ...http, token: http.token ?? (process.env.PGDRAIN_HTTP_TOKEN || undefined) },
      };

      const { logger } = session;
      const worker = await launchWorker(new Engine(session.pool(connectionsFor(config)), config), {
        logger,
        http: true,
      });
      await stopped;
      logger.info("stopping after the current batches");
      await worker.stop();
      logger.info("worker stopped");
    });
}
