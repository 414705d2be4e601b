import { distance } from "fastest-levenshtein";
import pg from "pg";
import type { Connection } from "../db/connection.ts";
import { catalog, raw, type Sql, sql } from "../db/sql.ts";
import { usageError } from "../errors.ts";
import { tablesIn } from "./code.ts";
import { APPLICATION_SCHEMA, SYSTEM_SCHEMA, splitName } from "./names.ts";

/** A table in each schema that matches, such as `tenant_*.events`. */
export interface Pattern {
  readonly schema: string;
  readonly table: string;
}

/** `parts` is 2 for a table's name, and 3 for a column's or a trigger's. A quoted schema is no pattern. */
export function patternOf(name: string, parts: 2 | 3 = 2): Pattern | undefined {
  if (!/^\s*[^".]*\*/.test(name)) return undefined;
  const [schema = "", table = "", ...rest] = splitName(name);
  return table && rest.length === parts - 2 ? { schema, table } : undefined;
}

export function matches(pattern: Pattern, schema: string): boolean {
  const pieces = pattern.schema.split(/\*+/).map((piece) => piece.replace(/[\\^$+?()[\]{}|]/g, "\\$&"));
  return !SYSTEM_SCHEMA.test(schema) && new RegExp(`^${pieces.join(".*")}$`, "s").test(schema);
}

/** Whether a slip of the pen keeps the pattern from matching this schema. */
function nearlyMatches(pattern: Pattern, schema: string): boolean {
  const [start = "", ...rest] = pattern.schema.split("*");
  const end = rest.at(-1) ?? "";
  const ends = schema.slice(0, start.length) + schema.slice(Math.max(start.length, schema.length - end.length));
  return distance(start + end, ends.toLowerCase()) <= Math.ceil((start + end).length / 3);
}

/** The name with this schema in place of its pattern. */
export function inSchema(name: string, schema: string): string {
  return (/^[a-z_][a-z\d_]*$/.test(schema) ? schema : pg.escapeIdentifier(schema)) + name.slice(name.indexOf("."));
}

/** The FROM and WHERE for the application's schemas, and the two tests of one against a pattern. */
export function schemaSearch(pattern: Pattern): { schemas: Sql; isMatch: Sql; hasTable: Sql } {
  const isMatch = sql`nspname LIKE ${pattern.schema.replace(/[\\%_]/g, "\\$&").replace(/\*+/g, "%")}`;
  const hasTable = sql`(
    SELECT relkind FROM pg_class WHERE relname = ${pattern.table}::name AND relnamespace = n.oid) IN ('r', 'p', 'v', 'm', 'f')`;
  const schemas = sql`FROM pg_namespace n WHERE ${raw(APPLICATION_SCHEMA)}`;
  return { schemas, isMatch, hasTable };
}

/** The matching schemas that have the table, in order. There may be none yet, but a misspelt pattern throws. */
export async function matchingSchemas(
  tx: Connection,
  pattern: Pattern,
  setting: string,
  most: number | null = null,
): Promise<string[]> {
  const { schemas, isMatch, hasTable } = schemaSearch(pattern);
  const found = await tx.rows(catalog`SELECT nspname ${schemas} AND ${isMatch} AND ${hasTable} LIMIT ${most}`);
  if (found.length > 0) return found.flat().sort();
  const wrong = (hint: string): Error =>
    usageError("invalid_config", `${setting}: no table matches ${pattern.schema}.${pattern.table}. ${hint}`);
  if (await tx.value(catalog`SELECT nspname ${schemas} AND ${isMatch} LIMIT 1`)) throw wrong("Check the table's name.");
  // One schema of quite another name may be a template, or have a shared table.
  const [one, another] = (
    await tx.rows(catalog`SELECT nspname ${schemas} AND nspname <> 'public' AND ${hasTable} LIMIT 2`)
  ).flat();
  if (one && (another || nearlyMatches(pattern, one)))
    throw wrong(`Schema ${one} has such a table: check the pattern.`);
  return [];
}

/** Names of columns or triggers, with one for each matching schema in place of a pattern. */
export async function expandMembers(tx: Connection, names: readonly string[], setting: string): Promise<string[]> {
  const expanded: string[] = [];
  for (const name of names) {
    const pattern = patternOf(name, 3);
    const schemas = pattern && (await matchingSchemas(tx, pattern, setting));
    // What is to be left out must not lapse by a misspelling.
    if (schemas?.length === 0)
      throw usageError("invalid_config", `${setting}: no table matches ${name}. Check it, or leave the entry out.`);
    expanded.push(...(schemas?.map((schema) => inSchema(name, schema)) ?? [name]));
  }
  return expanded;
}

/** SQL in a setting goes by the search path, where a bare name would find another table than this schema's own. */
export async function requireNoBareTable(
  tx: Connection,
  entry: object,
  schema: string,
  setting: string,
): Promise<void> {
  const { where, expiresAt, set, tombstone } = entry as Record<string, string | object | undefined>;
  const texts = [where, expiresAt, ...Object.values({ ...(set as object), ...(tombstone as object) })];
  const queries = texts.filter((text) => /\b(select|table)\b/i.test(String(text))).join(" ");
  const bare = tablesIn(queries).flatMap((each) => (each.schema ? [] : each.name));
  if (bare.length === 0) return;
  const name = await tx.value(catalog`
    SELECT quote_ident(relname) FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace
    WHERE nspname = ${schema} AND relname = ANY (${bare}::name[]) LIMIT 1`);
  if (!name) return;
  const problem = `its SQL names ${name} without a schema, which would not find the table of schema ${schema}.`;
  throw usageError("invalid_config", `${setting}: ${problem} Write the table's schema, or use the row's own columns.`);
}
