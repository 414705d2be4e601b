import type { Database } from "../db/database.ts";
import { raw, type Sql, sql } from "../db/sql.ts";
import type { Reach } from "./frontier.ts";
import { type Found, goes, levelQuery, mustList, type Step } from "./level-query.ts";
import { fromSelection, tablesOf } from "./select.ts";

/** How the server is to fetch the rows. */
export interface Scan {
  /** The most rows of each step. */
  readonly limit: number;
  /** Only a few rows are wanted, which an index scan has soonest. Otherwise a bitmap scan fetches neighbouring blocks together. */
  readonly isSample: boolean;
  /** The server may ask for several blocks at a time. */
  readonly prefetches: boolean;
  /** How many processes may share it. No query can split one parent's rows in one table, but a parallel scan does. */
  readonly processes: number;
}

/** The planner gives a parallel scan no credit for its waits, so its rows must look costly. */
const PARALLEL = {
  parallel_setup_cost: 0,
  parallel_tuple_cost: 0,
  cpu_tuple_cost: 10,
  min_parallel_table_scan_size: 32,
};

/** What a read takes when all its blocks are cached, in milliseconds. */
const CACHED_MS = { step: 0.3, row: 0.002 };

export interface Metered {
  readonly found: readonly Found[];
  /** How many blocks of the tables and their indexes were not in the server's cache. */
  readonly blocks: number;
  /** About how long the server waited for them. */
  readonly waitedMs: number;
}

/** In one round trip. */
export async function meteredRead(db: Database, reach: Reach, steps: readonly Step[], scan: Scan): Promise<Metered> {
  const queries = steps.map((step) => queryFor(reach, step, scan.limit));
  const oids = [...new Set(steps.flatMap(({ rows }) => tablesOf(rows).map(({ oid }) => oid)))];
  const meter = sql`
    SELECT sum(pg_catalog.pg_stat_get_xact_blocks_fetched(oid) - pg_catalog.pg_stat_get_xact_blocks_hit(oid)),
           1000 * extract(epoch FROM pg_catalog.clock_timestamp() - CURRENT_TIMESTAMP)
    FROM pg_catalog.unnest(${oids}::oid[] || ARRAY(
      SELECT indexrelid FROM pg_catalog.pg_index WHERE indrelid = ANY (${oids}::oid[]))) oid`;
  const sparesHeap = steps.some((step) => isByIndex(reach, step));
  const settings = Object.entries(settingsFor(scan, sparesHeap)).map((pair) => raw(`SET LOCAL ${pair.join(" = ")}`));
  const statements = queries.map(({ statement }) => statement);
  // A session's first plan for a table loads its catalog entries, which would pass for a wait.
  const setUp = [...settings, ...(scan.isSample ? statements.map((statement) => sql`EXPLAIN ${statement}`) : [])];
  const answers = await db.readAll([...setUp, meter, ...statements, meter]);
  const [before, ...results] = answers.slice(setUp.length);
  const growth = (column: number): number =>
    Number(results.at(-1)?.rows[0]?.[column]) - Number(before?.rows[0]?.[column]);
  const found = queries.map(({ read }, i) => read(results[i]?.rows ?? []));
  const cachedMs = found.reduce((sum, { count }) => sum + CACHED_MS.step + CACHED_MS.row * count, 0);
  return { found, blocks: growth(0), waitedMs: growth(1) - cachedMs };
}

function isByIndex({ graph, onlyCounts }: Reach, step: Step): boolean {
  return !!graph && !!onlyCounts?.(step) && !mustList(graph, step);
}

function settingsFor({ isSample, prefetches, processes }: Scan, sparesHeap: boolean): Record<string, string | number> {
  if (isSample || sparesHeap) return { enable_bitmapscan: "off" };
  return {
    enable_indexscan: "off",
    ...(!prefetches && { effective_io_concurrency: 0 }),
    ...(processes > 1 && { ...PARALLEL, max_parallel_workers_per_gather: processes - 1 }),
  };
}

/** Rows with nothing below them need not come back. No index has their ctids, so counting those fetches their blocks. */
function queryFor(reach: Reach, step: Step, limit: number): { statement: Sql; read(rows: string[][]): Found } {
  const { graph } = reach;
  if (graph && goes(step) && tablesOf(step.rows).some((table) => graph.foreignKeysTo(table).length > 0))
    return levelQuery(graph, step, { limit, lists: true, omitsKeys: true });
  const value = raw(isByIndex(reach, step) ? "1" : "ctid");
  const rows = sql`SELECT ${value} FROM ${fromSelection(step.rows)} WHERE ${step.rows.where} LIMIT ${limit}`;
  return {
    statement: sql`SELECT count(pgdrain_value) FROM (${rows}) found (pgdrain_value)`,
    read: ([row]) => ({ ...step, count: Number(row?.[0]), sets: [], hookBytes: 0 }),
  };
}
