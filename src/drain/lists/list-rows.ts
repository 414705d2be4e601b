import { setImmediate } from "node:timers/promises";
import { from } from "../../catalog/expressions.ts";
import { namingKeys } from "../../catalog/indexes.ts";
import { findColumn } from "../../catalog/tables.ts";
import type { Column, Source, Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { raw, type Sql, sql } from "../../db/sql.ts";
import { CTID, identityOf } from "../../rows/row.ts";
import { type Heading, type KeyList, ListWriter, tableChanged, VERSION } from "./key-list.ts";

const FETCH_ROWS = 2_000;

export interface Listing {
  readonly source: Source;
  /** A subquery to read in place of the table, with its columns and system columns. */
  readonly from?: Sql;
  readonly where: Sql;
  readonly order?: Sql;
  readonly firstRows?: number;
  readonly mostBytes: number;
  /** The columns to list a row by, `bestKey` unless given. A row with a NULL there goes by its version. */
  keyOf?(physical: Table): readonly Column[];
}

/** Lists the rows that one statement on the whole table picks. `isCut`: there were more than `mostBytes` hold. */
export async function listRows(tx: Connection, listing: Listing): Promise<{ lists: KeyList[]; isCut: boolean }> {
  const { source, where, order, firstRows, mostBytes } = listing;
  const { outputs, headings } = await layoutOf(tx, listing);
  tx.set("enable_seqscan", "on");
  // Or else the plan is the one that gives the first tenth of the rows soonest.
  tx.set("cursor_tuple_fraction", 1);
  await tx.rows(sql`
    DECLARE pgdrain_list NO SCROLL CURSOR FOR SELECT ${raw(outputs.join(", "))} FROM ${listing.from ?? from(source)}
    WHERE ${where} ${order ? sql`ORDER BY ${order}` : raw("")}`);

  const writer = new ListWriter(firstRows);
  const write = (rows: readonly string[][]): void => {
    const groups = Map.groupBy(rows, (row) => headings.get(row[0] as string)?.find(({ at }) => row[at] !== null));
    for (const [heading, alike] of groups) {
      if (!heading) throw tableChanged(source.table);
      const entries = alike.map((row) => row[heading.at] as string);
      writer.add(heading, entries);
    }
  };
  const fetch = (): Promise<string[][]> => tx.rows(raw(`FETCH ${FETCH_ROWS} FROM pgdrain_list`));
  let rows = await fetch();
  while (rows.length > 0 && writer.bytes < mostBytes) {
    // A result can outlive its use until the next full collection. Left full, these would double the memory.
    const some = rows.splice(0);
    // The server reads on while we write.
    [rows] = await Promise.all([fetch(), setImmediate().then(() => write(some))]);
  }
  await tx.script("CLOSE pgdrain_list");
  return { lists: writer.flush(), isCut: rows.length > 0 };
}

/** Unlike a ctid, even a key that allows NULL outlives an update, such as the SET NULL of an earlier batch. */
function bestKey(table: Table): Column[] {
  const identity = identityOf(table);
  return identity.includes(CTID) ? (namingKeys(table)[0] ?? identity) : identity;
}

/** What to select, and by table oid the ways to list a row, best first. `at` is the output that has its entry, or NULL. */
async function layoutOf(
  tx: Connection,
  { source, keyOf = bestKey }: Listing,
): Promise<{ outputs: string[]; headings: Map<string, (Heading & { at: number })[]> }> {
  const files = await tx.rows<[string, string]>(sql`
    SELECT oid, pg_relation_filenode(oid) FROM unnest(${source.physicalTables.map(({ oid }) => oid)}::oid[]) oid`);
  const fileOf = new Map(files);
  const outputs = ["tableoid"];
  const headingFor = ({ oid }: Table, key: readonly Column[]): Heading & { at: number } => {
    const texts = key.map(({ sqlName }) => `${sqlName}::text COLLATE "C"`);
    const entry = `CASE num_nulls(${key.map(({ sqlName }) => sqlName)}) WHEN 0 THEN ARRAY[${texts}] END`;
    if (!outputs.includes(entry)) outputs.push(entry);
    const filenode = key === VERSION ? fileOf.get(oid) : undefined;
    return { leafOid: oid, columns: key.map(({ name }) => name), filenode, at: outputs.indexOf(entry) };
  };
  const headings = source.physicalTables.map((physical) => {
    const key = keyOf(physical);
    // A table that inherits can have its key in columns of its own.
    const hasKey = key.every(({ name }) => findColumn(source.table, name));
    const keys = !hasKey ? [VERSION] : key.every(({ notNull }) => notNull) ? [key] : [key, VERSION];
    return [physical.oid, keys.map((each) => headingFor(physical, each))] as const;
  });
  return { outputs, headings: new Map(headings) };
}
