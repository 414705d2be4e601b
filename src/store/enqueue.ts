import { splitName } from "../catalog/names.ts";
import { parseDuration } from "../config/duration.ts";
import { messageAboutInput, sqlState } from "../db/errors.ts";
import { DrainError, rejectUnknownKeys, usageError } from "../errors.ts";
import { requireFewEnough } from "../rows/key-limits.ts";
import { keyAsText, type ParentKey } from "../rows/parent.ts";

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

interface PrismaError {
  readonly meta?: { driverAdapterError?: { cause?: { originalCode?: string; originalMessage?: string } } };
}

type Method = (...parameters: never[]) => unknown;

/** A transaction, client or pool of pg, drizzle, Kysely or Knex, or an interactive transaction of Prisma. */
export type Executor =
  | { query: Method }
  | { execute: Method }
  | { $queryRawUnsafe: Method; $connect?: never }
  | { executeQuery: Method }
  | { raw: Method };

// Every value travels as text, which each driver passes on unchanged.
const STATEMENT = `
  SELECT pgdrain.enqueue(?::text, key, ?::text, ?::text::interval)::text AS id
  FROM jsonb_array_elements(?::text::jsonb) WITH ORDINALITY request (key, position) ORDER BY position`;

const BULK_STATEMENT = `
  SELECT pgdrain.enqueue_bulk(?::text, requested_by => ?::text, delay => ?::text::interval, keys => ?::text::jsonb)::text AS id`;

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
  splitName(table);
  refusePrismaClient(tx);
  const values = [table, requestedBy, delayInterval(delay), JSON.stringify(keys.map(keyAsText))];
  return (await run(tx, statement, values).catch(explainEnqueueError)).map(({ id }) => ({ id }));
}

/** In `$transaction([…])` the request would run on a connection of its own, and commit whatever the others do. */
function refusePrismaClient(tx: Executor): void {
  const { $queryRawUnsafe, $connect } = Object(tx);
  if (typeof $queryRawUnsafe !== "function" || typeof $connect !== "function") return;
  const remedy = "Write prisma.$transaction(async (tx) => enqueue(tx, …)).";
  throw usageError("invalid_connection", `enqueue takes a Prisma transaction, not the client itself. ${remedy}`);
}

async function run(tx: Executor, statement: string, values: (string | null)[]): Promise<Enqueued[]> {
  const pieces = statement.split("?");
  const numbered = pieces.reduce((text, piece, i) => `${text}$${i}${piece}`);
  const argumentsFor: Record<string, () => unknown[] | Promise<unknown[]>> = {
    $queryRawUnsafe: () => [numbered, ...values],
    executeQuery: () => [
      { sql: numbered, parameters: values, query: { kind: "RawNode", sqlFragments: [numbered], parameters: [] } },
    ],
    raw: () => [statement, values],
    query: () => [numbered, values],
    // Loaded here, since it is slow to load and only its own users need it.
    execute: async () => [(await import("drizzle-orm")).sql(Object.assign(pieces, { raw: pieces }), ...values)],
  };
  for (const [name, parameters] of Object.entries(argumentsFor)) {
    const method: unknown = Reflect.get(Object(tx), name);
    if (typeof method !== "function") continue;
    const result = await method.apply(tx, await parameters());
    return Array.isArray(result) ? result : result.rows;
  }
  throw usageError(
    "invalid_connection",
    "enqueue needs a transaction or client of pg, drizzle, Prisma, Kysely or Knex.",
  );
}

/** What the server said. Prisma wraps that in its own error, and Knex puts the statement before the message. */
function serverError(error: unknown): { state: string; message: string } {
  const prisma = (error as PrismaError | undefined)?.meta?.driverAdapterError?.cause;
  return {
    state: prisma?.originalCode ?? sqlState(error) ?? "",
    message: prisma?.originalMessage ?? messageAboutInput(error).replace(/^.*?(ORDER BY position|AS id) - /s, ""),
  };
}

export function explainEnqueueError(error: unknown): never {
  const { state, message } = serverError(error);
  if (state === "3F000" || state === "42883")
    throw usageError("not_migrated", "The database lacks pg-drain's current functions. Run: pg-drain migrate");
  if (state === "42P01") throw usageError("unknown_table", message);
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
