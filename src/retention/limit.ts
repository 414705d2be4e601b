import { from } from "../catalog/expressions.ts";
import type { Database } from "../db/database.ts";
import { sql } from "../db/sql.ts";
import type { Counts } from "../drain/types.ts";
import type { Finding } from "../errors.ts";
import { type Expiry, isExpired } from "./policy.ts";
import type { Run } from "./types.ts";

/** For `maxRows`: whether a run would pass its limit with these counts. Each batch asks before it commits. */
export function limitFindings({ limit }: Run, { deletedByTable }: Counts): Finding[] {
  return limit && (deletedByTable[limit.table] ?? 0) > limit.rows ? [tooManyRows(limit)] : [];
}

/** The same for the rows that have expired, so that most runs that are too large end before their first row. */
export async function sizeFindings(db: Database, { limit, cutoff }: Run, expiry: Expiry): Promise<Finding[]> {
  if (!limit) return [];
  const query = sql`SELECT 1 FROM ${from(expiry.source)} WHERE ${isExpired(expiry, cutoff)} OFFSET ${limit.rows} LIMIT 1`;
  return (await db.readAtLength((tx) => tx.value(query))) ? [tooManyRows(limit)] : [];
}

function tooManyRows({ table, rows }: NonNullable<Run["limit"]>): Finding {
  return {
    code: "too_many_rows",
    severity: "error",
    problem: `The run would take more than maxRows (${rows}) rows from ${table}.`,
    remedy: "Check the policy against its dry run's counts, and raise maxRows if they are right.",
  };
}
