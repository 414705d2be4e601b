import { fromPhysical } from "../catalog/expressions.ts";
import type { Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { condition, type Sql, sql } from "../db/sql.ts";
import type { Expiry } from "./policy.ts";
import type { TimeColumn } from "./time-column.ts";

/** The parts of a node of EXPLAIN's output that are read here. */
export interface PlanNode {
  readonly "Node Type": string;
  readonly "Index Name"?: string;
  readonly "Sort Key"?: string[];
  readonly Filter?: string;
  readonly Plans?: PlanNode[];
}

/** The plan that the server would choose with these of its `enable_` settings. */
export async function planOf(tx: Connection, query: Sql, enabled: Record<string, boolean>): Promise<PlanNode> {
  const plan = await tx.rehearse(() => {
    for (const [name, isOn] of Object.entries(enabled)) tx.set(`enable_${name}`, String(isOn));
    return tx.value(sql`EXPLAIN (FORMAT JSON) ${query}`);
  });
  if (plan instanceof Error) throw plan;
  return JSON.parse(plan as string)[0].Plan;
}

export const BY_BITMAP = { seqscan: false, indexscan: false, indexonlyscan: false, bitmapscan: true };

function indexesIn(node: PlanNode): string[] {
  return [...(node["Index Name"] ? [node["Index Name"]] : []), ...(node.Plans ?? []).flatMap(indexesIn)];
}

/** How an index finds the rows of a range of time. */
export interface Access {
  /** What a query must say to use it: nothing more, or for a partial or composite index the policy's filter. */
  readonly filter: Sql;
  /** A B-tree gives the rows in order of time. A BRIN index only says which blocks to read. */
  readonly isOrdered: boolean;
  readonly index?: string;
}

/** undefined if no index serves. */
export async function accessByTime(
  tx: Connection,
  { source, where }: Expiry,
  time: TimeColumn,
  physical: Table,
): Promise<Access | undefined> {
  const rows = sql`SELECT ${time.value} FROM ${fromPhysical(physical, source)}`;
  const filters = [...new Set([undefined, where])].map(condition);
  for (const filter of filters) {
    const query = sql`${rows} WHERE ${time.value} IS NOT NULL AND ${filter} ORDER BY 1 LIMIT 1`;
    const plan = await planOf(tx, query, { sort: false });
    const isSorted = plan.Plans?.some((node) => node["Node Type"].endsWith("Sort"));
    if (!isSorted) return { filter, isOrdered: true, index: indexesIn(plan).at(-1) };
  }
  const brins = await tx.rows(sql`
    SELECT relname FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am m ON m.oid = relam
    WHERE indrelid = ${physical.oid} AND amname = 'brin'`);
  for (const filter of brins.length > 0 ? filters : []) {
    const query = sql`${rows} WHERE ${time.value} < ${time.first} AND ${filter}`;
    const index = indexesIn(await planOf(tx, query, BY_BITMAP)).find((name) => brins.flat().includes(name));
    if (index) return { filter, isOrdered: false, index };
  }
  return undefined;
}
