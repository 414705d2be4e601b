import { mkdirSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { drizzle } from "drizzle-orm/node-postgres";
import { migrate as drizzleMigrate } from "drizzle-orm/node-postgres/migrator";
import { PgBoss } from "pg-boss";
import { expect } from "vitest";
import { migrate } from "../../src/worker/index.ts";
import { runCommand } from "../support/command.ts";
import { createDatabase, type TestDatabase } from "../support/database.ts";
import { afterTest, overlapping } from "../support/overlap.ts";
import { createQueue, expectDrained, PROJECTS } from "./queue.ts";

const unmigrated = () => createQueue(PROJECTS, createDatabase);

/** Applies the application's own migrations, each of which makes a table, with drizzle's default ledger. */
async function migrateApplication(db: TestDatabase, times: Record<string, number>) {
  const migrationsFolder = mkdtempSync(join(tmpdir(), "pg-drain-test-"));
  afterTest(() => rmSync(migrationsFolder, { recursive: true }));
  mkdirSync(join(migrationsFolder, "meta"));
  const entries = Object.entries(times).map(([tag, when], idx) => ({ idx, tag, when, breakpoints: true }));
  writeFileSync(join(migrationsFolder, "meta/_journal.json"), JSON.stringify({ entries }));
  for (const { tag } of entries) writeFileSync(join(migrationsFolder, `${tag}.sql`), `CREATE TABLE ${tag} ()`);
  await drizzleMigrate(drizzle({ client: db.pool }), { migrationsFolder });
}

overlapping("several migrations at once install everything once, and a later one keeps the records", async () => {
  const queue = await unmigrated();
  const { db } = queue;
  await Promise.all([migrate(db.pool), migrate(db.pool), migrate(db.pool)]);
  expect(await db.query("SELECT FROM pgdrain.migrations GROUP BY hash HAVING count(*) > 1")).toEqual([]);

  const id = await queue.request(1);
  await migrate(db.pool);
  expect(await db.count("pgdrain.installation")).toBe(1);
  await queue.worker();
  await expectDrained(queue, id);
});

overlapping("neither we nor an application's drizzle skip a migration because of the other", async () => {
  const later = await unmigrated();
  await migrateApplication(later.db, { from_the_future: Date.UTC(2999, 0) });
  await migrate(later.db.pool);
  expect(await later.db.count("pgdrain.drains")).toBe(0);
  expect(await later.db.count("drizzle.__drizzle_migrations")).toBe(1);

  const earlier = await createQueue();
  await migrateApplication(earlier.db, { from_the_past: 1 });
  expect(await earlier.db.count("from_the_past")).toBe(0);
});

overlapping("an application's own pg-boss keeps its jobs, even in a queue named like ours", async () => {
  const queue = await unmigrated();
  const theirs = new PgBoss({ connectionString: queue.db.url, max: 1, supervise: false, schedule: false });
  theirs.on("error", () => {});
  await theirs.start();
  afterTest(() => theirs.stop());
  await theirs.createQueue("drain");
  await theirs.send("drain", { id: "1" });

  await migrate(queue.db.pool);
  await queue.worker();
  await expectDrained(queue, await queue.request(1));
  expect(await queue.db.query("SELECT name, state FROM pgboss.job")).toEqual([{ name: "drain", state: "created" }]);
});

overlapping("a worker names migrate when the tables are missing or out of date", async () => {
  const queue = await unmigrated();
  await expect(queue.worker()).rejects.toMatchObject({ code: "not_migrated" });
  await migrate(queue.db.pool);
  await queue.db.query("DELETE FROM pgdrain.migrations WHERE id = (SELECT max(id) FROM pgdrain.migrations)");
  await expect(queue.worker()).rejects.toMatchObject({ code: "not_migrated" });
});

overlapping("a pool of one connection is refused, since it would wait for itself", async () => {
  const { db } = await unmigrated();
  await expect(migrate(db.openPool({ max: 1 }))).rejects.toThrow(/two connections/);
});

overlapping("a publication that would carry our tables refuses the migration until it is allowed", async () => {
  const { db } = await unmigrated();
  await db.query("CREATE PUBLICATION own FOR TABLE projects; CREATE PUBLICATION everything FOR ALL TABLES");
  const { code, stderr } = await runCommand(["migrate"], { url: db.url });
  expect({ code, stderr }).toEqual({ code: 3, stderr: expect.stringContaining("--allow-publication everything") });
  await expect(migrate(db.pool, { allowPublications: ["own"] })).rejects.toMatchObject({ code: "published" });
  expect(await db.count("pg_namespace", "nspname ~ '^pgdrain'")).toBe(0);

  expect((await runCommand(["migrate", "--allow-publication", "everything"], { url: db.url })).code).toBe(0);
  // With nothing to change there is nothing to refuse.
  await migrate(db.pool);
  const lacksIdentity = `relnamespace::regnamespace::text ~ '^pgdrain' AND relkind = 'r'
    AND NOT EXISTS (SELECT FROM pg_index WHERE indrelid = pg_class.oid AND indisprimary)`;
  expect(await db.count("pg_class", lacksIdentity)).toBe(0);
});

overlapping("so does one that names our schema, or at an upgrade one of our tables", async () => {
  const { db } = await createQueue();
  await db.query(`CREATE PUBLICATION records FOR TABLE pgdrain.drains; DELETE FROM pgdrain.migrations`);
  await expect(migrate(db.pool)).rejects.toThrow("Publication records");

  const fresh = (await unmigrated()).db;
  if (!(await fresh.count("pg_class", "relname = 'pg_publication_namespace'"))) return;
  await fresh.query(`CREATE SCHEMA pgdrain_boss; CREATE PUBLICATION own FOR TABLES IN SCHEMA public;
    CREATE PUBLICATION jobs FOR TABLES IN SCHEMA pgdrain_boss`);
  await expect(migrate(fresh.pool)).rejects.toMatchObject({ findings: [{ problem: expect.stringContaining("jobs") }] });
  await fresh.query("DROP PUBLICATION jobs");
  await migrate(fresh.pool);
});
