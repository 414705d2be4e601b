import { setTimeout as sleep } from "node:timers/promises";
import type { Pool } from "pg";
import { RETENTION_DAYS, SMALL_PARENTS } from "./datasets.ts";

/** Gives the work to time, once its own set-up is done. The work says false if it was cut off. */
type Method = (pool: Pool, path: readonly string[]) => Promise<() => Promise<unknown>>;

const LOOP_LIMIT_MS = 20_000;
const LOOP_BLOCKS = 127;
const CUTOFF = `now() - interval '${RETENTION_DAYS} days'`;

// The product is loaded from dist/, and only by the methods that use it, so that the memory figures are its own.
const built = (path: string): string => new URL(`../dist/${path}`, import.meta.url).href;

function foreground(connections: number): Method {
  return async (pool) => {
    const { drain }: typeof import("../src/index.ts") = await import(built("index.js"));
    // drain() loads these on its first call, which must not be timed.
    await import(built("foreground/drain.js"));
    await import(built("drain/engine.js"));
    return async () => {
      const parent = { table: "projects", key: 1 };
      let result = await drain(pool, parent, { connections });
      while (result.status === "over_budget") result = await drain(pool, parent, { connections, state: result.state });
    };
  };
}

/** Timed by the drains' own records, from the first slice to the end, which leaves out the wait for the next poll. */
function throughWorker(parents: number): Method {
  return async (pool) => {
    const { migrate, startWorker }: typeof import("../src/worker/index.ts") = await import(built("worker/index.js"));
    const { pino } = await import("pino");
    await migrate(pool);
    await startWorker({ pool, config: { parents: { projects: {} } }, logger: pino({ level: "error" }) });
    return async () => {
      await pool.query("SELECT pgdrain.enqueue('projects', g::text) FROM generate_series(1, $1) g", [parents]);
      while ((await pool.query("SELECT FROM pgdrain.drains WHERE finished_at IS NULL LIMIT 1")).rowCount)
        await sleep(250);
      const { rows } = await pool.query(
        "SELECT extract(epoch FROM max(finished_at) - min(started_at)) AS seconds FROM pgdrain.drains",
      );
      return Number(rows[0].seconds);
    };
  };
}

function retention(settings: object): Method {
  return async (pool) => {
    const { parseConfig }: typeof import("../src/config/schema.ts") = await import(built("config/schema.js"));
    const { Engine }: typeof import("../src/drain/engine.ts") = await import(built("drain/engine.js"));
    const { runPolicy }: typeof import("../src/retention/run.ts") = await import(built("retention/run.js"));
    const old = { table: "workflows", column: "ended_at", olderThan: `${RETENTION_DAYS} days`, ...settings };
    return async () => {
      const { error } = await runPolicy(new Engine(pool, parseConfig({ retention: { old } })), "old");
      if (error) throw error;
    };
  };
}

async function repeat(pool: Pool, statement: string, deadline = Number.POSITIVE_INFINITY): Promise<boolean> {
  while ((await pool.query(statement)).rowCount) if (performance.now() > deadline) return false;
  return true;
}

/** The usual script: table by table, leaves first, each batch finding its rows from the top again. */
const limitLoop: Method = async (pool, path) => async () => {
  const deadline = performance.now() + LOOP_LIMIT_MS;
  for (let depth = path.length; depth > 0; depth--) {
    const doomed = path
      .slice(0, depth)
      .reduce((parents, table) => `SELECT id FROM ${table} WHERE parent_id IN (${parents})`, "1");
    if (!(await repeat(pool, `DELETE FROM ${path[depth - 1]} WHERE id IN (${doomed} LIMIT 1000)`, deadline)))
      return false;
  }
  return pool.query("DELETE FROM projects WHERE id = 1");
};

/** Fixed ranges of blocks with about 10,000 children each, and no locks, counts or checks: the least that batches cost. */
const blockLoop: Method =
  async (pool, [table]) =>
  async () => {
    const [{ blocks }] = (await pool.query("SELECT relpages AS blocks FROM pg_class WHERE relname = $1", [table])).rows;
    for (let block = 0; block < blocks; block += LOOP_BLOCKS) {
      await pool.query(
        `DELETE FROM ${table} WHERE ctid >= '(${block},0)' AND ctid < '(${block + LOOP_BLOCKS},0)' AND (parent_id = 1) IS TRUE`,
      );
    }
    return pool.query("DELETE FROM projects WHERE id = 1");
  };

/** Fixed ranges of time, and no locks, counts or checks: the least that a sweep can cost. */
const rangeLoop: Method = async (pool) => async () => {
  const isOrphan = "NOT EXISTS (SELECT FROM workflows WHERE id = workflow_id)";
  const [{ cutoff }] = (await pool.query(`SELECT (${CUTOFF})::text AS cutoff`)).rows;
  for (const [table, column, filter] of [
    ["workflows", "ended_at", "true"],
    ["steps", "created_at", isOrphan],
  ]) {
    for (let halfDays = 102; halfDays > 0; halfDays--) {
      const bound = (offset: number): string => `$1::timestamptz - ${offset} * interval '12 hours'`;
      await pool.query(
        `DELETE FROM ${table} WHERE ${column} >= ${bound(halfDays)} AND ${column} < ${bound(halfDays - 1)} AND ${filter}`,
        [cutoff],
      );
    }
  }
};

export const METHODS = {
  "native cascade": async (pool) => () => pool.query("DELETE FROM projects WHERE id = 1"),
  "LIMIT loop": limitLoop,
  "bare block loop": blockLoop,
  "pg-drain": foreground(1),
  "pg-drain, 2 connections": foreground(2),
  "pg-drain, worker": throughWorker(1),
  "pg-drain, queue": throughWorker(SMALL_PARENTS),
  "batched cascade": async (pool) => () =>
    repeat(
      pool,
      `DELETE FROM workflows WHERE id IN (SELECT id FROM workflows WHERE ended_at < ${CUTOFF} ORDER BY ended_at LIMIT 1000)`,
    ),
  "bare range loop": rangeLoop,
  "pg-drain, cascade": retention({}),
  "pg-drain, orphan sweep": retention({
    orphans: [{ from: "steps.workflow_id", to: "workflows.id", column: "created_at" }],
  }),
  "pg-drain, childrenFirst": retention({ childrenFirst: true }),
} satisfies Record<string, Method>;

export type MethodName = keyof typeof METHODS;
