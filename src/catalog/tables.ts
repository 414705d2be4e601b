import type { Column, Source, Table, Trigger } from "./types.ts";

/** It stands in for the key of a table that has none. */
export const CTID: Column = {
  name: "ctid",
  sqlName: "ctid",
  type: "tid",
  typeCategory: "U",
  notNull: true,
  collation: null,
  isConstrained: false,
  isPartitionKey: false,
  generatedAs: null,
};

/** The table and all its partitions and heirs, outer ones first. */
export function descendants(table: Table): Table[] {
  return [table, ...table.heirs.flatMap(descendants)];
}

/** The table as a plain statement names it: with its partitions and the tables that inherit from it. */
export function wholeTable(table: Table): Source {
  return {
    table,
    only: false,
    physicalTables: [...new Set(descendants(table))].filter(({ kind }) => kind !== "partitioned"),
  };
}

/** The table as a foreign key sees it: partitions belong to it, tables that inherit from it do not. */
export function ownRows(table: Table): Source {
  return table.kind === "partitioned" ? wholeTable(table) : { table, only: true, physicalTables: [table] };
}

/** The partitioned table at the top, or else the table itself. */
export function topOf(table: Table): Table {
  return table.partitionOf.at(-1) ?? table;
}

export function withPartitionedParents(physicalTables: Iterable<Table>): Set<Table> {
  return new Set([...physicalTables].flatMap((physical) => [...physical.partitionOf, physical]));
}

export function overlaps(one: Source, other: Source): boolean {
  if (one.table === other.table) return true;
  if (one.table.heirs.length + other.table.heirs.length === 0) return false;
  return !new Set(one.physicalTables).isDisjointFrom(new Set(other.physicalTables));
}

export function findColumn(table: Table, name: string): Column | undefined {
  return table.columns.find((column) => column.name === name);
}

export function deleteTriggers(tables: Iterable<Table>): Trigger[] {
  return [...tables].flatMap(({ triggers }) => triggers.filter(({ onDelete }) => onDelete));
}

/** Whether a DELETE of rows in this table fires a trigger, there or on a partitioned table above it. */
export function hasDeleteTriggers(physical: Table): boolean {
  return deleteTriggers([physical, ...physical.partitionOf]).length > 0;
}

/** Whether a trigger can skip a row's DELETE without an error. A cascade then spares all that lies below that row. */
export function canKeepRows(physical: Table): boolean {
  return physical.triggers.some(({ onDelete, perRow, isBefore }) => onDelete && perRow && isBefore);
}

export function isText({ typeCategory }: Pick<Column, "typeCategory">): boolean {
  return typeCategory === "S";
}
