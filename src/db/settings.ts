import type { ClientBase } from "pg";

// A user's conditions, triggers and hooks run under the session's own settings, so that they mean what they mean in psql.
// Where our SQL needs others, it switches to them for one statement or one value, and back.

type Settings = Readonly<Record<string, string>>;

/** Under these a value prints as text that any session reads back exactly. */
export const PRINTING: Settings = {
  datestyle: "ISO",
  intervalstyle: "postgres",
  extra_float_digits: "1",
  bytea_output: "hex",
};

/** No extension's operator and no application's table or function is in sight, and names print with their schema. */
const CATALOG: Settings = { ...PRINTING, search_path: "pg_catalog, pg_temp", quote_all_identifiers: "off" };

/** The call for a SET LOCAL. `value` is SQL. */
export function setLocal(name: string, value: string): string {
  return `pg_catalog.set_config('${name}', ${value}, true)`;
}

export function current(name: string): string {
  return `pg_catalog.current_setting('${name}')`;
}

/** The calls that switch to `settings`, and those that switch back. `scope` keeps one switch apart from another around it. */
export function switchTo(settings: Settings, scope: string): { there: string[]; back: string[] } {
  const names = Object.keys(settings);
  const saved = (name: string): string => `pgdrain.${scope}_${name}`;
  return {
    there: names.flatMap((name) => [setLocal(saved(name), current(name)), setLocal(name, `'${settings[name]}'`)]),
    back: names.map((name) => setLocal(name, current(saved(name)))),
  };
}

const catalog = switchTo(CATALOG, "catalog");

/** The statements before and after one that reads the catalog. */
export const AROUND_CATALOG = {
  before: `SELECT ${setLocal("pgdrain.schemas", "pg_catalog.current_schemas(false)::pg_catalog.text")}, ${catalog.there.join(", ")}`,
  after: `SELECT ${catalog.back.join(", ")}`,
};

/** For a statement that reads the catalog: the schemas of the session's own search path, as a name[]. */
export const USER_SCHEMAS =
  "coalesce(nullif(current_setting('pgdrain.schemas', true), '')::name[], current_schemas(false))";

/** A property, so that it shows through the views that wrap a client. */
const OWN_DATE_STYLE = Symbol("DateStyle before ours");

/**
 * For a connection of our own pool. pg reads the times in our tables in no other style, and most of those queries are in
 * no transaction. PgBouncer keeps this setting apart for each of its clients.
 */
export async function useIsoDates(client: ClientBase): Promise<void> {
  const { rows } = await client.query<{ DateStyle: string }>("SHOW datestyle");
  const style = rows[0]?.DateStyle ?? "ISO";
  if (style.startsWith("ISO")) return;
  Reflect.set(client, OWN_DATE_STYLE, style);
  await client.query("SET datestyle = ISO");
}

/** What `useIsoDates` has replaced. Each transaction that may run the user's SQL goes back to it. */
export function ownDateStyle(client: ClientBase | undefined): string | undefined {
  return client && Reflect.get(client, OWN_DATE_STYLE);
}
