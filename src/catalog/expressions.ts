import { exactText, exactValue, hasOneText } from "../db/exact-text.ts";
import { condition, join, raw, type Sql, sql } from "../db/sql.ts";
import type { Assignment, Column, ColumnPair, ForeignKey, Source, Table } from "./types.ts";

/** A FROM item, under the name by which a `where` refers to the row. */
export function from(source: Source): Sql {
  return raw(`${source.only ? "ONLY " : ""}${source.table.sqlName} AS ${source.alias ?? source.table.alias}`);
}

/** One physical table of `source`, under the source's name. */
export function fromPhysical(
  physical: Table,
  source: Source = { table: physical, only: true, physicalTables: [physical] },
): Sql {
  return raw(`ONLY ${physical.sqlName} AS ${source.alias ?? source.table.alias}`);
}

export function columnNames(columns: readonly Column[]): Sql {
  return raw(columns.map((column) => column.sqlName).join(", "));
}

/** A SELECT list for values that leave the statement, such as keys: any session reads their text back exactly. */
export function columnValues(columns: readonly Column[]): Sql {
  return raw(columns.map(exactValue).join(", "));
}

/** The column has the value that `text` spells. A unique key's column is compared as its index does, so that one row matches. */
export function equalsText(column: Column, text: Sql): Sql {
  return sql`${equals(column)} ${text}::${raw(column.type)}`;
}

/** The same for any of several values. */
export function equalsAny(column: Column, texts: readonly (string | null)[] | Sql): Sql {
  const type = raw(`${column.type}[]`);
  return sql`${equals(column)} ANY ((SELECT ${texts}::${type})::${type})`;
}

function equals({ sqlName, type, equality }: Column): Sql {
  const collation = equality?.collation ? ` COLLATE ${equality.collation}` : "";
  return raw(`${sqlName}::${type}${collation} ${equality?.operator ?? "="}`);
}

type Operand = (column: Column, position: number) => Sql;

export const bare: Operand = (column) => raw(column.sqlName);

/** The foreign key's own comparison, with the operator, casts and collation that the server's cascade uses. */
export function matches(foreignKey: ForeignKey, operands: { child: Operand; parent: Operand }): Sql {
  const compare = (pair: ColumnPair, i: number): Sql => {
    const value = operands.parent(pair.parent, i);
    const parent = isSpelledOut(pair)
      ? sql`(SELECT ${raw(exactText("pgdrain_value"))} FROM (SELECT ${value}) own (pgdrain_value))`
      : sql`${value}::${raw(pair.parentType)}`;
    const child = sql`${operands.child(pair.child, i)}::${raw(pair.childType)}`;
    return sql`${parent} ${raw(pair.operator)} ${child}${collate(pair)}`;
  };
  return join(foreignKey.pairs.map(compare), " AND ");
}

/** A link from text to a key, such as a date, whose text a setting could change. */
function isSpelledOut({ parent, parentType }: ColumnPair): boolean {
  return parentType === "text" && !hasOneText(parent);
}

/** Deterministic collations agree on equality, so the child's serves and its index stays usable. */
function collate({ child, parent }: ColumnPair): Sql {
  if (!child.collation || !parent.collation || child.collation.sqlName === parent.collation.sqlName) return raw("");
  return raw(` COLLATE ${(parent.collation.isDeterministic ? child : parent).collation?.sqlName}`);
}

/** For a statement on the foreign key's child: the row points at a parent with these values. */
export function pointsAt(foreignKey: ForeignKey, parent: Operand): Sql {
  const match = matches(foreignKey, { child: bare, parent });
  return foreignKey.where === undefined ? match : sql`${match} AND ${condition(foreignKey.where)}`;
}

/** For a statement on the foreign key's child: the row points at one of some parents. Each array holds one of their columns, as text. */
export function pointsAtAny(foreignKey: ForeignKey, arrays: readonly Sql[], hasIndex: boolean): Sql {
  const typed = foreignKey.pairs.map(
    ({ parent }, i) => sql`${arrays[i]}::${raw(isScalar(parent) ? parent.type : "text")}[]`,
  );
  const [pair] = foreignKey.pairs;
  // ANY is the quickest way through an index, and the slowest without one. The subquery is not estimated value by value.
  if (pair && foreignKey.pairs.length === 1 && hasIndex && isScalar(pair.parent) && !isSpelledOut(pair)) {
    const child = raw(`${pair.child.sqlName}::${pair.childType}`);
    const match = sql`${child}${collate(pair)} ${raw(pair.operator)} ANY ((SELECT ${typed[0]})::${raw(pair.parentType)}[])`;
    return foreignKey.where === undefined ? match : sql`${match} AND ${condition(foreignKey.where)}`;
  }
  const names = foreignKey.pairs.map((_, i) => raw(`pgdrain_${i}`));
  const match = matches(foreignKey, { child: bare, parent: ({ type }, i) => sql`${names[i]}::${raw(type)}` });
  const parents = sql`unnest(${join(typed, ", ")}) pgdrain_parent (${join(names, ", ")})`;
  return sql`EXISTS (SELECT FROM ${parents} WHERE ${match}) AND ${condition(foreignKey.where)}`;
}

/** Values of this column can be the elements of an array. */
export function isScalar({ typeCategory }: Column): boolean {
  return typeCategory !== "A" && typeCategory !== "C";
}

/** For a statement on the foreign key's child: the FROM and WHERE of a query for the row's parents that meet `filter`. */
export function parentsOfRow(foreignKey: ForeignKey, filter: Sql = raw("true")): Sql {
  const columns = join(
    foreignKey.pairs.map(({ parent }, i) => raw(`${parent.sqlName} AS pgdrain_${i}`)),
    ", ",
  );
  const match = matches(foreignKey, { child: bare, parent: (_, i) => raw(`pgdrain_${i}`) });
  return sql`FROM (SELECT ${columns} FROM ${from(foreignKey.parent)} WHERE ${filter}) pgdrain_parent WHERE ${match}`;
}

/** What a SET NULL, SET DEFAULT or `detach` sets. */
export function assignmentsBy({ setColumns, set, placeholder, action }: ForeignKey): Assignment[] {
  const usual = action === "SET DEFAULT" ? "DEFAULT" : "NULL";
  return setColumns.map(
    (column, i) => set?.find((each) => each.column === column) ?? { column, value: placeholder?.[i] ?? usual },
  );
}

/** Of two values for one column, the last counts. */
export function setList(assignments: readonly Assignment[]): Sql {
  const values = new Map(assignments.map(({ column, value }) => [column.sqlName, value]));
  const items = [...values].map(
    ([name, value]) => sql`${raw(name)} = ${/^(default|null|'[^'\\]*')$/i.test(value) ? raw(value) : condition(value)}`,
  );
  return join(items, ", ");
}
