import { suggestion, usageError } from "../errors.ts";
import { splitName } from "./names.ts";
import { findColumn } from "./tables.ts";
import type { Column, Table } from "./types.ts";

export type Named = Pick<Column, "name" | "sqlName">;

export function suggestColumn(name: string, columns: readonly Named[]): string {
  const sqlNames = new Map(columns.map((column) => [column.name, column.sqlName]));
  return suggestion(name, [...sqlNames.keys()], (match) => sqlNames.get(match) ?? match);
}

/** `name` is the column as the catalog spells it. */
export function requireColumn<Own extends Named>(
  table: { sqlName: string; columns: readonly Own[] },
  name: string,
  setting: string,
): Own {
  const column = table.columns.find((each) => each.name === name);
  if (column) return column;
  const remedy =
    suggestColumn(name, table.columns) || ` Its columns are ${table.columns.map((each) => each.name).join(", ")}.`;
  throw usageError("unknown_column", `${setting}: ${table.sqlName} has no column ${name}.${remedy}`);
}

/** A column that stands alone in a setting: by its exact name, or as SQL would read it. */
export function namedColumn(table: Table, name: string, setting: string): Column {
  return findColumn(table, name) ?? requireColumn(table, splitName(name).join("."), setting);
}
