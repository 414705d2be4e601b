import { equalsAny, equalsText, isScalar } from "../../catalog/expressions.ts";
import { uniqueKeys } from "../../catalog/indexes.ts";
import type { Column, Source, Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { exactValue } from "../../db/exact-text.ts";
import { join, raw, type Sql, sql } from "../../db/sql.ts";
import { fromSelection, type Selection } from "../../rows/select.ts";
import type { RowRange, RowRanges } from "../sweep/ranges.ts";
import { entryOf, type Heading, type KeyList, keysOf, tableChanged, VERSION } from "./key-list.ts";

export interface ListState {
  /** How many of the list's keys have been offered. */
  keysPassed?: number;
  /** How many the range in hand has. */
  keysInHand?: number;
}

/** Offers the rows of a list to a sweep, a chunk's worth at a time. */
export class ListedRows implements RowRanges {
  readonly physical: Table;
  readonly includes: Sql;
  readonly #list: KeyList;
  readonly #keys: Keys;
  readonly #state: ListState;
  readonly #backwards: boolean;

  /** Moves `state` on in place. */
  constructor(physical: Table, list: KeyList, state: ListState, backwards: boolean) {
    this.physical = physical;
    this.#list = list;
    this.#keys = keysIn(physical, list);
    this.#state = state;
    this.#backwards = backwards;
    this.includes = isListed(this.#keys);
  }

  async range(chunkRows: number): Promise<RowRange | undefined> {
    const { keysPassed = 0 } = this.#state;
    const left = this.#list.rows - keysPassed;
    if (left <= 0) return undefined;
    this.#state.keysInHand ??= chunkRows;
    const rows = Math.min(this.#state.keysInHand, left);
    const first = 1 + (this.#backwards ? left - rows : keysPassed);
    return { where: atKeys({ ...this.#keys, slice: [first, first + rows - 1] }), hasIndex: true, rows };
  }

  nextRange(): void {
    const { keysPassed = 0, keysInHand = 0 } = this.#state;
    Object.assign(this.#state, { keysPassed: keysPassed + keysInHand, keysInHand: undefined });
  }
}

/** Keys, for statements on their table. */
export interface Keys {
  readonly columns: readonly Column[];
  readonly filenode?: string;
  /** As `keysOf` gives it. */
  readonly text: string;
  /** The first and last that count, from 1. */
  readonly slice?: readonly [number, number];
}

export function keysIn(physical: Table, list: KeyList): Keys {
  return keysOn(physical, list, keysOf(list));
}

/** Throws if the table no longer has the key that they are listed by. */
export function keysOn(table: Table, { columns, filenode }: Omit<Heading, "leafOid">, text: string): Keys {
  const isIt = (key: Column[]): boolean =>
    key.length === columns.length && key.every(({ name }) => columns.includes(name));
  const key = filenode ? VERSION : uniqueKeys(table).find(isIt);
  if (!key) throw tableChanged(table);
  return {
    columns: key.toSorted((one, other) => columns.indexOf(one.name) - columns.indexOf(other.name)),
    filenode,
    text,
  };
}

/** undefined for a partition that has been dropped, and has taken its rows with it. Throws if they may be elsewhere. */
export async function listedTable(tx: Connection, source: Source, heading: Heading): Promise<Table | undefined> {
  const { leafOid, filenode } = heading;
  const physical = source.physicalTables.find(({ oid }) => oid === leafOid);
  if (!physical && (source.table.kind === "partitioned" || source.physicalTables.length > 1)) return undefined;
  if (!physical || (filenode && filenode !== (await tx.value(sql`SELECT pg_relation_filenode(${leafOid}::oid)`))))
    throw tableChanged(source.table);
  return physical;
}

/** Those of a list's keys whose rows meet `where`, in the list's order, each with the id of its `Row`. */
export async function keysWhere(
  tx: Connection,
  source: Source,
  list: KeyList,
  where: Sql,
): Promise<{ entry: string; id: string }[]> {
  const physical = await listedTable(tx, source, list);
  if (!physical) return [];
  const keys = keysIn(physical, list);
  const found = await tx.rows(lookUp(keys, { source, physical, where }, [raw("ctid"), ...keyValues(keys)]));
  return found.splice(0).map(([, ctid, ...key]) => ({ entry: entryOf(key), id: physical.oid + ctid }));
}

/** A query for the rows that have these keys, in the keys' order: each key's position from 1, and then `outputs`. */
export function lookUp(keys: Keys, rows: Selection, outputs: Sql[] = []): Sql {
  return sql`
    SELECT pgdrain_position, pgdrain_found.* FROM ${asTable(keys)}, LATERAL (
      SELECT ${join(outputs, ", ")} FROM ${fromSelection(rows)}
      WHERE ${hasKey(keys.columns)} AND (${rows.where}) IS TRUE OFFSET 0) pgdrain_found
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

function asArray({ text, slice }: Keys, column: number, type = "text"): Sql {
  return sql`((${text}::${raw(type)}[])${raw(`[${slice?.join(":") ?? ":"}][${column + 1}:${column + 1}]`)})`;
}
