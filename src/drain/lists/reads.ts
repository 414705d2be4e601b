import { from } from "../../catalog/expressions.ts";
import type { Graph } from "../../catalog/graph.ts";
import { overlaps } from "../../catalog/tables.ts";
import type { Source } from "../../catalog/types.ts";
import { tablesRead } from "../../catalog/validate.ts";
import type { Connection } from "../../db/connection.ts";
import { sqlState } from "../../db/errors.ts";
import { condition, raw, type Sql, sql } from "../../db/sql.ts";

/** The tables, as SQL, whose other rows decide whether a row meets a condition. Fails if the role may not read one. */
export async function otherRowsRead(tx: Connection, source: Source, where: Sql): Promise<Set<string>> {
  const read = await tablesRead(tx, sql`SELECT FROM ${from(source)} WHERE ${where}`);
  // One scan of each physical table is for the row itself.
  const own = new Set(source.physicalTables.map(({ sqlName }) => sqlName));
  return new Set(read.filter((table) => !own.delete(table)));
}

/** Whether SQL on a row names this column of it, or one generated from it. Then it does not parse without them. */
export async function readsColumn(tx: Connection, source: Source, text: string, sqlName: string): Promise<boolean> {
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
