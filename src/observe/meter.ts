import type { ClientBase, Pool } from "pg";
import { labelled } from "../db/label.ts";
import { addCounts, NO_COUNTS, rowsChanged } from "../drain/counts.ts";
import type { Engine } from "../drain/engine.ts";
import { type Done, estimateWork, type Workload } from "../drain/forecast/estimate.ts";
import { type Forecast, firstSample, forecastOf, nextSample } from "../drain/forecast/rate.ts";
import { pause } from "../timers.ts";

export interface Metered {
  readonly table?: string;
  readonly policy?: string;
  readonly workload: Workload;
  readonly queued?: Queued;
}

/** Work that other slices and workers have a part in, so that only its record has its counts. */
export interface Queued {
  /** This is not its first slice. */
  readonly isUnderWay: boolean;
  read(db: Pool | ClientBase): Promise<Done & { readonly startedAt: Date | null }>;
}

/** Work that is over sooner costs no statement. A later estimate would step over more index entries of rows that have gone. */
const FIRST_LOOK_MS = 500;
const LOOK_EVERY_MS = 2_000;
const SOONEST_AGAIN_MS = 10_000;

/** However much work a process has, it makes one estimate at a time, for a fifth of its time at most. */
const busyUntil = new WeakMap<Engine, number>();

/** Follows a command or a worker's slice: it samples the rate and estimates the size, beside the batches. */
export class Meter {
  readonly #engine: Engine;
  readonly #subject: Metered;
  readonly #stop = new AbortController();
  readonly #loop: Promise<void>;
  #done: Done = NO_COUNTS;
  #sample = firstSample(performance.now());
  #estimate: number | undefined;
  #estimateDueAt = 0;
  #work: string | undefined;

  constructor(engine: Engine, subject: Metered) {
    this.#engine = engine;
    this.#subject = subject;
    this.#loop = labelled({ policy: subject.policy, table: subject.table }, () => this.#follow());
  }

  get forecast(): Forecast {
    this.#sample = nextSample(this.#sample, rowsChanged(this.#done), performance.now());
    return forecastOf(this.#sample, this.#estimate);
  }

  committed(batch: Done): void {
    this.#done = { ...addCounts(this.#done, batch), state: batch.state };
  }

  end(): Promise<void> {
    this.#stop.abort();
    return this.#loop;
  }

  /** Names the work's record, from which others can then read its rate and estimate. */
  recordedAs(id: string): this {
    this.#work = `${this.#subject.policy === undefined ? "drain" : "run"} ${id}`;
    return this;
  }

  async #follow(): Promise<void> {
    const { signal } = this.#stop;
    const firstLookMs = this.#subject.queued?.isUnderWay ? 0 : FIRST_LOOK_MS;
    for (await pause(firstLookMs, signal); !signal.aborted; await pause(LOOK_EVERY_MS, signal)) await this.#look();
  }

  /** None of this may fail the work, whose role need not have the grant on our table. */
  async #look(): Promise<void> {
    const [{ db }, { workload, queued }] = [this.#engine, this.#subject];
    const isFree = (): boolean => performance.now() >= (busyUntil.get(this.#engine) ?? 0);
    const hasTurn = await this.#publish(isFree() ? SOONEST_AGAIN_MS : 0).catch(() => true);
    const startedAt = performance.now();
    if (!hasTurn || !isFree() || startedAt < this.#estimateDueAt) return;
    busyUntil.set(this.#engine, Number.POSITIVE_INFINITY);
    this.#estimate = await estimateWork(db, workload, (tx) => queued?.read(tx.client) ?? this.#done, this.#estimate);
    const tookMs = performance.now() - startedAt;
    busyUntil.set(this.#engine, performance.now() + 4 * tookMs);
    // Its estimates take a thirtieth of the work's time at most.
    const dueInMs = Math.max(SOONEST_AGAIN_MS, 30 * tookMs);
    this.#estimateDueAt = performance.now() + dueInMs;
    await this.#publish(dueInMs, this.#estimate).catch(() => {});
  }

  /** Says whether this meter has the turn to estimate, of all that follow the work. */
  async #publish(dueInMs: number, estimate?: number): Promise<boolean> {
    const [work, { source }] = [this.#work, this.#engine.db];
    if (!work) return true;
    // The store's code is large, and work in a database without our schema does not load it.
    const { readProgress, saveProgress } = await import("../store/progress.ts");
    const store = (await import("../store/store.ts")).storeOn(source);
    const record = await this.#subject.queued?.read(source);
    const [shared] = record ? await readProgress(store, [{ ...record, work, rows: rowsChanged(record) }]) : [];
    const sample = shared?.sample ?? nextSample(this.#sample, rowsChanged(this.#done), performance.now());
    const saved = await saveProgress(store, work, { sample, estimate }, dueInMs);
    this.#estimate = saved.estimate ?? this.#estimate;
    return saved.hasTurn;
  }
}
