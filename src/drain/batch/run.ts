import type { Connection } from "../../db/connection.ts";
import { failedStatements, isConnectionLoss, isTimeout, messageOf } from "../../db/errors.ts";
import { catalog, raw } from "../../db/sql.ts";
import { DEFAULT_LIMITS } from "../../db/transaction.ts";
import { keptRow } from "../../preflight/probe.ts";
import { takeTurnForLocks } from "../../rows/lock-table.ts";
import { rowsQuery, SchemaChanged, type Selection } from "../../rows/select.ts";
import { execute } from "../execute/choose.ts";
import { rowsByHook } from "../hook-calls.ts";
import type { Slice } from "../slice.ts";
import type { BatchReport, Counts } from "../types.ts";
import { AncestorPath } from "./anchor.ts";
import { Capture } from "./capture.ts";
import { readEmptied, WATCH_TABLES } from "./emptied-tables.ts";
import { lockFirst } from "./lock-first.ts";
import { asRollback, Rollback, suggestsNewSchema } from "./rollback.ts";
import { savepoint } from "./savepoint.ts";
import { Scope } from "./scope.ts";
import { Counters } from "./tuple-counters.ts";
import type { Applied, Batch, Executed } from "./types.ts";

const DEFERRED_CHECKS = "SET CONSTRAINTS ALL IMMEDIATE";

export type Remarks = Partial<Pick<BatchReport, "isLast" | "isParentGone" | "skippedByKey" | "partialRows">>;

/** Moves the slice's state on, just before the COMMIT, for the batch to record. If that fails, the state is put back. */
export type Next = (applied: Omit<Applied, "milliseconds">) => Remarks | undefined;

/** One batch, from BEGIN to COMMIT. A rollback leaves the state as it was. */
export function runBatch(slice: Slice, batch: Batch, next: Next): Promise<Applied | Rollback> {
  return new Transaction(slice, batch).run(next);
}

/** Statements are queued until a result is needed, so a plain batch is one round trip and its COMMIT another. */
class Transaction {
  readonly #slice: Slice;
  readonly #batch: Batch;
  readonly #scope: Scope;
  readonly #counters: Counters;
  /** The tables that it has dropped or truncated, where that can happen and matters. */
  readonly #emptied: string[] | undefined;
  readonly #path: AncestorPath | undefined;
  readonly #capture: Capture | undefined;
  readonly #reads: Applied["reads"] = { before: [], after: [] };
  #stage: "changing" | "recording" | "committing" = "changing";
  #transactionId = "";

  constructor(slice: Slice, batch: Batch) {
    const { schema, engine, archiveId } = slice;
    this.#slice = slice;
    this.#batch = batch;
    this.#scope = new Scope(schema, batch);
    this.#counters = new Counters(schema.graph, this.#scope);
    this.#emptied = this.#scope.runsCode && (archiveId || schema.graph.held.size > 0) ? [] : undefined;
    this.#path = batch.anchor && new AncestorPath(schema, batch.anchor, this.#counters, engine.lockWaits);
    this.#capture = archiveId && batch.changes.length > 0 ? new Capture(archiveId, schema.graph) : undefined;
  }

  async run(next: Next): Promise<Applied | Rollback> {
    const [slice, batch] = [this.#slice, this.#batch];
    const startedAt = performance.now();
    let endTurn: (() => void) | undefined;
    let restoreState: (() => void) | undefined;
    let applied!: Applied;
    let report: BatchReport | undefined;

    const transaction = async (tx: Connection): Promise<void> => {
      await this.#begin(tx);
      let lockedAt = performance.now();
      tx.limitTime(batch.limits.milliseconds);
      const executed = await this.#change(tx);

      // Batches of one slice end one at a time, so that each one's checks see what the others have committed.
      if (slice.connections > 1)
        await tx.offTheClock(DEFAULT_LIMITS.statementMs, async () => {
          const waitsFrom = performance.now();
          endTurn = await slice.takeTurn();
          lockedAt += performance.now() - waitsFrom;
        });
      const { rows, ...counts } = await this.#check(tx, executed);
      const load = Math.max(rows, (executed.hookBytes / batch.limits.hookBytes) * slice.engine.config.batchSize);
      const done = { picked: executed.picked, load, reads: this.#reads, released: this.#path?.released ?? [] };

      if (!batch.isRehearsal) {
        await this.#capture?.seal(tx, counts, this.#emptied ?? []);
        this.#stage = "recording";
        restoreState = savepoint(slice.state);
        report = this.#report(counts, executed, next(done));
        // The time that is left stays the statement_timeout of the record's writes.
        await slice.observer.beforeCommit?.(tx.client, report);
      }
      applied = { ...done, milliseconds: performance.now() - lockedAt };
      if (!report) return;
      this.#stage = "committing";
      await tx.commit();
    };

    try {
      await slice.engine.db.withConnection(transaction).catch(async (error) => {
        const isInDoubt = this.#stage === "committing" && isConnectionLoss(error);
        if (!isInDoubt || !(await slice.didCommit(this.#transactionId))) throw error;
      });
    } catch (error) {
      restoreState?.();
      return await this.#explain(error);
    } finally {
      endTurn?.();
    }
    if (report) await slice.committed(report, startedAt, this.#counters.isRefilled);
    return applied;
  }

  /** 1. Begin, and lock the parent. Only the wait for this first lock may be long. */
  async #begin(tx: Connection): Promise<void> {
    tx.begin("READ COMMITTED", DEFAULT_LIMITS);
    await this.#slice.backoff.watchForBlocker(tx, this.#slice.engine.db.pool);
    const takesTurn = takeTurnForLocks(tx, this.#scope.locked);
    this.#counters.open(tx);
    if (this.#emptied) tx.queue(WATCH_TABLES);
    const waitsLong = this.#path?.lockRoot(tx);
    if (takesTurn || waitsLong) await tx.flush();
  }

  /** 2. Lock the path from the parent, and change the rows. */
  async #change(tx: Connection): Promise<Executed> {
    const { limits, reads, locksTables, conditionReads } = this.#batch;
    const { graph } = this.#slice.schema;
    await this.#path?.lockRest(tx);
    if (locksTables) this.#scope.lockUnchanged(tx);
    const isRead = conditionReads ?? (reads?.locksFirst ? () => false : undefined);
    const changes = isRead ? await lockFirst(tx, graph, this.#batch, isRead, this.#path) : this.#batch.changes;
    for (const query of reads?.before(changes[0]?.rows as Selection) ?? [])
      tx.queue(query, ({ rows }) => this.#reads.before.push(rows));
    if (limits.lockMs) tx.set("lock_timeout", limits.lockMs);
    const executed = await execute(tx, graph, { ...this.#batch, changes, capture: this.#capture }, this.#path);
    tx.queue(raw(DEFERRED_CHECKS));
    return executed;
  }

  /** 3. Check what that did. Its locks keep the tables as they are, so a schema that is unchanged now stays so. */
  async #check(tx: Connection, executed: Executed): Promise<Counts & { rows: number }> {
    const { limits, mustGo, reads, locksTables } = this.#batch;
    if (this.#emptied) readEmptied(tx, this.#slice.schema.graph, this.#emptied);
    if (!locksTables) this.#scope.requireUnchanged(tx, this.#slice.isSchemaCheckDue());
    this.#counters.close(tx);
    tx.queue(catalog`SELECT pg_current_xact_id()`, ({ rows }) => (this.#transactionId = rows[0]?.[0] ?? ""));
    this.#path?.requireIntact(tx);
    if (mustGo)
      tx.queue(rowsQuery(mustGo), ({ rowCount }) => {
        if (rowCount > 0) throw new Rollback("rejected", { message: keptRow(mustGo.source.table) });
      });
    if (reads?.unlessPicked) await tx.flush();
    if (executed.picked !== reads?.unlessPicked)
      for (const query of reads?.after ?? []) tx.queue(query, ({ rows }) => this.#reads.after.push(rows));
    await tx.flush();
    if (!locksTables) await this.#scope.requireKnown(tx, this.#counters.changedTables);
    if (locksTables) this.#counters.recall(executed);
    return this.#counters.require(limits.committedRows, executed);
  }

  /** 4. What the batch adds to its record, with the state that follows from it. */
  #report(counts: Counts, { deliveries, hooked }: Executed, remarks: Remarks | undefined): BatchReport {
    const { schema, state } = this.#slice;
    const { label: table } = this.#batch.changes[0]?.rows.source.table ?? schema.graph.root.table;
    const own = { table, deliveries, hookRows: rowsByHook(schema.graph, hooked), state: structuredClone(state) };
    return { isLast: false, skippedByKey: {}, partialRows: [], ...remarks, ...counts, ...own };
  }

  /** Throws what is no reason to try these rows otherwise. */
  async #explain(thrown: unknown): Promise<Rollback> {
    const { engine, schema } = this.#slice;
    const error = this.#path?.explain(thrown) ?? thrown;
    if ((this.#stage === "recording" || this.#stage === "committing") && !isTimeout(error)) throw error;

    // A change of schema that the rollback has undone was the batch's own.
    const sawNewSchema = error instanceof SchemaChanged || suggestsNewSchema(error);
    if (sawNewSchema && this.#scope.runsCode && (await engine.isCurrent(schema)))
      return new Rollback("own_ddl", error instanceof SchemaChanged ? {} : { message: messageOf(error) });

    const rollback = asRollback(error, schema.graph);
    // A deferred check judges a state halfway, and may well accept these rows going together with their parent.
    const isDeferred = failedStatements.get(error as object) === DEFERRED_CHECKS;
    return isDeferred && rollback.is("rejected") ? rollback.as("wrong_order") : rollback;
  }
}
