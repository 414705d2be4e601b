import { from } from "../catalog/expressions.ts";
import { tablesRead } from "../catalog/reads.ts";
import type { Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { catalog, raw, sql } from "../db/sql.ts";
import { savedTable } from "../drain/lists/key-list.ts";
import { type Access, accessByTime } from "./access.ts";
import type { Expiry } from "./policy.ts";
import type { TimeColumn } from "./time-column.ts";
import type { Phase, RangeTask } from "./types.ts";

/** A range is a job, and a policy with a pattern can have thousands of small tables. */
const LEAST_ROWS_A_RANGE = 1_000;

/** Splits the rows before the cutoff into about `ranges` of equal size, by the planner's histogram. Reads no row. */
export async function planRanges(
  tx: Connection,
  expiry: Expiry,
  cutoff: string,
  phase: Phase,
  ranges: number,
): Promise<RangeTask[]> {
  const tasks: RangeTask[] = [];
  const { time } = expiry;
  const tables = await unpruned(tx, expiry, cutoff);
  const share = Math.ceil(ranges / tables.length);
  for (const physical of tables) {
    const size = catalog`SELECT reltuples FROM pg_class WHERE oid = ${physical.oid}`;
    const isTenant = share > 1 && phase.schema !== undefined;
    const worthwhile = isTenant ? Math.floor(Number(await tx.value(size)) / LEAST_ROWS_A_RANGE) : share;
    const rangesEach = Math.max(1, Math.min(share, worthwhile));
    const access = time && rangesEach > 1 && (await accessByTime(tx, expiry, time, physical));
    const bounds = access ? await histogram(tx, time, physical, access, cutoff) : [];
    const stride = Math.ceil((bounds.length + 1) / rangesEach);
    const cuts = bounds.filter((_, i) => (i + 1) % stride === 0);
    tasks.push(...[undefined, ...cuts].map((after, i) => ({ phase, ...savedTable(physical), after, upTo: cuts[i] })));
  }
  return tasks;
}

/** Leaves out the partitions whose bounds let no row be old enough. */
async function unpruned(tx: Connection, { source, time }: Expiry, cutoff: string): Promise<readonly Table[]> {
  if (source.table.kind !== "partitioned" || !time) return source.physicalTables;
  const read = new Set(await tablesRead(tx, sql`SELECT FROM ${from(source)} WHERE ${time.isBefore(cutoff)}`));
  return source.physicalTables.filter(({ sqlName }) => read.has(sqlName));
}

/**
 * An expression, or a virtual column, has its statistics under its index. With a BRIN index, ranges of time are ranges
 * of blocks only where the rows lie in order.
 */
async function histogram(
  tx: Connection,
  time: TimeColumn,
  physical: Table,
  { index, isOrdered }: Access,
  cutoff: string,
): Promise<string[]> {
  const bounds = await tx.rows(catalog`
    SELECT bound FROM (
      SELECT DISTINCT unnest(histogram_bounds::text::${raw(time.type)}[]) AS bound
      FROM pg_class own JOIN pg_namespace n ON n.oid = own.relnamespace
      JOIN pg_class c ON c.relnamespace = n.oid AND c.relname IN (own.relname, ${index ?? null})
      JOIN pg_attribute a ON attrelid = c.oid AND CASE c.oid
        WHEN own.oid THEN attname = ${time.column?.name ?? null} ELSE atttypid = ${time.type}::regtype END
      JOIN pg_stats s ON schemaname = nspname AND tablename = c.relname AND s.attname = a.attname AND NOT inherited
      WHERE own.oid = ${physical.oid} AND (${isOrdered} OR abs(correlation) > 0.9)) bounds
    WHERE bound >= ${time.first} AND bound < ${time.valueAt(cutoff)} ORDER BY bound`);
  return bounds.flat();
}
