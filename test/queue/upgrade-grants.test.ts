import { readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { setLiveRate } from "../../src/store/live-rate.ts";
import { storeOn } from "../../src/store/store.ts";
import { registerWorker } from "../../src/store/workers.ts";
import { createDatabase } from "../support/database.ts";

const folder = new URL("../../migrations/", import.meta.url);
const files = readdirSync(folder).filter((name) => name.endsWith(".sql"));
/** The first that 0.1.1 lacks. */
const position = files.findIndex((name) => name.startsWith("0003_"));
const script = (names: string[]) => names.map((name) => readFileSync(new URL(name, folder), "utf8")).join("\n");

test("an upgrade opens the new tables to the roles of the old, but shows one that watches only the archive's size", async () => {
  // Built-in roles stand in for the two, since roles outlive a test's database.
  const [worker, watcher] = ["pg_signal_backend", "pg_stat_scan_tables"];
  const db = await createDatabase(`
    CREATE SCHEMA pgdrain; ${script(files.slice(0, position))};
    GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA pgdrain TO ${worker};
    GRANT SELECT ON ALL TABLES IN SCHEMA pgdrain TO ${watcher};
    ${script(files.slice(position))}`);
  const privileges = await db.query(`
    SELECT has_table_privilege(role, 'pgdrain.archive_rows', 'INSERT') AS writes,
           has_column_privilege(role, 'pgdrain.archive_rows', 'short_values', 'SELECT') OR has_column_privilege(role, 'pgdrain.archive_rows', 'long_values', 'SELECT') AS reads,
           has_column_privilege(role, 'pgdrain.archive_rows', 'bytes', 'SELECT')
             AND has_table_privilege(role, 'pgdrain.archives', 'SELECT') AS lists
    FROM unnest(ARRAY['${worker}', '${watcher}']::name[]) role`);
  expect(privileges).toEqual([
    { writes: true, reads: true, lists: true },
    { writes: false, reads: false, lists: true },
  ]);
  const access = await db.query(`
    SELECT DISTINCT role, array_agg(privilege ORDER BY privilege) FILTER (WHERE has_table_privilege(role, c.oid, privilege)) AS privileges
    FROM unnest(ARRAY['${worker}', '${watcher}']::name[]) role, unnest('{SELECT,INSERT,UPDATE,DELETE}'::text[]) privilege, pg_class c
    WHERE relnamespace = 'pgdrain'::regnamespace AND relkind = 'r' AND relname <> 'archive_rows'
    GROUP BY role, c.oid ORDER BY 1`);
  expect(access).toEqual([
    { role: worker, privileges: ["DELETE", "INSERT", "SELECT", "UPDATE"] },
    { role: watcher, privileges: ["SELECT"] },
  ]);
});

test("the upgrade gives a worker's role on the new tables what it had on the old", async () => {
  const db = await createDatabase(`CREATE SCHEMA pgdrain; ${script(files.slice(0, position))}`);
  const [worker, other] = [await db.createRole(), await db.createRole()];
  await db.query(`
    GRANT USAGE ON SCHEMA pgdrain TO ${worker.name}, ${other.name};
    GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA pgdrain TO ${worker.name};
    ${script(files.slice(position))}`);
  const known = { parents: [], policies: {} };
  expect(await registerWorker(storeOn(worker.pool), known)).toMatchObject(known);
  await setLiveRate(storeOn(worker.pool), 5);
  await expect(setLiveRate(storeOn(other.pool), 6)).rejects.toMatchObject({ cause: { code: "42501" } });
});
