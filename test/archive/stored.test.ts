import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { readMigrationFiles } from "drizzle-orm/migrator";
import { expect, test } from "vitest";
import type { Owner } from "../../src/archive/archives.ts";
import { checkRestore } from "../../src/archive/check.ts";
import { parseConfig } from "../../src/config/schema.ts";
import { Engine } from "../../src/drain/engine.ts";
import { restoreInForeground } from "../../src/foreground/restore.ts";
import { migrateStore } from "../../src/store/migrations.ts";
import { storeOn } from "../../src/store/store.ts";
import { createDatabase } from "../support/database.ts";

/** An archive as one release wrote it. Users have such rows when they upgrade, so never edit a fixture: add one. */
interface Fixture {
  /** How many migrations that release had. */
  migrations: number;
  schema: string[];
  /** Plain SQL for what its drain did. */
  drain: string;
  /** What to restore, unless it is drain 1. */
  owner?: Owner;
  tables: Record<string, object[]>;
}

const directory = join(import.meta.dirname, "fixtures");
const migrationsFolder = join(import.meta.dirname, "../../migrations");

test.for(readdirSync(directory))("%s restores", async (name) => {
  const fixture: Fixture = JSON.parse(readFileSync(join(directory, name), "utf8"));
  const db = await createDatabase(fixture.schema.join(";\n"));
  const before = await db.contents();
  await db.query(fixture.drain);
  expect(await db.contents()).not.toEqual(before);

  await db.query("CREATE SCHEMA pgdrain CREATE TABLE migrations (id serial PRIMARY KEY, hash text, created_at bigint)");
  for (const { sql, hash, folderMillis } of readMigrationFiles({ migrationsFolder }).slice(0, fixture.migrations)) {
    await db.query(sql.join("\n"));
    await db.query("INSERT INTO pgdrain.migrations (hash, created_at) VALUES ($1, $2)", [hash, folderMillis]);
  }
  for (const [table, rows] of Object.entries(fixture.tables)) {
    const columns = Object.keys(rows[0] as object).join(", ");
    await db.query(
      `INSERT INTO ${table} (${columns}) OVERRIDING SYSTEM VALUE SELECT ${columns} FROM json_populate_recordset(NULL::${table}, $1)`,
      [JSON.stringify(rows)],
    );
    await db.query(`SELECT setval(pg_get_serial_sequence('${table}', 'id'), max(id)) FROM ${table}`);
  }
  await migrateStore(storeOn(db.pool));

  const engine = new Engine(db.pool, parseConfig({}));
  const plan = await checkRestore(engine, [fixture.owner ?? { kind: "drain", id: "1" }]);
  expect(plan.findings).toMatchObject([{ code: "untyped_archive", severity: "warning" }]);
  const { status, skippedByTable } = await restoreInForeground(engine, plan);
  expect([status, skippedByTable]).toEqual(["restored", {}]);
  expect(await db.contents()).toEqual(before);
});
