import type { Connection } from "../db/connection.ts";
import { messageAboutInput, sqlState } from "../db/errors.ts";
import { condition, raw, type Sql, sql } from "../db/sql.ts";
import { usageError } from "../errors.ts";
import { from, parentsOfRow } from "./expressions.ts";
import type { ForeignKey, Source } from "./types.ts";

/** Has the server parse `query`, which reads no row. A missing grant passes: the preflight names it, with its cure. */
export async function parse(tx: Connection, query: Sql, complain: (cause: string) => string): Promise<void> {
  const result = await tx.rehearse(() => tx.rows(query));
  if (result instanceof Error && sqlState(result) !== "42501")
    throw usageError("invalid_config", complain(messageAboutInput(result)));
}

export async function validateWhere(
  tx: Connection,
  source: Source,
  where: string | undefined,
  setting: string,
): Promise<void> {
  if (where === undefined) return;
  const complain = (cause: string): string =>
    `${setting}: ${cause}. Write one SQL condition, in which the table is called ${source.table.alias}.`;
  // Text that parses both bare and in parentheses cannot break out of them, as `a) OR (b` would.
  for (const form of [condition(where), raw(`${where}\n`)]) {
    await parse(tx, sql`SELECT FROM ${from(source)} WHERE ${form} LIMIT 0`, complain);
  }
}

export async function validateLink(tx: Connection, foreignKey: ForeignKey, setting: string): Promise<void> {
  const query = sql`SELECT FROM ${from(foreignKey.child)} WHERE EXISTS (SELECT ${parentsOfRow(foreignKey)}) LIMIT 0`;
  await parse(tx, query, (cause) => `${setting}: ${cause}. Link ${foreignKey.label} to a column of the same type.`);
  await validateWhere(tx, foreignKey.child, foreignKey.where, `${setting}: the where of ${foreignKey.label}`);
}
