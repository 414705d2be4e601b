import type { Connection } from "../db/connection.ts";
import { messageAboutInput, sqlState } from "../db/errors.ts";
import { catalog, condition, raw, type Sql, sql } from "../db/sql.ts";
import { usageError } from "../errors.ts";
import { from, parentsOfRow } from "./expressions.ts";
import type { Graph } from "./graph.ts";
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

/** The tables, as SQL, that a query's plan reads: each as often as it does. Fails if the role may not read one. */
export async function tablesRead(tx: Connection, query: Sql): Promise<string[]> {
  const plan = await tx.value(sql`EXPLAIN (VERBOSE, FORMAT JSON) ${query}`);
  const tables = await tx.rows(catalog`
    SELECT format('%I.%I', scan ->> 'Schema', scan ->> 'Relation Name')
    FROM jsonb_path_query(${plan}::jsonb, 'strict $.** ? (exists (@."Relation Name"))') scan`);
  return tables.flat();
}

/** The tables whose rows a condition on `source` reads, and that may lose them before a row of `source` has its turn. */
async function readTooLate(tx: Connection, graph: Graph, source: Source, where: string | undefined): Promise<Table[]> {
  const read = await tx.rehearse(() => tablesRead(tx, sql`SELECT FROM ${from(source)} WHERE ${condition(where)}`));
  if (read instanceof Error) return [];
  const isAbove = (table: Table): boolean =>
    source.physicalTables.some((physical) => graph.below(table).doomed.has(physical));
  return [...graph.doomed].filter((table) => read.includes(table.sqlName) && !isAbove(table));
}

/** A link's rows are picked when their turn comes. Only the rows above them are sure to be there still. */
export async function validateLinkOrder(tx: Connection, graph: Graph, foreignKey: ForeignKey): Promise<void> {
  const read = await readTooLate(tx, graph, foreignKey.child, foreignKey.where);
  const beside = read.find((table) => !foreignKey.parent.physicalTables.includes(table));
  if (!beside) return;
  const problem = `the where of ${foreignKey.label} reads ${beside.label}, whose rows may be gone when it is checked`;
  throw usageError("invalid_config", `links: ${problem}. Link to that table instead.`);
}

/** A held row is checked before any row below it goes, so its condition may read its own children too. */
export async function validateHold(tx: Connection, graph: Graph, source: Source, where: string): Promise<void> {
  await validateWhere(tx, source, where, `protect: the where of ${source.table.label}`);
  if (!source.physicalTables.some((physical) => graph.doomed.has(physical))) return;
  const hasOtherWayIn = (table: Table): boolean =>
    graph.foreignKeysFrom(table).some(({ role, parent }) => role === "cascade" && !overlaps(parent, source));
  const beside = (await readTooLate(tx, graph, source, where)).find(hasOtherWayIn);
  if (!beside) return;
  const problem = `the where of ${source.table.label} reads ${beside.label}, whose rows may be gone when it is checked`;
  throw usageError("invalid_config", `protect: ${problem}. List that table's reference in protect instead.`);
}
