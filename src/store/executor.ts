import type { Pool } from "pg";
import { messageAboutInput, sqlState } from "../db/errors.ts";
import { usageError } from "../errors.ts";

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

/** Prisma's client itself too. */
export type Queryable = Executor | { $queryRawUnsafe: Method };

export function isPool(db: Queryable): db is Pool {
  return "totalCount" in Object(db);
}

/** Runs one statement, in which each `?` stands for a value. `caller` names the function in an error. */
export async function execute<Row>(
  caller: string,
  tx: Queryable,
  statement: string,
  values: (string | null)[] = [],
): Promise<Row[]> {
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
    `${caller} needs a transaction or client of pg, drizzle, Prisma, Kysely or Knex.`,
  );
}

/** What the server said. Prisma wraps that in its own error, and Knex puts the statement before the message. */
export function serverError(error: unknown): { state: string; message: string } {
  const prisma = (error as PrismaError | undefined)?.meta?.driverAdapterError?.cause;
  return {
    state: prisma?.originalCode ?? sqlState(error) ?? "",
    message:
      prisma?.originalMessage ?? messageAboutInput(error).replace(/^.*?(ORDER BY position|AS id|FROM found) - /s, ""),
  };
}
