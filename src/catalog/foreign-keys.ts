import { digest } from "../config/digest.ts";
import { blocksOnPurpose } from "./protect.ts";
import { canKeepRows, isText, overlaps, ownRows, wholeTable, withPartitionedParents } from "./tables.ts";
import type { Column, ColumnPair, ForeignKey, ForeignKeyRole, Table } from "./types.ts";

/** Columns of one table, as a setting names them. */
export interface ColumnList {
  readonly table: Table;
  readonly columns: readonly Column[];
}

export function keyLabel(table: Table, pairs: readonly ColumnPair[]): string {
  return `${table.label}.${pairs.map((pair) => pair.child.name).join(",")}`;
}

export function isForeignKeyOn(foreignKey: ForeignKey, { table, columns }: ColumnList): boolean {
  const hasColumn = ({ child }: ColumnPair): boolean => columns.some(({ name }) => name === child.name);
  return (
    foreignKey.pairs.length === columns.length &&
    foreignKey.pairs.every(hasColumn) &&
    overlaps(foreignKey.child, ownRows(table))
  );
}

export function followed(foreignKey: ForeignKey): ForeignKey {
  const parent = ownRows(foreignKey.parent.table);
  const serverDoesIt =
    foreignKey.action === "CASCADE" && parent.physicalTables.length === foreignKey.parent.physicalTables.length;
  return serverDoesIt ? foreignKey : { ...foreignKey, parent, origin: "follow", role: "cascade", setColumns: [] };
}

export function link(from: ColumnList, to: ColumnList, where: string | undefined): ForeignKey {
  const pairs = from.columns.map((child, i): ColumnPair => {
    const parent = to.columns[i] as Column;
    // A polymorphic column often holds the text of a number or a uuid.
    const parentType = isText(child) && !isText(parent) ? "text" : parent.type;
    return { child, parent, childType: child.type, parentType, operator: "=" };
  });
  return {
    label: keyLabel(from.table, pairs),
    id: digest([keyLabel(from.table, pairs), to.table.oid, to.columns.map(({ name }) => name), where]),
    child: wholeTable(from.table),
    parent: wholeTable(to.table),
    pairs,
    origin: "link",
    isLink: true,
    action: "CASCADE",
    role: "cascade",
    isDeferred: false,
    setColumns: [],
    where,
    triggerNames: new Map(),
  };
}

/** A generated column changes with those that it reads. */
function sets(foreignKey: ForeignKey, column: Column): boolean {
  return foreignKey.setColumns.some(
    ({ name, sqlName }) => name === column.name || column.generatedAs?.includes(sqlName),
  );
}

/** Whether `foreignKey`'s SET NULL or SET DEFAULT could change what `other` points at. */
export function cuts(foreignKey: ForeignKey, other: ForeignKey): boolean {
  if (other === foreignKey || foreignKey.setColumns.length === 0 || !overlaps(foreignKey.child, other.child))
    return false;
  // Such a row refuses the drain, whichever would act first.
  if (blocksOnPurpose(other)) return false;
  const isInWhere = foreignKey.setColumns.some(({ name }) => other.where?.toLowerCase().includes(name.toLowerCase()));
  return isInWhere || other.pairs.some(({ child }) => sets(foreignKey, child));
}

/** Whether `foreignKey`'s SET NULL or SET DEFAULT changes a column that `other` points at. */
export function changesTargetOf(foreignKey: ForeignKey, other: ForeignKey): boolean {
  return other.pairs.some(({ parent }) => sets(foreignKey, parent)) && overlaps(foreignKey.child, other.parent);
}

/** Whether SET NULL or SET DEFAULT can send a row to another partition. */
export function movesRows(foreignKey: ForeignKey): boolean {
  return [...withPartitionedParents(foreignKey.child.physicalTables)].some(({ columns }) =>
    columns.some((column) => column.isPartitionKey && sets(foreignKey, column)),
  );
}

/** `isSetSafe`: what `detach` sets besides the reference is sure to be accepted. */
export function roleAmong(foreignKey: ForeignKey, all: readonly ForeignKey[], isSetSafe: boolean): ForeignKeyRole {
  if (foreignKey.role !== "clear") return foreignKey.role;
  const isGiven = ({ name }: Column): boolean => !!foreignKey.set?.some(({ column }) => column.name === name);
  const couldObject = (table: Table): boolean =>
    table.columns.some((column) => column.isConstrained && sets(foreignKey, column) && !isGiven(column)) ||
    table.triggers.some((trigger) => trigger.onUpdate) ||
    table.rules.some((rule) => rule.event === "UPDATE");
  // Rows are detached ahead of the DELETE, which a trigger may then skip.
  const setsNull =
    foreignKey.action === "detach"
      ? !foreignKey.placeholder && !foreignKey.parent.physicalTables.some(canKeepRows)
      : foreignKey.action === "SET NULL";
  const isPlain =
    setsNull &&
    isSetSafe &&
    !movesRows(foreignKey) &&
    ![...withPartitionedParents(foreignKey.child.physicalTables)].some(couldObject) &&
    !all.some((other) => cuts(foreignKey, other) || changesTargetOf(foreignKey, other));
  return isPlain ? "clear" : "rewrite";
}

export function canBlock(foreignKey: ForeignKey): boolean {
  return foreignKey.role === "protect" || foreignKey.role === "rewrite";
}
