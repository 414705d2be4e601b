import type { ClientBase, Pool } from "pg";
import type { Connection } from "./connection.ts";
import { raw } from "./sql.ts";
import { urlParameters } from "./url.ts";

// Prisma names a schema in the URL, as `?schema=staging`, and pg ignores that.

/** A property, so that it shows through the views that wrap a client. */
const SCHEMA = Symbol("schema in the URL");
const IS_UNTOLD = Symbol("neither a URL nor the search path says which schema is meant");
const heeded = new WeakSet<Pool>();

/** The schema in which this connection's URL says that tables are. */
export function urlSchemaOf(client: ClientBase): string | undefined {
  return Reflect.get(client, SCHEMA);
}

/** Has `urlSchemaOf` answer for the clients of a pool, which do not keep their URL. */
export function heedUrlSchema(pool: Pool | undefined): void {
  const schema = urlParameters(pool?.options.connectionString).get("schema");
  if (!pool || heeded.has(pool)) return;
  heeded.add(pool);
  pool.on("acquire", (client) => Object.assign(client, { [SCHEMA]: schema || undefined, [IS_UNTOLD]: false }));
}

/** For a lone client, whose URL may have named any schema. A path for the whole server says nothing of this connection. */
export async function noteSearchPath(connection: Connection): Promise<void> {
  const source = await connection.value(
    raw("SELECT source FROM pg_catalog.pg_settings WHERE name OPERATOR(pg_catalog.=) 'search_path'"),
  );
  Reflect.set(connection.client, IS_UNTOLD, ["default", "configuration file", "command line"].includes(source ?? ""));
}

/** Whether a name without a schema could be meant for any schema. */
export function isSchemaUntold(client: ClientBase): boolean {
  return Reflect.get(client, IS_UNTOLD) === true;
}

/**
 * Puts the schema first on the search path, for conditions, hooks and triggers. The rest stays, for extensions.
 * A pooler, which shows by the process id that it made up, would hand the setting to its other clients instead.
 */
export async function searchFirst(client: ClientBase, schema: string): Promise<void> {
  await client.query(
    `SELECT set_config('search_path', concat_ws(', ', quote_ident($1), nullif(current_setting('search_path'), '')), false)
     WHERE pg_catalog.pg_backend_pid() = $2`,
    [schema, Reflect.get(client, "processID")],
  );
}
