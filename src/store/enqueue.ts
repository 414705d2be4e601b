import pg from "pg";
import { splitName } from "../catalog/names.ts";
import { parseDuration } from "../config/duration.ts";
import { urlParameters } from "../db/url.ts";
import { DrainError, rejectUnknownKeys, usageError } from "../errors.ts";
import { requireFewEnough } from "../rows/key-limits.ts";
import { keyAsText, type ParentKey } from "../rows/parent.ts";
import { type Executor, execute, isPool, serverError } from "./executor.ts";

export interface RequestOptions {
  /** As in SQL: `projects`, `"My App"."Org"`. */
  readonly table: string;
  /** Who asked; the database user unless given. */
  readonly requestedBy?: string;
  /** A grace period such as `7 days`. It can lengthen the configured one, and never shorten it. */
  readonly delay?: string;
}

export interface Enqueued {
  readonly id: string;
}

// Every value travels as text, which each driver passes on unchanged.
const STATEMENT = `
  SELECT pgdrain.enqueue(?::text, key, ?::text, ?::text::interval)::text AS id
  FROM jsonb_array_elements(?::text::jsonb) WITH ORDINALITY request (key, position) ORDER BY position`;

const BULK_STATEMENT = `
  SELECT pgdrain.enqueue_bulk(?::text, requested_by => ?::text, delay => ?::text::interval, keys => ?::text::jsonb)::text AS id`;

/** A table's name with the schema in which the search path finds it. */
const BY_SEARCH_PATH = `(
  SELECT coalesce((pg_catalog.pg_identify_object('pg_catalog.pg_class'::regclass, pg_catalog.to_regclass(given), 0)).identity, given)
  FROM (VALUES (?::text)) name (given))`;

/**
 * Requests a drain, in the caller's transaction: it happens only if that commits.
 * An unfinished drain of the same row is returned, not doubled.
 */
export function enqueue(tx: Executor, request: RequestOptions & { key: ParentKey }): Promise<Enqueued>;
export function enqueue(tx: Executor, request: RequestOptions & { keys: readonly ParentKey[] }): Promise<Enqueued[]>;
export async function enqueue(
  tx: Executor,
  request: RequestOptions & { key?: ParentKey; keys?: readonly ParentKey[] },
): Promise<Enqueued | Enqueued[]> {
  rejectUnknownKeys(request, ["table", "key", "keys", "delay", "requestedBy"], "enqueue()'s request");
  const { keys = [request.key as ParentKey] } = request;
  if (!Array.isArray(keys) || (request.keys && request.key !== undefined))
    throw usageError("invalid_key", "enqueue takes either key, for one row, or keys, an array for several.");
  const drains = await send(tx, STATEMENT, request, keys);
  return request.keys ? drains : (drains[0] as Enqueued);
}

/** Requests many rows as one job with one id, in the caller's transaction. Keys that have no row now are only counted. */
export async function enqueueBulk(
  tx: Executor,
  request: RequestOptions & { keys: readonly ParentKey[] },
): Promise<Enqueued> {
  rejectUnknownKeys(request, ["table", "keys", "delay", "requestedBy"], "enqueueBulk()'s request");
  const { keys } = request;
  if (!Array.isArray(keys))
    throw usageError("invalid_key", "enqueueBulk takes keys, an array with one key for each row.");
  requireFewEnough(keys.length);
  return (await send(tx, BULK_STATEMENT, request, keys))[0] as Enqueued;
}

export function delayInterval(delay: string | undefined): string | null {
  return delay === undefined ? null : `${parseDuration(delay, "delay") / 1000} seconds`;
}

async function send(
  tx: Executor,
  statement: string,
  request: RequestOptions,
  keys: readonly ParentKey[],
): Promise<Enqueued[]> {
  const { table, requestedBy = null, delay } = request;
  refusePrismaClient(tx);
  // Only a pg Pool shows its URL. For any other connection the SQL function refuses a name that several schemas have.
  const url = splitName(table).length === 1 && isPool(tx) ? urlParameters(tx.options.connectionString) : undefined;
  const schema = url?.get("schema");
  const name = schema ? `${pg.escapeIdentifier(schema)}.${table.trim()}` : table;
  const text = url && !schema ? statement.replace("?::text", BY_SEARCH_PATH) : statement;
  const values = [name, requestedBy, delayInterval(delay), JSON.stringify(keys.map(keyAsText))];
  return (await execute<Enqueued>("enqueue", tx, text, values).catch(explainEnqueueError)).map(({ id }) => ({ id }));
}

/** In `$transaction([…])` the request would run on a connection of its own, and commit whatever the others do. */
function refusePrismaClient(tx: Executor): void {
  const { $queryRawUnsafe, $connect } = Object(tx);
  if (typeof $queryRawUnsafe !== "function" || typeof $connect !== "function") return;
  const remedy = "Write prisma.$transaction(async (tx) => enqueue(tx, …)).";
  throw usageError("invalid_connection", `enqueue takes a Prisma transaction, not the client itself. ${remedy}`);
}

export function explainEnqueueError(error: unknown): never {
  const { state, message } = serverError(error);
  if (state === "3F000" || state === "42883")
    throw usageError("not_migrated", "The database lacks pg-drain's current functions. Run: pg-drain migrate");
  if (state === "42P01") throw usageError("unknown_table", message);
  if (state === "42P09") throw usageError("ambiguous_table", message);
  if (state === "42809") throw usageError("not_a_table", message);
  if (state.startsWith("22")) throw usageError("invalid_key", `Cannot enqueue: ${message}`);
  if (state === "42501") {
    const remedy =
      "The role needs USAGE on schema pgdrain and on the table's, and EXECUTE ON FUNCTION pgdrain.enqueue(text, jsonb, text, interval).";
    // Our function's own refusals bring their remedy.
    const text = message.includes("SECURITY DEFINER") ? message : `${message}. ${remedy}`;
    throw new DrainError("refused", "missing_grant", `Cannot enqueue: ${text}`);
  }
  throw error;
}
