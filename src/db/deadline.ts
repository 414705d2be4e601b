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
 * Gives the function that watches the queries of one connection. When a query's deadline passes, the server is asked about it.
 * One that is still running gets a new deadline, so it may take any time. Otherwise the connection is destroyed.
 */
export function deadlines(
  client: Client,
  server: Server,
): (text: string, answer: Promise<unknown>) => Promise<unknown> {
  // The server answers in order, so only the first is running.
  const unanswered = new Set<{ text: string }>();
  const received = (): number | undefined => (client.connection?.stream as Socket | undefined)?.bytesRead;
  let timer: NodeJS.Timeout | undefined;

  function watchFirst(): void {
    clearTimeout(timer);
    timer = undefined;
    const [query] = unanswered;
    if (!query) return;
    let aliveAt = performance.now();
    let bytesRead = received();
    let deadlineMs = FIRST_DEADLINE_MS;
    let isSecondLook = false;

    const look = async (): Promise<void> => {
      const own = timer;
      const reported = received() === bytesRead ? await server.activityOf(query.text) : "running";
      if (own !== timer) return;
      const activity = received() === bytesRead ? reported : "running";
      bytesRead = received();
      if (activity === "running") aliveAt = performance.now();
      const silentMs = performance.now() - aliveAt;
      const seemsLost = activity === "not running" || silentMs > UNKNOWN_MS;
      if (seemsLost && isSecondLook) {
        destroy(client, connectionError(`the connection has been silent for ${Math.round(silentMs / 1000)} s`));
        return server.onSilence();
      }
      isSecondLook = seemsLost;
      deadlineMs = Math.min(1.5 * deadlineMs, LONGEST_DEADLINE_MS);
      timer = setTimeout(look, seemsLost ? SECOND_LOOK_MS : deadlineMs).unref();
    };
    timer = setTimeout(look, deadlineMs).unref();
  }

  return (text, answer) => {
    const query = { text };
    if (unanswered.add(query).size === 1) watchFirst();
    return answer.finally(() => {
      unanswered.delete(query);
      watchFirst();
    });
  };
}
