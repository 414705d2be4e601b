import { readFileSync } from "node:fs";
import { join } from "node:path";
import { readMigrationFiles } from "drizzle-orm/migrator";
import type { Pool } from "pg";
import { digest } from "../../src/config/digest.ts";
import type { Config, Counts, HookRow, SavedState } from "../../src/index.ts";
import { migrate } from "../../src/worker/index.ts";
import { createDatabase } from "../support/database.ts";
import { createQueue } from "./queue.ts";

/**
 * What one release left behind when it was stopped halfway through its drains and retention runs, with calls of
 * afterDelete still owed. Users have such rows when they upgrade, so never edit a fixture: add one.
 */
export interface Fixture {
  /** How many migrations that release had. */
  migrations: number;
  schema: string[];
  config: Config;
  /** The ids that had gone from the application's tables. */
  deleted: Record<string, number[]>;
  tables: Record<string, object[]>;
  /** How that release worked out each schema version, under which its cursors hold. */
  versions?: Record<string, { query?: string; shape?: string[]; settings: unknown[] }>;
  /** The comments for which afterDelete had returned. */
  delivered?: string[];
  /** Where a caller of drain() had got to. */
  library?: { key: string; state: SavedState; deletedByTable: Counts["deletedByTable"] };
}

const directory = join(import.meta.dirname, "fixtures");
const migrationsFolder = join(import.meta.dirname, "../../migrations");

export async function installRelease(pool: Pool, { migrations }: Pick<Fixture, "migrations">) {
  await pool.query(
    "CREATE SCHEMA pgdrain CREATE TABLE migrations (id serial PRIMARY KEY, hash text, created_at bigint)",
  );
  for (const { sql, hash, folderMillis } of readMigrationFiles({ migrationsFolder }).slice(0, migrations)) {
    await pool.query(sql.join("\n"));
    await pool.query("INSERT INTO pgdrain.migrations (hash, created_at) VALUES ($1, $2)", [hash, folderMillis]);
  }
}

async function restoreRows(pool: Pool, { deleted, tables }: Fixture) {
  for (const [table, ids] of Object.entries(deleted))
    await pool.query(`DELETE FROM ${table} WHERE id = ANY ($1)`, [ids]);
  for (const [name, rows] of Object.entries(tables)) {
    const table = `pgdrain.${name}`;
    const source = `SELECT * FROM jsonb_populate_recordset(NULL::${table}, $1)`;
    await pool.query(`INSERT INTO ${table} OVERRIDING SYSTEM VALUE ${source}`, [JSON.stringify(rows)]);
    if (name !== "drain_keys")
      await pool.query(`SELECT setval(pg_get_serial_sequence('${table}', 'id'), max(id)) FROM ${table}`);
  }
  // As if the release had stopped just now, so that a delay has yet to pass, and no wait for a hook has grown long.
  await pool.query(`
    UPDATE pgdrain.drains SET requested_at = requested_at + age, due_at = due_at + age
    FROM (SELECT now() - max(requested_at) AS age FROM pgdrain.drains) stopped;
    UPDATE pgdrain.drains SET progress_at = now() WHERE progress_at IS NOT NULL`);
}

/**
 * Rebuilds what the release left, upgrades it, and starts a worker. With `isRestored` no saved schema version holds, and
 * with `hasNewOids` no saved oid either. `meanwhile` is SQL that runs just before the upgrade.
 */
export async function upgradeFrom(release: string, { isRestored = false, hasNewOids = false, meanwhile = "" } = {}) {
  let text = readFileSync(join(directory, `${release}.json`), "utf8");
  const stored: Fixture = JSON.parse(text);
  const queue = await createQueue(stored.schema.join("\n"), createDatabase);
  const { db } = queue;
  await installRelease(db.pool, stored);
  const named =
    "SELECT oid, relname FROM pg_class UNION ALL SELECT oid, conname FROM pg_constraint WHERE contype = 'f'";
  for (const { oid, relname } of await db.query(`SELECT * FROM (${named}) named WHERE oid >= 16384`))
    text = text.replaceAll(`<oid of ${relname}>`, String(hasNewOids ? oid + 2_000_000_000 : oid));
  const { versions = {} }: Fixture = JSON.parse(text);
  for (const [name, { query, shape, settings }] of isRestored ? [] : Object.entries(versions)) {
    const [fingerprint] = query ? Object.values((await db.query(query))[0] ?? {}) : [shape?.toSorted()];
    text = text.replaceAll(`<version of ${name}>`, digest([fingerprint, ...settings]));
  }
  const fixture: Fixture = JSON.parse(text);
  await restoreRows(db.pool, fixture);
  await db.query(meanwhile);

  await migrate(db.pool);

  const delivered = new Set(fixture.delivered);
  const afterDelete = (rows: HookRow[]) => rows.map(({ id }) => delivered.add(id as string));
  await queue.worker({ ...fixture.config, hooks: { comments: { columns: ["id"], afterDelete } } });
  return { ...queue, fixture, delivered };
}
