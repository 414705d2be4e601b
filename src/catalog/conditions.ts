import type { Connection } from "../db/connection.ts";
import { sqlState } from "../db/errors.ts";
import { catalog, condition, raw, type Sql, sql } from "../db/sql.ts";
import { from } from "./expressions.ts";
import type { Graph } from "./graph.ts";
import { overlaps } from "./tables.ts";
import type { Source, Table } from "./types.ts";
import { tablesRead } from "./validate.ts";

/** The tables, as SQL, whose other rows decide whether a row meets a condition. Fails if the role may not read one. */
export async function otherRowsRead(tx: Connection, source: Source, where: Sql): Promise<Set<string>> {
  const read = await tablesRead(tx, sql`SELECT FROM ${from(source)} WHERE ${where}`);
  // One scan of each physical table is for the row itself.
  const own = new Set(source.physicalTables.map(({ sqlName }) => sqlName));
  return new Set(read.filter((table) => !own.delete(table)));
}

/** Whether SQL names a function that was written in the database. No plan shows what such a function reads. */
export async function callsUserFunction(tx: Connection, text: string): Promise<boolean> {
  const called = [...text.matchAll(/([\p{L}\p{N}_$]+)"?\s*\(/gu)].flatMap(([, name = ""]) => [
    name,
    name.toLowerCase(),
  ]);
  if (called.length === 0) return false;
  return !!(await tx.value(catalog`
    SELECT 1 FROM pg_proc JOIN pg_language l ON l.oid = prolang
    WHERE proname = ANY (${called}::name[]) AND pronamespace <> 'pg_catalog'::regnamespace AND lanname NOT IN ('c', 'internal')`));
}

/** Whether SQL on a row names this column of it, or one generated from it. Then it does not parse without them. */
async function readsColumn(tx: Connection, source: Source, text: string, sqlName: string): Promise<boolean> {
  const aliases = source.table.columns.map((column, i) =>
    column.sqlName === sqlName || column.generatedAs?.includes(sqlName) ? `pgdrain_${i}` : column.sqlName,
  );
  const query = sql`SELECT ${condition(text)} FROM ${from(source)} (${raw(aliases.join(", "))}) LIMIT 0`;
  return sqlState(await tx.rehearse(() => tx.rows(query))) === "42703";
}

/**
 * A table or column that a condition reads, and that deleting the rows which meet it is sure to change. What a trigger,
 * a hook or a function does cannot be seen, and does not count.
 */
export async function ownChangeRead(tx: Connection, graph: Graph, where: string): Promise<string | undefined> {
  // The cast keeps the planner from leaving out the row's own partitions.
  const read = await otherRowsRead(tx, graph.root, sql`${condition(where)}::int = 1`);
  const losing = [...graph.doomed].find(({ sqlName }) => read.has(sqlName));
  if (losing) return losing.label;
  for (const { child, setColumns } of graph.foreignKeys) {
    const isTableRead = child.physicalTables.some(({ sqlName }) => read.has(sqlName));
    for (const { name, sqlName } of setColumns) {
      const isRead =
        (isTableRead && where.toLowerCase().includes(name.toLowerCase())) ||
        (overlaps(child, graph.root) && (await readsColumn(tx, graph.root, where, sqlName)));
      if (isRead) return `${child.table.label}.${name}`;
    }
  }
  return undefined;
}

/**
 * The condition in the form that costs least for a batch's rows. Tested row by row, `id IN (SELECT …)` reads its whole
 * subquery, in each statement or even for each row. As a query on that one row, it can use an index.
 */
export async function cheapestForm(tx: Connection, source: Source, where: string): Promise<string> {
  const { alias } = source.table;
  const onOneRow = `EXISTS (SELECT FROM (SELECT ${alias}.*) ${alias} WHERE (${where}\n))`;
  const costOf = async (form: string): Promise<number> => {
    const query = sql`EXPLAIN (FORMAT JSON) SELECT ${condition(form)} FROM ${from(source)} LIMIT 1000`;
    const plan = await tx.rehearse(() => tx.value(query));
    return typeof plan === "string" ? JSON.parse(plan)[0].Plan["Total Cost"] : Number.POSITIVE_INFINITY;
  };
  tx.set("enable_seqscan", "on");
  return (await costOf(onOneRow)) < (await costOf(where)) ? onOneRow : where;
}

/** Whether a condition may read other rows of this table than the one that it is about. */
export type Reads = (physical: Table) => boolean;

const withoutOurs = (text: string): string => text.replace(/\bpgdrain\.\w+/g, "");

/** False only for SQL with no subquery, and no call but of our own functions. */
export function mayReadOtherRows(text: string): boolean {
  return /\b(select|table)\b|[\p{L}\p{N}_$"](?<!\b(and|or|not|in|any))\s*\(/iu.test(withoutOurs(text));
}

/** undefined for a condition that depends on its row alone. One that cannot be looked into may read anything. */
export async function readsOf(tx: Connection, source: Source, where: Sql): Promise<Reads | undefined> {
  if (await callsUserFunction(tx, withoutOurs(where.toQuery().text))) return () => true;
  const read = await tx.rehearse(() => otherRowsRead(tx, source, sql`(${where})::int = 1`));
  if (read instanceof Error) return () => true;
  return read.size > 0 ? ({ sqlName }) => read.has(sqlName) : undefined;
}
