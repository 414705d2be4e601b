import { reach } from "../catalog/order.ts";
import { overlaps } from "../catalog/tables.ts";
import type { Column, ForeignKey, Table } from "../catalog/types.ts";

export function columnsSetting(table: Table, columns: readonly Column[]): string | string[] {
  const names = columns.map((column) => `${table.settingName}.${column.sqlName}`);
  return names.length === 1 ? (names[0] as string) : names;
}

export function followSetting(foreignKeys: readonly ForeignKey[]): string {
  const entries = foreignKeys.map((foreignKey) =>
    JSON.stringify(
      columnsSetting(
        foreignKey.child.table,
        foreignKey.pairs.map((pair) => pair.child),
      ),
    ),
  );
  return `"follow": [${[...new Set(entries)].join(", ")}]`;
}

/** `foreignKey`, and the keys that could in turn protect what following it would delete. */
export function foreignKeysToFollow(foreignKey: ForeignKey, allForeignKeys: readonly ForeignKey[]): ForeignKey[] {
  const deleting = allForeignKeys.filter(({ role }) => role === "cascade" || role === "protect");
  const below = reach([foreignKey], ({ child }) => deleting.filter(({ parent }) => overlaps(parent, child)));
  return [...below].filter(({ role }) => role === "protect");
}

/** Completes "…, or ". Following a foreign key that leads back to its parent's table could take any row of that. */
export function followAdvice(foreignKey: ForeignKey, allForeignKeys: readonly ForeignKey[]): string {
  const advice = `have them deleted with ${followSetting([foreignKey, ...foreignKeysToFollow(foreignKey, allForeignKeys)])}`;
  return overlaps(foreignKey.child, foreignKey.parent)
    ? `${advice}, which takes every row that leads to them in turn`
    : advice;
}
