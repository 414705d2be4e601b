import type { Connection } from "../db/connection.ts";
import { USER_SCHEMAS } from "../db/settings.ts";
import { catalog, raw } from "../db/sql.ts";
import { splitName } from "./names.ts";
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

/** The names that stand between two regular expressions. */
function namesBetween(code: string, before: string, after = ""): Name[] {
  const pattern = new RegExp(String.raw`(?<=${before})(?:(${PART})\s*\.\s*)?(${PART})(?=${after})`, "giu");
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

/** For each piece of code: the functions that it may call, also by way of others. A bare name stands for any schema's. */
export async function readCalled(tx: Connection, pieces: readonly string[]): Promise<Routine[][]> {
  const known = new Map<string, Routine>();
  for (let calls = pieces.flatMap(callsIn); calls.length > 0; ) {
    const found = await tx.objects<Routine>(catalog`
      SELECT p.oid, nspname AS schema, proname AS name, coalesce(pg_get_function_sqlbody(p.oid), prosrc) AS body,
             CASE WHEN nspname = ANY (${raw(USER_SCHEMAS)}) THEN quote_ident(proname) ELSE p.oid::regproc::text END AS "shownName"
      FROM (SELECT DISTINCT * FROM json_to_recordset(${JSON.stringify(calls)}) AS (schema name, name name)) calls
      JOIN pg_proc p ON proname = name JOIN pg_namespace n ON n.oid = pronamespace JOIN pg_language l ON l.oid = prolang
      WHERE nspname = coalesce(schema, nspname) AND nspname <> 'pg_catalog' AND lanname NOT IN ('c', 'internal') ORDER BY p.oid`);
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
