import type { Client, ClientBase, Pool, PoolConfig } from "pg";
import { withTimeout } from "../timers.ts";
import { messageOf, sqlState } from "./errors.ts";

const RETRY_MS = 2_000;

/** PgBouncer reports a wrong password as a protocol violation. */
function rejectsLogin(error: unknown): boolean {
  const state = sqlState(error) ?? "";
  return state.startsWith("28") || (state === "08P01" && /authentication failed/.test(messageOf(error)));
}

/** Whether the server accepts a pool's login. Open connections outlive a changed password, so only a new one can tell. */
export class Login {
  readonly #pool: Pool;
  readonly #seen = new WeakSet<ClientBase>();
  #isRejected = false;
  #retry: Promise<void> | undefined;

  constructor(pool: Pool) {
    this.#pool = pool;
  }

  checkedOut(client: ClientBase): void {
    if (!this.#seen.has(client)) this.#isRejected = false;
    this.#seen.add(client);
  }

  failed(error: unknown): void {
    this.#isRejected ||= rejectsLogin(error);
  }

  /** After a rejection it tries again, since a pool that gets by on its open connections never would. */
  async isRejected(): Promise<boolean> {
    if (!this.#isRejected) return false;
    this.#retry ??= this.#logIn().finally(() => {
      this.#retry = undefined;
    });
    await this.#retry;
    return this.#isRejected;
  }

  async #logIn(): Promise<void> {
    const { Client: PoolClient, options } = this.#pool as Pool & { Client: new (options: PoolConfig) => Client };
    const client = new PoolClient(options).on("error", () => {});
    const connecting = client.connect();
    const tooSlow = (): Error => new Error("No answer.");
    try {
      await withTimeout(() => connecting, RETRY_MS, tooSlow);
      this.#isRejected = false;
    } catch {
      client.connection?.stream.destroy();
    }
    // A slow password function can still connect after the time is up.
    connecting.then(() => client.end()).catch(() => {});
  }
}
