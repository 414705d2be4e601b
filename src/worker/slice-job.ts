import type { Job } from "pg-boss";
import type { Logger } from "pino";
import { isLockConflict, toDrainError } from "../db/errors.ts";
import { labelled } from "../db/label.ts";
import type { Observer, SavedState } from "../drain/types.ts";
import { logFinding, logWait } from "../observe/log.ts";
import type { SliceOutcome } from "../observe/metrics.ts";
import { sql } from "../store/drizzle.ts";
import type { StoredWait } from "../store/schema.ts";
import { inTransaction, type Store, storeOn, takeLock } from "../store/store.ts";
import { markUndispatched, updateWork } from "../store/work.ts";
import { isForAnotherWorker } from "../store/workers.ts";
import { hidesLock, type Wait } from "../throttle/wait.ts";
import { bossDatabase } from "./boss.ts";
import type { WorkerContext } from "./context.ts";
import { afterFailures, forAnotherWorker, whileWaiting } from "./delays.ts";
import type { Ending, Work, WorkRecord } from "./work.ts";

export interface JobData {
  readonly id: string;
  /** The remaining state. It outranks the row's only while no batch has committed since, which `batches` shows. */
  readonly state?: SavedState;
  readonly batches?: number;
}

const MOST_FAILURES = 5;
/** The codes with which a worker turns down what another's configuration may allow. */
const NOT_CONFIGURED = ["unlisted_parent", "policy_changed"];
/** A slice that waits for a lock this long makes way for other work. */
const YIELD_AFTER_MS = 2_000;
/** A lock that an earlier slice met may have gone, if the rate allows no new try for this long. */
const LOCK_STALE_AFTER_MS = 10_000;

/** The row was paused, cancelled or taken over, so its batch must not commit. */
class Vetoed extends Error {}

/** The job has gone to another worker, so nothing of the hand-over may commit. */
class JobLost extends Error {}

interface Successor {
  readonly data?: Omit<JobData, "id">;
  readonly delaySeconds: number;
}

/** Runs one job: one slice, then in one transaction the job's completion and whatever follows from it. */
export class SliceJob<Item extends WorkRecord> {
  readonly #context: WorkerContext;
  readonly #work: Work<Item>;
  readonly #job: Job<JobData>;

  constructor(context: WorkerContext, work: Work<Item>, job: Job<JobData>) {
    this.#context = context;
    this.#work = work;
    this.#job = job;
  }

  async run(): Promise<void> {
    const item = await this.#work.claim(BigInt(this.#job.data.id));
    if (!item) return this.#letGo();
    const fields = this.#work.logFields(item);
    const label = { drain: fields.drainId, run: fields.runId, policy: fields.policy };
    const logger = this.#context.logger.child(fields);
    const ended = this.#context.metrics.sliceStarted(this.#work.kind);
    let outcome: SliceOutcome = "error";
    try {
      const ending = await labelled(label, () => this.#slice(item, logger));
      if (ending) await this.#handOver((tx) => this.#afterSlice(tx, item, ending));
      outcome = typeof ending === "object" ? "over_budget" : "completed";
    } catch (error) {
      if (error instanceof Vetoed) outcome = "stopped";
      await (error instanceof Vetoed ? this.#letGo() : this.#afterError(item, error, logger));
    } finally {
      ended(outcome);
    }
  }

  async #slice(item: Item, logger: Logger): Promise<Ending> {
    const { engine, store, metrics, stopping } = this.#context;
    const work = this.#work;
    const yielding = new AbortController();
    const writes: Promise<unknown>[] = [];
    let waitTimer: NodeJS.Timeout | undefined;
    const batchesBefore = item.batches;
    // The note is a courtesy, and fails for the very cause that it reports if the database is away.
    const note = (wait: Wait | undefined): Promise<unknown> =>
      updateWork(store, work.source, item, { waiting: wait ? storedWait(wait) : null }).catch(() => {});

    const observer: Observer = {
      beforeCommit: async (tx, batch) => {
        if (!(await work.record?.(storeOn(tx), item, batch))) throw new Vetoed();
      },
      afterCommit: (batch, seconds) => {
        item.batches++;
        metrics.batchCommitted(work.kind, batch, seconds);
        logger.debug({ batchTable: batch.table, deletedByTable: batch.deletedByTable, seconds }, "batch committed");
      },
      onWait: async (wait) => {
        clearTimeout(waitTimer);
        if (wait?.reason === "lock") waitTimer = setTimeout(() => yielding.abort(), YIELD_AFTER_MS);
        logWait(logger, wait);
        if (item.batches === batchesBefore && hidesLock(wait, item.waiting))
          waitTimer = setTimeout(() => writes.push(note(wait)), LOCK_STALE_AFTER_MS);
        else await note(wait);
      },
      onNotice: (finding) => {
        logFinding(logger, finding);
        if (work.noticed) writes.push(work.noticed(item, finding).catch(() => {}));
      },
    };
    const { data } = this.#job;
    const state = (data.batches === item.batches ? data.state : item.state) ?? undefined;
    const signal = AbortSignal.any([stopping, yielding.signal, this.#job.signal]);
    try {
      return await work.run(item, { state, observer, signal }, logger);
    } finally {
      clearTimeout(waitTimer);
      await Promise.all([...writes, engine.throttle.settle()]);
    }
  }

  async #afterSlice(tx: Store, item: Item, ending: NonNullable<Ending>): Promise<Successor | undefined> {
    const note = (waiting: StoredWait | null): Promise<unknown> => updateWork(tx, this.#work.source, item, { waiting });
    const wait = typeof ending === "function" ? undefined : ending.waiting;
    if (!(await note(wait ? { ...storedWait(wait), isBetweenSlices: true } : null))) throw new Vetoed();
    if (typeof ending !== "function")
      return { data: { state: ending.state, batches: item.batches }, delaySeconds: wait?.reason === "lock" ? 1 : 0 };
    const waiting = await ending(tx);
    if (waiting) await note(waiting);
    return waiting && { delaySeconds: whileWaiting(item.progressAt) };
  }

  /** A refusal is final. Anything else is retried with backoff, and lock waits and lost connections for ever. */
  async #afterError(item: Item, cause: unknown, logger: Logger): Promise<void> {
    const error = toDrainError(cause);
    if (error.code === "database_unreachable" || isLockConflict(cause)) throw error;
    const { store, self } = this.#context;
    if (NOT_CONFIGURED.includes(error.code) && (await isForAnotherWorker(store, self, this.#work.logFields(item))))
      return this.#passOn(item);
    const isFinal = error.kind !== "failed" || error.findings.length > 0;
    await this.#handOver(async (tx) => {
      // Giving up locks the rows of other slices, so two failures recorded at once would deadlock.
      await takeLock(tx, "endRun");
      const waiting: StoredWait = { reason: "retry", detail: error.message };
      const held = await updateWork(tx, this.#work.source, item, { waiting, failures: sql`failures + 1` });
      if (!held) return undefined;
      const isOver =
        (isFinal || held.failures >= (this.#work.mostFailures ?? MOST_FAILURES)) &&
        !(await this.#work.giveUp(tx, item, error));
      logger[isOver ? "error" : "warn"]({ code: error.code, failures: held.failures }, error.message);
      return isOver ? undefined : { delaySeconds: afterFailures(held.failures, this.#work.longestBackoff) };
    });
  }

  #passOn(item: Item): Promise<void> {
    const waiting: StoredWait = { reason: "retry", detail: "it is left for a worker whose configuration allows it" };
    return this.#handOver(async (tx) => {
      const held = await updateWork(tx, this.#work.source, item, { waiting });
      return held && { data: this.#job.data, delaySeconds: forAnotherWorker() };
    });
  }

  /** The dispatcher sends a new job when the row is runnable again. */
  #letGo(): Promise<void> {
    return this.#handOver((tx) =>
      markUndispatched(tx, this.#work.source, BigInt(this.#job.data.id)).then(() => undefined),
    );
  }

  /** The queue allows one job a row, so this one completes before its successor is sent, behind the other waiting jobs. */
  async #handOver(decide: (tx: Store) => Promise<Successor | undefined>): Promise<void> {
    const { boss, store } = this.#context;
    const { queue } = this.#work.source;
    const { id } = this.#job.data;
    const handOver = async (tx: Store): Promise<void> => {
      const db = bossDatabase(tx);
      const successor = await decide(tx);
      const { affected } = (await boss.complete(queue, this.#job, undefined, { db })) as { affected?: number };
      if (affected !== 1) throw new JobLost();
      if (successor)
        await boss.send(queue, { id, ...successor.data }, { db, singletonKey: id, startAfter: successor.delaySeconds });
    };
    await inTransaction(store, handOver).catch((error) =>
      error instanceof JobLost ? undefined : Promise.reject(error),
    );
  }
}

function storedWait({ reason, detail, blockingPid }: Wait): StoredWait {
  return { reason, detail, blockingPid };
}
