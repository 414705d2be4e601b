import { hostname } from "node:os";
import type { Pool } from "pg";
import type { Engine } from "../drain/engine.ts";
import type { archives } from "../store/archive-schema.ts";
import { type SQL, sql } from "../store/drizzle.ts";
import type { drains, runs } from "../store/schema.ts";
import { storeOn } from "../store/store.ts";
import type { ForegroundProcess } from "../store/types.ts";
import type { Wait } from "../throttle/wait.ts";
import { pause, withTimeout } from "../timers.ts";

const HEARTBEAT_MS = 1_000;
const POOL_WAIT_MS = 2_000;
const LEASE_MS = 8_000;

export const thisProcess = (): ForegroundProcess => ({ host: hostname(), pid: process.pid });

/** A lone client has no heartbeat, which would land inside a batch. Its call ends with its budget. */
export function aliveUntil({ db, config }: Engine): SQL {
  return sql`clock_timestamp() + make_interval(secs => ${(LEASE_MS + (db.pool ? 0 : config.budget.time)) / 1000})`;
}

/** While the pool is too busy for it, as with a long statement on its only connection, it is sent on a new one too. */
async function sendPromptly(pool: Pool, statement: () => SQL): Promise<void> {
  const send = (source: Pool): Promise<unknown> =>
    storeOn(source)
      .execute(statement())
      .catch(() => {});
  const sent = send(pool).then(() => true);
  while (!(await withTimeout(() => sent, POOL_WAIT_MS, Error).catch(() => false))) {
    const spare = new (pool.constructor as typeof Pool)(pool.options).on("error", () => {});
    await send(spare);
    void spare.end();
  }
}

/** Tells a record, until `end`, that its process is alive and what it waits for. A session's lock would not survive a pooler. */
export class Lease {
  readonly #stop = new AbortController();
  readonly #loop: Promise<void> | undefined;
  #wait: Wait | undefined;

  constructor(engine: Engine, table: typeof drains | typeof runs | typeof archives, isHeld: SQL) {
    const renew = (): SQL => {
      const wait = this.#wait && JSON.stringify({ ...this.#wait, retryInMs: undefined });
      // It waits for no batch, and with no flush to wait for, it holds none up.
      return sql`
        UPDATE ${table} SET alive_until = ${aliveUntil(engine)}, waiting = ${wait ?? null}::jsonb
        WHERE id = ANY (ARRAY(SELECT id FROM ${table} WHERE ${isHeld} FOR UPDATE SKIP LOCKED))
        RETURNING set_config('synchronous_commit', 'off', true)`;
    };
    const beat = async (pool: Pool, { signal }: AbortController): Promise<void> => {
      for (await pause(HEARTBEAT_MS, signal); !signal.aborted; await pause(HEARTBEAT_MS, signal))
        await sendPromptly(pool, renew);
    };
    this.#loop = engine.db.pool && beat(engine.db.pool, this.#stop);
  }

  waits(wait: Wait | undefined): void {
    this.#wait = wait;
  }

  async end(): Promise<void> {
    this.#stop.abort();
    await this.#loop;
  }
}
