import { usageError } from "../errors.ts";
import { uniqueKeys } from "./indexes.ts";
import { reach } from "./order.ts";
import { wouldChange } from "./set.ts";
import { descendants, overlaps } from "./tables.ts";
import type { Assignment, ForeignKey, Source } from "./types.ts";

// A parent's `tombstone` and a policy's `set` put an UPDATE in the place of the DELETE of the graph's own rows.

/** Marks the tables that were read for one graph. What acts only on a DELETE of their rows no longer counts. */
export function markTombstone({ table }: Source, tombstone: readonly Assignment[], setting: string): void {
  const [key] = uniqueKeys(table).filter((columns) => columns.every(({ notNull }) => notNull));
  for (const each of [...table.partitionOf, ...descendants(table)]) {
    const places = each.columns.filter(({ isPartitionKey }) => isPartitionKey);
    const fixed = [...(key ?? []), ...places].find(({ name }) => tombstone.some(({ column }) => column.name === name));
    if (fixed) {
      const problem = `${table.label}.${fixed.name} names a row, or its partition, and must stay as it is.`;
      throw usageError("invalid_config", `${setting}: ${problem} Leave it out.`);
    }
    Object.assign(each, {
      tombstone,
      triggers: each.triggers.map((trigger) => ({ ...trigger, onDelete: false })),
      rules: each.rules.filter(({ event }) => event !== "DELETE"),
    });
  }
}

/** The server does nothing below a row that stays, so each action is ours. A row that would block its DELETE stays with it. */
export function belowTombstone(root: Source, foreignKeys: readonly ForeignKey[], setting: string): ForeignKey[] {
  const cascadesTo = (source: Source): ForeignKey[] =>
    foreignKeys.filter(({ role, parent }) => role === "cascade" && overlaps(parent, source));
  const cascades = [...reach(cascadesTo(root), ({ child }) => cascadesTo(child))];
  const wayBack = cascades.find(({ child }) => overlaps(child, root));
  if (wayBack) {
    const problem = `${wayBack.label} cascades back into ${root.table.label}, so some of its rows would go and some stay.`;
    throw usageError("invalid_config", `${setting}: ${problem} List that key in detach or protect.`);
  }
  for (const staying of foreignKeys.filter(({ parent }) => overlaps(parent, root))) {
    const stays = (staying.origin === "server" && staying.role === "protect") || blankedInPlace(staying);
    const cascade = stays && cascades.find(({ child }) => overlaps(child, staying.child));
    if (!cascade) continue;
    const problem = `rows stay with it by ${staying.label}, but ${cascade.label} would delete them.`;
    const remedy = `List ${cascade.label} in detach or protect to keep them, or ${staying.label} in follow to let them go.`;
    throw usageError("invalid_config", `${setting}: ${problem} ${remedy}`);
  }
  return foreignKeys.flatMap((foreignKey): ForeignKey[] => {
    const { origin, role, parent } = foreignKey;
    if (!overlaps(parent, root) || origin !== "server") return [foreignKey];
    if (role === "protect") return [];
    return [{ ...foreignKey, origin: role === "cascade" ? "follow" : "detach" }];
  });
}

/** The columns that `detach` blanks, where its `set` gives the reference its own value. */
function blankedInPlace({ set = [], pairs }: ForeignKey): Assignment[] | undefined {
  const isKept = ({ column, value }: Assignment): boolean =>
    value === column.sqlName && pairs.some(({ child }) => child === column);
  const others = set.filter((each) => !isKept(each));
  return others.length > 0 && set.length - others.length === pairs.length ? others : undefined;
}

/** Such rows go on pointing at the tombstone, and so count as below it only until they have been blanked. */
export function untilBlanked(root: Source, foreignKey: ForeignKey): ForeignKey {
  const set = overlaps(foreignKey.parent, root) && blankedInPlace(foreignKey);
  if (!set) return foreignKey;
  const where = `(${foreignKey.where ?? "true"}\n) AND ${wouldChange(set)}`;
  return { ...foreignKey, set, setColumns: set.map(({ column }) => column), where };
}
