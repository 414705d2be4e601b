import type { Client, ClientBase, Pool, PoolClient, QueryConfig, QueryResult } from "pg";
import { withTimeout } from "../timers.ts";
import { type Activity, activityOf, probe } from "./activity.ts";
import { deadlines, destroy, type Server } from "./deadline.ts";
import { connectionError, messageOf, rejectsLogin, sqlState } from "./errors.ts";
import { Pipeline } from "./pipeline.ts";

/** An application's pool may have no connectionTimeoutMillis. */
const CONNECT_MS = 30_000;
const PING_MS = 2_000;

/** A lone client has no pool whose settings would open a second connection. */
const UNASKABLE: Server = { activityOf: async () => "unknown", onSilence: () => {} };

const views = new WeakMap<object, Pool | ClientBase>();
/** By view of a pool. */
const healths = new WeakMap<object, Health>();

interface Health {
  /** When the server last answered. */
  heardAt: number;
  /** Open connections outlive a changed password, so this is what the latest new one met. */
  isLoginRejected: boolean;
  nextLogin?: Promise<void>;
}

/**
 * A view of a pool or client on which every query has a deadline, also when drizzle, pg-boss or a hook sends it.
 * The original is left as it is, for its other users.
 */
export function watched<Source extends Pool | ClientBase>(source: Source): Source {
  const view = views.get(source) ?? ("totalCount" in source ? watchPool(source) : watchClient(source, UNASKABLE));
  views.set(source, view);
  return view as Source;
}

/** For how long nothing has come back on this pool, not even a refusal. */
export function silentForMs(source: Pool | ClientBase): number {
  const now = performance.now();
  return now - (healths.get(watched(source))?.heardAt ?? now);
}

/** After a rejection it tries again, since a pool that gets by on its open connections never would. */
export async function isLoginRejected(source: Pool | ClientBase): Promise<boolean> {
  const health = healths.get(watched(source));
  if (!health?.isLoginRejected) return false;
  health.nextLogin ??= probe(source as Pool, PING_MS, async () => {
    health.isLoginRejected = false;
  }).catch(() => {});
  await health.nextLogin;
  health.nextLogin = undefined;
  return health.isLoginRejected;
}

function viewOf<Source extends Pool | ClientBase>(source: Source, methods: Record<string | symbol, unknown>): Source {
  const view = new Proxy(source, {
    get: (target, name) => (Object.hasOwn(methods, name) ? methods[name] : Reflect.get(target, name)),
  });
  views.set(view, view);
  return view;
}

function watchClient<Source extends ClientBase>(client: Source, server: Server, onAnswer?: () => void): Source {
  const watch = deadlines(client as ClientBase as Client, server);
  const query = (...args: [string | QueryConfig, unknown[]?]): unknown => {
    const sent: unknown = client.query(...args);
    const answer = sent instanceof Pipeline ? sent.answered : sent;
    // A cursor, or a query with a callback, is its sender's to wait for.
    if (!(answer instanceof Promise)) return answer;
    answer.then(onAnswer, (error) => sqlState(error) && onAnswer?.());
    return watch(typeof args[0] === "string" ? args[0] : args[0].text, answer);
  };
  return viewOf(client, { query });
}

function watchPool(pool: Pool): Pool {
  const view = viewOf(pool, { connect, query });
  const health: Health = { heardAt: performance.now(), isLoginRejected: false };
  const seen = new WeakSet<ClientBase>();
  healths.set(view, health);
  return view;

  function hear(): void {
    health.heardAt = performance.now();
  }

  async function connect(): Promise<PoolClient> {
    const client = await checkOut();
    const ask = async (text: string): Promise<Activity> => {
      const activity = await activityOf(pool, client as ClientBase as Client, text);
      if (activity === "running") hear();
      return activity;
    };
    return watchClient(client, { activityOf: ask, onSilence: pingIdle }, hear);
  }

  /** As pg's own, this discards the connection after an error, which may have left a transaction open. */
  async function query(statement: string | QueryConfig, values?: unknown[]): Promise<QueryResult> {
    const client = await connect();
    return lend(client, () => client.query(statement, values));
  }

  /** Connections go silent together. Trying the idle ones all at once saves waiting out a deadline on each. */
  function pingIdle(): void {
    const ping = async (): Promise<unknown> => {
      const client = await checkOut();
      const error = connectionError("the connection is silent");
      const timer = setTimeout(() => destroy(client as ClientBase as Client, error), PING_MS);
      return lend(client, () => client.query("SELECT")).finally(() => clearTimeout(timer));
    };
    for (let idle = pool.idleCount; idle > 0; idle--) ping().catch(() => {});
  }

  async function checkOut(): Promise<PoolClient> {
    const connecting = pool.connect();
    const tooSlow = (): Error => connectionError(`timeout after ${CONNECT_MS / 1000} s of waiting for a connection`);
    try {
      const client = await withTimeout(() => connecting, CONNECT_MS, tooSlow);
      if (!seen.has(client)) health.isLoginRejected = false;
      seen.add(client);
      return client;
    } catch (error) {
      health.isLoginRejected ||= rejectsLogin(error);
      connecting.then((late) => late.release()).catch(() => {});
      if (!/timeout|ETIMEDOUT/.test(messageOf(error))) hear();
      throw error;
    }
  }
}

async function lend<Result>(client: PoolClient, work: () => Promise<Result>): Promise<Result> {
  // The query reports a lost connection. Without a listener it would end the process too.
  const ignore = (): void => {};
  client.on("error", ignore);
  try {
    const result = await work();
    client.off("error", ignore).release();
    return result;
  } catch (error) {
    client.release(true);
    throw error;
  }
}
