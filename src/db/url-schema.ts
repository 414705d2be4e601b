import type { ClientBase, Pool } from "pg";
import { urlParameters } from "./url.ts";

// Prisma names a schema in the URL, as `?schema=staging`, and pg ignores that.

/** A property, so that it shows through the views that wrap a client. */
const SCHEMA = Symbol("schema in the URL");
const heeded = new WeakSet<Pool>();

/** The schema in which this connection's URL says that tables are. */
export function urlSchemaOf(client: ClientBase): string | undefined {
  return Reflect.get(client, SCHEMA);
}

/** Has `urlSchemaOf` answer for the clients of a pool, which do not keep their URL. */
export function heedUrlSchema(pool: Pool | undefined): void {
  const schema = urlParameters(pool?.options.connectionString).get("schema");
  if (!pool || !schema || heeded.has(pool)) return;
  heeded.add(pool);
  pool.on("acquire", (client) => Reflect.set(client, SCHEMA, schema));
}

/**
 * Puts the schema first on the search path, for conditions, hooks and triggers. The rest stays, for extensions.
 * A pooler, which shows by the process id that it made up, would hand the setting to its other clients instead.
 */
export async function searchFirst(client: ClientBase, schema: string): Promise<void> {
  await client.query(
    `SELECT set_config('search_path', concat_ws(', ', quote_ident($1), nullif(current_setting('search_path'), '')), false)
     WHERE pg_backend_pid() = $2`,
    [schema, Reflect.get(client, "processID")],
  );
}
