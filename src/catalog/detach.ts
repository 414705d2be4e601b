import pg from "pg";
import type { Connection } from "../db/connection.ts";
import { raw, type Sql, sql } from "../db/sql.ts";
import { usageError } from "../errors.ts";
import { from, matches } from "./expressions.ts";
import type { ColumnList } from "./foreign-keys.ts";
import { ownRows } from "./tables.ts";
import type { Assignment, Column, ForeignKey, Source } from "./types.ts";
import { parse } from "./validate.ts";

/** The foreign key or link as `detach` makes it. `values` name a placeholder, in the order of `list`. */
export function detached(
  foreignKey: ForeignKey,
  list: ColumnList,
  values: readonly string[] | undefined,
  set?: readonly Assignment[],
): ForeignKey {
  const { label, origin, parent, pairs } = foreignKey;
  const wrong = (problem: string): Error => usageError("invalid_config", `detach: ${label} ${problem}`);
  if (values && values.length !== pairs.length) throw wrong("needs one value for each of its columns.");
  const others = set?.map(({ column }) => column) ?? [];
  const isHandedOver = pairs.some(({ child }) => others.includes(child));
  if (values && isHandedOver) throw wrong("has both a value and its own column in set. Keep one of them.");

  // One NULL is enough to free a row from a composite key, so a NOT NULL tenant column can keep its value.
  const own = isHandedOver ? [] : pairs.map(({ child }) => child).filter(({ notNull }) => values || !notNull);
  if (own.length === 0 && !isHandedOver)
    throw wrong(`is NOT NULL. Hand its rows to another row of ${parent.table.label} with { "from": …, "value": … }.`);
  if (own.some(({ generatedAs }) => generatedAs !== null)) throw wrong("is generated, and cannot be set.");

  const valueFor = ({ name }: Column): string => values?.[list.columns.findIndex((each) => each.name === name)] ?? "";
  return {
    ...foreignKey,
    ...(origin === "server" && { origin: "detach", parent: ownRows(parent.table) }),
    action: "detach",
    role: "clear",
    setColumns: [...own, ...others],
    set,
    placeholder: values && own.map((column) => pg.escapeLiteral(valueFor(column)).trim()),
  };
}

/** Whether `set` changes the reference itself. */
export function handsOver({ set = [], pairs }: ForeignKey): boolean {
  return set.some(({ column }) => pairs.some(({ child }) => child === column));
}

/** For errors. */
export function setSetting({ label }: Pick<ForeignKey, "label">): string {
  return `detach: ${label}: set`;
}

/** Selects the row that a key's rows are handed to. */
export function placeholderRow(foreignKey: ForeignKey): { source: Source; where: Sql } {
  const where = matches(foreignKey, {
    child: ({ type }, i) => raw(`${foreignKey.placeholder?.[i]}::${type}`),
    parent: ({ sqlName }) => raw(sqlName),
  });
  return { source: foreignKey.parent, where };
}

export function describePlaceholder({ label, parent, placeholder }: ForeignKey): string {
  return `${parent.table.label} ${placeholder?.join(", ")}, the placeholder for ${label},`;
}

export async function validatePlaceholder(tx: Connection, foreignKey: ForeignKey): Promise<void> {
  const { source, where } = placeholderRow(foreignKey);
  const remedy = `Give ${foreignKey.label} the key of a row of ${source.table.label} as its value.`;
  await parse(tx, sql`SELECT FROM ${from(source)} WHERE ${where} LIMIT 0`, (cause) => `detach: ${cause}. ${remedy}`);
}
