import { fileURLToPath } from "node:url";
import { sqlState } from "../db/errors.ts";
import { usageError } from "../errors.ts";
import { migrate, readMigrationFiles, sql } from "./drizzle.ts";
import { liftTimeouts, type Store } from "./store.ts";

// drizzle looks only at the newest entry of its ledger, so sharing the application's would skip migrations.
const LEDGER = {
  migrationsFolder: fileURLToPath(new URL("../../migrations", import.meta.url)),
  migrationsSchema: "pgdrain",
  migrationsTable: "migrations",
};

/** Takes no lock of its own. */
export async function migrateStore(tx: Store): Promise<void> {
  await liftTimeouts(tx);
  // Some functions are bound as they are created, and must find nothing of an extension's.
  await tx.execute(sql`SET LOCAL search_path = pg_catalog, pg_temp; SET LOCAL standard_conforming_strings = on`);
  return migrate(tx, LEDGER);
}

/** Negative if the database lacks a migration of ours, and positive if it has one of a later release. */
async function schemaLead(store: Store): Promise<number> {
  const wanted = readMigrationFiles(LEDGER).at(-1)?.folderMillis ?? 0;
  const applied = await store
    .execute<{ newest: string }>(sql`SELECT max(created_at) AS newest FROM pgdrain.migrations`)
    .then(
      ({ rows }) => Number(rows[0]?.newest),
      (error) => (sqlState(error) === "42P01" ? 0 : Promise.reject(error)),
    );
  return applied - wanted;
}

export async function isMigrated(store: Store): Promise<boolean> {
  return (await schemaLead(store)) >= 0;
}

export async function isSchemaNewer(store: Store): Promise<boolean> {
  return (await schemaLead(store)) > 0;
}

export async function requireMigrated(store: Store): Promise<void> {
  if (!(await isMigrated(store)))
    throw usageError("not_migrated", "The database lacks pg-drain's current tables. Run: pg-drain migrate");
}
