import { assignments } from "../catalog/expressions.ts";
import { movesRows } from "../catalog/keys.ts";
import type { Key, Table } from "../catalog/types.ts";
import { raw, type Sql, sql } from "../db/sql.ts";
import { fromSelection, type Selection } from "./select.ts";

/**
 * A partition is written directly, so that its siblings are not read. This gives the partitioned table to write
 * instead, where a statement trigger above must fire or the rows may move to another partition.
 */
export function writtenThrough(leaf: Table, rowsMove: boolean): Table | undefined {
  return leaf.partitionOf.findLast((table) => rowsMove || table.triggers.some((trigger) => !trigger.perRow));
}

/** The table and condition for a DELETE or UPDATE. */
function writeTarget(selection: Selection, rowsMove = false): { table: Sql; where: Sql } {
  const { source, leaf, where } = selection;
  const root = leaf && writtenThrough(leaf, rowsMove);
  if (!root) return { table: fromSelection(selection), where };
  return { table: raw(`${root.sqlName} AS ${source.table.alias}`), where: sql`tableoid = ${leaf.oid} AND ${where}` };
}

export function deleteStatement(selection: Selection): Sql {
  const { table, where } = writeTarget(selection);
  return sql`DELETE FROM ${table} WHERE ${where}`;
}

/** Does what the keys' SET NULL or SET DEFAULT would. */
export function updateStatement(selection: Selection, keys: readonly Key[]): Sql {
  const { table, where } = writeTarget(selection, keys.some(movesRows));
  return sql`UPDATE ${table} SET ${assignments(keys)} WHERE ${where}`;
}
