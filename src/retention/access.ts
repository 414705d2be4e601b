import { fromPhysical } from "../catalog/expressions.ts";
import type { Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { catalog, condition, type Sql, sql } from "../db/sql.ts";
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

/** The locks on their tables last until the rehearsal ends. */
const PLANS_AT_ONCE = 100;

/** The plans that the server would choose with these of its `enable_` settings. */
async function plansOf(tx: Connection, queries: readonly Sql[], enabled: Record<string, boolean>): Promise<PlanNode[]> {
  const plans: PlanNode[] = [];
  while (plans.length < queries.length) {
    const some = queries.slice(plans.length, plans.length + PLANS_AT_ONCE);
    const results = await tx.rehearse(() => {
      for (const [name, isOn] of Object.entries(enabled)) tx.set(`enable_${name}`, String(isOn));
      return tx.all(some.map((query) => sql`EXPLAIN (FORMAT JSON) ${query}`));
    });
    if (results instanceof Error) throw results;
    plans.push(...results.map(({ rows }) => JSON.parse(rows[0]?.[0] as string)[0].Plan));
  }
  return plans;
}

export async function planOf(tx: Connection, query: Sql, enabled: Record<string, boolean>): Promise<PlanNode> {
  return (await plansOf(tx, [query], enabled))[0] as PlanNode;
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

/** Each expiry has table objects of its own, and gets new ones when an index comes or goes. */
const knownAccess = new WeakMap<Table, Access | undefined>();

/** undefined if no index serves. */
export async function accessByTime(
  tx: Connection,
  expiry: Expiry,
  time: TimeColumn,
  physical: Table,
): Promise<Access | undefined> {
  await learnAccess(tx, expiry, time, [physical]);
  return knownAccess.get(physical);
}

/** Asks the server about those of the tables that are new, in as few round trips as one of them takes. */
export async function learnAccess(
  tx: Connection,
  { source, where }: Expiry,
  time: TimeColumn,
  tables: readonly Table[],
): Promise<void> {
  const found = new Map<Table, Access>();
  const open = (): Table[] => tables.filter((physical) => !knownAccess.has(physical) && !found.has(physical));
  const explain = async (some: Table[], rest: Sql, enabled: Record<string, boolean>): Promise<[Table, PlanNode][]> => {
    const queries = some.map((physical) => sql`SELECT ${time.value} FROM ${fromPhysical(physical, source)} ${rest}`);
    return (await plansOf(tx, queries, enabled)).map((plan, i) => [some[i] as Table, plan]);
  };
  const filters = [...new Set([undefined, where])].map(condition);
  for (const filter of filters) {
    const inOrder = sql`WHERE ${time.value} IS NOT NULL AND ${filter} ORDER BY 1 LIMIT 1`;
    for (const [physical, plan] of await explain(open(), inOrder, { sort: false })) {
      const isSorted = plan.Plans?.some((node) => node["Node Type"].endsWith("Sort"));
      if (!isSorted) found.set(physical, { filter, isOrdered: true, index: indexesIn(plan).at(-1) });
    }
  }
  const brins = await brinIndexes(tx, open());
  for (const filter of filters) {
    const some = open().filter(({ oid }) => brins.has(oid));
    const inRange = sql`WHERE ${time.value} < ${time.first} AND ${filter}`;
    for (const [physical, plan] of await explain(some, inRange, BY_BITMAP)) {
      const index = indexesIn(plan).find((name) => brins.get(physical.oid)?.includes(name));
      if (index) found.set(physical, { filter, isOrdered: false, index });
    }
  }
  for (const physical of tables) if (!knownAccess.has(physical)) knownAccess.set(physical, found.get(physical));
}

/** Their names, by the oid of their table. */
async function brinIndexes(tx: Connection, tables: readonly Table[]): Promise<Map<string, string[]>> {
  if (tables.length === 0) return new Map();
  const rows = await tx.rows<[string, string]>(catalog`
    SELECT indrelid, json_agg(relname) FROM pg_index JOIN pg_class c ON c.oid = indexrelid JOIN pg_am m ON m.oid = relam
    WHERE indrelid = ANY (${tables.map(({ oid }) => oid)}::oid[]) AND amname = 'brin' GROUP BY 1`);
  return new Map(rows.map(([oid, names]) => [oid, JSON.parse(names)]));
}
