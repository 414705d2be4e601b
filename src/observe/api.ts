import { createHash, timingSafeEqual } from "node:crypto";
import { type Context, Hono, type MiddlewareHandler } from "hono";
import { z } from "zod";
import type { Config } from "../config/schema.ts";
import { type DrainError, usageError } from "../errors.ts";
import { findPolicy } from "../retention/policy.ts";
import { listDrains, showDrain } from "../store/drain-views.ts";
import { parseId } from "../store/drains.ts";
import { type PageRequest, pageBody } from "../store/pages.ts";
import { listPolicies, listRuns } from "../store/run-views.ts";
import { DRAIN_STATUSES } from "../store/schema.ts";
import type { Store } from "../store/store.ts";
import { boundedReader } from "./reader.ts";

const LOOPBACK = /^(localhost|127(\.\d+){3}|\[?::1\]?)$/;
const REQUEST_TIMEOUT_MS = 5_000;

export function problem(code: string, message: string): { error_code: string; message: string } {
  return { error_code: code, message };
}

/** hono's bearerAuth turns away a token with a character such as ! or @, even the right one. */
function hasToken({ req }: Context, token: string): boolean {
  const digest = (text: string): Buffer => createHash("sha256").update(text.trim()).digest();
  const sent = req.header("Authorization")?.match(/^Bearer (.+)$/i)?.[1];
  return sent !== undefined && timingSafeEqual(digest(sent), digest(token));
}

/** Keys can be personal data. Without a token only this machine may ask, and by a name that no web page can rebind. */
function authorize({ host, token }: Config["http"]): MiddlewareHandler {
  const remedy = token
    ? "Send the configured http.token as a bearer token."
    : "Off loopback, /v1 needs http.token or PGDRAIN_HTTP_TOKEN to be set.";
  const isLocal = ({ req }: Context): boolean => LOOPBACK.test(host) && LOOPBACK.test(new URL(req.url).hostname);
  return async (context, next) => {
    if (token ? hasToken(context, token) : isLocal(context)) return next();
    return context.json(problem("UNAUTHENTICATED", remedy), 401, { "WWW-Authenticate": "Bearer" });
  };
}

function pageRequest({ req }: Context): PageRequest {
  return { maxResults: req.query("max_results"), pageToken: req.query("page_token") };
}

/** The read-only API, to be mounted at /v1. */
export function api(store: Store, config: Config): Hono {
  const read = boundedReader(store, REQUEST_TIMEOUT_MS);
  return new Hono()
    .use(authorize(config.http))
    .get("/drains", async (context) => {
      const status = z.enum(DRAIN_STATUSES).optional().safeParse(context.req.query("status"));
      if (!status.success) throw usageError("invalid_parameter", `status is one of ${DRAIN_STATUSES.join(", ")}.`);
      return context.json(pageBody("drains", await read((tx) => listDrains(tx, pageRequest(context), status.data))));
    })
    .get("/drains/:id", async (context) => {
      const id = parseId(context.req.param("id"));
      return context.json(await read((tx) => showDrain(tx, id)));
    })
    .get("/policies", async (context) =>
      context.json(pageBody("policies", await read((tx) => listPolicies(tx, config, pageRequest(context))))),
    )
    .get("/policies/:name/runs", async (context) => {
      const name = context.req.param("name");
      findPolicy(config, name);
      return context.json(pageBody("runs", await read((tx) => listRuns(tx, name, pageRequest(context)))));
    });
}

export function errorResponse(context: Context, error: DrainError): Response {
  if (["unknown_drain", "unknown_policy"].includes(error.code))
    return context.json(problem("NOT_FOUND", error.message), 404);
  if (error.kind === "usage") return context.json(problem("INVALID_PARAMETER_VALUE", error.message), 400);
  if (error.code === "database_unreachable")
    return context.json(problem("UNAVAILABLE", "The database does not answer."), 503);
  return context.json(problem("INTERNAL_ERROR", "See the worker's log."), 500);
}
