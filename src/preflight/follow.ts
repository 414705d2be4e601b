import { reach } from "../catalog/order.ts";
import { overlaps } from "../catalog/tables.ts";
import type { Column, ForeignKey, Table } from "../catalog/types.ts";

export function columnsSetting(table: Table, columns: readonly Column[]): string | string[] {
  const names = columns.map((column) => `${table.settingName}.${column.sqlName}`);
  return names.length === 1 ? (names[0] as string) : names;
}

/** How `follow` and `detach` name a foreign key. */
export function keyEntry({ child, pairs }: ForeignKey): string | string[] {
  return columnsSetting(
    child.table,
    pairs.map((pair) => pair.child),
  );
}

function keySetting(foreignKey: ForeignKey): string {
  return JSON.stringify(keyEntry(foreignKey));
}

function followSetting(foreignKeys: readonly ForeignKey[]): string {
  return `"follow": [${[...new Set(foreignKeys.map(keySetting))].join(", ")}]`;
}

/** Completes "…, or ". A key that cannot be NULL needs a placeholder. */
export function detachAdvice(foreignKey: ForeignKey): string {
  const { pairs, parent } = foreignKey;
  if (pairs.some(({ child }) => !child.notNull)) return `keep them with "detach": [${keySetting(foreignKey)}]`;
  const value = JSON.stringify(pairs.length === 1 ? "<key>" : pairs.map(() => "<key>"));
  return `hand them to another row of ${parent.table.label} with "detach": [{ "from": ${keySetting(foreignKey)}, "value": ${value} }]`;
}

/** `foreignKey`, and the keys that could in turn protect what following it would delete. */
function foreignKeysToFollow(foreignKey: ForeignKey, allForeignKeys: readonly ForeignKey[]): ForeignKey[] {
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
