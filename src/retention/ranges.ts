import type { Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { raw, sql } from "../db/sql.ts";
import type { Expiry } from "./policy.ts";
import type { Phase, RangeTask } from "./types.ts";
import { orderedAccess } from "./windows.ts";

const MOST_RANGES = 16;

/** Splits the rows before the cutoff into ranges of about equal size, by the planner's histogram. Reads no row. */
export async function planRanges(tx: Connection, expiry: Expiry, cutoff: string, phase: Phase): Promise<RangeTask[]> {
  const tasks: RangeTask[] = [];
  const { physicalTables } = expiry.source;
  for (const physical of physicalTables) {
    const bounds = (await orderedAccess(tx, expiry, physical)) ? await histogram(tx, expiry, physical, cutoff) : [];
    const stride = Math.ceil((bounds.length + 1) / Math.ceil(MOST_RANGES / physicalTables.length));
    const cuts = bounds.filter((_, i) => (i + 1) % stride === 0);
    tasks.push(...[undefined, ...cuts].map((after, i) => ({ phase, leafOid: physical.oid, after, upTo: cuts[i] })));
  }
  return tasks;
}

async function histogram(tx: Connection, { time }: Expiry, physical: Table, cutoff: string): Promise<string[]> {
  const column = raw(time.column.sqlName);
  const bounds = await tx.rows(sql`
    SELECT to_json(${column}) #>> '{}' FROM (
      SELECT DISTINCT unnest(histogram_bounds::text::${raw(time.column.type)}[]) AS ${column}
      FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
      JOIN pg_stats ON schemaname = nspname AND tablename = relname AND attname = ${time.column.name} AND NOT inherited
      WHERE c.oid = ${physical.oid}) bounds
    WHERE ${time.isBefore(cutoff)} ORDER BY bounds.${column}`);
  return bounds.flat();
}
