import { callsIn, tablesIn } from "../catalog/code.ts";
import { from } from "../catalog/expressions.ts";
import type { Source } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { isRejection, messageAboutInput, sqlState } from "../db/errors.ts";
import { USER_SCHEMAS } from "../db/settings.ts";
import { catalog, condition, raw, type Sql, sql } from "../db/sql.ts";
import { LONG_READ_LIMITS } from "../db/transaction.ts";
import { usageError } from "../errors.ts";

/** A configured `where`, with the table whose rows it picks. */
export interface Filter {
  readonly source: Source;
  readonly where: string;
}

/** A table, view, sequence or function that a filter uses. */
export interface Used {
  readonly kind: "relation" | "function";
  readonly oid: string;
  /** With its argument types, for a function. */
  readonly sqlName: string;
  readonly alias: string;
  readonly schema: string;
  /** Every role may call a function unless that was revoked. */
  readonly isPublic: boolean;
  /** What it reads is read with its caller's privileges. */
  readonly isInvoker: boolean;
  readonly isView: boolean;
  /** A body that the server keeps as text, and so knows no dependencies of. */
  readonly source: string | null;
  readonly searchPath: string | null;
}

/** `objects` gives a catalog's oid and an oid in it. The server's own objects need no grant. */
function describe(objects: Sql): Sql {
  return catalog`
    WITH used (catalog, oid) AS (${objects})
    SELECT 'relation' AS kind, c.oid::text, format('%s.%I', relnamespace::regnamespace, relname) AS "sqlName",
           quote_ident(relname) AS alias, relnamespace::regnamespace::text AS schema, false AS "isPublic",
           EXISTS (SELECT FROM pg_options_to_table(reloptions)
                   WHERE CASE option_name WHEN 'security_invoker' THEN option_value::boolean END) AS "isInvoker",
           relkind = 'v' AS "isView", NULL AS source, NULL AS "searchPath"
    FROM pg_class c WHERE ('pg_class'::regclass, c.oid) IN (TABLE used) AND c.oid >= 16384
      AND relkind IN ('r', 'p', 'v', 'm', 'f', 'S')
    UNION ALL
    SELECT 'function', p.oid::text, format('%s.%I(%s)', pronamespace::regnamespace, proname, oidvectortypes(proargtypes)),
           quote_ident(proname), pronamespace::regnamespace::text, has_function_privilege('public', p.oid, 'EXECUTE'), NOT prosecdef, false,
           CASE WHEN lanname NOT IN ('c', 'internal') THEN prosrc END,
           (SELECT option_value FROM pg_options_to_table(proconfig) WHERE option_name = 'search_path')
    FROM pg_proc p JOIN pg_language l ON l.oid = prolang
    WHERE p.oid >= 16384 AND (('pg_proc'::regclass, p.oid) IN (TABLE used)
      OR p.oid IN (SELECT oprcode FROM pg_operator o WHERE ('pg_operator'::regclass, o.oid) IN (TABLE used)))
    ORDER BY 3`;
}

function usedByView(tx: Connection, view: string): Promise<Used[]> {
  return tx.objects(
    describe(sql`
      SELECT refclassid, refobjid FROM pg_depend JOIN pg_rewrite r ON classid = 'pg_rewrite'::regclass AND objid = r.oid
      WHERE ev_class = ${view}::regclass AND refobjid <> ev_class`),
  );
}

const COMMENT = /('(?:[^']|'')*')|--.*|\/\*[\s\S]*?\*\//g;
const FROM_CLAUSE =
  /(?<!\bdistinct\s+)\b(?:from|join)\b(?:(?!\b(?:select|from|where|group|order|into|loop|then)\b)[^;])*/gi;

/** A grant too many is a fault too, so only the names count that stand where a table or a function would. */
async function usedByFunction(tx: Connection, { oid, source, searchPath }: Used): Promise<Used[]> {
  const code = source?.replace(COMMENT, (_, literal) => literal ?? " ") ?? "";
  const named = (names: object[]): Sql => sql`
    json_to_recordset(${JSON.stringify(names)}) AS (schema text, name text)
    JOIN pg_namespace n ON coalesce(nspname = schema, nspname = ANY (${raw(USER_SCHEMAS)}))`;
  const query = describe(sql`
    SELECT refclassid, refobjid FROM pg_depend WHERE classid = 'pg_proc'::regclass AND objid = ${oid}
    UNION SELECT c.tableoid, c.oid FROM ${named(code.match(FROM_CLAUSE)?.flatMap(tablesIn) ?? [])}
      JOIN pg_class c ON (relnamespace, relname) = (n.oid, name)
    UNION SELECT p.tableoid, p.oid FROM ${named(callsIn(code))} JOIN pg_proc p ON (pronamespace, proname) = (n.oid, name)`);
  const used = await tx.rehearse(async () => {
    if (searchPath !== null) await tx.rows(sql`SELECT set_config('search_path', ${searchPath}, true)`);
    return tx.objects<Used>(query);
  });
  return used instanceof Error ? Promise.reject(used) : used;
}

/** The server records what a view uses, so the filter becomes one, in a transaction that is rolled back. */
async function usedByFilter(tx: Connection, { source, where }: Filter): Promise<Used[]> {
  const view = "pg_temp.pgdrain_filter";
  await tx
    .rows(sql`CREATE OR REPLACE VIEW ${raw(view)} AS SELECT FROM ${from(source)} WHERE ${condition(where)}`)
    .catch((error) => {
      if (!isRejection(error) && sqlState(error) !== "25006") throw error;
      const problem = `Cannot tell what the where on ${source.table.label} reads: ${messageAboutInput(error)}.`;
      const remedy = "Run this on the primary, as a role that may create temporary objects and use those schemas.";
      throw usageError("invalid_connection", `${problem} ${remedy}`);
    });
  return usedByView(tx, view);
}

/** All that a role must be allowed to read or call, for these filters to run. */
export function filterReads(db: Database, filters: readonly Filter[]): Promise<Used[]> {
  const walk = async (tx: Connection): Promise<Used[]> => {
    const needed = new Map<string, Used>();
    const visited = new Set<string>();
    const visit = async (used: Used, isNeeded: boolean): Promise<void> => {
      const id = `${used.kind} ${used.oid}`;
      if (isNeeded) needed.set(id, used);
      if (visited.has(id)) return;
      visited.add(id);
      // A view lends its owner's privileges on tables, but not on the functions that it calls.
      if (used.isView)
        for (const inner of await usedByView(tx, used.oid))
          await visit(inner, used.isInvoker || inner.kind === "function");
      if (used.kind === "function" && used.isInvoker)
        for (const inner of await usedByFunction(tx, used)) await visit(inner, true);
    };
    for (const filter of filters) for (const used of await usedByFilter(tx, filter)) await visit(used, true);
    return [...needed.values()];
  };
  return db.read(walk, "READ COMMITTED", { ...LONG_READ_LIMITS, lockMs: 1_000 });
}
