import type { Connection } from "../db/connection.ts";
import { catalog, type Sql, sql } from "../db/sql.ts";
import { usageError } from "../errors.ts";
import { type Named, requireColumn, suggestColumn } from "./columns.ts";
import { type Entry, labelOf } from "./entries.ts";
import { relationsIn } from "./names.ts";

/** Columns of the table with this oid, however a setting has spelled them. Either may be `*`. */
export interface Place {
  readonly oid: string;
  readonly columns: readonly string[];
}

export function identify({ oid, columns }: Place): string {
  return JSON.stringify([oid, columns.toSorted()]);
}

export function isIgnored(ignored: readonly Place[], { oid, columns }: Place): boolean {
  return ignored.some(
    (each) =>
      ["*", oid].includes(each.oid) &&
      (each.columns.includes("*") || each.columns.every((column) => columns.includes(column))),
  );
}

/** Enough of a table for `ignore` and for a link from `*.column`, which can name many that no drain need touch. */
interface Outline extends Named {
  readonly oid: string;
  readonly columns: readonly Named[];
  /** With those of its partitions and heirs. `acts`: it is the table's own, and deletes or changes its rows. */
  readonly foreignKeys: readonly { columns: string[]; acts: boolean }[];
}

function readOutlines(tx: Connection, filter: Sql): Promise<Outline[]> {
  return tx.objects(catalog`
    SELECT c.oid, relname AS name, format('%s.%I', relnamespace::regnamespace, relname) AS "sqlName",
           ARRAY(SELECT json_build_object('name', attname, 'sqlName', quote_ident(attname))
                 FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum) AS columns,
           ARRAY(WITH RECURSIVE family (oid) AS (
                   SELECT c.oid UNION SELECT unnest(ARRAY(SELECT inhrelid FROM pg_inherits WHERE inhparent = family.oid)) FROM family)
                 SELECT json_build_object('acts', conrelid = c.oid AND confdeltype NOT IN ('a', 'r'),
                          'columns', ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = conrelid AND attnum = ANY (conkey)))
                 FROM pg_constraint WHERE conrelid = ANY (ARRAY(TABLE family)) AND contype = 'f') AS "foreignKeys"
    FROM pg_class c WHERE ${filter} ORDER BY relname`);
}

/** For the entries of `ignore`, each with its place. */
export async function requireIgnorable(tx: Connection, places: ReadonlyMap<Entry, Place>): Promise<void> {
  const oids = [...places.values()].map(({ oid }) => oid).filter((oid) => oid !== "*");
  const tables = oids.length > 0 ? await readOutlines(tx, sql`c.oid = ANY (${oids}::oid[])`) : [];
  for (const [entry, place] of places) {
    const table = tables.find(({ oid }) => oid === place.oid);
    for (const name of place.columns) if (table && name !== "*") requireColumn(table, name, labelOf(entry));
    const key = table?.foreignKeys.find(
      ({ acts, columns }) => acts && identify({ ...place, columns }) === identify(place),
    );
    const problem = `the server deletes or changes the rows of ${entry.from}, as its foreign key says.`;
    if (key)
      throw usageError("invalid_config", `${labelOf(entry)}: ${problem} To keep them, list it in protect or detach.`);
  }
}

/** The tables beside a wildcard's target that have its columns, and no foreign key on them. A link covers their heirs. */
export async function wildcardTables(
  tx: Connection,
  link: Entry,
  { columns: names }: Place,
  target: Place,
): Promise<Outline[]> {
  const oids = relationsIn(sql`SELECT relnamespace FROM pg_class WHERE oid = ${target.oid}`);
  const isBeside = sql`relkind IN ('r', 'p') AND c.oid = ANY (${oids})`;
  const hasColumns = sql`(
    SELECT count(*) = ${names.length} AND bool_or(attinhcount = 0) FROM pg_attribute
    WHERE attrelid = c.oid AND attnum > 0 AND attname = ANY (${names}::name[]))`;
  const tables = await readOutlines(tx, sql`${isBeside} AND ${hasColumns}`);
  const isOnThem = ({ columns }: { columns: string[] }): boolean => names.every((name) => columns.includes(name));
  if (tables.length > 0) return tables.filter(({ foreignKeys }) => !foreignKeys.some(isOnThem));

  const known = (await readOutlines(tx, isBeside)).flatMap(({ columns }) => columns);
  const unknown = names.find((name) => !known.some((column) => column.name === name));
  const remedy = (unknown && suggestColumn(unknown, known)) || " Check the column's name.";
  throw usageError(
    "invalid_config",
    `${labelOf(link)}: no table in the schema of ${link.to} matches ${link.from}.${remedy}`,
  );
}
