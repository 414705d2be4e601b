import type { Schema } from "../catalog/load.ts";
import type { Finding, Progress } from "../errors.ts";
import { unarchivedFindings } from "../preflight/unarchived.ts";
import { ReadAhead } from "../rows/read-ahead.ts";
import { SchemaChanged } from "../rows/select.ts";
import type { Share } from "../throttle/rate.ts";
import { Backoff } from "./backoff.ts";
import { awaitOutcome } from "./batch/lost-commit.ts";
import { REASONS } from "./batch/reasons.ts";
import type { Rollback } from "./batch/rollback.ts";
import type { Batch } from "./batch/types.ts";
import { addCounts, NO_COUNTS, progressOf, rowsChanged, total } from "./counts.ts";
import type { Engine } from "./engine.ts";
import { type Headway, noteRollback } from "./headway.ts";
import type { BatchReport, Counts, Observer, SavedState, SliceOptions } from "./types.ts";

const SCHEMA_CHECK_MS = 1_000;
/** No rate is worth taking a smaller row apart for. */
const FEWEST_RATE_ROWS = 500;

/** One budget's worth of work: its counts, the state to go on from, and what its batches have learnt. */
export class Slice<State extends SavedState & Headway = SavedState & Headway> {
  readonly engine: Engine;
  readonly backoff: Backoff;
  readonly readAhead: ReadAhead;
  readonly observer: Observer;
  readonly archiveId: string | undefined;
  /** Of a rate. */
  readonly share: Share;
  /** The work moves this on in place, and never ahead of what has been committed. */
  readonly state: State;
  schema!: Schema;
  /** What the work is busy with, for the report that no row has changed in a long time. */
  activity = "it is looking for rows";
  #counts: Counts = NO_COUNTS;
  #partialRows: string[] = [];
  #turn: Promise<void> = Promise.resolve();
  #schemaCheckedAt = Number.NEGATIVE_INFINITY;
  readonly #signal: AbortSignal | undefined;
  readonly #deadline: number;
  readonly #noticed = new Set<string>();

  constructor(
    engine: Engine,
    state: State,
    { observer = {}, signal, archiveId }: SliceOptions,
    share: Share = "drains",
  ) {
    this.share = share;
    this.engine = engine;
    this.state = state;
    this.observer = observer;
    this.archiveId = archiveId;
    this.#signal = signal;
    this.#deadline = performance.now() + engine.config.budget.time;
    this.backoff = new Backoff(observer, signal);
    this.readAhead = new ReadAhead(engine.db);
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

  get connections(): number {
    return this.engine.db.pool ? this.engine.config.connections : 1;
  }

  /** The most rows that may go together before they are split. A small budget lowers it. */
  get lightRows(): number {
    return Math.min(this.engine.config.batchSize, this.engine.config.budget.rows);
  }

  /** The most rows that one commit should change under a rate, whatever lies below its own. */
  get rateRows(): number {
    return Math.max(FEWEST_RATE_ROWS, Math.ceil(this.engine.throttle.rowsPerSecond ?? Number.POSITIVE_INFINITY));
  }

  /** How many rows the next chunk should aim to change. */
  get chunkRows(): number {
    const { config, throttle } = this.engine;
    const { batchSize } = config;
    // A sliver of a chunk at the end of the budget would cost a whole batch's overhead.
    return Math.min(batchSize, Math.max(this.#rowsLeft, this.lightRows / 4), throttle.rowsPerSecond ?? batchSize);
  }

  get progress(): Progress {
    return progressOf(this.#counts, this.#partialRows);
  }

  get #rowsLeft(): number {
    return this.engine.config.budget.rows - rowsChanged(this.#counts);
  }

  async schemaFindings(): Promise<Finding[]> {
    const unarchived = this.archiveId ? await unarchivedFindings(this.engine.db, this.schema.graph) : [];
    return [...(await this.engine.findings(this.schema)), ...unarchived];
  }

  /** For work that finds its table gone: it may just be newer than the schema, and no batch would notice that. */
  async requireCurrentSchema(): Promise<void> {
    if (!(await this.engine.isCurrent(this.schema))) throw new SchemaChanged();
  }

  /** Whether this batch should also check the tables that it does not touch. */
  isSchemaCheckDue(): boolean {
    const isDue = performance.now() - this.#schemaCheckedAt > SCHEMA_CHECK_MS;
    if (isDue) this.#schemaCheckedAt = performance.now();
    return isDue;
  }

  /** Passes each warning to the observer, once. */
  notice(...findings: Finding[]): void {
    for (const finding of findings) {
      if (finding.severity === "warning" && !this.#noticed.has(finding.problem)) this.observer.onNotice?.(finding);
      this.#noticed.add(finding.problem);
    }
  }

  /** Waits for the batches that came before. Gives the function that ends the turn. */
  async takeTurn(): Promise<() => void> {
    const [before, { promise, resolve }] = [this.#turn, Promise.withResolvers<void>()];
    this.#turn = promise;
    await before;
    return resolve;
  }

  waitForLock(): Promise<void> {
    return this.backoff.after("lock", this.msLeft);
  }

  async committed(batch: BatchReport, startedAt: number, isRefilled: boolean): Promise<void> {
    this.#counts = addCounts(this.#counts, batch);
    this.#partialRows = [...this.#partialRows, ...batch.partialRows];
    this.activity = "it is looking for rows";
    if (!isRefilled && rowsChanged(batch) + total(batch.skippedByKey) > 0) this.state.rollbacks = undefined;
    this.engine.throttle.spend(rowsChanged(batch), startedAt, this.share);
    this.observer.afterCommit?.(batch, (performance.now() - startedAt) / 1000);
    if (rowsChanged(batch) > 0) await this.backoff.end();
  }

  /** Throws if the same batch keeps being rolled back, and no other session is at fault. */
  rolledBack({ changes }: Pick<Batch, "changes">, rollback: Rollback): Rollback {
    this.activity = `its last batch was rolled back because ${REASONS[rollback.reason]}`;
    const statements = changes.map(({ rows }) => [rows.physical?.oid, rows.where.toQuery()]);
    if (rollback.isLockConflict && !rollback.details.mayBeOwn) this.state.rollbacks = undefined;
    else noteRollback(this.state, statements, rollback.message);
    return rollback;
  }

  didCommit(transactionId: string): Promise<boolean> {
    const backOff = (): Promise<void> => this.backoff.after("connection", Number.POSITIVE_INFINITY);
    return awaitOutcome(this.engine.db, transactionId, backOff, this.#signal);
  }
}
