import { findColumn } from "./tables.ts";
import type { Column, ForeignKey, Index, Table } from "./types.ts";

/** A partial index serves only where its predicate follows from any comparison with these columns. */
function coversEveryValue(index: Index, columns: readonly Column[]): boolean {
  const terms = index.predicate?.split(" AND ").map((term) => term.replace(/^\(+|\)+$/g, "")) ?? [];
  return terms.every((term) => columns.some(({ sqlName }) => term === `${sqlName} IS NOT NULL`));
}

export function isIndexed(key: ForeignKey, physical: Table): boolean {
  if (key.origin === "hold") return true;
  const columns = key.pairs.map((pair) => pair.child);
  // Part of a composite key can match most of the table. A column that both sides call alike is taken for a tenant's.
  const uniqueParts = uniqueKeys(key.parent.table).map((unique) =>
    unique.map(({ name }) => key.pairs.find(({ parent }) => parent.name === name)?.child.name),
  );
  const own = key.pairs.filter(({ child, parent }) => child.name !== parent.name).map(({ child }) => child.name);
  const sufficient = [own.length > 0 ? own : columns.map(({ name }) => name), ...uniqueParts];
  const isKeyColumn = (name: string | null | undefined): boolean => columns.some((column) => column.name === name);
  // A polymorphic index leads with the type column, which the link's `where` fixes.
  const isFixed = (name: string | null): boolean => name !== null && !isKeyColumn(name) && !!key.where?.includes(name);
  const serves = (index: Index): boolean => {
    const end = index.columns.findIndex((name) => !isKeyColumn(name) && !isFixed(name));
    const leading = end < 0 ? index.columns : index.columns.slice(0, end);
    const findsOneRow = end < 0 && index.isUnique;
    return findsOneRow || sufficient.some((names) => names.every((name) => name && leading.includes(name)));
  };
  return physical.indexes.some((index) => coversEveryValue(index, columns) && serves(index));
}

const knownKeys = new WeakMap<Table, Column[][]>();

/** The columns of each unique index that holds for every row; the primary key comes first. */
export function uniqueKeys(table: Table): Column[][] {
  const known = knownKeys.get(table);
  if (known) return known;
  const keys = table.indexes
    .filter((index) => index.isUnique && index.predicate === null && !index.columns.includes(null))
    .map((index) =>
      index.columns.map((name, i) => ({
        ...(findColumn(table, name as string) as Column),
        equality: index.equalities[i],
      })),
    );
  knownKeys.set(table, keys);
  return keys;
}

/** The keys that can name a row: the primary key, or else each unique one, whose order a restore or REINDEX changes. */
export function namingKeys(table: Table): Column[][] {
  const keys = uniqueKeys(table).slice(0, table.indexes[0]?.isPrimary ? 1 : undefined);
  const byColumns = Map.groupBy(keys, (columns) => JSON.stringify(columns.map(({ name }) => name).sort()));
  return [...byColumns.values()].flatMap((same) => same.slice(0, 1));
}

export function createIndexStatement(physical: Table, columns: readonly Column[]): string {
  // The server indexes no virtual column, and hides the cast that gives its expression the column's type.
  const keys = columns.map(({ sqlName, isVirtual, generatedAs, type }) =>
    isVirtual ? `((${generatedAs})::${type})` : sqlName,
  );
  return `CREATE INDEX CONCURRENTLY ON ${physical.sqlName} (${keys.join(", ")});`;
}
