import { splitName } from "../catalog/names.ts";
import { parseDuration } from "../config/duration.ts";
import { messageAboutInput, sqlState } from "../db/errors.ts";
import { DrainError, rejectUnknownKeys, usageError } from "../errors.ts";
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
  const { table, requestedBy = null, keys = [request.key as ParentKey] } = request;
  splitName(table);
  refusePrismaClient(tx);
  if (!Array.isArray(keys) || (request.keys && request.key !== undefined))
    throw usageError("invalid_key", "enqueue takes either key, for one row, or keys, an array for several.");
  const interval = request.delay === undefined ? null : `${parseDuration(request.delay, "delay") / 1000} seconds`;

  const rows = await run(tx, [table, requestedBy, interval, JSON.stringify(keys.map(keyAsText))]).catch(explain);
  const drains = rows.map(({ id }) => ({ id }));
  return request.keys ? drains : (drains[0] as Enqueued);
}

/** In `$transaction([…])` the request would run on a connection of its own, and commit whatever the others do. */
function refusePrismaClient(tx: Executor): void {
  const { $queryRawUnsafe, $connect } = Object(tx);
  if (typeof $queryRawUnsafe !== "function" || typeof $connect !== "function") return;
  const remedy = "Write prisma.$transaction(async (tx) => enqueue(tx, …)).";
  throw usageError("invalid_connection", `enqueue takes a Prisma transaction, not the client itself. ${remedy}`);
}

async function run(tx: Executor, values: (string | null)[]): Promise<Enqueued[]> {
  const pieces = STATEMENT.split("?");
  const numbered = pieces.reduce((text, piece, i) => `${text}$${i}${piece}`);
  const argumentsFor: Record<string, () => unknown[] | Promise<unknown[]>> = {
    $queryRawUnsafe: () => [numbered, ...values],
    executeQuery: () => [
      { sql: numbered, parameters: values, query: { kind: "RawNode", sqlFragments: [numbered], parameters: [] } },
    ],
    raw: () => [STATEMENT, values],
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
    message: prisma?.originalMessage ?? messageAboutInput(error).replace(/^.*?ORDER BY position - /s, ""),
  };
}

function explain(error: unknown): never {
  const { state, message } = serverError(error);
  if (state === "3F000" || state === "42883")
    throw usageError("not_migrated", "The database lacks pgdrain.enqueue. Run: pg-drain migrate");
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
