import type { Owner } from "../archive/archives.ts";
import type { Connection } from "../db/connection.ts";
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
  /** Other slices and workers have a part in queued work, so only its record has its counts. */
  readonly queued?: "first slice" | "later slice";
}

/** Work that is over sooner costs no statement. A later estimate would step over more index entries of rows that have gone. */
const FIRST_LOOK_MS = 500;
const LOOK_EVERY_MS = 2_000;
const SOONEST_AGAIN_MS = 10_000;

/** The store's code is large, and work in a database without our schema does not load it. */
const stored = () => import("../store/progress.ts");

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
  #owner: Owner | undefined;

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
    this.#owner = { kind: this.#subject.policy === undefined ? "drain" : "run", id };
    return this;
  }

  async #follow(): Promise<void> {
    const { signal } = this.#stop;
    const firstLookMs = this.#subject.queued === "later slice" ? 0 : FIRST_LOOK_MS;
    for (await pause(firstLookMs, signal); !signal.aborted; await pause(LOOK_EVERY_MS, signal)) await this.#look();
  }

  /** None of this may fail the work, whose role need not have the grant on our table. */
  async #look(): Promise<void> {
    const [{ db }, { workload, queued }] = [this.#engine, this.#subject];
    const readDone = async (tx: Connection): Promise<Done> =>
      queued && this.#owner ? (await stored()).findTotals(tx.client, this.#owner) : this.#done;
    const isFree = (): boolean => performance.now() >= (busyUntil.get(this.#engine) ?? 0);
    const hasTurn = await this.#publish(isFree() ? SOONEST_AGAIN_MS : 0).catch(() => true);
    const startedAt = performance.now();
    if (!hasTurn || !isFree() || startedAt < this.#estimateDueAt) return;
    busyUntil.set(this.#engine, Number.POSITIVE_INFINITY);
    this.#estimate = await estimateWork(db, workload, readDone, this.#estimate);
    const tookMs = performance.now() - startedAt;
    busyUntil.set(this.#engine, performance.now() + 4 * tookMs);
    // Its estimates take a thirtieth of the work's time at most.
    const dueInMs = Math.max(SOONEST_AGAIN_MS, 30 * tookMs);
    this.#estimateDueAt = performance.now() + dueInMs;
    await this.#publish(dueInMs, this.#estimate).catch(() => {});
  }

  /** Says whether this meter has the turn to estimate, of all that follow the work. */
  async #publish(dueInMs: number, estimate?: number): Promise<boolean> {
    if (!this.#owner) return true;
    const sample = this.#subject.queued
      ? undefined
      : nextSample(this.#sample, rowsChanged(this.#done), performance.now());
    const saved = await (await stored()).saveProgress(
      this.#engine.db.source,
      this.#owner,
      { sample, estimate },
      dueInMs,
    );
    this.#estimate = saved.estimate ?? this.#estimate;
    return saved.hasTurn;
  }
}
