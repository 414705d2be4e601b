import type { Client, Pool, PoolConfig, QueryArrayResult } from "pg";
import { withTimeout } from "../timers.ts";
import { AS_TEXT } from "./connection.ts";
import { sqlState } from "./errors.ts";

/** What the server says of a query that has not been answered. A server that cannot be reached is not `running` it. */
export type Activity = "running" | "not running" | "unknown";

type Lookup = (backendPid: string, text: string) => Activity;

const STEP_MS = 5_000;

// A role sees the queries of its own sessions. The transaction keeps a pooler from sending this to a standby.
const BUSY_SESSIONS = `BEGIN; SET LOCAL ROLE NONE; SET LOCAL search_path = pg_catalog, pg_temp; SELECT pg_backend_pid();
  SELECT pid, query, query_start > now() - interval '1 s' FROM pg_stat_activity
  WHERE usename = session_user AND datname = current_database() AND pid <> pg_backend_pid()
    AND state IN ('active', 'disabled') AND wait_event_type IS DISTINCT FROM 'Client'; COMMIT`;

const lookups = new WeakMap<Pool, Promise<Lookup>>();

/** Asks on a new connection, since the pool's own may be all in use, or silent. Those who ask at once share it. */
export async function activityOf(pool: Pool, client: Client, text: string): Promise<Activity> {
  const lookup = lookups.get(pool) ?? readActivity(pool).finally(() => lookups.delete(pool));
  lookups.set(pool, lookup);
  return (await lookup)(announcedPid(client), text);
}

/** The pid that the client was given when it connected. A pooler makes one up. */
export function announcedPid(client: object): string {
  return String((client as { processID?: number }).processID);
}

/** Runs `work` on a new connection with a pool's settings. Connecting may take `stepMs`, and so may `work`. */
export async function probe<Result>(
  pool: Pool,
  stepMs: number,
  work: (client: Client) => Promise<Result>,
): Promise<Result> {
  const { Client: PoolClient } = pool as Pool & { Client: new (options: PoolConfig) => Client };
  const client = new PoolClient(pool.options).on("error", () => {});
  const connecting = client.connect();
  const tooSlow = (): Error => new Error("No answer.");
  const close = (): void => {
    void client.end();
    client.connection?.stream.destroy();
  };
  try {
    await withTimeout(() => connecting, stepMs, tooSlow);
    return await withTimeout(() => work(client), stepMs, tooSlow);
  } finally {
    close();
    // A slow password function can still connect after the time is up.
    connecting.then(close, () => {});
  }
}

async function readActivity(pool: Pool): Promise<Lookup> {
  let ownPid: string | undefined;
  try {
    const results = await probe(pool, STEP_MS, async (client) => {
      ownPid = announcedPid(client);
      return [await client.query({ text: BUSY_SESSIONS, rowMode: "array", types: AS_TEXT })].flat();
    });
    const [own, busy] = (results as QueryArrayResult<string[]>[]).filter(({ command }) => command === "SELECT");
    const isDirect = own?.rows[0]?.[0] === ownPid;
    // Behind a pooler only the text tells which session is ours. The server keeps just its start.
    return (backendPid, text) =>
      busy?.rows.some(
        ([pid, start = "", isNew]) => text.includes(start) && (isDirect ? pid === backendPid : isNew !== "t"),
      )
        ? "running"
        : "not running";
  } catch (error) {
    // A server with no connection to spare, or a pooler that makes us queue, may well be running the query.
    const activity = ownPid || sqlState(error) ? "unknown" : "not running";
    return () => activity;
  }
}
