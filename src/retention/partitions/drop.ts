import { z } from "zod";
import { areUnchanged, fingerprintQuery } from "../../catalog/fingerprint.ts";
import { descendants } from "../../catalog/tables.ts";
import type { Connection } from "../../db/connection.ts";
import { isConnectionLoss, isLockConflict, isRejection, isTimeout, messageOf } from "../../db/errors.ts";
import { catalog, raw, type Sql } from "../../db/sql.ts";
import { LONG_READ_LIMITS } from "../../db/transaction.ts";
import { NO_COUNTS } from "../../drain/counts.ts";
import type { Stepper } from "../../drain/run-slice.ts";
import type { Slice } from "../../drain/slice.ts";
import { finding } from "../../findings/catalogue.ts";
import { SchemaChanged } from "../../rows/select.ts";
import type { Resolved } from "../policy.ts";
import type { Run } from "../types.ts";
import { type Count, confirmCount, countAhead } from "./count.ts";
import { examine, type Partition, partitionsToDrop } from "./find.ts";

export const dropStateSchema = z.object({
  /** The partitions that this run has given up on. */
  passed: z.array(z.string()),
  waitedMs: z.number(),
});
type DropState = z.infer<typeof dropStateSchema>;

/** Every query on the table queues behind the wait for its lock, and then behind all that is done under it. */
const LIMITS = { ...LONG_READ_LIMITS, lockMs: 100 };
const LOCKED_MS = 750;

const lockParent = ({ parent }: Partition): Sql => raw(`LOCK TABLE ONLY ${parent.sqlName} IN ACCESS EXCLUSIVE MODE`);

/**
 * Each step drops one partition, in one transaction. Nothing is detached first, so a failure leaves it as it was.
 * Moves `state` on in place.
 */
export function dropPartitions(slice: Slice, resolved: Resolved, run: Run, state: DropState): Stepper {
  const { db, config } = slice.engine;
  /** What is left of the last list. To list all the partitions at each step would take the square of their number. */
  let upcoming: Partition[] = [];
  return {
    async step(): Promise<boolean> {
      if (upcoming.length === 0) {
        await slice.requireCurrentSchema();
        const all = await db.read((tx) => partitionsToDrop(tx, resolved, run));
        upcoming = all.filter(({ oid }) => !state.passed.includes(oid));
      }
      const [partition] = upcoming;
      if (!partition) return true;
      slice.activity = `it is dropping ${partition.sqlName}`;
      let objection: string | undefined;
      try {
        // Another count would be wasted while a reader still keeps the table.
        if (state.waitedMs > 0) await db.read((tx) => tx.all([lockParent(partition)], true), "READ COMMITTED", LIMITS);
        objection = await dropAndRecord(slice, resolved, partition, run.cutoff);
      } catch (error) {
        if (isRejection(error)) await slice.requireCurrentSchema();
        else if (!isLockConflict(error) && !isTimeout(error)) throw error;
        else if (state.waitedMs <= config.budget.time) {
          const startedAt = performance.now();
          await slice.waitForLock();
          state.waitedMs += LIMITS.lockMs + performance.now() - startedAt;
          return false;
        }
        objection = messageOf(error);
      }
      upcoming.shift();
      if (objection === undefined) return false;
      state.passed.push(partition.oid);
      const cause = `${partition.sqlName} was not dropped: ${objection}`;
      slice.notice(finding("partition_not_dropped", { setting: resolved.expiry.setting, cause }));
      return false;
    },
  };
}

/** Records the drop as a batch, so that a pause, a cancelled run or `maxRows` stops it. Gives any reason why the partition stays. */
async function dropAndRecord(
  slice: Slice,
  resolved: Resolved,
  partition: Partition,
  cutoff: string,
): Promise<string | undefined> {
  const { source, setting } = resolved.expiry;
  const { label: table } = source.table;
  const startedAt = performance.now();
  const report = { ...NO_COUNTS, table, state: slice.state, isLast: false };
  const batch = { ...report, deliveries: [], skippedByKey: {}, partialRows: [] };
  let count: Count | undefined;
  let sentId: string | undefined;
  const transaction = async (tx: Connection): Promise<void> => {
    tx.begin("READ COMMITTED", LIMITS);
    await slice.backoff.watchForBlocker(tx, slice.engine.db.pool);
    count = await countAhead(tx, resolved, partition, cutoff, () => slice.isAborted);
    if (count && !count.objection) count = await lockAndConfirm(tx, resolved, partition, cutoff, count);
    if (!count || count.objection) return;
    // Never with CASCADE: whatever depends on the table keeps it.
    await tx.rows(raw(`DROP TABLE ${partition.sqlName}`));
    if (count.rows > 0) batch.deletedByTable = { [table]: count.rows };
    const transactionId = await tx.value(raw("SELECT pg_current_xact_id()"));
    await slice.observer.beforeCommit?.(tx.client, batch);
    sentId = transactionId;
    await tx.commit();
  };
  await slice.engine.db.withConnection(transaction).catch(async (error) => {
    if (!sentId || !isConnectionLoss(error) || !(await slice.didCommit(sentId))) throw error;
  });
  if (!count || count.objection) return count?.objection;
  // Rows that are dropped cost the server nothing each, so they count against no budget or rate.
  slice.observer.afterCommit?.(batch, (performance.now() - startedAt) / 1000);
  if (!count.isExact) slice.notice(finding("partition_rows_estimated", { setting, table: partition.sqlName }));
  await slice.backoff.end();
  return undefined;
}

/** Locks the partition and its parent, and checks that it may still go. */
async function lockAndConfirm(
  tx: Connection,
  resolved: Resolved,
  partition: Partition,
  cutoff: string,
  ahead: Count,
): Promise<Count> {
  const { oid, sqlName, parent, table } = partition;
  const [now] = await examine(tx, resolved, [partition]);
  if (!now) throw new SchemaChanged();
  if (now.obstacle) return { ...ahead, objection: now.obstacle };

  tx.limitTime(LOCKED_MS);
  tx.queue(lockParent(partition));
  tx.queue(raw(`LOCK TABLE ${sqlName} IN ACCESS EXCLUSIVE MODE`));
  // Each drop changes the schema. To check all of it again for each would take the square of the partitions.
  const { fingerprints } = resolved.schema;
  const own = (table ? descendants(table) : []).filter((each) => fingerprints.has(each.oid));
  const tables = [parent, ...parent.partitionOf, ...own].filter((each) => fingerprints.has(each.oid));
  const [versions, locked] = await tx.all([fingerprintQuery(tables, own), catalog`SELECT ${sqlName}::regclass::oid`]);
  if (locked?.rows[0]?.[0] !== oid || !areUnchanged(fingerprints, tables, versions?.rows ?? []))
    throw new SchemaChanged();
  return ahead.isExact ? ahead : confirmCount(tx, resolved, partition, cutoff, ahead);
}
