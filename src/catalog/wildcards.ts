import type { Link } from "../config/schema.ts";
import type { Connection } from "../db/connection.ts";
import { catalog, raw, sql } from "../db/sql.ts";
import { suggestion, usageError } from "../errors.ts";
import { findTable, type Names, splitMember } from "./names.ts";
import { identify, isIgnored, type Place } from "./places.ts";

/** Whether a link's `from` is `*.column`, which stands for many tables. */
export function isWildcard({ from }: Link): boolean {
  return [from].flat().every((name) => splitMember(name, "links").table === "*");
}

/** The links, with one entry for each table in place of a wildcard. A table's own entry for those columns wins, and so does `ignore`. */
export async function expandLinks(tx: Connection, links: readonly Link[], ignored: readonly Place[]): Promise<Link[]> {
  const written = links.filter((link) => !isWildcard(link));
  if (written.length === links.length) return written;
  tx.set("enable_seqscan", "on");
  const taken = new Set<string>();
  for (const { from } of written) taken.add(identify(await resolve(tx, from)));

  const expanded: Link[] = [];
  for (const link of links.filter(isWildcard)) {
    const parent = await resolve(tx, link.to);
    const columns = memberNames(link.from);
    const tables = await tablesWith(tx, parent.oid, columns);
    if (tables.length === 0) throw await noSuchColumn(tx, parent.oid, link);
    for (const { oid, from, hasForeignKey } of tables) {
      const place = { oid, columns };
      if (hasForeignKey || taken.has(identify(place)) || isIgnored(ignored, place)) continue;
      if (identify(place) !== identify(parent)) expanded.push({ ...link, from });
    }
  }
  return [...written, ...expanded];
}

function memberNames(names: Names): string[] {
  return [names].flat().map((name) => splitMember(name, "links").member);
}

async function resolve(tx: Connection, names: Names): Promise<Place> {
  const { table } = splitMember([names].flat()[0] as string, "links");
  return { oid: await findTable(tx, table, "links"), columns: memberNames(names) };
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
    WHERE relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = ${parentOid}) AND relkind IN ('r', 'p')
      AND ${hasColumns("c.oid")} AND NOT ${hasColumns("c.oid", "attinhcount > 0")}
    ORDER BY relname`);
}

async function noSuchColumn(tx: Connection, parentOid: string, { from, to }: Link): Promise<Error> {
  const known = new Map(
    await tx.rows<[string, string]>(catalog`
      SELECT DISTINCT attname, quote_ident(attname) FROM pg_attribute JOIN pg_class c ON c.oid = attrelid
      WHERE relnamespace = (SELECT relnamespace FROM pg_class WHERE oid = ${parentOid}) AND relkind IN ('r', 'p')
        AND attnum > 0 AND NOT attisdropped`),
  );
  const unknown = memberNames(from).find((name) => !known.has(name));
  const hint = unknown && suggestion(unknown, [...known.keys()], (match) => known.get(match) ?? match);
  const problem = `no table in the schema of ${to} matches ${from}.`;
  return usageError("invalid_config", `links: ${problem}${hint || " Check the column's name."}`);
}
