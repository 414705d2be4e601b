import { findColumn } from "./tables.ts";
import type { Column, Index, Key, Table } from "./types.ts";

/** A partial index serves only where its predicate follows from any comparison with these columns. */
function coversEveryValue(index: Index, columns: readonly Column[]): boolean {
  const terms = index.predicate?.split(" AND ").map((term) => term.replace(/^\(+|\)+$/g, "")) ?? [];
  return terms.every((term) => columns.some(({ sqlName }) => term === `${sqlName} IS NOT NULL`));
}

export function isIndexed(key: Key, leaf: Table): boolean {
  const columns = key.pairs.map((pair) => pair.child);
  const isKeyColumn = (name: string | null | undefined): boolean => columns.some((column) => column.name === name);
  // A polymorphic index leads with the type column, which the link's `where` fixes.
  const isFixed = (name: string | null): boolean => name !== null && !isKeyColumn(name) && !!key.where?.includes(name);
  return leaf.indexes.some(
    (index) => coversEveryValue(index, columns) && isKeyColumn(index.columns.find((name) => !isFixed(name))),
  );
}

/** The columns of each unique index that holds for every row; the primary key comes first. */
export function uniqueKeys(table: Table): Column[][] {
  return table.indexes
    .filter((index) => index.isUnique && index.predicate === null && !index.columns.includes(null))
    .map((index) =>
      index.columns.map((name, i) => ({
        ...(findColumn(table, name as string) as Column),
        equality: index.equalities[i],
      })),
    );
}

export function createIndexStatement(leaf: Table, columns: readonly Column[]): string {
  return `CREATE INDEX CONCURRENTLY ON ${leaf.sqlName} (${columns.map(({ sqlName }) => sqlName).join(", ")});`;
}
