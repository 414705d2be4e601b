import { randomBytes } from "node:crypto";
import pg from "pg";
import { inject, vi } from "vitest";
import { afterTest } from "./overlap.ts";

export type TestDatabase = ReturnType<typeof openDatabase>;

const servers = inject("servers");
const { url: serverUrl, major, templates } = servers[Number(process.env.VITEST_POOL_ID) % servers.length];

export { serverUrl };

const server = new pg.Pool({ connectionString: serverUrl, allowExitOnIdle: true }).on("error", ignoreLostConnection);

/** Makes a database from `sql` for the running test. It goes when the test ends, with all that was made from it. */
export async function createDatabase(sql = "", template = templates.empty): Promise<TestDatabase> {
  const name = uniqueName();
  const roles: string[] = [];
  // Clean-ups run last to first, so roles outlive the databases in which they hold privileges.
  afterTest(async () => {
    for (const role of roles) await server.query(`DROP ROLE IF EXISTS ${role}`);
  });
  await copyDatabase(template, name);
  const database = openDatabase(name, roles);

  // On its own connection, so that a SET in the script does not stay behind in the pool.
  const client = await database.connect();
  await client.query(sql);
  const { rows } = await client.query(
    `SELECT string_agg(oid::regclass::text, ', ') AS tables FROM pg_class
     WHERE relkind IN ('r', 'p') AND oid >= 16384 AND relnamespace::regnamespace::text !~ '^pgdrain'`,
  );
  if (rows[0].tables) await client.query(`ANALYZE ${rows[0].tables}`);
  await client.end();
  return database;
}

/** The same with our schemas installed, which is quicker to copy than to migrate. */
export function createMigratedDatabase(sql = ""): Promise<TestDatabase> {
  return createDatabase(sql, templates.migrated);
}

/** Waits until `check` gives something truthy without throwing, and returns that. */
export function until<T>(check: () => T | Promise<T>, { interval = 20 } = {}) {
  return vi.waitFor(
    async () => {
      const result = await check();
      if (!result) throw new Error(`Still waiting for ${check}`);
      return result;
    },
    // Enough for a missed heartbeat on a busy machine, but not for a worker that nothing wakes to poll by itself.
    { timeout: 110_000, interval },
  ) as Promise<NonNullable<T>>;
}

function openDatabase(name: string, roles: string[]) {
  const url = Object.assign(new URL(serverUrl), { pathname: `/${name}` }).href;
  const pools: pg.Pool[] = [];
  const pool = openPool();

  afterTest(async () => {
    // Not awaited: a pool ends only after its blocked queries, and it is the DROP that ends those.
    for (const each of pools) if (!each.ending) void each.end();
    await server.query(`DROP DATABASE ${name} WITH (FORCE)`);
  });

  /** A further pool, which ends with the test. */
  function openPool(settings: pg.PoolConfig = {}) {
    const opened = new pg.Pool({ connectionString: url, ...settings });
    opened.on("error", ignoreLostConnection).on("connect", (client) => client.on("error", ignoreLostConnection));
    pools.push(opened);
    return opened;
  }

  async function query<Row extends pg.QueryResultRow = pg.QueryResultRow>(text: string, values?: unknown[]) {
    // Several statements give several results, of which the last counts.
    const results = [await pool.query<Row>(text, values)].flat();
    return results.at(-1)?.rows ?? [];
  }

  /** Both arguments are SQL, so quote names that need it. */
  async function count(table: string, where = "true") {
    const [row] = await query(`SELECT count(*) FROM ${table} WHERE ${where}`);
    return Number(row?.count);
  }

  async function connect() {
    const client = new pg.Client(url).on("error", ignoreLostConnection);
    await client.connect();
    return client;
  }

  /** Runs `sql` in a transaction that stays open, keeping its locks. */
  async function hold(sql: string) {
    const client = await connect();
    const pid: number = (await client.query("SELECT pg_backend_pid() AS pid")).rows[0].pid;
    await client.query(`BEGIN; ${sql}`);
    const finishWith = (statement: string) => async () => {
      await client.query(statement).finally(() => client.end());
    };
    return { pid, commit: finishWith("COMMIT"), rollback: finishWith("ROLLBACK") };
  }

  /** A copy of the database. Make it before `hold`, `connect` or a worker: the original must have no sessions. */
  async function twin() {
    for (const each of pools) {
      while (each.idleCount > 0) (await each.connect()).release(true);
    }
    const twinName = uniqueName();
    await copyDatabase(name, twinName);
    return openDatabase(twinName, roles);
  }

  /** A count and a checksum, independent of row order, for each of the application's tables. */
  async function contents() {
    const tables = await query<{ key: string; source: string }>(`
      SELECT nspname || '.' || relname AS key,
             format('%s %I.%I', CASE relkind WHEN 'r' THEN 'ONLY' END, nspname, relname) AS source
      FROM pg_class JOIN pg_namespace ON pg_namespace.oid = relnamespace
      WHERE relkind IN ('r', 'p') AND NOT relispartition AND nspname !~ '^(pg_|pgdrain|information_schema$)'
      ORDER BY key`);
    const summaries: Record<string, { count: number; checksum: string }> = {};
    for (const { key, source } of tables) {
      const { rows } = await pool.query(`
        SELECT count(*)::int, coalesce(sum(hashtextextended(ROW(t.*)::text, 0)), 0) AS checksum FROM ${source} t`);
      summaries[key] = rows[0];
    }
    return summaries;
  }

  /** A role that can log in and has been granted nothing. */
  async function createRole() {
    const role = uniqueName();
    const password = randomBytes(12).toString("hex");
    await server.query(`CREATE ROLE ${role} LOGIN PASSWORD '${password}'`);
    roles.push(role);
    const roleUrl = Object.assign(new URL(url), { username: role, password }).href;
    return { name: role, url: roleUrl, pool: openPool({ connectionString: roleUrl }) };
  }

  /**
   * The most application rows that one commit changed during `work`, according to the WAL (so no unlogged tables).
   * It first waits for every writing transaction on the server to end: call `hold` inside `work`, not before.
   */
  async function largestCommit(work: () => Promise<unknown>): Promise<number> {
    const slot = uniqueName();
    const client = await connect();
    try {
      await client.query("SELECT pg_create_logical_replication_slot($1, 'test_decoding', temporary => true)", [slot]);
      await work();
      // Only flushed WAL is decoded. This commit flushes any asynchronous ones before it.
      await client.query("SELECT pg_logical_emit_message(true, 'flush', '')");
      const { rows } = await client.query(
        `SELECT count(*)::int FROM pg_logical_slot_get_changes($1, NULL, NULL)
         WHERE data ~ '^table (?!"?pgdrain)' GROUP BY xid::text ORDER BY 1 DESC LIMIT 1`,
        [slot],
      );
      return rows[0]?.count ?? 0;
    } finally {
      await client.end();
    }
  }

  return { name, url, pool, openPool, query, count, connect, hold, twin, contents, createRole, largestCommit };
}

function copyDatabase(template: string, name: string) {
  // The default from 15 on writes the whole copy to the WAL, which costs more, and then has to be decoded.
  return server.query(`CREATE DATABASE ${name} TEMPLATE ${template} ${major >= 15 ? "STRATEGY file_copy" : ""}`);
}

function uniqueName() {
  return `test_${randomBytes(8).toString("hex")}`;
}

/** Tests and their clean-up end sessions on purpose. A query on such a session still rejects. */
function ignoreLostConnection() {}
