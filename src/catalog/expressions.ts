import { condition, join, raw, type Sql, sql } from "../db/sql.ts";
import type { Column, ColumnPair, Key, Source, Table } from "./types.ts";

/** A FROM item, under the name by which a `where` refers to the row. */
export function from(source: Source): Sql {
  return raw(`${source.only ? "ONLY " : ""}${source.table.sqlName} AS ${source.table.alias}`);
}

/** One leaf of `source`, under the source's name. */
export function fromLeaf(leaf: Table, source: Source = { table: leaf, only: true, leaves: [leaf] }): Sql {
  return raw(`ONLY ${leaf.sqlName} AS ${source.table.alias}`);
}

export function columnNames(columns: readonly Column[]): Sql {
  return raw(columns.map((column) => column.sqlName).join(", "));
}

/** The column has the value that `text` spells. A key's column is compared as its index does, so that one row matches. */
export function equalsText({ sqlName, type, equality }: Column, text: Sql): Sql {
  const collation = equality?.collation ? ` COLLATE ${equality.collation}` : "";
  return sql`${raw(`${sqlName}::${type} ${equality?.operator ?? "="}`)} ${text}::${raw(type + collation)}`;
}

type Operand = (column: Column, position: number) => Sql;

export const bare: Operand = (column) => raw(column.sqlName);

/** The key's own comparison, with the operator, casts and collation that the server's cascade uses. */
export function matches(key: Key, operands: { child: Operand; parent: Operand }): Sql {
  const compare = (pair: ColumnPair, i: number): Sql => {
    const parent = sql`${operands.parent(pair.parent, i)}::${raw(pair.parentType)}`;
    const child = sql`${operands.child(pair.child, i)}::${raw(pair.childType)}`;
    return sql`${parent} ${raw(pair.operator)} ${child}${collate(pair)}`;
  };
  return join(key.pairs.map(compare), " AND ");
}

/** Deterministic collations agree on equality, so the child's serves and its index stays usable. */
function collate({ child, parent }: ColumnPair): Sql {
  if (!child.collation || !parent.collation || child.collation.sqlName === parent.collation.sqlName) return raw("");
  return raw(` COLLATE ${(parent.collation.isDeterministic ? child : parent).collation?.sqlName}`);
}

/** For a statement on the key's child: the row points at a parent with these values. */
export function pointsAt(key: Key, parent: Operand): Sql {
  const match = matches(key, { child: bare, parent });
  return key.where === undefined ? match : sql`${match} AND ${condition(key.where)}`;
}

/** For a statement on the key's child: the FROM and WHERE of a query for the row's parents that meet `filter`. */
export function parentsOfRow(key: Key, filter: Sql = raw("true")): Sql {
  const columns = join(
    key.pairs.map(({ parent }, i) => raw(`${parent.sqlName} AS pgdrain_${i}`)),
    ", ",
  );
  const match = matches(key, { child: bare, parent: (_, i) => raw(`pgdrain_${i}`) });
  return sql`FROM (SELECT ${columns} FROM ${from(key.parent)} WHERE ${filter}) pgdrain_parent WHERE ${match}`;
}

/** The SET list of a SET NULL or SET DEFAULT. */
export function assignments(keys: readonly Key[]): Sql {
  const values = new Map(keys.flatMap((key) => key.setColumns.map((column) => [column.sqlName, key.action.slice(4)])));
  return raw([...values].map(([column, value]) => `${column} = ${value}`).join(", "));
}
