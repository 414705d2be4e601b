import pg from "pg";
import type { Connection } from "../db/connection.ts";
import { raw, sql } from "../db/sql.ts";
import { suggestion, usageError } from "../errors.ts";

const PART = /"((?:[^"\0]|"")+)"|([^".\s\0]+)/g;
const NAME = new RegExp(`^(?:${PART.source})(?:\\.(?:${PART.source}))*$`);

/** Reads a dotted name as SQL does: unquoted parts fold to lower case. */
export function splitName(name: string): string[] {
  if (typeof name !== "string" || !NAME.test(name.trim())) {
    const remedy = 'Write it as in SQL, such as projects or "My App"."Org".';
    throw usageError("invalid_name", `${JSON.stringify(name)} is not a name. ${remedy}`);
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

export const APPLICATION_SCHEMA = "nspname !~ '^(pg_|information_schema$|pgdrain$|pgdrain_boss$)'";

/** For table `c`: its name in a setting. `public.` is left out, unless the bare name would find another table. */
export const SETTING_NAME = `CASE WHEN nspname = 'public' AND pg_table_is_visible(c.oid) THEN quote_ident(relname)
  ELSE format('%I.%I', nspname, relname) END`;

/** The oid of a table, by the connection's search path. `setting` says where the name came from. */
export async function findTable(tx: Connection, name: string, setting?: string): Promise<string> {
  const parts = splitName(name);
  const quoted = parts.map(pg.escapeIdentifier).join(".");
  const [[oid, kind = ""] = []] =
    parts.length > 2 ? [] : await tx.rows(sql`SELECT oid, relkind FROM pg_class WHERE oid = to_regclass(${quoted})`);
  if (oid && ["r", "p"].includes(kind)) return oid;

  const wrong = (code: string, message: string): Error =>
    setting ? usageError("invalid_config", `${setting}: ${message}`) : usageError(code, message);
  if (oid)
    throw wrong("not_a_table", `${name} is ${NOT_TABLES[kind] ?? "not a table"}. Name the table that holds the rows.`);
  const hint = (await suggestTable(tx, name)) || " Check the name, its schema and the database.";
  throw wrong("unknown_table", `There is no table ${name}.${hint}`);
}

async function suggestTable(tx: Connection, name: string): Promise<string> {
  const tables = await tx.rows<[string, string, string]>(sql`
    SELECT c.oid::regclass, relname, nspname || '.' || relname
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p') AND NOT relispartition AND ${raw(APPLICATION_SCHEMA)}`);
  const plain = name.replaceAll('"', "");
  const sqlNames = new Map(tables.map(([sqlName, bare, full]) => [plain.includes(".") ? full : bare, sqlName]));
  return suggestion(plain, [...sqlNames.keys()], (match) => sqlNames.get(match) ?? match);
}
