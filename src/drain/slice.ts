import type { Schema } from "../catalog/load.ts";
import type { Connection } from "../db/connection.ts";
import { isConnectionLoss, sqlState } from "../db/errors.ts";
import { sql } from "../db/sql.ts";
import type { Finding, Progress } from "../errors.ts";
import { schemaFindings } from "../preflight/schema-findings.ts";
import { SchemaChanged } from "../rows/select.ts";
import { asMiss, Miss } from "./batch/miss.ts";
import { BatchTransaction, type Patience } from "./batch/transaction.ts";
import type { Changes } from "./batch/tuple-counters.ts";
import { addCounts, NO_COUNTS, rowsChanged } from "./counts.ts";
import type { Engine } from "./engine.ts";
import { Standstill } from "./standstill.ts";
import type { Batch, Counts, Observer, SavedState, SliceOptions } from "./types.ts";

export type Report = Partial<Pick<Batch, "isLast" | "skippedByKey" | "partialRows">>;

export interface BatchPlan {
  readonly table: string;
  readonly patience: Patience;
  /** `batchSize`, unless given. */
  readonly mostRows?: number;
  /** Changes rows, and gives the number that it picked directly. */
  work(batch: BatchTransaction): Promise<number>;
  /** A last look at the result, taken while no other batch of the slice can commit. Throws a miss to roll back. */
  verify?(tx: Connection, changes: Changes): Promise<void>;
  /** Moves the state on. Should the commit fail after all, the slice goes back to its checkpoint. */
  accept(done: Done): Report | undefined;
}

export interface Done {
  readonly picked: number;
  readonly changedRows: number;
  readonly workMs: number;
}

/** One budget's worth of work: runs its batches, and keeps its counts and the state to go on from. */
export class Slice<State extends SavedState = SavedState> {
  readonly engine: Engine;
  readonly standstill: Standstill;
  /** The work changes this in place. */
  state: State;
  /** The state as of the last commit or finished step. */
  checkpoint: State;
  schema!: Schema;
  #counts: Counts = NO_COUNTS;
  #partialRows: string[] = [];
  #commits: Promise<unknown> = Promise.resolve();
  readonly #observer: Observer;
  readonly #signal: AbortSignal | undefined;
  readonly #deadline: number;
  readonly #findings = new WeakMap<Schema, Finding[]>();
  readonly #noticed = new Set<string>();

  constructor(engine: Engine, state: State, { observer = {}, signal }: SliceOptions) {
    this.engine = engine;
    this.state = state;
    this.checkpoint = structuredClone(state);
    this.#observer = observer;
    this.#signal = signal;
    this.#deadline = performance.now() + engine.config.budget.time;
    this.standstill = new Standstill(observer, signal);
  }

  get msLeft(): number {
    return this.#deadline - performance.now();
  }

  get isAborted(): boolean {
    return this.#signal?.aborted ?? false;
  }

  get isOver(): boolean {
    return this.msLeft <= 0 || this.#rowsLeft <= 0 || this.isAborted;
  }

  /** The most rows that may go together before they are split. A small budget lowers it. */
  get lightRows(): number {
    return Math.min(this.engine.config.batchSize, this.engine.config.budget.rows);
  }

  /** How many rows the next page should aim to change. */
  get pageRows(): number {
    const { batchSize, throttle } = this.engine.config;
    // A sliver of a page at the end of the budget would cost a whole batch's overhead.
    return Math.min(batchSize, Math.max(this.#rowsLeft, this.lightRows / 4), throttle.rowsPerSecond ?? batchSize);
  }

  get progress(): Progress {
    return { ...this.#counts, partial: this.#partialRows.length > 0, partialRows: this.#partialRows };
  }

  get #rowsLeft(): number {
    return this.engine.config.budget.rows - rowsChanged(this.#counts);
  }

  /** What the catalog has against draining from this schema's table. Its warnings go to the observer. */
  async schemaFindings(): Promise<Finding[]> {
    const findings = this.#findings.get(this.schema) ?? (await schemaFindings(this.engine.db, this.schema));
    this.#findings.set(this.schema, findings);
    for (const finding of findings) if (finding.severity === "warning") this.notice(finding);
    return findings;
  }

  /** For work that finds its table gone: it may just be newer than the schema, and no batch would notice that. */
  async requireCurrentSchema(): Promise<void> {
    if (!(await this.engine.isCurrent(this.schema))) throw new SchemaChanged();
  }

  notice(finding: Finding): void {
    if (!this.#noticed.has(finding.problem)) this.#observer.onNotice?.(finding);
    this.#noticed.add(finding.problem);
  }

  waitForLock(): Promise<void> {
    return this.standstill.backOff("lock", this.msLeft);
  }

  /** Commits a change of state that comes with no change of rows. Says whether it did. */
  async report(table: string, accept: () => Report | undefined): Promise<boolean> {
    const outcome = await this.batch({ table, patience: "counted", work: async () => 0, accept });
    if (outcome instanceof Miss) await this.waitForLock();
    return !(outcome instanceof Miss);
  }

  /** Runs one transaction. A miss has been rolled back, and has left the state alone. */
  async batch(plan: BatchPlan): Promise<Done | Miss> {
    const { db, config } = this.engine;
    const startedAt = performance.now();
    let isRunning = true;
    let pending: { batch: Batch; transactionId?: string } | undefined;

    const run = async (tx: Connection): Promise<Done | Miss> => {
      const transaction = new BatchTransaction(tx, this.schema, plan.patience);
      const attempt = async (): Promise<{ picked: number; changes: Changes }> => {
        await transaction.open();
        void this.standstill.watchForBlocker(db.pool, transaction.backendPid, () => isRunning);
        const picked = await plan.work(transaction);
        return { picked, changes: await transaction.close(plan.mostRows ?? config.batchSize) };
      };
      const tried = await attempt().catch(asMiss);
      if (tried instanceof Miss) return tried;

      return this.#oneAtATime(async () => {
        const objection = await plan.verify?.(tx, tried.changes).catch(asMiss);
        if (objection) return objection;
        const { deletedByTable, updatedByTable, rows } = tried.changes;
        const done = { picked: tried.picked, changedRows: rows, workMs: transaction.workMs };
        const report = { isLast: false, skippedByKey: {}, partialRows: [], ...plan.accept(done) };
        const { deliveries, transactionId } = transaction;
        const batch = {
          ...report,
          table: plan.table,
          deletedByTable,
          updatedByTable,
          deliveries,
          state: structuredClone(this.state),
        };
        await this.#observer.beforeCommit?.(tx.client, batch);
        pending = {
          batch,
          transactionId: transactionId ?? (await tx.value(sql`SELECT pg_current_xact_id_if_assigned()`)),
        };
        await tx.commit();
        this.#record(batch, startedAt);
        pending = undefined;
        return done;
      });
    };

    try {
      const outcome = await db.withConnection(run);
      if (!(outcome instanceof Miss) && outcome.changedRows > 0) await this.standstill.end();
      return outcome;
    } catch (error) {
      if (pending && isConnectionLoss(error) && (await this.#didCommit(pending.transactionId)))
        this.#record(pending.batch, startedAt);
      throw error;
    } finally {
      isRunning = false;
    }
  }

  /** Parallel batches take turns at the end, so that each one's last look sees the others' commits. */
  #oneAtATime<Result>(finish: () => Promise<Result>): Promise<Result> {
    const result = this.#commits.then(finish);
    this.#commits = result.catch(() => {});
    return result;
  }

  #record(batch: Batch, startedAt: number): void {
    this.checkpoint = batch.state as State;
    this.#counts = addCounts(this.#counts, batch);
    this.#partialRows = [...this.#partialRows, ...batch.partialRows];
    this.engine.throttle.spend(rowsChanged(batch), startedAt);
    this.#observer.afterCommit?.(batch, (performance.now() - startedAt) / 1000);
  }

  /** The answer to a COMMIT was lost. The counts depend on it, so this outlasts the budget, though not the signal. */
  async #didCommit(transactionId: string | undefined): Promise<boolean> {
    while (transactionId) {
      try {
        const status = await this.engine.db.withConnection((tx) =>
          tx.value(sql`SELECT pg_xact_status(${transactionId})`),
        );
        if (status !== "in progress") return status === "committed";
      } catch (error) {
        // After a crash, the id of a transaction that never reached the disk lies in the future.
        if (sqlState(error) === "22023") return false;
        if (!isConnectionLoss(error) || !this.engine.db.pool || this.isAborted) throw error;
      }
      await this.standstill.backOff("connection", Number.POSITIVE_INFINITY);
    }
    return false;
  }
}
