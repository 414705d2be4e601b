import { equalsAny, equalsText, isScalar } from "../../catalog/expressions.ts";
import { uniqueKeys } from "../../catalog/indexes.ts";
import type { Column, Source, Table } from "../../catalog/types.ts";
import { exactValue } from "../../db/exact-text.ts";
import { join, raw, type Sql, sql } from "../../db/sql.ts";
import { fromSelection } from "../../rows/select.ts";
import { findSaved, type Heading, tableChanged, VERSION } from "./key-list.ts";

/** Keys, for statements on their table. */
export interface Keys {
  readonly source: Source;
  /** Absent if their rows can be in any physical table. */
  readonly physical?: Table;
  /** Their partition has been dropped, and has taken its rows with it. */
  readonly isDropped?: boolean;
  readonly columns: readonly Column[];
  readonly filenode?: string;
  /** As `keysOf` gives it. */
  readonly text: string;
}

/** Works out where the rows of some keys are now. Throws if they may be where the keys no longer find them. */
export function locateKeys(source: Source, heading: Heading, text: string): Keys {
  const { table, physicalTables } = source;
  const { leafOid, leafName, filenode } = heading;
  const physical = findSaved(source, heading);
  const [first, second] = physicalTables;
  // A key that someone gave, or that is unique in the whole table, finds its row whatever has become of its partition.
  const isTableWide = !filenode && (!leafOid || !second || table.kind === "partitioned");
  const wholeKey = isTableWide && !(physical && leafName) && keyOf(table, heading);
  if (wholeKey) return { source, physical: second ? undefined : first, columns: wholeKey, text };

  if (!physical && leafName && leafName !== table.sqlName && (second || table.kind === "partitioned"))
    return { source, isDropped: true, columns: [], text };
  const columns = physical && keyOf(physical, heading);
  if (!columns) throw tableChanged(table);
  return { source, physical, columns, filenode, text };
}

/** undefined if the table no longer has that key, or that file. */
function keyOf(table: Table, { columns, filenode }: Heading): readonly Column[] | undefined {
  if (filenode) return filenode === table.filenode ? VERSION : undefined;
  return uniqueKeys(table)
    .find((key) => key.length === columns.length && key.every(({ name }) => columns.includes(name)))
    ?.toSorted((one, other) => columns.indexOf(one.name) - columns.indexOf(other.name));
}

/** A query for the keys whose rows meet `where`, in their order: each key's position from 1, and then `outputs`. */
export function lookUp(keys: Keys, where: Sql, outputs: Sql[]): Sql {
  return sql`
    SELECT pgdrain_position, pgdrain_found.* FROM ${asTable(keys)}, LATERAL (
      SELECT ${join(outputs, ", ")} FROM ${fromSelection({ ...keys, where })}
      WHERE ${hasKey(keys.columns)} AND (${where}) IS TRUE OFFSET 0) pgdrain_found
    ORDER BY pgdrain_position`;
}

/** Finds the rows with these keys through an index. */
export function atKeys(keys: Keys): Sql {
  const [first, second] = keys.columns;
  if (keys.filenode) return sql`ctid = ANY (${asArray(keys, 0)}::tid[]) AND (${isListed(keys)}) IS TRUE`;
  // One index scan for all the keys, in place of one each.
  if (first && !second && isScalar(first)) return equalsAny(first, asArray(keys, 0, first.type));
  return sql`EXISTS (SELECT FROM ${asTable(keys)} WHERE ${hasKey(keys.columns)})`;
}

/** A column's value, or the one that `text` spells, in the one spelling that it has whatever the session's settings. */
export function comparableText(column: Column, text?: string): string {
  const sqlName = text === undefined ? column.sqlName : `${text}::${column.type}`;
  return `${exactValue({ ...column, sqlName })}::text COLLATE "C"`;
}

/** Tests a row that has been found some other way. Text can be hashed whatever the type. */
export function isListed(keys: Keys): Sql {
  const { columns, filenode } = keys;
  const own = columns.map((column) => comparableText(column));
  const listed = columns.map((column, i) => comparableText(column, `pgdrain_${i}`));
  const isSameFile = filenode ? sql` AND pg_relation_filenode(tableoid) = ${filenode}::oid` : raw("");
  return sql`(${raw(own.join(", "))}) IN (SELECT ${raw(listed.join(", "))} FROM ${asTable(keys)})${isSameFile}`;
}

/** The row's key is the one in `pgdrain_0`, …. */
export function hasKey(columns: readonly Column[]): Sql {
  return join(
    columns.map((column, i) => equalsText(column, raw(`pgdrain_${i}`))),
    " AND ",
  );
}

export function keyValues({ columns }: Pick<Keys, "columns">): Sql[] {
  return columns.map((_, i) => raw(`pgdrain_${i}`));
}

function asTable(keys: Keys): Sql {
  const arrays = keys.columns.map((_, i) => asArray(keys, i));
  return sql`unnest(${join(arrays, ", ")}) WITH ORDINALITY pgdrain_listed (${join(keyValues(keys), ", ")}, pgdrain_position)`;
}

function asArray({ text }: Keys, column: number, type = "text"): Sql {
  return sql`((${text}::${raw(type)}[])${raw(`[:][${column + 1}:${column + 1}]`)})`;
}
