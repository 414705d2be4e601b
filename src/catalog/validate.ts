import type { Connection } from "../db/connection.ts";
import { messageAboutInput, sqlState } from "../db/errors.ts";
import { condition, raw, type Sql, sql } from "../db/sql.ts";
import { usageError } from "../errors.ts";
import { from, parentsOfRow } from "./expressions.ts";
import type { Graph } from "./graph.ts";
import { readingOf } from "./reads.ts";
import { overlaps } from "./tables.ts";
import type { ForeignKey, Source, Table } from "./types.ts";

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

/** Refuses a condition that reads a table which may lose rows before a row of `source` has its turn. */
async function requireReadInTime(
  tx: Connection,
  graph: Graph,
  { source, where }: { source: Source; where: string },
  isHarmed: (table: Table) => boolean,
  complain: (problem: string) => string,
): Promise<void> {
  const reading = await readingOf(tx, graph, source, where);
  const isAbove = (table: Table): boolean =>
    source.physicalTables.some((physical) => graph.below(table).doomed.has(physical));
  const early = reading.tables.find((table) => graph.doomed.has(table) && !isAbove(table) && isHarmed(table));
  if (early)
    throw usageError(
      "invalid_config",
      complain(`${reading.describe(early)}, whose rows may be gone when it is checked`),
    );
}

/** A link's rows are picked when their turn comes. Only the rows above them are sure to be there still. */
export async function validateLinkOrder(tx: Connection, graph: Graph, link: ForeignKey): Promise<void> {
  const { child: source, parent, where, label } = link;
  if (where === undefined) return;
  const isBeside = (table: Table): boolean => !parent.physicalTables.includes(table);
  const complain = (problem: string): string => `links: the where of ${label} ${problem}. Link to that table instead.`;
  await requireReadInTime(tx, graph, { source, where }, isBeside, complain);
}

/** A held row is checked before any row below it goes, so its condition may read its own children too. */
export async function validateHoldOrder(tx: Connection, graph: Graph, source: Source, where: string): Promise<void> {
  if (!source.physicalTables.some((physical) => graph.doomed.has(physical))) return;
  const hasOtherWayIn = (table: Table): boolean =>
    graph.foreignKeysFrom(table).some(({ role, parent }) => role === "cascade" && !overlaps(parent, source));
  const complain = (problem: string): string =>
    `protect: the where of ${source.table.label} ${problem}. List that table's reference in protect instead.`;
  await requireReadInTime(tx, graph, { source, where }, hasOtherWayIn, complain);
}
