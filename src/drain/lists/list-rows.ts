import { from } from "../../catalog/expressions.ts";
import { findColumn } from "../../catalog/tables.ts";
import type { Column, Source, Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { raw, type Sql, sql } from "../../db/sql.ts";
import { identityOf } from "../../rows/row.ts";
import { type Heading, type KeyList, ListWriter, tableChanged, VERSION } from "./key-list.ts";

const FETCH_ROWS = 1_000;

export interface Listing {
  readonly source: Source;
  readonly where: Sql;
  readonly order: Sql;
  readonly firstRows: number;
  readonly mostBytes: number;
  /** The columns to list a row by, `identityOf` unless given. A row with a NULL there goes by its version. */
  keyOf?(physical: Table): readonly Column[];
}

/** Lists the rows that one statement on the whole table picks. `isCut`: there were more than `mostBytes` hold. */
export async function listRows(tx: Connection, listing: Listing): Promise<{ lists: KeyList[]; isCut: boolean }> {
  const { source, where, order, firstRows, mostBytes, keyOf = identityOf } = listing;
  const files = await tx.rows<[string, string]>(sql`
    SELECT oid, pg_relation_filenode(oid) FROM unnest(${source.physicalTables.map(({ oid }) => oid)}::oid[]) oid`);
  const fileOf = new Map(files);
  const selected = new Map<string, string>();
  const headings = new Map<string, (Heading & { positions: number[] })[]>();
  for (const physical of source.physicalTables) {
    const key = keyOf(physical);
    // A table that inherits can have its key in columns of its own.
    const hasKey = key.every(({ name }) => findColumn(source.table, name));
    const choices = !hasKey ? [VERSION] : key.every(({ notNull }) => notNull) ? [key] : [key, VERSION];
    for (const { name, sqlName } of choices.flat()) selected.set(name, sqlName);
    headings.set(
      physical.oid,
      choices.map((columns) => ({
        leafOid: physical.oid,
        columns: columns.map(({ name }) => name),
        filenode: columns === VERSION ? fileOf.get(physical.oid) : undefined,
        positions: columns.map(({ name }) => [...selected.keys()].indexOf(name) + 1),
      })),
    );
  }

  await tx.script("SET LOCAL enable_seqscan = on");
  await tx.rows(sql`
    DECLARE pgdrain_list NO SCROLL CURSOR FOR SELECT ${raw(["tableoid", ...selected.values()].join(", "))}
    FROM ${from(source)} WHERE ${where} ORDER BY ${order}`);
  const writer = new ListWriter(firstRows);
  const fetch = (): Promise<[string, ...string[]][]> => tx.rows(raw(`FETCH ${FETCH_ROWS} FROM pgdrain_list`));
  let rows = await fetch();
  for (; rows.length > 0 && writer.bytes < mostBytes; rows = await fetch()) {
    // A result can outlive its use until the next full collection. Left full, these would double the memory.
    for (const row of rows.splice(0)) {
      const heading = headings.get(row[0])?.find(({ positions }) => positions.every((at) => row[at] !== null));
      if (!heading) throw tableChanged(source.table);
      writer.add(
        heading,
        heading.positions.map((position) => row[position] as string),
      );
    }
  }
  await tx.script("CLOSE pgdrain_list");
  return { lists: writer.flush(), isCut: rows.length > 0 };
}
