import { setImmediate } from "node:timers/promises";
import { from } from "../../catalog/expressions.ts";
import { namingKeys } from "../../catalog/indexes.ts";
import { findColumn } from "../../catalog/tables.ts";
import type { Column, Source, Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { raw, type Sql, sql } from "../../db/sql.ts";
import { CTID, identityOf } from "../../rows/row.ts";
import { type Heading, type KeyList, ListWriter, savedTable, tableChanged, VERSION } from "./key-list.ts";
import { comparableText } from "./listed-rows.ts";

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
  const { outputs, headings } = layoutOf(listing);
  tx.set("enable_seqscan", "on");
  // Or else the plan is the one that gives the first tenth of the rows soonest.
  tx.set("cursor_tuple_fraction", 1);
  tx.queue(sql`
    DECLARE pgdrain_list NO SCROLL CURSOR FOR SELECT ${raw(outputs.join(", "))} FROM ${listing.from ?? from(source)}
    WHERE ${where} ${order ? sql`ORDER BY ${order}` : raw("")}`);

  const writer = new ListWriter(firstRows);
  const write = (rows: readonly string[][]): void => {
    const groups = Map.groupBy(rows, (row) => headings.get(row[0] ?? null)?.find(({ at }) => row[at] !== null));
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
  tx.queue(raw("CLOSE pgdrain_list"));
  return { lists: writer.flush(), isCut: rows.length > 0 };
}

/** Unlike a ctid, even a key that allows NULL outlives an update, such as the SET NULL of an earlier batch. */
function bestKey(table: Table): Column[] {
  const identity = identityOf(table);
  return identity.includes(CTID) ? (namingKeys(table)[0] ?? identity) : identity;
}

/** A way to list a row. `at` is the output that has its entry, or NULL. */
type Placed = Heading & { readonly at: number };

/** What to select, and by the first output the ways to list a row, best first. */
function layoutOf({ source, keyOf = bestKey }: Listing): { outputs: string[]; headings: Map<string | null, Placed[]> } {
  // Most tables have no partitions, and a NULL costs nothing to read.
  const outputs = [`nullif(tableoid, ${source.physicalTables[0]?.oid ?? 0})`];
  const outputFor = (key: readonly Column[]): number => {
    const texts = key.map((column) => comparableText(column));
    const entry = `CASE num_nulls(${key.map(({ sqlName }) => sqlName)}) WHEN 0 THEN ARRAY[${texts}] END`;
    return outputs.includes(entry) ? outputs.indexOf(entry) : outputs.push(entry) - 1;
  };
  const headings = source.physicalTables.map((physical, i) => {
    const key = keyOf(physical);
    // A table that inherits can have its key in columns of its own.
    const hasKey = key.every(({ name }) => findColumn(source.table, name));
    const keys = !hasKey ? [VERSION] : key.every(({ notNull }) => notNull) ? [key] : [key, VERSION];
    const ways = keys.map((each) => ({
      ...savedTable(physical),
      columns: each.map(({ name }) => name),
      filenode: each === VERSION ? physical.filenode : undefined,
      at: outputFor(each),
    }));
    return [i === 0 ? null : physical.oid, ways] as const;
  });
  return { outputs, headings: new Map(headings) };
}
