import { isLockConflict, toDrainError } from "../db/errors.ts";
import { delayRefusal, unguardedKeys } from "../doctor/reusable-keys.ts";
import { DrainError, isStaleSetting } from "../errors.ts";
import { readAgenda } from "../store/agenda.ts";
import { admitDrains, holdNewDrains, isDelayedBy, refuseNewDrains, supersedeDrains } from "../store/drains.ts";
import type { SQL } from "../store/drizzle.ts";
import { announceFinished } from "../store/outbox.ts";
import { liftEndedPauses } from "../store/pauses.ts";
import { inTransaction } from "../store/store.ts";
import { takeUndispatched, WORK, type WorkSource } from "../store/work.ts";
import { isUnwantedByAll, ROLLOUT_SECONDS } from "../store/workers.ts";
import { pause } from "../timers.ts";
import { bossDatabase } from "./boss.ts";
import type { WorkerContext } from "./context.ts";
import { listedParent } from "./drain-work.ts";
import { repeat } from "./upkeep.ts";

const TICK_MS = 500;
const JOBS_A_TICK = 1_000;

/**
 * Gives each runnable row one pg-boss job, and wakes the slots that have jobs to fetch. Every worker runs one; row
 * locks keep them out of each other's way.
 */
export class Dispatcher {
  /** The ids of pg-boss's workers, by queue. */
  readonly slots = new Map<string, string[]>();
  readonly #context: WorkerContext;
  readonly #unlisted = new Set<string>();
  #nudge = new AbortController();

  constructor(context: WorkerContext) {
    this.#context = context;
  }

  /** Resolves once the worker stops. */
  run(): Promise<void> {
    const rest = (): Promise<void> => pause(TICK_MS, this.#nudge.signal);
    this.#context.stopping.addEventListener("abort", () => this.nudge());
    return repeat(this.#context, "dispatch", () => this.#tick(), rest);
  }

  /** Has the next tick come now. */
  nudge(): void {
    this.#nudge.abort();
  }

  #wake(queue: string): void {
    if (this.#context.stopping.aborted) return;
    for (const slot of this.slots.get(queue) ?? []) this.#context.boss.notifyWorker(slot);
  }

  async #tick(): Promise<void> {
    this.#nudge = new AbortController();
    const agenda = await readAgenda(this.#context.store, [...this.slots.keys()]);
    for (const queue of agenda.toFetch) this.#wake(queue);
    if (agenda.hasEndedPauses) await liftEndedPauses(this.#context.store);
    for (const table of agenda.newTables) await this.#admit(table).catch((error) => this.#hold(table, error));
    if (agenda.hasEndedDrains) await this.#announce();
    const toDispatch = [...agenda.toDispatch, ...(agenda.newTables.length > 0 ? [WORK.drains.queue] : [])];
    for (const source of Object.values(WORK)) if (toDispatch.includes(source.queue)) await this.#dispatch(source);
  }

  async #announce(): Promise<void> {
    const { store, engine } = this.#context;
    const hasHook = engine.config.onFinished !== undefined;
    await inTransaction(store, async (tx) => supersedeDrains(tx, await announceFinished(tx, hasHook)));
    if (hasHook) await this.#dispatch(WORK.deliveries);
  }

  /** Applies this worker's `parents` and `delay` to the new requests for a table. */
  async #admit(table: string): Promise<void> {
    const { store, engine, self } = this.#context;
    try {
      const schema = await listedParent(engine, table);
      const delay = schema.parentSettings?.delay ?? 0;
      for (const key of unguardedKeys(schema))
        await this.#refuse(table, delayRefusal(schema, key), isDelayedBy(key, delay));
      await admitDrains(store, table, delay);
    } catch (error) {
      if (!(error instanceof DrainError) || error.kind === "failed" || isStaleSetting(error)) throw error;
      const isUnlisted = error.code === "unlisted_parent";
      if (isUnlisted) this.#warnOfUnlisted(table, error);
      await this.#refuse(table, error, isUnlisted ? isUnwantedByAll(self) : undefined);
    }
  }

  /** The table's requests wait, as for a grant, and say so. Other tables go on. */
  async #hold(table: string, cause: unknown): Promise<void> {
    const { code, message } = toDrainError(cause);
    if (code === "database_unreachable") throw cause;
    const reason = isLockConflict(cause) ? "lock" : "retry";
    if (await holdNewDrains(this.#context.store, table, { reason, detail: message }))
      this.#context.logger.error({ table, code }, `cannot dispatch: ${message}`);
  }

  /** The refusal itself comes only after a while, which looks like a hang to someone who has forgotten the entry. */
  #warnOfUnlisted(table: string, { code, message }: DrainError): void {
    if (this.#unlisted.has(table)) return;
    this.#unlisted.add(table);
    const wait = `Its requests wait ${ROLLOUT_SECONDS} s for a worker that lists it.`;
    this.#context.logger.warn({ table, code }, `${message} ${wait}`);
  }

  async #refuse(table: string, error: DrainError, only?: SQL): Promise<void> {
    const { store, metrics, logger } = this.#context;
    const refused = await refuseNewDrains(store, table, error, only);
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
    if (sent > 0) this.#wake(source.queue);
  }
}
