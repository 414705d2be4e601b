import { bare, columnNames, from, matches } from "../catalog/expressions.ts";
import type { ForeignKey } from "../catalog/types.ts";
import { exactValue } from "../db/exact-text.ts";
import { condition, raw, type Sql, sql } from "../db/sql.ts";

// A `detach` whose `set` changes the reference hands each row to a successor. Over a link, nothing checks that it exists.

/** For the RETURNING list of the key's UPDATE: the row's successor as one text, or NULL if it has none. */
export function successorOf(foreignKey: ForeignKey): Sql {
  const columns = foreignKey.pairs.map(({ child }) => child);
  const key = raw(`ARRAY[${columns.map((column) => `${exactValue(column)}::text`).join(", ")}]::text`);
  return sql`CASE WHEN num_nulls(${columnNames(columns)}) = 0 AND ${condition(foreignKey.where)} THEN ${key} END`;
}

/** Finds a row if one of these successors does not exist, and locks the others against a DELETE. */
export function missingSuccessors(foreignKey: ForeignKey, successors: readonly (string | null | undefined)[]): Sql {
  const keys = [...new Set(successors)].filter((key) => typeof key === "string");
  const match = matches(foreignKey, {
    child: ({ type }, i) => raw(`(pgdrain_key::text[])[${i + 1}]::${type}`),
    parent: bare,
  });
  return sql`
    SELECT FROM unnest(${keys}::text[]) pgdrain_key
    WHERE NOT EXISTS (SELECT FROM ${from(foreignKey.parent)} WHERE ${match} FOR KEY SHARE) LIMIT 1`;
}

export function noSuccessor({ label, parent }: ForeignKey): string {
  return `set hands rows of ${label} to a row of ${parent.table.label} that does not exist, or goes too`;
}
