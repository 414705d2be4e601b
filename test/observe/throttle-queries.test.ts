import { expect, test } from "vitest";
import { parseConfig } from "../../src/config/schema.ts";
import { Database } from "../../src/db/database.ts";
import { askQueries } from "../../src/throttle/queries.ts";
import { Throttle } from "../../src/throttle/throttle.ts";
import { read } from "../ops/support.ts";
import { createDatabase, until } from "../support/database.ts";

const documented = Object.fromEntries(
  [...read("docs/guides/throttling.md").matchAll(/^-- (\w+): .*\n([^;]+;)/gm)].map(([, name, query]) => [name, query]),
);

test("true and failure hold work up, under the query's name; false, NULL and no row do not", async () => {
  const db = await createDatabase("CREATE TABLE log (line text); CREATE SEQUENCE counter");
  const queries = {
    yes: "SELECT true -- a comment",
    some: "VALUES (false), (true);",
    no: "SELECT false",
    unknown: "SELECT NULL::boolean",
    none: "SELECT true FROM log",
    number: "SELECT 0",
    typo: "SELECT true FROM logs",
    writes: "SELECT nextval('counter') < 0",
    slow: "SELECT false FROM pg_sleep(60)",
  };
  expect(await askQueries(new Database(db.pool), queries)).toEqual([
    { name: "yes" },
    { name: "some" },
    { name: "number", failure: expect.stringContaining("boolean") },
    { name: "typo", failure: expect.stringContaining("logs") },
    { name: "writes", failure: expect.stringContaining("read-only") },
    { name: "slow", failure: expect.stringContaining("timeout") },
  ]);

  const settings = parseConfig({ throttle: { queries: { typo: queries.typo } } }).throttle;
  const throttle = new Throttle(new Database(db.pool), settings);
  expect(await throttle.check()).toMatchObject({ reason: "query", detail: expect.stringContaining('"typo" fails') });
  expect(await throttle.findings()).toMatchObject([{ code: "throttle_query_failed", severity: "error" }]);
});

// The server is shared, so the thresholds are moved out of its reach, and to zero.
const withLimit = (name: string, limit: string) => ({
  [name]: documented[name].replace(/> \S+ FROM/, `> ${limit} FROM`),
});

test("the documented queries run with pg_monitor, and give true past their thresholds", async () => {
  expect(Object.keys(documented)).toEqual(["active_sessions", "slot_backlog", "wal_archiving", "aurora_readers"]);
  // Aurora's function stands in with the columns that its manual gives.
  const db = await createDatabase(`
    CREATE FUNCTION aurora_replica_status() RETURNS TABLE (session_id text, replica_lag_in_msec real)
    LANGUAGE sql AS $$ VALUES ('MASTER_SESSION_ID', NULL), ('reader', 20::real) $$`);
  const monitor = new Database(db.openPool({ options: "-c role=pg_monitor" }));
  const ask = (name: string, limit: string) => askQueries(monitor, withLimit(name, limit));
  expect((await askQueries(monitor, documented)).filter(({ failure }) => failure)).toEqual([]);

  // A temporary slot goes with its session.
  await (await db.connect()).query("SELECT pg_create_physical_replication_slot(current_database(), true, true)");
  await db.query("CREATE TABLE written AS SELECT 1");
  for (const name of Object.keys(documented)) {
    expect(await ask(name, "1e15")).toEqual([]);
    // The server does not archive, so no file waits.
    await until(async () => (await ask(name, name === "wal_archiving" ? "-1" : "0")).some(({ failure }) => !failure));
  }
});
