import { equalsText, fromLeaf } from "../../catalog/expressions.ts";
import { uniqueKeys } from "../../catalog/indexes.ts";
import type { Column, Source, Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { join, raw, type Sql, sql } from "../../db/sql.ts";
import type { Stretch } from "../../drain/sweep/sweep.ts";
import { type KeyList, keysOf, type RowKey, tableChanged, VERSION } from "./key-list.ts";

export interface ListState {
  /** How many of the list's keys have been offered. */
  keysPassed?: number;
  /** How many the stretch in hand has. */
  keysInHand?: number;
}

/** Offers the rows of a list to a sweep. */
export class ListedRows {
  readonly leaf: Table;
  /** The row is on the list. */
  readonly includes: Sql;
  readonly #list: KeyList;
  readonly #state: ListState;
  readonly #backwards: boolean;

  /** Moves `state` on in place. */
  constructor(leaf: Table, list: KeyList, state: ListState, backwards: boolean) {
    this.leaf = leaf;
    this.#list = list;
    this.#state = state;
    this.#backwards = backwards;
    this.includes = isListed(leaf, list, keysIn(list));
  }

  async stretch(pageRows: number): Promise<Stretch | undefined> {
    const { keysPassed = 0 } = this.#state;
    if (keysPassed >= this.#list.rows) return undefined;
    // Within a stretch the order is physical, so going backwards takes a stretch for each page.
    this.#state.keysInHand ??= this.#backwards ? pageRows : this.#list.rows;
    const first = this.#backwards ? this.#list.rows - keysPassed - this.#state.keysInHand : keysPassed;
    const keys = keysIn(this.#list, first + 1, first + this.#state.keysInHand);
    return { where: atKeys(this.leaf, this.#list, keys), hasIndex: true };
  }

  nextStretch(): void {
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
  const leaf = source.leaves.find(({ oid }) => oid === list.leafOid);
  // A partition that has been dropped has taken its rows with it.
  if (!leaf && (source.table.kind === "partitioned" || source.leaves.length > 1)) return [];
  const isRewritten = async (): Promise<boolean> =>
    list.filenode !== (await tx.value(sql`SELECT pg_relation_filenode(${list.leafOid}::oid)`));
  if (!leaf || (list.filenode && (await isRewritten()))) throw tableChanged(source.table);
  const { table, matches } = lookup(leaf, list, keysIn(list));
  const found = await tx.rows<[string, ...string[]]>(sql`
    SELECT pgdrain_ctid, pgdrain_listed.* FROM ${table}, LATERAL (
      SELECT ctid AS pgdrain_ctid FROM ${fromLeaf(leaf, source)} WHERE ${matches} AND (${where}) IS TRUE OFFSET 0) pgdrain_found
    ORDER BY pgdrain_position`);
  return found.splice(0).map(([ctid, ...values]) => ({ key: values.slice(0, -1), id: leaf.oid + ctid }));
}

/** For a statement on `leaf`: finds the rows with these keys through an index. */
function atKeys(leaf: Table, list: KeyList, keys: Keys): Sql {
  if (list.filenode) return sql`ctid = ANY (${keys(0)}::tid[])`;
  const { table, matches } = lookup(leaf, list, keys);
  return sql`EXISTS (SELECT FROM ${table} WHERE ${matches})`;
}

/** For a statement on `leaf`: tests a row that has been found some other way. Text can be hashed whatever the type. */
function isListed(leaf: Table, list: KeyList, keys: Keys): Sql {
  const columns = columnsOf(leaf, list);
  const own = columns.map(({ sqlName }) => `${sqlName}::text COLLATE "C"`);
  const listed = columns.map(({ type }, i) => `pgdrain_${i}::${type}::text COLLATE "C"`);
  const isSameFile = list.filenode ? sql` AND pg_relation_filenode(tableoid) = ${list.filenode}::oid` : raw("");
  return sql`(${raw(own.join(", "))}) IN (SELECT ${raw(listed.join(", "))} FROM ${lookup(leaf, list, keys).table})${isSameFile}`;
}

function lookup(leaf: Table, list: KeyList, keys: Keys): { table: Sql; matches: Sql } {
  const columns = columnsOf(leaf, list);
  const arrays = columns.map((_, i) => keys(i));
  const names = columns.map((_, i) => raw(`pgdrain_${i}`));
  const matches = columns.map((column, i) => equalsText(column, names[i] as Sql));
  return {
    table: sql`unnest(${join(arrays, ", ")}) WITH ORDINALITY pgdrain_listed (${join(names, ", ")}, pgdrain_position)`,
    matches: join(matches, " AND "),
  };
}

/** Gives one column of some keys, as a text[]. */
type Keys = (column: number) => Sql;

/** Counts from 1, as the server does. */
function keysIn(list: KeyList, first = 1, last = list.rows): Keys {
  const keys = keysOf(list);
  return (column) => sql`((${keys}::text[])${raw(`[${first}:${last}][${column + 1}:${column + 1}]`)})`;
}

function columnsOf(leaf: Table, { columns, filenode }: KeyList): readonly Column[] {
  if (filenode) return VERSION;
  const key = uniqueKeys(leaf).find((each) => String(each.map(({ name }) => name)) === String(columns));
  if (!key) throw tableChanged(leaf);
  return key;
}
