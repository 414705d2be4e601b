import { equalsAny, equalsText, fromPhysical, isScalar } from "../../catalog/expressions.ts";
import { uniqueKeys } from "../../catalog/indexes.ts";
import type { Column, Source, Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { join, raw, type Sql, sql } from "../../db/sql.ts";
import type { RowRange } from "../sweep/ranges.ts";
import { type KeyList, keysOf, type RowKey, tableChanged, VERSION } from "./key-list.ts";

export interface ListState {
  /** How many of the list's keys have been offered. */
  keysPassed?: number;
  /** How many the range in hand has. */
  keysInHand?: number;
}

/** Offers the rows of a list to a sweep. */
export class ListedRows {
  readonly physical: Table;
  /** The row is on the list. */
  readonly includes: Sql;
  readonly #list: KeyList;
  readonly #state: ListState;
  readonly #backwards: boolean;

  /** Moves `state` on in place. */
  constructor(physical: Table, list: KeyList, state: ListState, backwards: boolean) {
    this.physical = physical;
    this.#list = list;
    this.#state = state;
    this.#backwards = backwards;
    this.includes = isListed(columnsOf(physical, list), keysIn(list), list.filenode);
  }

  async range(chunkRows: number): Promise<RowRange | undefined> {
    const { keysPassed = 0 } = this.#state;
    if (keysPassed >= this.#list.rows) return undefined;
    // Within a range the order is physical, so going backwards takes a range for each chunk.
    this.#state.keysInHand ??= this.#backwards ? chunkRows : this.#list.rows;
    const first = this.#backwards ? this.#list.rows - keysPassed - this.#state.keysInHand : keysPassed;
    const keys = keysIn(this.#list, first + 1, first + this.#state.keysInHand);
    return { where: atKeys(this.physical, this.#list, keys), hasIndex: true };
  }

  nextRange(): void {
    const { keysPassed = 0, keysInHand = 0 } = this.#state;
    Object.assign(this.#state, { keysPassed: keysPassed + keysInHand, keysInHand: undefined });
  }
}

/** Those of a list's keys whose rows meet `where`, in the list's order, each with the id of its `Row`. */
export async function keysWhere(
  tx: Connection,
  source: Source,
  list: KeyList,
  where: Sql,
): Promise<{ key: RowKey; id: string }[]> {
  const physical = source.physicalTables.find(({ oid }) => oid === list.leafOid);
  // A partition that has been dropped has taken its rows with it.
  if (!physical && (source.table.kind === "partitioned" || source.physicalTables.length > 1)) return [];
  const isRewritten = async (): Promise<boolean> =>
    list.filenode !== (await tx.value(sql`SELECT pg_relation_filenode(${list.leafOid}::oid)`));
  if (!physical || (list.filenode && (await isRewritten()))) throw tableChanged(source.table);
  const { table, matches } = lookup(columnsOf(physical, list), keysIn(list));
  const found = await tx.rows<[string, ...string[]]>(sql`
    SELECT pgdrain_ctid, pgdrain_listed.* FROM ${table}, LATERAL (
      SELECT ctid AS pgdrain_ctid FROM ${fromPhysical(physical, source)} WHERE ${matches} AND (${where}) IS TRUE OFFSET 0) pgdrain_found
    ORDER BY pgdrain_position`);
  return found.splice(0).map(([ctid, ...values]) => ({ key: values.slice(0, -1), id: physical.oid + ctid }));
}

/** For a statement on `physical`: finds the rows with these keys through an index. */
function atKeys(physical: Table, list: KeyList, keys: Keys): Sql {
  if (list.filenode) return sql`ctid = ANY (${keys(0)}::tid[])`;
  const columns = columnsOf(physical, list);
  // One index scan for all the keys, in place of one each.
  if (columns.length === 1 && columns[0] && isScalar(columns[0])) return equalsAny(columns[0], keys(0));
  const { table, matches } = lookup(columns, keys);
  return sql`EXISTS (SELECT FROM ${table} WHERE ${matches})`;
}

/** Tests a row that has been found some other way. Text can be hashed whatever the type. */
export function isListed(columns: readonly Column[], keys: Keys, filenode?: string): Sql {
  const own = columns.map(({ sqlName }) => `${sqlName}::text COLLATE "C"`);
  const listed = columns.map(({ type }, i) => `pgdrain_${i}::${type}::text COLLATE "C"`);
  const isSameFile = filenode ? sql` AND pg_relation_filenode(tableoid) = ${filenode}::oid` : raw("");
  return sql`(${raw(own.join(", "))}) IN (SELECT ${raw(listed.join(", "))} FROM ${lookup(columns, keys).table})${isSameFile}`;
}

/** The keys as a FROM item, and the condition that a row has the one in hand. */
export function lookup(columns: readonly Column[], keys: Keys): { table: Sql; matches: Sql } {
  const arrays = columns.map((_, i) => keys(i));
  const names = columns.map((_, i) => raw(`pgdrain_${i}`));
  const matches = columns.map((column, i) => equalsText(column, names[i] as Sql));
  return {
    table: sql`unnest(${join(arrays, ", ")}) WITH ORDINALITY pgdrain_listed (${join(names, ", ")}, pgdrain_position)`,
    matches: join(matches, " AND "),
  };
}

/** Gives one column of some keys, as a text[]. */
export type Keys = (column: number) => Sql;

/** Counts from 1, as the server does. */
function keysIn(list: KeyList, first = 1, last = list.rows): Keys {
  const keys = keysOf(list);
  return (column) => sql`((${keys}::text[])${raw(`[${first}:${last}][${column + 1}:${column + 1}]`)})`;
}

export function columnsOf(
  physical: Table,
  { columns, filenode }: Pick<KeyList, "columns" | "filenode">,
): readonly Column[] {
  if (filenode) return VERSION;
  const key = uniqueKeys(physical).find((each) => String(each.map(({ name }) => name)) === String(columns));
  if (!key) throw tableChanged(physical);
  return key;
}
