import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { readMigrationFiles } from "drizzle-orm/migrator";
import type { Pool } from "pg";
import { expect } from "vitest";
import type { Config, HookRow } from "../../src/index.ts";
import { storeOn } from "../../src/store/store.ts";
import { createBoss } from "../../src/worker/boss.ts";
import { migrate } from "../../src/worker/index.ts";
import { createDatabase } from "../support/database.ts";
import { overlapping } from "../support/overlap.ts";
import { createQueue } from "./queue.ts";

/**
 * What a worker of one release left behind when it was stopped halfway through a drain and a retention run, with its
 * afterDelete hook failing. Users have such rows when they upgrade, so never edit a fixture: add one.
 */
interface Fixture {
  /** How many migrations that release had. */
  migrations: number;
  schema: string[];
  config: Config;
  /** The ids that had gone from the application's tables. */
  deleted: Record<string, number[]>;
  tables: Record<string, object[]>;
  jobs: { name: string; singletonKey: string; data: object }[];
}

const directory = join(import.meta.dirname, "fixtures");
const migrationsFolder = join(import.meta.dirname, "../../migrations");

async function installRelease(pool: Pool, { migrations }: Pick<Fixture, "migrations">) {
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
    await pool.query(`SELECT setval(pg_get_serial_sequence('${table}', 'id'), max(id)) FROM ${table}`);
  }
}

for (const file of readdirSync(directory)) {
  overlapping(`work that was stored as in ${file} is finished after an upgrade`, async () => {
    let text = readFileSync(join(directory, file), "utf8");
    const stored: Fixture = JSON.parse(text);
    const queue = await createQueue(stored.schema.join("\n"), createDatabase);
    const { db } = queue;
    await installRelease(db.pool, stored);
    for (const { oid, relname } of await db.query("SELECT oid, relname FROM pg_class"))
      text = text.replaceAll(`<oid of ${relname}>`, oid);
    const fixture: Fixture = JSON.parse(text);
    await restoreRows(db.pool, fixture);

    await migrate(db.pool);
    const boss = createBoss(storeOn(db.pool), { migrate: false, supervise: false, schedule: false });
    await boss.start();
    for (const { name, data, singletonKey } of fixture.jobs) await boss.send(name, data, { singletonKey });
    await boss.stop();

    const delivered: HookRow[] = [];
    const afterDelete = (rows: HookRow[]) => delivered.push(...rows);
    await queue.worker({ ...fixture.config, hooks: { comments: { columns: ["id"], afterDelete } } });
    expect(await queue.finished(1n)).toMatchObject({
      status: "completed",
      partial: false,
      deletedByTable: { "public.projects": 1, "public.issues": 2, "public.comments": 60 },
    });
    expect(await queue.runFinished(1n)).toMatchObject({ status: "completed", deletedByTable: { "public.events": 60 } });
    expect(new Set(delivered.map(({ id }) => id)).size).toBe(60);
    expect([await db.count("comments"), await db.count("events")]).toEqual([30, 10]);
  });
}

overlapping("a drain of 0.1.0 whose parent has gone does not absorb a request for a new row", async () => {
  const { db, request } = await createQueue(undefined, createDatabase);
  await installRelease(db.pool, { migrations: 2 });
  const [gone, underWay] = [await request(1), await request(2)];
  await db.query(`
    UPDATE pgdrain.drains SET state = '{"format": 1, "leftovers": []}' WHERE id = ${gone};
    UPDATE pgdrain.drains SET state = '{"format": 1, "leftovers": [], "descent": {}}' WHERE id = ${underWay}`);
  await migrate(db.pool);
  expect(await request(1)).not.toBe(gone);
  expect(await request(2)).toBe(underWay);
});
