import type { Connection } from "../db/connection.ts";
import { USER_SCHEMAS } from "../db/settings.ts";
import { catalog, raw, type Sql, sql } from "../db/sql.ts";
import { FEWEST_TENANTS, splitName } from "./names.ts";
import { reach } from "./order.ts";
import type { Table } from "./types.ts";

// The server keeps no record of what a function's body uses, so that is read as text. Strings and comments count too.

const PART = String.raw`"(?:[^"]|"")+"|[\p{L}_][\p{L}\p{N}_$]*`;
const WORD = /(?="([^"]+)"|'([^']+)')|([\p{L}\p{N}_$]+)/gu;
/** Some ORMs give tables these names. */
const CLAUSE = /\b(order|group)\s+by\b/gi;

/** As SQL folds it. */
interface Name {
  readonly schema?: string;
  readonly name: string;
}

/** The names that stand between two regular expressions. A full stop at a line's end may be a comment's, and gives no schema. */
function namesBetween(code: string, before: string, after = ""): Name[] {
  const pattern = new RegExp(String.raw`(?<=${before})(?:(${PART}) *\. *)?(${PART})(?=${after})`, "giu");
  const fold = (part: string): string =>
    part.startsWith('"') ? part.slice(1, -1).replaceAll('""', '"') : part.replace(/[A-Z]/g, (c) => c.toLowerCase());
  return [...code.matchAll(pattern)].map(([, schema, name = ""]) => ({
    schema: schema && fold(schema),
    name: fold(name),
  }));
}

export function callsIn(code: string): Name[] {
  return namesBetween(code, String.raw`^|[^\p{L}_]`, String.raw`\s*\(`);
}

/** The names that stand where a FROM list has a table. */
export function tablesIn(code: string): Name[] {
  return namesBetween(
    code,
    String.raw`(?:\b(?:from|join|only|table)\b|,)[\s(]*`,
    String.raw`(?![\p{L}\p{N}_$"]|\s*[.(])`,
  );
}

/** Whether this code has such a statement on the table, whatever its schema. */
export function writesTo(code: string, statement: "insert into" | "delete from", { alias }: Table): boolean {
  const before = String.raw`\b${statement.replace(" ", "\\s+")}\s+(?:only\s+)?`;
  return namesBetween(code, before).some(({ name }) => name === splitName(alias)[0]);
}

/** Every word that could be a name, as written and in lower case. */
export function wordsIn(code: string): string[] {
  const found = [...code.replace(CLAUSE, " ").matchAll(WORD)];
  return found.flatMap(([, quoted, literal, bare = ""]) => quoted ?? literal ?? [bare, bare.toLowerCase()]);
}

/** A function that was written in the database. */
interface Routine extends Name {
  readonly oid: string;
  /** With its schema, unless that is on the search path. */
  readonly shownName: string;
  readonly body: string;
}

const schemaOids = (names: Sql): Sql => sql`ARRAY(SELECT oid FROM pg_namespace WHERE nspname = ANY (${names}))`;

/**
 * For each piece of code: the functions that it may call, also by way of others. A bare name stands for any schema's.
 * But where each tenant has one, those on the search path, beside its callers and of a few others stand for all.
 */
export async function readCalled(tx: Connection, pieces: readonly string[]): Promise<Routine[][]> {
  const known = new Map<string, Routine>();
  for (let calls = pieces.flatMap(callsIn); calls.length > 0; ) {
    const homes = [...known.values()].map(({ schema }) => schema);
    const found = await tx.objects<Routine>(catalog`
      SELECT p.oid, nspname AS schema, name, coalesce(pg_get_function_sqlbody(p.oid), prosrc) AS body,
             CASE WHEN nspname = ANY (${raw(USER_SCHEMAS)}) THEN quote_ident(name) ELSE p.oid::regproc::text END AS "shownName"
      FROM (SELECT DISTINCT * FROM json_to_recordset(${JSON.stringify(calls)}) AS (schema name, name text)) calls, LATERAL (
        SELECT oid, pronamespace, prosrc, dense_rank() OVER (ORDER BY pronamespace) AS rank FROM pg_proc
        WHERE proname = name::name AND (schema IS NULL OR pronamespace = ANY (${schemaOids(raw("ARRAY[schema]"))}))
          AND pronamespace <> 'pg_catalog'::regnamespace AND prolang NOT IN (SELECT oid FROM pg_language WHERE lanname IN ('c', 'internal'))) p,
        LATERAL (SELECT nspname FROM pg_namespace WHERE oid = pronamespace OFFSET 0) n
      WHERE rank < ${FEWEST_TENANTS} OR pronamespace = ANY (${schemaOids(sql`${raw(USER_SCHEMAS)} || ${homes}::name[]`)}) ORDER BY 1`);
    calls = found
      .filter((each) => !known.has(each.oid) && known.set(each.oid, each))
      .flatMap(({ body }) => callsIn(body));
  }
  const byName = Map.groupBy(known.values(), ({ name }) => name);
  const calledBy = (code: string): Routine[] =>
    callsIn(code).flatMap(
      ({ schema, name }) => byName.get(name)?.filter((each) => !schema || each.schema === schema) ?? [],
    );
  return pieces.map((code) => [...reach(calledBy(code), ({ body }) => calledBy(body))]);
}
