import type { Connection } from "../db/connection.ts";
import { sqlState } from "../db/errors.ts";
import { condition, raw, type Sql, sql } from "../db/sql.ts";
import { from } from "./expressions.ts";
import type { Graph } from "./graph.ts";
import { besidesOwnRow, callsUserFunction, explain, otherRowsRead } from "./reads.ts";
import { overlaps } from "./tables.ts";
import type { Source, Table } from "./types.ts";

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

const BATCH_ROWS = 1_000;
/** In the planner's units, in which one row from an index costs about 8. */
const MOST_LOOKUP_COST = 30;

/**
 * The condition in the form that costs least for a batch's rows. Tested row by row, `id IN (SELECT …)` reads its whole
 * subquery, in each statement or even for each row. As a query on that one row, it can use an index.
 */
export async function cheapestForm(tx: Connection, source: Source, where: string): Promise<string> {
  if (!/\b(select|table)\b/i.test(where)) return where;
  const { alias } = source.table;
  const onOneRow = `EXISTS (SELECT FROM (SELECT ${alias}.*) ${alias} WHERE (${where}\n))`;
  const planOf = async (form: string): Promise<{ cost: number; scans?: boolean }> => {
    const rows = sql`(SELECT * FROM ${from(source)} LIMIT ${raw(String(BATCH_ROWS))}) ${raw(alias)}`;
    const plan = await tx.rehearse(() => tx.value(sql`EXPLAIN (FORMAT JSON) SELECT ${condition(form)} FROM ${rows}`));
    if (typeof plan !== "string") return { cost: Number.POSITIVE_INFINITY };
    return { cost: JSON.parse(plan)[0].Plan["Total Cost"], scans: /"SubPlan".*"Seq Scan"/s.test(plan) };
  };
  tx.set("enable_seqscan", "on");
  const { cost, scans } = await planOf(onOneRow);
  // The planner gives an EXISTS the cost of its lookups even where it hashes the whole subquery, so that costs would tie.
  const isLookup = !scans && cost < BATCH_ROWS * MOST_LOOKUP_COST;
  return isLookup || cost < (await planOf(where)).cost ? onOneRow : where;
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
  const plan = await tx.rehearse(() => explain(tx, sql`SELECT FROM ${from(source)} WHERE (${where})::int = 1`));
  // Only the plan shows a call inside a view.
  if (
    plan instanceof Error ||
    (await callsUserFunction(tx, withoutOurs(`${where.toQuery().text} ${plan.expressions}`)))
  )
    return () => true;
  const read = besidesOwnRow(source, plan.tables);
  return read.size > 0 ? ({ sqlName }) => read.has(sqlName) : undefined;
}
