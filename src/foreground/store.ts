import pLimit from "p-limit";
import type { Engine } from "../drain/engine.ts";
import { afterDeleteHooks, callAfterDelete, hasAfterDelete } from "../drain/hook-calls.ts";
import type { Observer } from "../drain/types.ts";
import { DrainError, type ErrorKind } from "../errors.ts";
import { rateLedger } from "../store/live-rate.ts";
import { addToOutbox, nextForegroundCall, releaseHookCalls, removeHookCall } from "../store/outbox.ts";
import { mayCommit } from "../store/pauses.ts";
import { inTransaction, type Store, storeOn } from "../store/store.ts";
import type { ForegroundRecord } from "./record.ts";

/** What foreground work does in our schema. It calls its own afterDelete hooks; a worker takes over those it misses. */
export class ForegroundStore {
  readonly store: Store;
  readonly keepsRecords: boolean;
  readonly #engine: Engine;
  readonly #policy: string | null;
  readonly #owed = new Set<bigint>();
  readonly #inTurn = pLimit(1);

  constructor(engine: Engine, policy: string | null, keepsRecords: boolean) {
    this.keepsRecords = keepsRecords;
    this.store = storeOn(engine.db.source);
    this.#engine = engine;
    this.#policy = policy;
  }

  async open(): Promise<this> {
    await this.#requireUnpaused(this.store, "refused");
    this.#engine.throttle.heed(rateLedger(this.store));
    await this.deliver();
    return this;
  }

  /** Has each batch heed the pauses, owe its hook calls, and count in the record. */
  observing(observer: Observer | undefined, record?: ForegroundRecord): Observer {
    if (record) observer?.onRecord?.(record.owner.id);
    return {
      ...observer,
      onWait: (wait) => {
        record?.lease.waits(wait);
        return observer?.onWait?.(wait);
      },
      beforeCommit: async (client, batch) => {
        const tx = storeOn(client);
        await this.#requireUnpaused(tx, "failed");
        for (const id of await addToOutbox(tx, batch.deliveries, record?.owner, true)) this.#owed.add(id);
        // The observer goes before the record, whose update lengthens the lock timeout and locks the heartbeat out.
        await observer?.beforeCommit?.(client, record?.reported(batch) ?? batch);
        await record?.count(tx, batch);
      },
      afterCommit: (batch, seconds) => {
        if (record) record.claim.batches++;
        observer?.afterCommit?.(record?.reported(batch) ?? batch, seconds);
      },
    };
  }

  /** Charges the batches that have committed to the shared rate, and calls their hooks. */
  async deliver(): Promise<void> {
    await this.#engine.throttle.settle();
    return this.#inTurn(() => this.#deliverAll());
  }

  async #deliverAll(): Promise<void> {
    const { config } = this.#engine;
    while (hasAfterDelete(config)) {
      const next = await nextForegroundCall(this.store, [...this.#owed], afterDeleteHooks(config), this.keepsRecords);
      if (!next) return;
      try {
        await callAfterDelete(config, { hook: next.hook as string, rows: next.rows });
      } catch (error) {
        await releaseHookCalls(this.store, [...this.#owed]);
        const remedy =
          "The call stays owed: a worker makes it again, or the next run, with --if-exists if the row has gone.";
        throw new DrainError("failed", "hook_failed", `${(error as Error).message} ${remedy}`);
      }
      // Batches and the heartbeat write the record too, which a stricter default isolation would not wait out.
      await inTransaction(this.store, (tx) => removeHookCall(tx, next));
      this.#owed.delete(next.id);
    }
  }

  async #requireUnpaused(store: Store, kind: ErrorKind): Promise<void> {
    if (await mayCommit(store, this.#policy)) return;
    const remedy = `Lift that with pg-drain resume --all${this.#policy ? ` or --policy ${this.#policy}` : ""}.`;
    throw new DrainError(kind, "paused", `Deleting is paused in this database. ${remedy}`);
  }
}
