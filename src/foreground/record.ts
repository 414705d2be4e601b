import type { Engine } from "../drain/engine.ts";
import type { BatchReport, Observer } from "../drain/types.ts";
import { DrainError } from "../errors.ts";
import { and, type PgUpdateSetSource, type SQL, sql } from "../store/drizzle.ts";
import type { Owner } from "../store/outbox.ts";
import { drains, type runs } from "../store/schema.ts";
import { type Store, storeOn } from "../store/store.ts";
import { type Claim, countedBatch, ENDED, isHeld } from "../store/work.ts";
import { aliveUntil, Lease, thisProcess } from "./lease.ts";

type Values = PgUpdateSetSource<typeof drains> | PgUpdateSetSource<typeof runs>;

/** The columns of a record that this process is at work on. `standing.ts` says why it has an end. */
export const underWay = (engine: Engine) =>
  ({
    status: "running",
    foreground: thisProcess(),
    aliveUntil: aliveUntil(engine),
    finishedAt: sql`clock_timestamp()`,
    waiting: null,
    error: null,
  }) as const;

export const REQUESTED = { requestedBy: sql`session_user`, startedAt: sql`now()` } as const;

/** Another batch of the same run holds the record until its commit. */
const WAITS_ITS_TURN = sql`set_config('lock_timeout', '2s', true) IS NOT NULL`;

/** The record of a drain or a run, for as long as this process works on it. */
export class ForegroundRecord {
  readonly id: string;
  readonly owner: Owner;
  readonly #engine: Engine;
  readonly #table: typeof drains | typeof runs;
  readonly #isHeld: SQL;
  readonly #lease: Lease;

  constructor(engine: Engine, table: typeof drains | typeof runs, claim: Claim) {
    this.id = String(claim.id);
    this.owner = table === drains ? { drainId: claim.id } : { runId: claim.id };
    this.#engine = engine;
    this.#table = table;
    this.#isHeld = isHeld(table, claim);
    this.#lease = new Lease(engine, table, this.#isHeld);
  }

  /** Counts each batch in that batch's transaction, which commits only if the record is still ours and meets `only`. */
  observing(observer: Observer | undefined, more: (batch: BatchReport) => Values, only?: SQL): Observer {
    observer?.onRecord?.(this.id);
    return {
      ...observer,
      onWait: (wait) => {
        this.#lease.waits(wait);
        return observer?.onWait?.(wait);
      },
      beforeCommit: async (client, batch) => {
        // The observer goes first: the update lengthens the lock timeout, and locks the heartbeat out.
        await observer?.beforeCommit?.(client, batch);
        const values = { ...underWay(this.#engine), ...countedBatch(batch), batches: sql`batches + 1`, ...more(batch) };
        if (!(await this.#update(storeOn(client), values, and(only, WAITS_ITS_TURN))))
          throw cancelled(this.#table === drains ? `Drain ${this.id}` : `Run ${this.id}`);
      },
    };
  }

  /** If this cannot be written, the record says that its process was lost. The work's own outcome matters more. */
  async end(values: Values): Promise<void> {
    await this.#lease.end();
    const { finishedAt, waiting } = ENDED;
    await this.#update(storeOn(this.#engine.db.source), { finishedAt, waiting, ...values }).catch(() => {});
  }

  async #update(store: Store, values: Values, only?: SQL): Promise<boolean> {
    return (await store.update(this.#table).set(values).where(and(this.#isHeld, only))).rowCount === 1;
  }
}

export function cancelled(work: string): DrainError {
  return new DrainError("failed", "cancelled", `${work} has been cancelled, or other work has taken its place.`);
}
