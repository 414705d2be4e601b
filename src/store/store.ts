import type { ClientBase, Pool, QueryConfig } from "pg";
import { Database } from "../db/database.ts";
import { IDLE_TRANSACTION_MS, NO_TRANSACTION_TIMEOUT } from "../db/transaction.ts";
import { watched } from "../db/watched.ts";
import { usageError } from "../errors.ts";
import { drizzle, type NodePgDatabase, type SQL, sql } from "./drizzle.ts";
import { queryOwnTables } from "./parsers.ts";

/** Our own tables, on a pool or inside one client's transaction. */
export type Store = NodePgDatabase & { readonly $client: Pool | ClientBase };

export function storeOn(source: Pool | ClientBase): Store {
  const $client = watched(source);
  const query = (config: QueryConfig, values: unknown[]): unknown => queryOwnTables($client, config, values);
  return Object.assign(drizzle({ client: { query } as Pool }), { $client });
}

const BEGIN = `BEGIN ISOLATION LEVEL READ COMMITTED;
  SET LOCAL idle_in_transaction_session_timeout = ${IDLE_TRANSACTION_MS}; SELECT ${NO_TRANSACTION_TIMEOUT}`;

/** drizzle's own transaction() hides the cause of a lost connection, and keeps a client whose BEGIN failed. */
export function inTransaction<Result>(store: Store, work: (tx: Store) => Promise<Result>): Promise<Result> {
  return new Database(store.$client).withConnection(async (connection) => {
    await connection.script(BEGIN);
    const result = await work(storeOn(connection.client));
    await connection.commit();
    return result;
  });
}

export type Selected<Fields> = { [Name in keyof Fields]: Fields[Name] extends SQL<infer Value> ? Value : never };

/** The values of several expressions, in one statement. */
export async function selectValues<Fields extends Record<string, SQL>>(
  store: Store,
  fields: Fields,
): Promise<Selected<Fields>> {
  const columns = Object.entries(fields).map(([name, value]) => sql`${value} AS ${sql.identifier(name)}`);
  return (await store.execute(sql`SELECT ${sql.join(columns, sql`, `)}`)).rows[0] as Selected<Fields>;
}

/** For what may rightly take long, or wait long, whatever the role's own limits are. */
export async function liftTimeouts(tx: Store): Promise<void> {
  await tx.execute(sql`SET LOCAL statement_timeout = 0; SET LOCAL lock_timeout = 0`);
}

/** The SQL function `may_commit` takes `pause` too, by its number. */
const LOCKS = { migrate: 0, pause: 1, endRun: 2 } as const;

/** Holds one of our advisory locks until the transaction ends. */
export async function takeLock(tx: Store, lock: keyof typeof LOCKS): Promise<void> {
  await liftTimeouts(tx);
  await tx.execute(sql`SELECT pg_advisory_xact_lock(hashtext('pgdrain'), ${LOCKS[lock]})`);
}

/** pg reads times in no other style, and an application's own pool may have another. */
export async function requireIsoDates(store: Store): Promise<void> {
  const { rows } = await store.execute<{ style: string }>(sql`SELECT current_setting('datestyle') AS style`);
  if (rows[0]?.style.startsWith("ISO")) return;
  const remedy = "Run SET datestyle = ISO in the pool's onConnect, or set it for the role.";
  throw usageError("invalid_connection", `The pool's DateStyle is ${rows[0]?.style}, which pg cannot read. ${remedy}`);
}
