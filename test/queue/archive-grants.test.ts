import { readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { createDatabase } from "../support/database.ts";

const folder = new URL("../../migrations/", import.meta.url);
const files = readdirSync(folder).filter((name) => name.endsWith(".sql"));
const script = (names: string[]) => names.map((name) => readFileSync(new URL(name, folder), "utf8")).join("\n");

test("an upgrade opens the new tables to the roles of the old, but shows one that watches only the archive's size", async () => {
  const position = files.findIndex((name) => name.startsWith("0003_"));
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
