import pLimit from "p-limit";
import type { Owner } from "../archive/archives.ts";
import type { Engine } from "../drain/engine.ts";
import { afterDeleteHooks, callAfterDelete, hasAfterDelete } from "../drain/hook-calls.ts";
import type { Observer } from "../drain/types.ts";
import { DrainError, type ErrorKind } from "../errors.ts";
import { rateLedger } from "../store/live-rate.ts";
import { addToOutbox, nextForegroundCall, releaseHookCalls, removeHookCall } from "../store/outbox.ts";
import { mayCommit } from "../store/pauses.ts";
import { inTransaction, type Store, storeOn } from "../store/store.ts";

/** What foreground work does in our schema. It calls its own afterDelete hooks; a worker takes over those it misses. */
export class ForegroundStore {
  readonly store: Store;
  readonly keepsRecords: boolean;
  readonly #engine: Engine;
  readonly #policy: string | null;
  readonly #owed = new Set<bigint>();
  readonly #inTurn = pLimit(1);

  private constructor(engine: Engine, policy: string | null, keepsRecords: boolean) {
    this.keepsRecords = keepsRecords;
    this.store = storeOn(engine.db.source);
    this.#engine = engine;
    this.#policy = policy;
  }

  static async open(engine: Engine, policy: string | null, keepsRecords: boolean): Promise<ForegroundStore> {
    const foreground = new ForegroundStore(engine, policy, keepsRecords);
    await foreground.#requireUnpaused(foreground.store, "refused");
    engine.throttle.heed(rateLedger(foreground.store));
    await foreground.deliver();
    return foreground;
  }

  observing(observer: Observer | undefined, owner?: Owner): Observer {
    return {
      ...observer,
      beforeCommit: async (client, batch) => {
        const tx = storeOn(client);
        await this.#requireUnpaused(tx, "failed");
        for (const id of await addToOutbox(tx, batch.deliveries, owner, true)) this.#owed.add(id);
        await observer?.beforeCommit?.(client, batch);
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
        throw new DrainError(
          "failed",
          "hook_failed",
          `${(error as Error).message} The call stays owed: a worker makes it again, or the next run, with --if-exists if the row has gone.`,
        );
      }
      // Batches and the heartbeat write the record too, which a stricter default isolation would not wait out.
      await inTransaction(this.store, (tx) => removeHookCall(tx, next));
      this.#owed.delete(next.id);
    }
  }

  async #requireUnpaused(store: Store, kind: ErrorKind): Promise<void> {
    if (await mayCommit(store, this.#policy)) return;
    const options = this.#policy ? `--all or --policy ${this.#policy}` : "--all";
    throw new DrainError(
      kind,
      "paused",
      `Deleting is paused in this database. Lift that with pg-drain resume ${options}.`,
    );
  }
}
