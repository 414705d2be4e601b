import { randomUUID } from "node:crypto";
import { hostname } from "node:os";
import { labelled } from "../db/label.ts";
import { addCounts, NO_COUNTS, rowsChanged } from "../drain/counts.ts";
import type { Engine } from "../drain/engine.ts";
import { type Done, type Estimate, estimateWork, nextEstimateInMs, type Workload } from "../drain/forecast/estimate.ts";
import { type Forecast, firstSample, forecastOf, nextSample } from "../drain/forecast/rate.ts";
import type { Wait } from "../drain/types.ts";
import { installation } from "../foreground/open.ts";
import type { ForegroundNote } from "../store/progress-schema.ts";
import type { Store } from "../store/store.ts";
import { pause } from "../timers.ts";

export interface Metered {
  readonly table?: string;
  readonly policy?: string;
  readonly restore?: string;
  readonly workload: Workload;
}

/** Work that is over sooner costs no statement. */
const FIRST_LOOK_MS = 1_000;
const LOOK_EVERY_MS = 2_000;

/** Follows work in the foreground: it estimates beside the batches, and tells `pg-drain status` where it may. */
export class Meter {
  readonly #engine: Engine;
  readonly #subject: Metered;
  readonly #work = `foreground ${randomUUID()}`;
  readonly #startedAt = new Date();
  readonly #stop = new AbortController();
  readonly #loop: Promise<void>;
  #done: Done = NO_COUNTS;
  #sample = firstSample(performance.now());
  #estimate: Estimate | undefined;
  #wait: Wait | undefined;

  constructor(engine: Engine, subject: Metered) {
    this.#engine = engine;
    this.#subject = subject;
    this.#loop = labelled({ policy: subject.policy, table: subject.table }, () => this.#follow());
  }

  get forecast(): Forecast {
    this.#sample = nextSample(this.#sample, rowsChanged(this.#done), performance.now());
    return forecastOf(this.#sample, this.#estimate?.rows);
  }

  committed(batch: Done): void {
    this.#done = { ...addCounts(this.#done, batch), state: batch.state };
  }

  waits(wait: Wait | undefined): void {
    this.#wait = wait;
  }

  end(): Promise<void> {
    this.#stop.abort();
    return this.#loop;
  }

  /** None of this may fail the work, whose role need not have the grant on our table. */
  async #follow(): Promise<void> {
    const { signal } = this.#stop;
    let board: Awaited<ReturnType<typeof openBoard>>;
    let estimateDueAt = 0;
    for (await pause(FIRST_LOOK_MS, signal); !signal.aborted; await pause(LOOK_EVERY_MS, signal)) {
      const startedAt = performance.now();
      if (startedAt >= estimateDueAt) {
        this.#estimate = await estimateWork(this.#engine.db, this.#subject.workload, () => this.#done, this.#estimate);
        estimateDueAt = performance.now() + nextEstimateInMs(performance.now() - startedAt);
        if (!signal.aborted) board ??= await openBoard(this.#engine).catch(() => undefined);
      }
      const sample = nextSample(this.#sample, rowsChanged(this.#done), performance.now());
      const entry = { work: this.#work, sample, estimate: this.#estimate, foreground: this.#note };
      await board?.saveSamples(board.store, [entry]).catch(() => {});
    }
    await board?.removeProgress(board.store, this.#work).catch(() => {});
  }

  get #note(): ForegroundNote {
    const { table = null, policy = null, restore = null } = this.#subject;
    const wait = this.#wait;
    const waiting = wait ? { reason: wait.reason, detail: wait.detail, blockingPid: wait.blockingPid } : null;
    return {
      table,
      policy,
      restore,
      host: hostname(),
      pid: process.pid,
      startedAt: this.#startedAt.toISOString(),
      waiting,
    };
  }
}

type Board = typeof import("../store/progress.ts") & { store: Store };

/** The store's code is large, and work in a database without our schema does not load it. */
async function openBoard(engine: Engine): Promise<Board | undefined> {
  if ((await installation(engine)) !== "open") return undefined;
  const [progress, { storeOn }] = await Promise.all([import("../store/progress.ts"), import("../store/store.ts")]);
  return { ...progress, store: storeOn(engine.db.source) };
}
