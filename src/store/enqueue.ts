import { sql } from "drizzle-orm";
import { splitName } from "../catalog/names.ts";
import { parseDuration } from "../config/duration.ts";
import { messageOf, sqlState } from "../db/errors.ts";
import { usageError } from "../errors.ts";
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

type Method = (...parameters: never[]) => unknown;

/** A transaction, client or pool of pg, drizzle, Prisma, Kysely or Knex. */
export type Executor =
  { query: Method } | { execute: Method } | { $queryRawUnsafe: Method } | { executeQuery: Method } | { raw: Method };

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
  const { table, requestedBy = null, keys = [request.key as ParentKey] } = request;
  splitName(table);
  const interval = request.delay === undefined ? null : `${parseDuration(request.delay, "delay") / 1000} seconds`;

  const rows = await run(tx, [table, requestedBy, interval, JSON.stringify(keys.map(keyAsText))]).catch(explain);
  const drains = rows.map(({ id }) => ({ id }));
  return request.keys ? drains : (drains[0] as Enqueued);
}

async function run(tx: Executor, values: (string | null)[]): Promise<Enqueued[]> {
  const pieces = STATEMENT.split("?");
  const numbered = pieces.reduce((text, piece, i) => `${text}$${i}${piece}`);
  const argumentsFor: Record<string, () => unknown[]> = {
    $queryRawUnsafe: () => [numbered, ...values],
    executeQuery: () => [
      { sql: numbered, parameters: values, query: { kind: "RawNode", sqlFragments: [numbered], parameters: [] } },
    ],
    raw: () => [STATEMENT, values],
    query: () => [numbered, values],
    execute: () => [sql(Object.assign(pieces, { raw: pieces }), ...values)],
  };
  for (const [name, parameters] of Object.entries(argumentsFor)) {
    const method: unknown = Reflect.get(Object(tx), name);
    if (typeof method !== "function") continue;
    const result = await method.apply(tx, parameters());
    return Array.isArray(result) ? result : result.rows;
  }
  throw usageError(
    "invalid_connection",
    "enqueue needs a transaction or client of pg, drizzle, Prisma, Kysely or Knex.",
  );
}

function explain(error: unknown): never {
  const state = sqlState(error) ?? "";
  if (state === "3F000" || state === "42883")
    throw usageError("not_migrated", "The database lacks pgdrain.enqueue. Run: pg-drain migrate");
  if (state === "42P01" || state === "42809") throw usageError("unknown_table", messageOf(error));
  if (state.startsWith("22")) throw usageError("invalid_key", `Cannot enqueue: ${messageOf(error)}`);
  throw error;
}
