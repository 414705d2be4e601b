import { existsSync } from "node:fs";
import pg from "pg";
import { describe, expect, test } from "vitest";
import { startLocalServer, startStandby } from "../scripts/postgres/index.ts";
import { createDatabase, until } from "./support/database.ts";
import { afterTest } from "./support/overlap.ts";

// The other tests trust these measurements, so each is shown to notice what it should.
describe("a test database", () => {
  const items = "CREATE TABLE items (id int PRIMARY KEY, t text); INSERT INTO items SELECT generate_series(1, 100);";

  test("equals its twin until a value changes", async () => {
    const db = await createDatabase(items);
    const before = await db.contents();
    const twin = await db.twin();
    expect(await twin.contents()).toEqual(before);

    await twin.query("UPDATE items SET t = 'changed' WHERE id = 1");
    expect(await twin.contents()).not.toEqual(before);
    expect(await db.contents()).toEqual(before);
  });

  test("counts each application row once", async () => {
    const db = await createDatabase(`
      CREATE TABLE events (id int) PARTITION BY LIST (id);
      CREATE TABLE other_events PARTITION OF events DEFAULT;
      CREATE TABLE animals (id int);
      CREATE TABLE "Cats" () INHERITS (animals);
      CREATE SCHEMA pgdrain CREATE TABLE drains (id int);
      INSERT INTO events VALUES (1), (2);
      INSERT INTO "Cats" VALUES (1);`);
    const counts = Object.entries(await db.contents()).map(([table, { count }]) => [table, count]);
    expect(Object.fromEntries(counts)).toEqual({ "public.events": 2, "public.animals": 0, "public.Cats": 1 });
  });

  test("finds the largest commit, across savepoints and without our own tables", async () => {
    const db = await createDatabase(`${items} CREATE SCHEMA pgdrain CREATE TABLE drains (id int);`);
    const largest = await db.largestCommit(async () => {
      await db.query("DELETE FROM items WHERE id <= 10");
      await (await db.hold("DELETE FROM items")).rollback();
      await db.query(`
        BEGIN; SET LOCAL synchronous_commit = off;
        DELETE FROM items WHERE id <= 20; SAVEPOINT inner_work; UPDATE items SET t = '' WHERE id <= 25;
        INSERT INTO pgdrain.drains SELECT generate_series(1, 50);
        COMMIT`);
    });
    expect(largest).toBe(15);
    expect(await db.largestCommit(async () => {})).toBe(0);
  });

  test("holds locks until the commit", async () => {
    const db = await createDatabase(items);
    const held = await db.hold("SELECT FROM items FOR UPDATE");
    const deleted = db.query("DELETE FROM items");
    await until(() => db.count("pg_stat_activity", `${held.pid} = ANY (pg_blocking_pids(pid))`));
    await held.commit();
    await deleted;
    expect(await db.count("items")).toBe(0);
  });

  test("makes roles without privileges", async () => {
    const db = await createDatabase(items);
    const role = await db.createRole();
    await expect(role.pool.query("TABLE items")).rejects.toThrow("permission denied");
    await db.query(`GRANT SELECT ON items TO ${role.name}`);
    expect((await role.pool.query("TABLE items")).rowCount).toBe(100);
  });
});

// Where the tests run on Docker or TEST_DATABASE_URL there may be no binaries, so this is asked for by PG_MAJOR.
test.runIf(process.env.PG_MAJOR)("a local server survives a crash, feeds a standby and leaves no files", async () => {
  const primary = await startLocalServer({ settings: { fsync: "off" } });
  afterTest(primary.stop);
  const standby = await startStandby(primary, { name: "replica" });
  afterTest(standby.stop);

  await primary.crash();
  await expect(queryOnce(primary.url, "SELECT")).rejects.toThrow("ECONNREFUSED");
  await primary.start();
  await queryOnce(primary.url, "CREATE TABLE copied AS SELECT 1 AS id");
  expect(await until(() => queryOnce(standby.url, "TABLE copied"))).toEqual([{ id: 1 }]);

  await primary.stop();
  expect(existsSync(primary.dataDirectory)).toBe(false);
});

async function queryOnce(url: string, sql: string) {
  const client = new pg.Client(url);
  await client.connect();
  return (await client.query(sql).finally(() => client.end())).rows;
}
