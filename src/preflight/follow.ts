import { reach } from "../catalog/order.ts";
import { overlaps } from "../catalog/tables.ts";
import type { Column, Key, Table } from "../catalog/types.ts";

export function columnsSetting(table: Table, columns: readonly Column[]): string | string[] {
  const names = columns.map((column) => `${table.settingName}.${column.sqlName}`);
  return names.length === 1 ? (names[0] as string) : names;
}

export function followSetting(keys: readonly Key[]): string {
  const entries = keys.map((key) =>
    JSON.stringify(
      columnsSetting(
        key.child.table,
        key.pairs.map((pair) => pair.child),
      ),
    ),
  );
  return `"follow": [${[...new Set(entries)].join(", ")}]`;
}

/** `key`, and the keys that could in turn protect what following it would delete. */
export function keysToFollow(key: Key, allKeys: readonly Key[]): Key[] {
  const deleting = allKeys.filter(({ role }) => role === "cascade" || role === "protect");
  const below = reach([key], ({ child }) => deleting.filter(({ parent }) => overlaps(parent, child)));
  return [...below].filter(({ role }) => role === "protect");
}
