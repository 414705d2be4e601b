import { from } from "../catalog/expressions.ts";
import type { Database } from "../db/database.ts";
import { type Sql, sql } from "../db/sql.ts";
import type { Counts } from "../drain/types.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import { type Expiries, type Expiry, isCandidate, isExpired, type Resolved } from "./policy.ts";
import { hasNoParent } from "./reference.ts";
import { takenBy } from "./tally.ts";
import type { Phase, Run } from "./types.ts";

export type PhaseCounts = Counts & { readonly phase: Pick<Phase, "orphan"> };

export function limitOf(rows: number | undefined, all: Expiries): Run["limit"] {
  const [table, ...sweeps] = all.map(({ expiry }) => expiry.source.table.label);
  return rows === undefined ? undefined : { table: table as string, rows, sweeps };
}

/** For `maxRows`: whether a run would pass its limit with these counts. Each batch asks before it commits. */
export function limitFindings(run: Run, counts: readonly PhaseCounts[]): Finding[] {
  const { limit } = run;
  if (!limit) return [];
  const inSweeps = counts.filter(({ phase }) => phase.orphan !== undefined);
  const taken = (table: string): number =>
    (table === limit.table ? counts : inSweeps).reduce((sum, each) => sum + (takenBy(run, each)[table] ?? 0), 0);
  const table = [limit.table, ...(limit.sweeps ?? [])].find((each) => taken(each) > limit.rows);
  return table ? [finding("too_many_rows", { table, maxRows: limit.rows })] : [];
}

/** The same for the rows that have expired, so that most phases that are too large end before their first row. */
export function sizeFindings(db: Database, run: Run, expiry: Expiry): Promise<Finding[]> {
  return excess(db, run, expiry, isExpired(expiry, run.cutoff));
}

/** The same for a sweep before the run has begun: it takes today's orphans, and those that the policy is about to make. */
export function foreseenSizeFindings(db: Database, run: Run, sweep: Expiry, own: Resolved): Promise<Finding[]> {
  const { link, source } = sweep;
  const goesByCascade = [...own.schema.graph.doomed].some(({ oid }) =>
    source.physicalTables.some((physical) => physical.oid === oid),
  );
  if (!link || link.parent.table.oid !== own.expiry.source.table.oid || goesByCascade || own.expiry.newest)
    return sizeFindings(db, run, sweep);
  const stays = sql`(${isExpired(own.expiry, run.cutoff)}) IS NOT TRUE`;
  return excess(db, run, sweep, sql`${isCandidate(sweep, run.cutoff)} AND ${hasNoParent(link, stays)}`);
}

async function excess(db: Database, { limit }: Run, { source }: Expiry, where: Sql): Promise<Finding[]> {
  if (!limit) return [];
  const query = sql`SELECT 1 FROM ${from(source)} WHERE ${where} OFFSET ${limit.rows} LIMIT 1`;
  if (!(await db.valueAtLength(query))) return [];
  return [finding("too_many_rows", { table: source.table.label, maxRows: limit.rows })];
}
