// What one would do without pg-drain.
import type { Pool } from "pg";
import { RETENTION_DAYS } from "./datasets.ts";
import type { Prepare } from "./methods.ts";

const LOOP_LIMIT_MS = 10_000;
const LOOP_BLOCKS = 127;
const CUTOFF = `now() - interval '${RETENTION_DAYS} days'`;

async function repeat(pool: Pool, statement: string, deadline = Number.POSITIVE_INFINITY): Promise<boolean> {
  while ((await pool.query(statement)).rowCount) if (performance.now() > deadline) return false;
  return true;
}

export const nativeCascade: Prepare =
  async (pool, { parents = 1 }) =>
  async () => {
    for (let id = 1; id <= parents; id++) await pool.query(`DELETE FROM projects WHERE id = ${id}`);
  };

/** The usual script: table by table, leaves first, each batch finding its rows from the top again. */
export const limitLoop: Prepare =
  async (pool, { path }) =>
  async () => {
    const deadline = performance.now() + LOOP_LIMIT_MS;
    for (let depth = path.length; depth > 0; depth--) {
      const doomed = path
        .slice(0, depth)
        .reduce((parents, table) => `SELECT id FROM ${table} WHERE parent_id IN (${parents})`, "1");
      if (!(await repeat(pool, `DELETE FROM ${path[depth - 1]} WHERE id IN (${doomed} LIMIT 1000)`, deadline)))
        return { isFinished: false };
    }
    await pool.query("DELETE FROM projects WHERE id = 1");
    return undefined;
  };

/** Fixed ranges of blocks with about 10,000 children each, and no locks, counts or checks: the least that batches cost. */
export const blockLoop: Prepare =
  async (pool, { path: [table] }) =>
  async () => {
    const [{ blocks }] = (await pool.query("SELECT relpages AS blocks FROM pg_class WHERE relname = $1", [table])).rows;
    for (let block = 0; block < blocks; block += LOOP_BLOCKS) {
      await pool.query(
        `DELETE FROM ${table} WHERE ctid >= '(${block},0)' AND ctid < '(${block + LOOP_BLOCKS},0)' AND (parent_id = 1) IS TRUE`,
      );
    }
    await pool.query("DELETE FROM projects WHERE id = 1");
  };

/** One transaction that moves the children to a table without an index: the usual way to keep them. */
export const moveToTable: Prepare = async (pool, { path: [table] }) => {
  await pool.query(`CREATE SCHEMA kept; CREATE TABLE kept.rows (LIKE ${table} INCLUDING STORAGE)`);
  return async () => {
    await pool.query(`
      WITH gone AS (DELETE FROM ${table} WHERE parent_id = 1 RETURNING *) INSERT INTO kept.rows TABLE gone;
      DELETE FROM projects WHERE id = 1`);
  };
};

export const expireAtOnce: Prepare = async (pool) => async () => {
  await pool.query(`DELETE FROM workflows WHERE ended_at < ${CUTOFF}`);
};

export const batchedCascade: Prepare = async (pool) => async () => {
  await repeat(
    pool,
    `DELETE FROM workflows WHERE id IN (SELECT id FROM workflows WHERE ended_at < ${CUTOFF} ORDER BY ended_at LIMIT 1000)`,
  );
};

/** Fixed ranges of time, and no locks, counts or checks: the least that a sweep can cost. */
export const rangeLoop: Prepare = async (pool) => async () => {
  const isOrphan = "NOT EXISTS (SELECT FROM workflows WHERE id = workflow_id)";
  const [{ cutoff }] = (await pool.query(`SELECT (${CUTOFF})::text AS cutoff`)).rows;
  for (const [table, column, filter] of [
    ["workflows", "ended_at", "true"],
    ["steps", "created_at", isOrphan],
  ]) {
    for (let halfDays = 104; halfDays > 0; halfDays--) {
      const bound = (offset: number): string => `$1::timestamptz - ${offset} * interval '12 hours'`;
      await pool.query(
        `DELETE FROM ${table} WHERE ${column} >= ${bound(halfDays)} AND ${column} < ${bound(halfDays - 1)} AND ${filter}`,
        [cutoff],
      );
    }
  }
};
