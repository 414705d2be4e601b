import { isLockConflict, isRejection, toDrainError } from "../db/errors.ts";
import { DrainError, isStaleSetting } from "../errors.ts";
import { requireKeys } from "../rows/parent.ts";
import { admitDrains, isDelayedBy, newlyRequestedTables, refuseNewDrains } from "../store/drains.ts";
import type { SQL } from "../store/drizzle.ts";
import { announceFinished } from "../store/outbox.ts";
import { storedError } from "../store/runs.ts";
import { inTransaction } from "../store/store.ts";
import { forgetLostJobs, sourcesToDispatch, takeUndispatched, WORK, type WorkSource } from "../store/work.ts";
import { pause } from "../timers.ts";
import { bossDatabase } from "./boss.ts";
import type { WorkerContext } from "./context.ts";
import { listedParent } from "./drain-work.ts";
import { delayRefusal, unguardedKeys } from "./reusable-keys.ts";

const TICK_MS = 500;
const HEAL_MS = 5_000;
const JOBS_A_TICK = 1_000;

/** Gives each runnable row one pg-boss job. Every worker runs one; row locks keep them out of each other's way. */
export class Dispatcher {
  readonly #context: WorkerContext;
  readonly #onSent: (queue: string) => void;
  #nudge = new AbortController();
  #healedAt = 0;

  constructor(context: WorkerContext, onSent: (queue: string) => void) {
    this.#context = context;
    this.#onSent = onSent;
  }

  /** Resolves once the worker stops. */
  async run(): Promise<void> {
    const { stopping, logger } = this.#context;
    stopping.addEventListener("abort", () => this.nudge());
    let lastProblem: string | undefined;
    while (!stopping.aborted) {
      this.#nudge = new AbortController();
      const error = await this.#tick().catch(toDrainError);
      if (error && error.message !== lastProblem)
        logger.error({ code: error.code }, `cannot dispatch: ${error.message}`);
      lastProblem = error?.message;
      await pause(TICK_MS, this.#nudge.signal);
    }
  }

  /** Has the next tick come now. */
  nudge(): void {
    this.#nudge.abort();
  }

  async #tick(): Promise<undefined> {
    const { store, engine } = this.#context;
    const isTimeToHeal = performance.now() - this.#healedAt > HEAL_MS;
    if (isTimeToHeal) this.#healedAt = performance.now();
    // One table that cannot be admitted must not hold up the rest, so its error waits until the end.
    const admissions: PromiseSettledResult<void>[] = [];
    for (const table of await newlyRequestedTables(store))
      admissions.push(...(await Promise.allSettled([this.#admit(table)])));
    await announceFinished(store, engine.config.onFinished !== undefined);
    if (isTimeToHeal) for (const source of Object.values(WORK)) await forgetLostJobs(store, source);
    for (const source of await sourcesToDispatch(store)) await this.#dispatch(source);
    for (const admission of admissions) if (admission.status === "rejected") throw admission.reason;
  }

  /** Applies this worker's `parents` and `delay` to the new requests for a table. */
  async #admit(table: string): Promise<void> {
    const { store, engine } = this.#context;
    try {
      const schema = await listedParent(engine, table);
      const { graph, parentSettings } = schema;
      const parent = { table: graph.root.table, keys: requireKeys(graph.root.table) };
      const delay = parentSettings?.delay ?? 0;
      for (const key of unguardedKeys(schema))
        await this.#refuse(table, delayRefusal(schema, key), isDelayedBy(key, delay));
      // Where the rows cannot be looked up, the drain's own slice says why.
      await inTransaction(store, (tx) => admitDrains(tx, table, delay, parent)).catch((error) =>
        isRejection(error) || isLockConflict(error) ? admitDrains(store, table, delay) : Promise.reject(error),
      );
    } catch (error) {
      if (!(error instanceof DrainError) || error.kind === "failed" || isStaleSetting(error)) throw error;
      await this.#refuse(table, error);
    }
  }

  async #refuse(table: string, error: DrainError, only?: SQL): Promise<void> {
    const { store, metrics, logger } = this.#context;
    const refused = await refuseNewDrains(store, table, storedError(error), only);
    if (refused === 0) return;
    metrics.drainsStopped("refused", refused);
    logger.error({ table, code: error.code, drains: refused }, error.message);
  }

  async #dispatch(source: WorkSource): Promise<void> {
    const { store, boss } = this.#context;
    const sent = await inTransaction(store, async (tx) => {
      const ids = (await takeUndispatched(tx, source, JOBS_A_TICK)).map(String);
      const jobs = ids.map((id) => ({ data: { id }, singletonKey: id }));
      if (jobs.length > 0) await boss.insert(source.queue, jobs, { db: bossDatabase(tx) });
      return jobs.length;
    });
    if (sent > 0) this.#onSent(source.queue);
  }
}
