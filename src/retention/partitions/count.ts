import type { Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { isTimeout } from "../../db/errors.ts";
import { catalog, raw, type Sql, sql } from "../../db/sql.ts";
import { isCandidate, type Resolved } from "../policy.ts";
import { type Partition, partitionsToDrop } from "./find.ts";

export interface Count {
  readonly rows: number;
  /** Why they may not go together. */
  readonly objection?: string;
  /** No writer can have changed them since. */
  readonly isExact: boolean;
}

/** A writer waits for one range of blocks at most. */
const BLOCKS_AT_ONCE = 256;
/** So many rows can be counted in some milliseconds. */
const FEW_ROWS = 100_000;

/** A range that has expired can hold rows that never do: a time of 0, or a UUID of another version. */
const NOT_EXPIRED = "it holds rows with no time, or that have not expired";

const SOMEONE_WAITS = catalog`
  SELECT 1 FROM pg_locks WHERE NOT granted AND pg_backend_pid() = ANY (pg_blocking_pids(pid))`;

/** Counts the rows of a table, or of some of its blocks. */
async function countRows(
  tx: Connection,
  { expiry }: Resolved,
  sqlName: string,
  cutoff: string,
  where: Sql = raw("true"),
): Promise<Count> {
  const [[rows, expired] = []] = await tx.rows(sql`
    SELECT count(*), count(*) FILTER (WHERE ${isCandidate(expiry, cutoff)})
    FROM ${raw(sqlName)} AS ${raw(expiry.source.table.alias)} WHERE ${where}`);
  return { rows: Number(rows), objection: rows === expired ? undefined : NOT_EXPIRED, isExact: true };
}

/**
 * Counts before the parent is locked, under a lock that keeps writers out of this partition alone. An INSERT of
 * today's rows does not need that lock. An UPDATE or DELETE that could touch any partition does, and is let through.
 */
export async function countAhead(
  tx: Connection,
  resolved: Resolved,
  { oid, sqlName }: Partition,
  cutoff: string,
  isAborted: () => boolean,
): Promise<Count | undefined> {
  tx.queue(raw("SAVEPOINT pgdrain_count"));
  tx.queue(raw(`LOCK TABLE ${sqlName} IN SHARE MODE`));
  const sizes = await tx.rows<[string, string]>(catalog`
    SELECT oid::regclass, pg_relation_size(oid) / current_setting('block_size')::int FROM pg_class
    WHERE oid = ANY (${oid}::oid || ARRAY(SELECT relid::oid FROM pg_partition_tree(${oid}::oid)))`);
  let rows = 0;
  let isExact = true;
  for (const [physical, blocks] of sizes) {
    for (let block = 0; block < Number(blocks); block += BLOCKS_AT_ONCE) {
      if (isAborted()) return undefined;
      const range = sql`ctid >= ${`(${block},0)`}::tid AND ctid < ${`(${block + BLOCKS_AT_ONCE},0)`}::tid`;
      const count = await countRows(tx, resolved, physical, cutoff, range);
      if (count.objection) return count;
      rows += count.rows;
      if (isExact && (await tx.value(SOMEONE_WAITS))) {
        await tx.rows(raw("ROLLBACK TO pgdrain_count"));
        isExact = false;
      }
    }
  }
  return { rows, isExact };
}

/** With the table locked, after a count that gave way. The bounds or an index can show at once that all rows have expired. */
export async function confirmCount(
  tx: Connection,
  resolved: Resolved,
  { sqlName }: Partition,
  cutoff: string,
  ahead: Count,
): Promise<Count> {
  if (ahead.rows <= FEW_ROWS) return countRows(tx, resolved, sqlName, cutoff);
  const { source, time } = resolved.expiry;
  tx.set("constraint_exclusion", "on");
  const query = sql`
    SELECT 1 FROM ${raw(sqlName)} AS ${raw(source.table.alias)}
    WHERE NOT (${isCandidate(resolved.expiry, cutoff)}) OR ${time?.value} IS NULL LIMIT 1`;
  const objection = await tx.value(query).then(
    (found) => found && NOT_EXPIRED,
    (error) =>
      isTimeout(error) ? "it has writers, and too many rows to check while they wait" : Promise.reject(error),
  );
  return { ...ahead, objection };
}

interface Drops {
  readonly names: string[];
  /** Those that are still attached. */
  readonly tables: Table[];
  rows: number;
  detachedRows: number;
}

/** For a dry run, which counts the rows of an attached partition like any others. A detached one is out of its sight. */
export async function foreseeDrops(tx: Connection, resolved: Resolved, run: { cutoff: string }): Promise<Drops> {
  const drops: Drops = { names: [], tables: [], rows: 0, detachedRows: 0 };
  for (const { sqlName, table } of await partitionsToDrop(tx, resolved, run)) {
    const { rows, objection } = await countRows(tx, resolved, sqlName, run.cutoff);
    if (objection) continue;
    drops.names.push(sqlName);
    drops.rows += rows;
    if (table) drops.tables.push(table);
    else drops.detachedRows += rows;
  }
  return drops;
}
