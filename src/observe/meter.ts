import { labelled } from "../db/label.ts";
import { addCounts, NO_COUNTS, rowsChanged } from "../drain/counts.ts";
import type { Engine } from "../drain/engine.ts";
import { type Done, type Estimate, estimateWork, nextEstimateInMs, type Workload } from "../drain/forecast/estimate.ts";
import { type Forecast, firstSample, forecastOf, nextSample } from "../drain/forecast/rate.ts";
import { pause } from "../timers.ts";

export interface Metered {
  readonly table?: string;
  readonly policy?: string;
  readonly workload: Workload;
}

/** Work that is over sooner costs no statement. */
const FIRST_LOOK_MS = 1_000;
const LOOK_EVERY_MS = 2_000;

/** Follows work in the foreground: it estimates beside the batches, and tells `pg-drain status` where it may. */
export class Meter {
  readonly #engine: Engine;
  readonly #subject: Metered;
  readonly #stop = new AbortController();
  readonly #loop: Promise<void>;
  #done: Done = NO_COUNTS;
  #sample = firstSample(performance.now());
  #estimate: Estimate | undefined;
  #work: string | undefined;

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

  end(): Promise<void> {
    this.#stop.abort();
    return this.#loop;
  }

  /** Names the work's record, from which others can then read its rate and estimate. */
  recordedAs(id: string): void {
    this.#work = `${this.#subject.policy === undefined ? "drain" : "run"} ${id}`;
  }

  /** None of this may fail the work, whose role need not have the grant on our table. */
  async #follow(): Promise<void> {
    const { signal } = this.#stop;
    let estimateDueAt = 0;
    for (await pause(FIRST_LOOK_MS, signal); !signal.aborted; await pause(LOOK_EVERY_MS, signal)) {
      const startedAt = performance.now();
      if (startedAt >= estimateDueAt) {
        this.#estimate = await estimateWork(this.#engine.db, this.#subject.workload, () => this.#done, this.#estimate);
        estimateDueAt = performance.now() + nextEstimateInMs(performance.now() - startedAt);
      }
      if (this.#work) await this.#publish(this.#work).catch(() => {});
    }
  }

  /** The store's code is large, and work in a database without our schema does not load it. */
  async #publish(work: string): Promise<void> {
    const [{ saveSamples }, { storeOn }] = await Promise.all([
      import("../store/progress.ts"),
      import("../store/store.ts"),
    ]);
    const sample = nextSample(this.#sample, rowsChanged(this.#done), performance.now());
    await saveSamples(storeOn(this.#engine.db.source), [{ work, sample, estimate: this.#estimate }]);
  }
}
