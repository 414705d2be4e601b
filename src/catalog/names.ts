import pg from "pg";
import type { Connection } from "../db/connection.ts";
import { USER_SCHEMAS } from "../db/settings.ts";
import { catalog, raw, type Sql, sql } from "../db/sql.ts";
import { isSchemaUntold, urlSchemaOf } from "../db/url-schema.ts";
import type { ErrorCode } from "../error-codes.ts";
import { suggestion, usageError } from "../errors.ts";

const PART = /"((?:[^"\0]|"")+)"|([^".\s\0]+)/g;
const NAME = new RegExp(`^(?:${PART.source})(?:\\.(?:${PART.source}))*$`);
/** Three identifiers of 63 characters, with room for their quotes. */
const LONGEST_NAME = 500;

/** How a setting names a key: `table.column`, or a list of them for a composite one. */
export type Names = string | string[];

/** Reads a dotted name as SQL does: unquoted parts fold to lower case. */
export function splitName(name: string): string[] {
  if (typeof name !== "string" || name.length > LONGEST_NAME || !NAME.test(name.trim())) {
    const remedy = 'Write it as in SQL, such as projects or "My App"."Org".';
    throw usageError("invalid_name", `${JSON.stringify(name)?.slice(0, LONGEST_NAME)} is not a name. ${remedy}`);
  }
  return [...name.matchAll(PART)].map(
    ([, quoted, bare = ""]) => quoted?.replaceAll('""', '"') ?? bare.replace(/[A-Z]/g, (c) => c.toLowerCase()),
  );
}

/** Splits `table.column` or `table.trigger`; `table` comes back as SQL. */
export function splitMember(name: string, setting: string): { table: string; member: string } {
  const parts = splitName(name);
  const member = parts.pop();
  if (member === undefined || parts.length === 0) {
    throw usageError("invalid_config", `${setting}: "${name}" names no table. Write it as table.${name}.`);
  }
  const table = parts.map((part) => (/^([a-z_][a-z\d_]*|\*)$/.test(part) ? part : pg.escapeIdentifier(part)));
  return { table: table.join("."), member };
}

const NOT_TABLES: Record<string, string> = {
  v: "a view",
  m: "a materialized view",
  f: "a foreign table",
  S: "a sequence",
};

/** In fewer schemas, tables or functions of one name need not be tenants'. */
export const FEWEST_TENANTS = 10;

export const SYSTEM_SCHEMA = /^(pg_|information_schema$|pgdrain$|pgdrain_boss$)/;
export const APPLICATION_SCHEMA = `nspname !~ '${SYSTEM_SCHEMA.source}'`;

/** For table `c`: its name in a setting. `public.` is left out, unless a bare name is looked for elsewhere first. */
export const SETTING_NAME = `CASE WHEN nspname = 'public' AND (${USER_SCHEMAS})[1] = 'public'
  AND coalesce(to_regclass(quote_ident(relname)), c.oid) = c.oid THEN quote_ident(relname) ELSE format('%I.%I', nspname, relname) END`;

/** The application's tables, without their partitions. */
export const TABLES = sql`
  SELECT c.oid, nspname, relname, reltuples, ${raw(SETTING_NAME)} AS name
  FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
  WHERE relkind IN ('r', 'p') AND NOT relispartition AND ${raw(APPLICATION_SCHEMA)}`;

/** An array of the oids in the schemas that a query gives. pg_class has no index for that, and pg_depend has. */
export function relationsIn(schemas: Sql): Sql {
  return sql`ARRAY(
    SELECT objid FROM pg_depend
    WHERE refclassid = 'pg_namespace'::regclass AND refobjid = ANY (ARRAY(${schemas})) AND classid = 'pg_class'::regclass)`;
}

/** Conditions, hooks and triggers go by the search path, and must mean the same tables as we do. */
async function requireSearchedFirst(tx: Connection, schema: string): Promise<void> {
  if ((await tx.value(raw("SELECT pg_catalog.current_schema()"))) === schema) return;
  const problem = `The URL names schema ${schema}, which this connection does not search first.`;
  const setting = `ALTER ROLE … SET search_path = ${pg.escapeIdentifier(schema)}, public`;
  const remedy = `Check that it exists and that the role has USAGE on it. Through a pooler, or on a pool of your own, run: ${setting}`;
  throw usageError("invalid_connection", `${problem} ${remedy}`);
}

/** A URL that we cannot see may name another schema than the search path does. */
async function requireOneSchema(tx: Connection, name: string, setting?: string): Promise<void> {
  const found = await tx.rows<[string]>(catalog`
    SELECT format('%I.%I', nspname, relname) FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relname = ${name}::name AND relkind IN ('r', 'p') AND ${raw(APPLICATION_SCHEMA)} ORDER BY nspname LIMIT 2`);
  if (found.length < 2) return;
  const problem = `${name} could be ${found.join(" or ")}, and a lone client does not say which is meant.`;
  const remedy = "Write the name with its schema, set the client's search_path, or pass a pool.";
  throw usageError("ambiguous_table", `${setting ? `${setting}: ` : ""}${problem} ${remedy}`);
}

/** A table's name, and the setting that it came from. */
export interface Wanted {
  readonly name: string;
  readonly setting?: string;
  /** A view or a foreign table will do. */
  readonly isAnyKind?: boolean;
}

export interface FoundTable {
  /** As it was asked for. */
  readonly name: string;
  readonly oid: string;
  readonly schema: string;
  readonly sqlName: string;
}

/** Looks each name up: in the URL's schema if it names one, or else by the search path. */
export async function findTables(tx: Connection, wanted: readonly Wanted[]): Promise<FoundTable[]> {
  if (wanted.length === 0) return [];
  const urlSchema = urlSchemaOf(tx.client);
  const bare = wanted.filter(({ name }) => splitName(name).length === 1);
  if (urlSchema && bare.length > 0) await requireSearchedFirst(tx, urlSchema);
  if (isSchemaUntold(tx.client) && !urlSchema)
    for (const { name, setting } of bare) await requireOneSchema(tx, splitName(name)[0] as string, setting);
  const names = wanted
    .map(({ name }) => splitName(name))
    .map((parts) => (parts.length === 1 ? [urlSchema, ...parts] : parts.length === 2 ? parts : []));
  const rows = await tx.rows(catalog`
    SELECT found.* FROM unnest(${names.map(([schema]) => schema)}::name[], ${names.map(([, table]) => table)}::name[])
      WITH ORDINALITY given (schema, name, position)
    LEFT JOIN LATERAL (
      SELECT c.* FROM unnest(CASE WHEN schema IS NULL THEN ${raw(USER_SCHEMAS)} ELSE ARRAY[schema] END)
        WITH ORDINALITY path (nspname, rank),
      LATERAL (SELECT oid, relkind, nspname, format('%I.%I', nspname, relname) FROM pg_class
               WHERE relname = name AND relnamespace = (SELECT oid FROM pg_namespace WHERE nspname = path.nspname) LIMIT 1) c
      ORDER BY rank LIMIT 1) found ON true
    ORDER BY position`);
  const found: FoundTable[] = [];
  for (const [i, each] of wanted.entries()) {
    const [oid, kind = "", schema = "", sqlName = ""] = rows[i] ?? [];
    if (!oid || !(each.isAnyKind || ["r", "p"].includes(kind))) throw await noTable(tx, each, oid ? kind : undefined);
    found.push({ name: each.name, oid, schema, sqlName });
  }
  return found;
}

/** The oid of one table. */
export async function findTable(tx: Connection, name: string, setting?: string): Promise<string> {
  return (await findTables(tx, [{ name, setting }]))[0]?.oid as string;
}

/** `kind` is that of the relation which has the name, if one does. */
async function noTable(tx: Connection, { name, setting }: Wanted, kind: string | undefined): Promise<Error> {
  const wrong = (code: ErrorCode, message: string): Error =>
    setting ? usageError("invalid_config", `${setting}: ${message}`) : usageError(code, message);
  if (kind)
    return wrong("not_a_table", `${name} is ${NOT_TABLES[kind] ?? "not a table"}. Name the table that holds the rows.`);
  const parts = splitName(name);
  if (parts.length > 1 && parts[0]?.includes("*"))
    return wrong("unknown_table", `There is no table ${name}, and a pattern cannot stand here. Name one schema.`);
  const urlSchema = parts.length === 1 ? urlSchemaOf(tx.client) : undefined;
  const hint = await suggestTable(tx, name, parts.length > 1 ? parts[0] : urlSchema);
  const problem = `There is no table ${name}${urlSchema ? ` in schema ${urlSchema}` : ""}.`;
  return wrong("unknown_table", `${problem}${hint || " Check the name, its schema and the database."}`);
}

/** Its one value changes when a name would find another table, or a type or function could be another. */
export function resolutionQuery(names: readonly string[]): Sql {
  const quoted = names.map((name) => splitName(name).map(pg.escapeIdentifier).join("."));
  return sql`
    SELECT (current_user, pg_catalog.current_schemas(false), pg_catalog.array_agg(pg_catalog.to_regclass(name)::pg_catalog.oid))
    FROM pg_catalog.unnest(${quoted}::pg_catalog.text[]) name`;
}

/** Only from `schema` and public, if that exists: another may be another tenant's. */
async function suggestTable(tx: Connection, name: string, schema: string | undefined): Promise<string> {
  const tables = await tx.rows<[string, string, string]>(catalog`
    SELECT name, relname, nspname || '.' || relname FROM (${TABLES}) tables
    WHERE nspname IN (${schema}::name, 'public') OR NOT EXISTS (SELECT FROM pg_namespace WHERE nspname = ${schema}::name)`);
  const plain = name.replaceAll('"', "");
  const sqlNames = new Map(tables.map(([sqlName, bare, full]) => [plain.includes(".") ? full : bare, sqlName]));
  const hint = suggestion(plain, [...sqlNames.keys()], (match) => sqlNames.get(match) ?? match);
  return hint.includes('"') ? `${hint} In a shell, put that in single quotes.` : hint;
}
