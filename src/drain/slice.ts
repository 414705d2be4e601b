import pLimit from "p-limit";
import type { Schema } from "../catalog/load.ts";
import type { Connection } from "../db/connection.ts";
import { isConnectionLoss } from "../db/errors.ts";
import { DEFAULT_LIMITS } from "../db/transaction.ts";
import type { Finding, Progress } from "../errors.ts";
import { schemaFindings } from "../preflight/schema-findings.ts";
import { SchemaChanged } from "../rows/select.ts";
import { awaitOutcome } from "./batch/lost-commit.ts";
import { asMiss, Miss } from "./batch/miss.ts";
import type { BatchPlan, Done, Report } from "./batch/plan.ts";
import { BatchTransaction, PATIENCE, type Patience } from "./batch/transaction.ts";
import type { Changes } from "./batch/tuple-counters.ts";
import { addCounts, NO_COUNTS, progressOf, rowsChanged } from "./counts.ts";
import type { Engine } from "./engine.ts";
import { Standstill } from "./standstill.ts";
import type { Batch, Counts, Observer, SavedState, SliceOptions } from "./types.ts";

interface Tried {
  readonly picked: number;
  readonly changes: Changes;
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
  /** Parallel batches take turns at the end, so that each one's last look sees the others' commits. */
  readonly #inTurn = pLimit(1);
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
    return progressOf(this.#counts, this.#partialRows);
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

  /** Counts on a snapshot of its own, so that no lock is held meanwhile. */
  count<Result>(patience: Patience, read: (tx: Connection) => Promise<Result>): Promise<Result | Miss> {
    return this.engine.db.read(read, undefined, { ...DEFAULT_LIMITS, statementMs: PATIENCE[patience] }).catch(asMiss);
  }

  /** Runs one transaction. A miss has been rolled back, and has left the state alone. */
  async batch(plan: BatchPlan): Promise<Done | Miss> {
    const { db, config } = this.engine;
    const startedAt = performance.now();
    let isRunning = true;
    let unanswered: { batch: Batch; transactionId: string | undefined } | undefined;

    const attempt = async (transaction: BatchTransaction): Promise<Tried> => {
      await transaction.open();
      void this.standstill.watchForBlocker(db.pool, transaction.backendPid, () => isRunning);
      const picked = await plan.work(transaction);
      return { picked, changes: await transaction.close(plan.mostRows ?? config.batchSize) };
    };
    const commit = async (transaction: BatchTransaction, { picked, changes }: Tried): Promise<Done | Miss> => {
      const { tx, workMs } = transaction;
      const objection = await plan.verify?.(tx, changes).catch(asMiss);
      if (objection) return objection;
      const done = { picked, changedRows: changes.rows, workMs };
      const batch = this.#describe(plan.table, transaction, changes, plan.accept(done));
      await this.#observer.beforeCommit?.(tx.client, batch);
      unanswered = { batch, transactionId: await transaction.id() };
      await tx.commit();
      this.#record(batch, startedAt);
      unanswered = undefined;
      return done;
    };

    try {
      const outcome = await db.withConnection(async (tx) => {
        const transaction = new BatchTransaction(tx, this.schema, plan.patience);
        const tried = await attempt(transaction).catch(asMiss);
        return tried instanceof Miss ? tried : this.#inTurn(commit, transaction, tried);
      });
      if (!(outcome instanceof Miss) && outcome.changedRows > 0) await this.standstill.end();
      return outcome;
    } catch (error) {
      if (unanswered?.transactionId && isConnectionLoss(error) && (await this.#didCommit(unanswered.transactionId)))
        this.#record(unanswered.batch, startedAt);
      throw error;
    } finally {
      isRunning = false;
    }
  }

  #describe(table: string, { deliveries }: BatchTransaction, changes: Changes, report: Report | undefined): Batch {
    const defaults = { isLast: false, skippedByKey: {}, partialRows: [] };
    return { ...defaults, ...report, ...addCounts(changes), table, deliveries, state: structuredClone(this.state) };
  }

  #record(batch: Batch, startedAt: number): void {
    this.checkpoint = batch.state as State;
    this.#counts = addCounts(this.#counts, batch);
    this.#partialRows = [...this.#partialRows, ...batch.partialRows];
    this.engine.throttle.spend(rowsChanged(batch), startedAt);
    this.#observer.afterCommit?.(batch, (performance.now() - startedAt) / 1000);
  }

  #didCommit(transactionId: string): Promise<boolean> {
    const backOff = (): Promise<void> => this.standstill.backOff("connection", Number.POSITIVE_INFINITY);
    return awaitOutcome(this.engine.db, transactionId, backOff, this.#signal);
  }
}
