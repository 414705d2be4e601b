import type { Names } from "../catalog/names.ts";
import { reach } from "../catalog/order.ts";
import { overlaps } from "../catalog/tables.ts";
import type { ForeignKey } from "../catalog/types.ts";

/** How `follow` and `detach` name a foreign key. */
export function keyEntry({ child, pairs }: ForeignKey): Names {
  const names = pairs.map((pair) => `${child.table.settingName}.${pair.child.sqlName}`);
  return names.length === 1 ? (names[0] as string) : names;
}

function keySetting(foreignKey: ForeignKey): string {
  return JSON.stringify(keyEntry(foreignKey));
}

/** Completes "…, or ". A key that cannot be NULL needs a placeholder. */
export function detachAdvice(foreignKey: ForeignKey): string {
  const { pairs, parent } = foreignKey;
  if (pairs.some(({ child }) => !child.notNull)) return `keep them with "detach": [${keySetting(foreignKey)}]`;
  const value = JSON.stringify(pairs.length === 1 ? "<key>" : pairs.map(() => "<key>"));
  return `hand them to another row of ${parent.table.label} with "detach": [{ "from": ${keySetting(foreignKey)}, "value": ${value} }]`;
}

/** Completes "…, or ". Following a foreign key that leads back to its parent's table could take any row of that. */
export function followAdvice(foreignKey: ForeignKey, allForeignKeys: readonly ForeignKey[]): string {
  const deleting = allForeignKeys.filter(({ role }) => role === "cascade" || role === "protect");
  const below = reach([foreignKey], ({ child }) => deleting.filter(({ parent }) => overlaps(parent, child)));
  // These could in turn protect what following it would delete.
  const protecting = [...below].filter(({ role }) => role === "protect");
  const entries = new Set([foreignKey, ...protecting].map(keySetting));
  const advice = `have them deleted with "follow": [${[...entries].join(", ")}]`;
  return overlaps(foreignKey.child, foreignKey.parent)
    ? `${advice}, which takes every row that leads to them in turn`
    : advice;
}
