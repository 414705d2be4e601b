import { from, pointsAtAny } from "../catalog/expressions.ts";
import { isIndexed } from "../catalog/indexes.ts";
import type { Schema } from "../catalog/load.ts";
import { isText, overlaps, ownRows } from "../catalog/tables.ts";
import type { Column, ForeignKey, Source } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { join, raw, type Sql, sql } from "../db/sql.ts";
import { hasTypeOf } from "../plan/unlinked.ts";
import { hasValues } from "../rows/row.ts";
import { quoted } from "../rows/shape.ts";
import { findNamesakes, type Namesake } from "./namesakes.ts";
import { ownRowsOf } from "./target.ts";

/** Columns of one table that may hold a parent's key. */
export interface Reference {
  readonly table: string;
  readonly columns: readonly string[];
  /** A FROM item, and what `where` calls its row. */
  readonly rows: Sql;
  readonly alias: string;
  /** The labels under which an archive has those rows. */
  readonly archivedAs: readonly string[];
  /** The row holds the key. Absent where the key alone cannot tell. */
  readonly where?: Sql;
  /** The server sees to it that none outlives its parent. */
  readonly isEnforced?: boolean;
}

type Key = Record<string, string>;

export const labelOf = ({ table, columns }: Reference): string => `${table}.${columns}`;

/** The parent's own key, its foreign keys and links, and the columns that are named like one. */
export async function findReferences(tx: Connection, schema: Schema, key: Key): Promise<Reference[]> {
  const { root } = schema.graph;
  const foreignKeys = schema.allForeignKeys.filter(
    ({ parent }) => overlaps(parent, root) || overlaps(ownRows(parent.table), root),
  );
  const unproven = await tx.rows(sql`SELECT oid FROM pg_constraint WHERE contype = 'f' AND NOT convalidated`);
  const isEnforced = ({ id, triggerNames }: ForeignKey): boolean =>
    triggerNames.size > 0 && !unproven.some(([oid]) => oid === id);
  const links = schema.allForeignKeys.filter(({ origin }) => origin === "link");
  return [
    { ...placeOf(root), columns: Object.keys(key), where: hasValues(root.table, key) },
    ...foreignKeys.map((each) => ({ ...byForeignKey(each, key), isEnforced: isEnforced(each) })),
    ...(await findNamesakes(tx, root, links)).map((namesake) => byName(namesake, key)),
  ];
}

function placeOf(source: Source): Omit<Reference, "columns"> {
  const { label, alias } = source.table;
  const archivedAs = [label, ...source.physicalTables.map((physical) => physical.label)];
  return { table: label, rows: from(source), alias, archivedAs };
}

/** The pairs to search by, if the key settles it: all of them, or those that spell the whole key. */
function decisive<Pair extends { parent: Column }>(pairs: readonly Pair[], key: Key, isWhole = true): Pair[] | false {
  const given = pairs.filter(({ parent }) => Object.hasOwn(key, parent.name));
  return (given.length === Object.keys(key).length || (isWhole && given.length === pairs.length)) && given;
}

function byForeignKey(foreignKey: ForeignKey, key: Key): Reference {
  const { child } = foreignKey;
  const pairs = decisive(foreignKey.pairs, key);
  const reference = { ...placeOf(child), columns: (pairs || foreignKey.pairs).map((pair) => pair.child.name) };
  if (!pairs) return reference;
  const searched = { ...foreignKey, pairs };
  const arrays = pairs.map(({ parent }) => sql`${[key[parent.name]]}`);
  const hasIndex = child.physicalTables.every((physical) => isIndexed(searched, physical));
  return { ...reference, where: pointsAtAny(searched, arrays, hasIndex) };
}

function byName({ pairs: all, isWhole }: Namesake, key: Key): Reference {
  const pairs = decisive(all, key, isWhole);
  const { child: first } = all[0] as (typeof all)[number];
  const holds = ({ child, parent }: (typeof all)[number]): Sql => {
    const cast = hasTypeOf(child, parent) && !isText(child) ? "" : "::text";
    const collation = parent.collation?.isDeterministic === false ? ` COLLATE ${parent.collation.sqlName}` : "";
    // A text column keeps its type, whose own `=` may ignore case or padding.
    const column = raw(quoted(child.name) + (isText(child) ? "" : cast));
    return sql`${column} = ${key[parent.name]}::${raw(parent.type + (child.type === parent.type ? "" : cast) + collation)}`;
  };
  return {
    table: first.label,
    columns: (pairs || all).map(({ child }) => child.name),
    rows: ownRowsOf(first),
    alias: "archived",
    archivedAs: [first.label],
    where: pairs ? join(pairs.map(holds), " AND ") : undefined,
  };
}
