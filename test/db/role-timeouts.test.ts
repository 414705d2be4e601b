import { expect } from "vitest";
import { Database } from "../../src/db/database.ts";
import { toDrainError } from "../../src/db/errors.ts";
import { raw } from "../../src/db/sql.ts";
import { vacuum } from "../../src/retention/vacuum.ts";
import { sql } from "../../src/store/drizzle.ts";
import { inTransaction, storeOn, takeLock } from "../../src/store/store.ts";
import { migrate } from "../../src/worker/index.ts";
import { createDatabase, createMigratedDatabase, type TestDatabase, until } from "../support/database.ts";
import { overlapping } from "../support/overlap.ts";
import { openRelay } from "../support/relay.ts";

/** At this role's pace, a VACUUM of the table takes some seconds. */
async function slowVacuum(timeout?: string) {
  const db = await createDatabase(`CREATE TABLE events (id int) WITH (autovacuum_enabled = off, fillfactor = 10);
    INSERT INTO events SELECT generate_series(1, 1200)`);
  const role = await db.createRole();
  const timeouts = await knownTimeouts(db);
  const settings = timeouts.filter((name) => name === (timeout ?? name)).map((name) => `${name} = '1s'`);
  await db.query(`ALTER TABLE events OWNER TO ${role.name}`);
  for (const setting of [...settings, "vacuum_cost_delay = 50", "vacuum_cost_limit = 1"])
    await db.query(`ALTER ROLE ${role.name} SET ${setting}`);
  return { db, role, timeouts };
}

/** transaction_timeout came with PostgreSQL 17. */
async function knownTimeouts(db: TestDatabase): Promise<string[]> {
  const rows = await db.query(
    "SELECT name FROM pg_settings WHERE name ~ '^(statement|lock|transaction|idle_in_transaction_session)_timeout$'",
  );
  return rows.map(({ name }) => name);
}

async function impatientPool(db: TestDatabase) {
  return db.openPool({ options: (await knownTimeouts(db)).map((name) => `-c ${name}=1s`).join(" ") });
}

const untilWaitedFor = (db: TestDatabase, seconds: number) =>
  until(() =>
    db.count(
      "pg_stat_activity",
      `datname = current_database() AND wait_event_type = 'Lock' AND query_start < now() - interval '${seconds} s'`,
    ),
  );

overlapping("a VACUUM outlasts the role's timeouts, which then come back", async () => {
  const { role, timeouts } = await slowVacuum();
  const startedAt = performance.now();
  expect(await vacuum(new Database(role.pool), "events")).toEqual([]);
  expect(performance.now() - startedAt).toBeGreaterThan(1_000);
  for (const name of timeouts) expect((await role.pool.query(`SHOW ${name}`)).rows).toEqual([{ [name]: "1s" }]);
});

for (const timeout of ["statement_timeout", "transaction_timeout"]) {
  overlapping(`behind a pooler, a VACUUM that the role's ${timeout} ends is a warning that names it`, async () => {
    const { db, role, timeouts } = await slowVacuum(timeout);
    const pool = (await openRelay(db, { url: role.url, hidesPids: true })).openPool();
    const warning = {
      code: "vacuum_timeout",
      severity: "warning",
      remedy: `ALTER ROLE CURRENT_USER SET ${timeout} = 0;`,
    };
    expect(await vacuum(new Database(pool), "events")).toMatchObject(timeouts.includes(timeout) ? [warning] : []);
    expect((await pool.query("SELECT")).rowCount).toBe(1);
  });
}

overlapping("a long read outlasts the role's timeouts, and a bare statement's is no lost connection", async () => {
  const db = new Database(await impatientPool(await createDatabase()));
  const slow = raw("SELECT 'done' FROM pg_sleep(1.5)");
  expect(await db.readAtLength((tx) => tx.value(slow))).toBe("done");
  const error = await db.withConnection((connection) => connection.value(slow)).catch(toDrainError);
  expect(error).toMatchObject({ code: "database_error", message: expect.stringContaining("timeout") });
});

overlapping("migrate waits for another one, whatever the role's timeouts", async () => {
  const db = await createMigratedDatabase();
  let migrating: Promise<void> | undefined;
  const pool = await impatientPool(db);
  await inTransaction(storeOn(db.pool), async (tx) => {
    await takeLock(tx, "migrate");
    migrating = migrate(pool);
    await untilWaitedFor(db, 1.5);
  });
  await expect(migrating).resolves.toBeUndefined();
});

overlapping("a migration outlasts the role's timeouts", async () => {
  const db = await createDatabase(`
    CREATE FUNCTION dawdle() RETURNS event_trigger LANGUAGE plpgsql AS $$
      BEGIN IF current_query() ~ 'CREATE TABLE "pgdrain"."drains"' THEN PERFORM pg_sleep(1.5); END IF; END $$;
    CREATE EVENT TRIGGER dawdle ON ddl_command_end EXECUTE FUNCTION dawdle()`);
  await migrate(await impatientPool(db));
  expect((await storeOn(db.pool).execute(sql`SELECT FROM pgdrain.drains`)).rowCount).toBe(0);
});
