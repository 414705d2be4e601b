import { readFileSync } from "node:fs";
import { join } from "node:path";
import { readMigrationFiles } from "drizzle-orm/migrator";
import type { Pool } from "pg";
import { expect } from "vitest";
import { digest } from "../../src/config/digest.ts";
import { addCounts } from "../../src/drain/counts.ts";
import { type Config, type Counts, drain, type HookRow, type SavedState } from "../../src/index.ts";
import { storeOn } from "../../src/store/store.ts";
import { createBoss } from "../../src/worker/boss.ts";
import { migrate } from "../../src/worker/index.ts";
import { createDatabase } from "../support/database.ts";
import { overlapping } from "../support/overlap.ts";
import { createQueue, eventually, expectDrained, PROJECTS } from "./queue.ts";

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
  /** How that release worked out each schema version, under which its cursors hold. */
  versions?: Record<string, { query: string; settings: unknown[] }>;
  /** The comments for which afterDelete had returned. */
  delivered?: string[];
  /** Where a caller of drain() had got to. */
  library?: { key: string; state: SavedState; deletedByTable: Counts["deletedByTable"] };
}

const IN_THIS_DATABASE = "database = (SELECT oid FROM pg_database WHERE datname = current_database())";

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
  // As if the release had stopped just now, so that a delay has yet to pass, and no wait for a hook has grown long.
  await pool.query(`
    UPDATE pgdrain.drains SET requested_at = requested_at + age, due_at = due_at + age
    FROM (SELECT now() - max(requested_at) AS age FROM pgdrain.drains) stopped;
    UPDATE pgdrain.drains SET progress_at = now() WHERE progress_at IS NOT NULL`);
}

/** Rebuilds what the release left, and upgrades it. After a dump and restore, no saved schema version holds. */
async function upgradeFrom(release: string, { isRestored = false } = {}) {
  let text = readFileSync(join(directory, `${release}.json`), "utf8");
  const stored: Fixture = JSON.parse(text);
  const queue = await createQueue(stored.schema.join("\n"), createDatabase);
  const { db } = queue;
  await installRelease(db.pool, stored);
  for (const { oid, relname } of await db.query("SELECT oid, relname FROM pg_class"))
    text = text.replaceAll(`<oid of ${relname}>`, oid);
  const { versions = {} }: Fixture = JSON.parse(text);
  for (const [name, { query, settings }] of isRestored ? [] : Object.entries(versions)) {
    const [fingerprint] = Object.values((await db.query(query))[0] ?? {});
    text = text.replaceAll(`<version of ${name}>`, digest([fingerprint, ...settings]));
  }
  const fixture: Fixture = JSON.parse(text);
  await restoreRows(db.pool, fixture);

  await migrate(db.pool);
  const boss = createBoss(storeOn(db.pool), { migrate: false, supervise: false, schedule: false });
  await boss.start();
  for (const { name, data, singletonKey } of fixture.jobs) await boss.send(name, data, { singletonKey });
  await boss.stop();

  const delivered = new Set(fixture.delivered);
  const afterDelete = (rows: HookRow[]) => rows.map(({ id }) => delivered.add(id as string));
  await queue.worker({ ...fixture.config, hooks: { comments: { columns: ["id"], afterDelete } } });
  return { ...queue, fixture, delivered };
}

const EVENTS_EXPIRED = { status: "completed", deletedByTable: { "public.events": 60 } };

overlapping("work that 0.1.0 stored is finished after an upgrade", async () => {
  const { db, finished, runFinished, delivered } = await upgradeFrom("0.1.0");
  expect(await finished(1n)).toMatchObject({
    status: "completed",
    partial: false,
    deletedByTable: { "public.projects": 1, "public.issues": 2, "public.comments": 60 },
  });
  expect(await runFinished(1n)).toMatchObject(EVENTS_EXPIRED);
  expect(delivered.size).toBe(60);
  expect([await db.count("comments"), await db.count("events")]).toEqual([30, 10]);
});

const PROJECT = {
  "public.projects": 1,
  "public.issues": 2,
  "public.threads": 4,
  "public.comments": 60,
  "public.uploads": 3,
};

for (const isRestored of [false, true]) {
  overlapping(`work that 0.1.1 stored is finished after an upgrade${isRestored ? " and a restore" : ""}`, async () => {
    const { db, show, finished, runFinished, delivered, fixture } = await upgradeFrom("0.1.1", { isRestored });
    const expectCounts = async (id: bigint, more = {}) => {
      const { status, partial, deletedByTable } = await finished(id);
      expect({ id, status, partial, deletedByTable }).toEqual({
        ...{ id, status: "completed", partial: false },
        deletedByTable: { ...PROJECT, ...more },
      });
    };
    // Three rows deep; in its preflight; with only its links left; and seen by no worker.
    await expectCounts(1n);
    await expectCounts(2n, { "public.issues": 5102 });
    await expectCounts(3n, { "public.uploads": 5 });
    await expectCounts(5n);
    expect(await runFinished(1n)).toMatchObject(EVENTS_EXPIRED);

    expect(await show(4n)).toMatchObject({ status: "queued", slices: 0, waiting: { reason: "delay" } });
    await db.query("UPDATE pgdrain.drains SET due_at = now() WHERE id = 4");
    await expectCounts(4n);
    expect([...delivered].map(Number).sort((a, b) => a - b)).toEqual(Array.from({ length: 300 }, (_, i) => 60 + i));

    const { key, state, deletedByTable } = fixture.library as NonNullable<Fixture["library"]>;
    const rest = await drain(db.pool, { table: "projects", key }, { ...fixture.config, state });
    expect(rest).toMatchObject({ status: "completed", partial: false });
    expect(addCounts({ deletedByTable, updatedByTable: {} }, rest).deletedByTable).toEqual(PROJECT);

    const left = ["projects", "issues", "threads", "comments", "uploads", "events"].map((table) => db.count(table));
    expect(await Promise.all(left)).toEqual([1, 2, 4, 60, 3, 10]);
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

overlapping("a request of 0.1.1 takes no row that came later, and none by a key that can pass on", async () => {
  const queue = await createQueue(`${PROJECTS} CREATE TABLE teams (slug text PRIMARY KEY)`, createDatabase);
  const { db, request, finished, drainWhen } = queue;
  await installRelease(db.pool, { migrations: 3 });
  const notFound = await request(7);
  const unseen = await request(8, { delay: "1 hour" });
  const bySlug = await request(9, { table: "teams" });
  // What its worker noted: no project 7, and team 9, whose delay has now passed.
  await db.query(`
    UPDATE pgdrain.drains SET due_at = now(), may_be_gone = id = ${bySlug}, requested_at = now() - interval '1 day'
    WHERE id <> ${unseen};
    INSERT INTO projects VALUES (7); INSERT INTO teams VALUES ('9')`);
  await migrate(db.pool);
  await queue.worker({ parents: { projects: {}, teams: {} } });
  await drainWhen(unseen, ({ dueAt }) => dueAt);
  await db.query("INSERT INTO projects VALUES (8); UPDATE pgdrain.drains SET due_at = now()");

  const drains = await Promise.all([notFound, unseen, bySlug].map(finished));
  expect(drains.map(({ error }) => error?.code)).toEqual(["not_found", "not_found", "needs_guard"]);
  expect([await db.count("projects"), await db.count("teams")]).toEqual([5, 1]);
});

overlapping("a producer's grant survives the upgrade, and a call that overlaps it succeeds", async () => {
  const queue = await createQueue(undefined, createDatabase);
  const { db } = queue;
  await installRelease(db.pool, { migrations: 3 });
  const producer = await db.createRole();
  await db.query(`
    GRANT USAGE ON SCHEMA pgdrain TO ${producer.name}; GRANT SELECT, DELETE ON projects TO ${producer.name};
    GRANT EXECUTE ON FUNCTION pgdrain.enqueue(text, text) TO ${producer.name}`);
  const request = (keys: string) =>
    producer.pool.query(`SELECT pgdrain.enqueue('projects', key) AS id FROM unnest('{${keys}}'::text[]) key`);

  // This call starts in the old functions, waits there for the migration, and gets to its second key after it.
  const waiting = (sessions: number) =>
    eventually(async () => (await db.count("pg_locks", `NOT granted AND ${IN_THIS_DATABASE}`)) === sessions);
  const holder = await db.hold("LOCK pgdrain.migrations IN SHARE MODE");
  const migration = migrate(db.pool);
  await waiting(1);
  const overlap = request("1,8");
  await waiting(2);
  await holder.commit();
  await migration;
  const { rows } = await overlap;
  expect(rows).toHaveLength(2);
  expect((await request("1")).rows).toEqual([rows[0]]);
  await queue.worker();
  await expectDrained(queue, BigInt(rows[0].id));
});
