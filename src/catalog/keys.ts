import type { Constraint } from "./read-keys.ts";
import { findColumn, isText, overlaps, ownRows, wholeTable } from "./tables.ts";
import type { Column, ColumnPair, Key, KeyRole, Table } from "./types.ts";

/** Columns of one table, as a setting names them. */
export interface ColumnList {
  readonly table: Table;
  readonly columns: readonly Column[];
}

function labelOf(table: Table, pairs: readonly ColumnPair[]): string {
  return `${table.label}.${pairs.map((pair) => pair.child.name).join(",")}`;
}

export function foreignKey(constraint: Constraint, child: Table, parent: Table): Key {
  const column = (table: Table, name: string): Column => findColumn(table, name) as Column;
  const pairs = constraint.pairs.map((pair): ColumnPair => {
    const columns = { child: column(child, pair.child), parent: column(parent, pair.parent) };
    const childType = pair.childType ?? columns.child.type;
    return { ...columns, childType, parentType: pair.parentType ?? columns.parent.type, operator: pair.operator };
  });
  const triggerNames = new Map(Object.entries(constraint.triggerNames));
  const referenced = ownRows(parent);
  const { action, isDeferred } = constraint;
  return {
    label: labelOf(child, pairs),
    child: ownRows(child),
    parent: { ...referenced, leaves: referenced.leaves.filter((leaf) => triggerNames.has(leaf.oid)) },
    pairs,
    origin: "server",
    action,
    role: action === "CASCADE" ? "cascade" : action.startsWith("SET") ? "clear" : "protect",
    isDeferred,
    setColumns: constraint.setColumns.map((name) => column(child, name)),
    triggerNames,
  };
}

export function isKeyOn(key: Key, { table, columns }: ColumnList): boolean {
  const hasColumn = ({ child }: ColumnPair): boolean => columns.some(({ name }) => name === child.name);
  return overlaps(key.child, ownRows(table)) && key.pairs.length === columns.length && key.pairs.every(hasColumn);
}

export function followed(key: Key): Key {
  const parent = ownRows(key.parent.table);
  const serverDoesIt = key.action === "CASCADE" && parent.leaves.length === key.parent.leaves.length;
  return serverDoesIt ? key : { ...key, parent, origin: "follow", role: "cascade", setColumns: [] };
}

export function link(from: ColumnList, to: ColumnList, where: string | undefined): Key {
  const pairs = from.columns.map((child, i): ColumnPair => {
    const parent = to.columns[i] as Column;
    // A polymorphic column often holds the text of a number or a uuid.
    const parentType = isText(child) && !isText(parent) ? "text" : parent.type;
    return { child, parent, childType: child.type, parentType, operator: "=" };
  });
  return {
    label: labelOf(from.table, pairs),
    child: wholeTable(from.table),
    parent: wholeTable(to.table),
    pairs,
    origin: "link",
    action: "CASCADE",
    role: "cascade",
    isDeferred: false,
    setColumns: [],
    where,
    triggerNames: new Map(),
  };
}

/** A generated column changes with those that it reads. */
function sets(key: Key, column: Column): boolean {
  return key.setColumns.some(({ name, sqlName }) => name === column.name || column.generatedAs?.includes(sqlName));
}

/** Whether `key`'s SET NULL or SET DEFAULT could change what `other` points at. */
export function cuts(key: Key, other: Key): boolean {
  if (other === key || key.setColumns.length === 0 || !overlaps(key.child, other.child)) return false;
  const isInWhere = key.setColumns.some(({ name }) => other.where?.toLowerCase().includes(name.toLowerCase()));
  return isInWhere || other.pairs.some(({ child }) => sets(key, child));
}

/** Whether `key`'s SET NULL or SET DEFAULT changes a column that `other` points at. */
export function changesTargetOf(key: Key, other: Key): boolean {
  return other.pairs.some(({ parent }) => sets(key, parent)) && overlaps(key.child, other.parent);
}

/** The tables whose constraints and triggers apply when the server updates the key's rows. */
function updatedTables(key: Key): Table[] {
  return key.child.leaves.flatMap((leaf) => [leaf, ...leaf.partitionOf]);
}

/** Whether SET NULL or SET DEFAULT can send a row to another partition. */
export function movesRows(key: Key): boolean {
  return updatedTables(key).some(({ columns }) => columns.some((column) => column.isPartitionKey && sets(key, column)));
}

export function roleAmong(key: Key, all: readonly Key[]): KeyRole {
  if (key.role !== "clear") return key.role;
  const couldObject = (table: Table): boolean =>
    table.columns.some((column) => column.isConstrained && sets(key, column)) ||
    table.triggers.some((trigger) => trigger.onUpdate) ||
    table.rules.some((rule) => rule.event === "UPDATE");
  const isPlain =
    key.action === "SET NULL" &&
    !movesRows(key) &&
    !updatedTables(key).some(couldObject) &&
    !all.some((other) => cuts(key, other) || changesTargetOf(key, other));
  return isPlain ? "clear" : "rewrite";
}

export function canBlock(key: Key): boolean {
  return key.role === "protect" || key.role === "rewrite";
}
