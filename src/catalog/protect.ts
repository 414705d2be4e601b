import { digest } from "../config/digest.ts";
import { CTID, overlaps, ownRows } from "./tables.ts";
import type { ForeignKey, Source } from "./types.ts";

/** Its rows block a DELETE even if they would go with it, as those of a RESTRICT key do not. A tombstone never goes. */
export function blocksOnPurpose({ origin, role, child }: ForeignKey): boolean {
  return origin === "protect" || origin === "hold" || (role === "protect" && !!child.table.tombstone);
}

/** The foreign key or link as `protect` makes it. */
export function protecting(foreignKey: ForeignKey): ForeignKey {
  const parent = foreignKey.isLink ? foreignKey.parent : ownRows(foreignKey.parent.table);
  return { ...foreignKey, parent, origin: "protect", role: "protect", isDeferred: false, setColumns: [] };
}

/**
 * Rows that may not go, as references by which each protects itself. So whatever looks for protecting rows finds them.
 * Only a ctid names a row in any table, and it holds for one physical table.
 */
export function holds({ table, physicalTables }: Source, where: string, label: string): ForeignKey[] {
  return physicalTables.map((physical) => {
    const rows = { table: physical, only: true, physicalTables: [physical], alias: table.alias };
    return {
      label,
      id: digest([physical.oid, label, where]),
      child: rows,
      parent: rows,
      pairs: [{ child: CTID, parent: CTID, childType: "tid", parentType: "tid", operator: "=" }],
      origin: "hold",
      action: "RESTRICT",
      role: "protect",
      isDeferred: false,
      setColumns: [],
      where,
      triggerNames: new Map(),
    };
  });
}

/** For an entry of `protect`. If its condition fails on a row, the comment tells `messageOf` which setting to name. */
export function configuredHolds({ source, where }: { source: Source; where: string }): ForeignKey[] {
  const { label } = source.table;
  return holds(source, `/* protect ${encodeURIComponent(label)} */ ${where}`, `${label} (protect)`);
}

/** `set` destroys values, so a held row protects the row that `detach` would blank it for. */
export function unblankable(foreignKeys: readonly ForeignKey[], held: readonly ForeignKey[]): ForeignKey[] {
  return foreignKeys.flatMap((foreignKey) =>
    held
      .filter(({ child }) => foreignKey.set && overlaps(child, foreignKey.child))
      .map(({ label, id, child, where }) => ({
        ...protecting(foreignKey),
        label,
        id: digest([foreignKey.id, id]),
        child,
        unblankable: { by: foreignKey.id, where },
        set: undefined,
        placeholder: undefined,
        where: `(${foreignKey.where ?? "true"}\n) AND (${where}\n)`,
      })),
  );
}
