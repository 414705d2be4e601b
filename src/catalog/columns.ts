import { suggestion, usageError } from "../errors.ts";
import { splitName } from "./names.ts";
import { findColumn } from "./tables.ts";
import type { Column, Table } from "./types.ts";

/** `name` is the column as the catalog spells it. */
export function requireColumn(table: Table, name: string, setting: string): Column {
  const column = findColumn(table, name);
  if (column) return column;
  const names = table.columns.map((each) => each.name);
  const hint = suggestion(name, names, (match) => findColumn(table, match)?.sqlName ?? match);
  const remedy = hint || ` Its columns are ${names.join(", ")}.`;
  throw usageError("unknown_column", `${setting}: ${table.sqlName} has no column ${name}.${remedy}`);
}

/** A column that stands alone in a setting: by its exact name, or as SQL would read it. */
export function namedColumn(table: Table, name: string, setting: string): Column {
  return findColumn(table, name) ?? requireColumn(table, splitName(name).join("."), setting);
}
