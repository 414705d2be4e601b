import type { Connection } from "../db/connection.ts";
import { catalog, raw, type Sql, sql } from "../db/sql.ts";
import { suggestion, usageError } from "../errors.ts";
import { type Entry, labelOf } from "./entries.ts";
import { relationsIn, splitMember } from "./names.ts";
import { identify, isIgnored, type Place } from "./places.ts";

/** The columns that a link from `*.column` to `parent` stands for: not those that have a foreign key, or are ignored. */
export async function expandWildcard(
  tx: Connection,
  link: Entry,
  parent: Place,
  ignored: readonly Place[],
): Promise<{ oid: string; from: string[] }[]> {
  const columns = link.from.map((name) => splitMember(name, "links").member);
  const tables = await tablesWith(tx, parent.oid, columns);
  if (tables.length === 0) throw await noSuchColumn(tx, parent.oid, link, columns);
  return tables.filter(
    ({ oid, hasForeignKey }) =>
      !hasForeignKey && !isIgnored(ignored, { oid, columns }) && identify({ oid, columns }) !== identify(parent),
  );
}

/** For table `c`. */
function inSchemaOf(oid: string): Sql {
  return sql`relkind IN ('r', 'p') AND c.oid = ANY (${relationsIn(sql`SELECT relnamespace FROM pg_class WHERE oid = ${oid}`)})`;
}

/** A link to a table covers its partitions and heirs, so those are not listed, and their foreign keys count as its own. */
function tablesWith(
  tx: Connection,
  parentOid: string,
  columns: readonly string[],
): Promise<{ oid: string; from: string[]; hasForeignKey: boolean }[]> {
  const hasColumns = (table: string, condition = "true"): unknown => sql`
    ${columns}::text[] <@ ARRAY(
      SELECT attname::text FROM pg_attribute WHERE attrelid = ${raw(table)} AND attnum > 0 AND ${raw(condition)})`;
  return tx.objects(catalog`
    SELECT c.oid, ARRAY(SELECT format('%I.%I.%I', nspname, relname, name)
                        FROM unnest(${columns}::text[]) WITH ORDINALITY list (name, position) ORDER BY position) AS "from",
           EXISTS (WITH RECURSIVE family (oid) AS (
                     SELECT c.oid UNION SELECT inhrelid FROM family JOIN pg_inherits ON inhparent = family.oid)
                   SELECT FROM family JOIN pg_constraint k ON k.conrelid = family.oid AND k.contype = 'f'
                   WHERE ${hasColumns("k.conrelid", "attnum = ANY (k.conkey)")}) AS "hasForeignKey"
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE ${inSchemaOf(parentOid)} AND ${hasColumns("c.oid")} AND NOT ${hasColumns("c.oid", "attinhcount > 0")}
    ORDER BY relname`);
}

async function noSuchColumn(tx: Connection, parentOid: string, link: Entry, columns: string[]): Promise<Error> {
  const known = new Map(
    await tx.rows<[string, string]>(catalog`
      SELECT DISTINCT attname, quote_ident(attname) FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
      WHERE ${inSchemaOf(parentOid)} AND attnum > 0 AND NOT attisdropped`),
  );
  const unknown = columns.find((name) => !known.has(name));
  const hint = unknown && suggestion(unknown, [...known.keys()], (match) => known.get(match) ?? match);
  const problem = `no table in the schema of ${link.to} matches ${link.from}.`;
  return usageError("invalid_config", `${labelOf(link)}: ${problem}${hint || " Check the column's name."}`);
}
