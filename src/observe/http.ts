import { once } from "node:events";
import type { Server } from "node:http";
import type { AddressInfo } from "node:net";
import { createAdaptorServer } from "@hono/node-server";
import { Hono } from "hono";
import type { Logger } from "pino";
import type { Config } from "../config/schema.ts";
import { messageOf, toDrainError } from "../db/errors.ts";
import { isLoginRejected, silentForMs } from "../db/watched.ts";
import { usageError } from "../errors.ts";
import { sql } from "../store/drizzle.ts";
import type { Store } from "../store/store.ts";
import { api, errorResponse, problem } from "./api.ts";
import type { Registry } from "./metrics.ts";
import { boundedReader, PROBE_TIMEOUT_MS } from "./reader.ts";

export interface HttpContext {
  readonly store: Store;
  readonly config: Config;
  readonly registry: Registry;
  readonly logger: Logger;
  readonly stopping: AbortSignal;
}

/** A worker queries twice a second. A database that is down refuses at once, and a restart would not help then. */
const HUNG_AFTER_MS = 60_000;

export function httpApp({ store, config, registry, logger, stopping }: HttpContext, hungAfterMs = HUNG_AFTER_MS): Hono {
  const probe = boundedReader(store, PROBE_TIMEOUT_MS);
  const databaseAnswers = (): Promise<boolean> =>
    probe((tx) => tx.execute(sql`SELECT 1`)).then(
      () => true,
      () => false,
    );
  return new Hono()
    .get("/metrics", async (context) =>
      context.text(await registry.metrics(), 200, { "Content-Type": registry.contentType }),
    )
    .get("/healthz", async (context) => {
      // A restart reads the credentials again.
      if (await isLoginRejected(store.$client)) return context.text("the server rejects our login", 503);
      return silentForMs(store.$client) < hungAfterMs
        ? context.text("ok")
        : context.text("no query has come back", 503);
    })
    .get("/readyz", async (context) =>
      !stopping.aborted && (await databaseAnswers()) ? context.text("ok") : context.text("not ready", 503),
    )
    .route("/v1", api(store, config))
    .notFound((context) => context.json(problem("NOT_FOUND", "There is no such endpoint."), 404))
    .onError((cause, context) => {
      const error = toDrainError(cause);
      if (error.kind === "failed") logger.error({ code: error.code, path: context.req.path }, error.message);
      return errorResponse(context, error);
    });
}

const REBIND_MS = 5_000;

/** Gives the function that closes the server. A port in use is tried again: in a deploy, the old worker still holds it. */
export async function serveHttp(context: HttpContext): Promise<() => void> {
  const { config, logger } = context;
  const { host, port } = config.http;
  const server = createAdaptorServer({ fetch: httpApp(context).fetch, overrideGlobalObjects: false }) as Server;
  let retry: NodeJS.Timeout | undefined;

  const listen = async (): Promise<void> => {
    try {
      await once(server.listen(port, host), "listening");
      logger.info({ host, port: (server.address() as AddressInfo).port }, "serving metrics");
    } catch (error) {
      const isInUse = (error as NodeJS.ErrnoException).code === "EADDRINUSE";
      if (!isInUse && !retry)
        throw usageError("invalid_config", `http: ${messageOf(error)}. Choose another host or port.`);
      logger.error(
        { host, port },
        "cannot serve metrics: the port is in use. Give each worker its own http.port; trying again",
      );
      retry = setTimeout(listen, REBIND_MS);
    }
  };
  await listen();
  return () => {
    clearTimeout(retry);
    server.close().closeAllConnections();
  };
}
