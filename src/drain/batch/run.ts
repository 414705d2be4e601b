import type { Connection } from "../../db/connection.ts";
import { isConnectionLoss } from "../../db/errors.ts";
import { raw } from "../../db/sql.ts";
import { DEFAULT_LIMITS } from "../../db/transaction.ts";
import { keptRow } from "../../preflight/probe.ts";
import { takeTurnForLocks } from "../../rows/lock-table.ts";
import { rowsQuery } from "../../rows/select.ts";
import { execute } from "../execute/choose.ts";
import { rowsByHook } from "../hook-calls.ts";
import type { Slice } from "../slice.ts";
import type { BatchReport } from "../types.ts";
import { AncestorPath } from "./anchor.ts";
import { Capture } from "./capture.ts";
import { asRollback, Rollback } from "./rollback.ts";
import { Scope } from "./scope.ts";
import { Counters } from "./tuple-counters.ts";
import type { Applied, Batch } from "./types.ts";

export type Remarks = Partial<Pick<BatchReport, "isLast" | "isParentGone" | "skippedByKey" | "partialRows">>;

/** Moves a part of the slice's state on. It runs on a copy, for the batch to record, and after COMMIT on the real one. */
export interface Next<Part> {
  readonly part: Part;
  apply(part: Part, applied: Applied): Remarks | undefined;
}

/**
 * One batch, from BEGIN to COMMIT. A rollback leaves the state as it was.
 * Statements are queued until a result is needed, so a plain batch is one round trip and its COMMIT another.
 */
export async function runBatch<Part>(slice: Slice, batch: Batch, next: Next<Part>): Promise<Applied | Rollback> {
  const { schema, engine, archiveId } = slice;
  const { limits, anchor, mustGo } = batch;
  const scope = new Scope(schema, batch);
  const counters = new Counters(schema.graph, scope);
  const path = anchor && new AncestorPath(schema, anchor, counters, engine.lockWaits);
  const capture = archiveId && batch.changes.length > 0 ? new Capture(archiveId, schema.graph) : undefined;
  const startedAt = performance.now();
  let isCheckingDeferred = false;
  let accepted: { applied: Applied; report: BatchReport; transactionId: string; isSent?: true } | undefined;

  const transaction = async (tx: Connection): Promise<void> => {
    // 1. Begin, and lock the parent and the path from it. Only the wait for the first lock may be long.
    tx.begin("READ COMMITTED", DEFAULT_LIMITS);
    await slice.backoff.watchForBlocker(tx, engine.db.pool);
    const takesTurn = takeTurnForLocks(tx, scope.locked);
    counters.open(tx);
    const waitsLong = path?.lockRoot(tx);
    if (takesTurn || waitsLong) await tx.flush();
    const lockedAt = performance.now();
    tx.limitTime(limits.milliseconds);
    await path?.lockRest(tx);

    // 2. Change the rows.
    const reads: Applied["reads"] = { before: [], after: [] };
    for (const query of batch.reads?.before ?? []) tx.queue(query, ({ rows }) => reads.before.push(rows));
    if (limits.lockMs) tx.set("lock_timeout", limits.lockMs);
    const executed = await execute(tx, schema.graph, { ...batch, capture }, path);
    tx.queue(raw("SELECT"), () => (isCheckingDeferred = true));
    tx.queue(raw("SET CONSTRAINTS ALL IMMEDIATE"), () => (isCheckingDeferred = false));
    tx.limitTime(undefined);
    tx.set("statement_timeout", DEFAULT_LIMITS.statementMs);
    if (slice.connections > 1) await tx.flush();
    const waitsFrom = performance.now();

    // Batches of one slice end one at a time, so that each one's checks see what the others have committed.
    await slice.inTurn(async () => {
      const waitedMs = performance.now() - waitsFrom;

      // 3. Check what it did. Its locks keep the tables as they are, so a schema that is unchanged now stays so.
      let transactionId = "";
      scope.requireUnchanged(tx, slice.isSchemaCheckDue());
      counters.close(tx);
      path?.requireIntact(tx);
      if (mustGo) {
        tx.queue(rowsQuery(mustGo), ({ rowCount }) => {
          if (rowCount > 0) throw new Rollback("rejected", { message: keptRow(mustGo.source.table) });
        });
      }
      tx.queue(raw("SELECT pg_current_xact_id()"), ({ rows }) => (transactionId = rows[0]?.[0] ?? ""));
      const { after = [], unlessPicked } = batch.reads ?? {};
      if (unlessPicked) await tx.flush();
      if (executed.picked !== unlessPicked)
        for (const query of after) tx.queue(query, ({ rows }) => reads.after.push(rows));
      await tx.flush();
      await scope.requireKnown(tx, counters.changedTables);
      const { rows, ...counts } = counters.require(limits.committedRows, executed.hooked);
      if (batch.isRehearsal) throw new Rollback("rehearsed");
      await capture?.seal(tx, counts);

      // 4. Record it, with the state that follows from it, and commit.
      const load = Math.max(rows, (executed.hookBytes / limits.hookBytes) * engine.config.batchSize);
      const milliseconds = performance.now() - lockedAt - waitedMs;
      const applied = { picked: executed.picked, load, milliseconds, reads, released: path?.released ?? [] };
      const [state, part] = structuredClone([slice.state, next.part] as const);
      const remarks = { isLast: false, skippedByKey: {}, partialRows: [], ...next.apply(part, applied) };
      const { label: table } = batch.changes[0]?.rows.source.table ?? schema.graph.root.table;
      const hookRows = rowsByHook(schema.graph, executed.hooked);
      const report = { ...remarks, ...counts, table, deliveries: executed.deliveries, hookRows, state };
      accepted = { applied, report, transactionId };
      await slice.observer.beforeCommit?.(tx.client, report);
      accepted.isSent = true;
      await tx.commit();
      next.apply(next.part, applied);
    });
  };

  try {
    await engine.db.withConnection(transaction);
  } catch (error) {
    if (!accepted) {
      const rollback = asRollback(path?.explain(error) ?? error, schema.graph);
      // A deferred check judges a state halfway, and may well accept these rows going together with their parent.
      const isHalfway = isCheckingDeferred && rollback.reason === "rejected";
      return slice.rolledBack(isHalfway ? new Rollback("violation", rollback.details) : rollback);
    }
    if (!accepted.isSent || !isConnectionLoss(error) || !(await slice.didCommit(accepted.transactionId))) throw error;
    next.apply(next.part, accepted.applied);
  }
  const { applied, report } = accepted as NonNullable<typeof accepted>;
  await slice.committed(report, startedAt);
  return applied;
}
