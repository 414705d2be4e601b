import type { Socket } from "node:net";
import type { Client } from "pg";
import type { Activity } from "./activity.ts";
import { connectionError } from "./errors.ts";

const FIRST_DEADLINE_MS = 5_000;
const LONGEST_DEADLINE_MS = 30_000;
/** Time for an answer that was on its way while we asked. */
const SECOND_LOOK_MS = 1_500;
/** For a query of which the server cannot be asked: longer than any statement_timeout of ours. */
const UNKNOWN_MS = 150_000;

/** Closes the socket with no goodbye, which fails every query that waits on it. */
export function destroy(client: Client, error: Error): void {
  const ignore = (): void => {};
  // The socket of a client that never connected has no listener, and its error would end the process.
  client.on("error", ignore).connection?.stream.on("error", ignore).destroy(error);
}

export interface Server {
  activityOf(text: string): Promise<Activity>;
  onSilence(): void;
}

/**
 * The deadline of the query that one connection is running. When it passes, the server is asked about the query.
 * One that is still running gets a new deadline, so it may take any time. Otherwise the connection is destroyed.
 */
export class Deadline {
  readonly #client: Client;
  readonly #server: Server;
  /** The server answers in order, so only the first is running. */
  readonly #unanswered = new Set<{ text: string }>();
  #timer: NodeJS.Timeout | undefined;

  constructor(client: Client, server: Server) {
    this.#client = client;
    this.#server = server;
  }

  watch<Result>(text: string, answer: Promise<Result>): Promise<Result> {
    const query = { text };
    if (this.#unanswered.add(query).size === 1) this.#start();
    return answer.finally(() => {
      this.#unanswered.delete(query);
      this.#start();
    });
  }

  #start(): void {
    clearTimeout(this.#timer);
    this.#timer = undefined;
    const [query] = this.#unanswered;
    if (!query) return;
    let aliveAt = performance.now();
    let bytesRead = this.#bytesRead;
    let deadlineMs = FIRST_DEADLINE_MS;
    let isSecondLook = false;

    const look = async (): Promise<void> => {
      const timer = this.#timer;
      const reported = this.#bytesRead === bytesRead ? await this.#server.activityOf(query.text) : "running";
      if (timer !== this.#timer) return;
      const activity = this.#bytesRead === bytesRead ? reported : "running";
      bytesRead = this.#bytesRead;
      if (activity === "running") aliveAt = performance.now();
      const silentMs = performance.now() - aliveAt;
      const seemsLost = activity === "not running" || silentMs > UNKNOWN_MS;
      if (seemsLost && isSecondLook) {
        destroy(this.#client, connectionError(`the connection has been silent for ${Math.round(silentMs / 1000)} s`));
        return this.#server.onSilence();
      }
      isSecondLook = seemsLost;
      deadlineMs = Math.min(1.5 * deadlineMs, LONGEST_DEADLINE_MS);
      this.#timer = setTimeout(look, seemsLost ? SECOND_LOOK_MS : deadlineMs).unref();
    };
    this.#timer = setTimeout(look, deadlineMs).unref();
  }

  get #bytesRead(): number | undefined {
    return (this.#client.connection?.stream as Socket | undefined)?.bytesRead;
  }
}
