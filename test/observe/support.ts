import { once } from "node:events";
import { type AddressInfo, createServer } from "node:net";
import pg from "pg";
import { pino } from "pino";
import { type ConfigInput, parseConfig } from "../../src/config/schema.ts";
import { Engine } from "../../src/drain/engine.ts";
import { httpApp } from "../../src/observe/http.ts";
import { Metrics, Registry } from "../../src/observe/metrics.ts";
import { readGauges } from "../../src/observe/reading.ts";
import { storeOn } from "../../src/store/store.ts";
import { startWorker } from "../../src/worker/index.ts";
import { freePort } from "../support/command.ts";
import { type TestDatabase, until } from "../support/database.ts";
import { afterTest } from "../support/overlap.ts";

const logger = pino({ level: "silent" });

/** Each mailbox has 300 letters and 5 bookmarks. Of 50 visits 40 have expired, and an audit protects one of those. */
export const MAIL = `
  CREATE TABLE mailboxes (address text PRIMARY KEY);
  CREATE TABLE letters (id serial PRIMARY KEY, address text NOT NULL REFERENCES mailboxes ON DELETE CASCADE);
  CREATE TABLE bookmarks (id serial PRIMARY KEY, address text REFERENCES mailboxes ON DELETE SET NULL);
  CREATE TABLE visits (id int PRIMARY KEY, at timestamptz NOT NULL);
  CREATE TABLE audits (visit_id int PRIMARY KEY REFERENCES visits);
  CREATE INDEX ON letters (address, id);
  CREATE INDEX ON bookmarks (address);
  CREATE INDEX ON visits (at);
  INSERT INTO mailboxes VALUES ('ada@example.com'), ('bob@example.com');
  INSERT INTO letters (address) SELECT address FROM mailboxes, generate_series(1, 300);
  INSERT INTO bookmarks (address) SELECT address FROM mailboxes, generate_series(1, 5);
  INSERT INTO visits SELECT n, now() - CASE WHEN n <= 40 THEN interval '10 days' ELSE '0' END FROM generate_series(1, 50) n;
  INSERT INTO audits VALUES (1);`;

export const VISITS = { table: "visits", column: "at", olderThan: "7 days", vacuum: false };

/** A schedule whose next tick is half a day away, so that none falls inside a test. */
export const DAILY = `0 ${(new Date().getUTCHours() + 12) % 24} * * *`;

/** The URL of a port that drops every connection, as a proxy does while the database behind it is down. */
export async function droppingServer(): Promise<string> {
  const server = createServer((socket) => socket.destroy()).listen(0, "127.0.0.1");
  await once(server, "listening");
  afterTest(() => void server.close());
  return `postgres://nobody@127.0.0.1:${(server.address() as AddressInfo).port}/none`;
}

/** A worker's endpoints without the worker, so that every statement on its pool is theirs. */
export function endpoints(url: string, input: ConfigInput = {}) {
  const statements: { text: string; values: unknown[] }[] = [];
  const pool = new pg.Pool({ connectionString: url }).on("error", () => {});
  pool.on("connect", (client) => {
    const query = client.query.bind(client) as (...parameters: unknown[]) => unknown;
    const recorded = (statement: string | pg.QueryConfig, values: unknown[], ...rest: unknown[]) => {
      statements.push({ text: typeof statement === "string" ? statement : statement.text, values });
      return query(statement, values, ...rest);
    };
    Object.assign(client, { query: recorded });
  });
  afterTest(() => void pool.end());

  const config = parseConfig(input);
  const store = storeOn(pool);
  const registry = new Registry();
  const metrics = new Metrics(registry, () => readGauges(store, new Engine(store.$client, config)));
  const stop = new AbortController();
  const app = httpApp({ store, config, registry, logger, stopping: stop.signal });

  const request = async (path: string, init?: RequestInit) => app.request(path, init);
  async function get(path: string, headers?: Record<string, string>) {
    const response = await request(path, { headers });
    return { status: response.status, body: await response.json() };
  }
  async function statementsOf(path: string) {
    statements.length = 0;
    const response = await request(path);
    if (!response.ok) throw new Error(`${path} gave ${response.status}`);
    return [...statements];
  }
  const scrape = async () => samplesOf(await (await request("/metrics")).text());
  return { pool, metrics, stop, request, get, statementsOf, scrape };
}

/** A real worker in this process, serving on a loopback port. */
export async function liveWorker(db: TestDatabase, config: ConfigInput) {
  const port = await freePort();
  const worker = await startWorker({ pool: db.pool, config: { ...config, http: { port } }, http: true, logger });
  afterTest(worker.stop);
  const address = `127.0.0.1:${port}`;
  const request = (path: string) => fetch(`http://${address}${path}`);
  const scrape = async () => samplesOf(await (await request("/metrics")).text());
  return { address, request, scrape };
}

export function allFinished(db: TestDatabase) {
  const unfinished = "(SELECT finished_at FROM pgdrain.drains UNION ALL SELECT finished_at FROM pgdrain.runs) work";
  return until(async () => (await db.count(unfinished, "finished_at IS NULL")) === 0);
}

/** Values by series, without the prefix: `drains{status="queued"}`. */
function samplesOf(exposition: string): Record<string, number> {
  const lines = [...exposition.matchAll(/^pgdrain_(.+) (\S+)$/gm)];
  return Object.fromEntries(lines.map(([, series, value]) => [series, Number(value)]));
}
