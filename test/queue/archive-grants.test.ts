import { readdirSync, readFileSync } from "node:fs";
import { expect, test } from "vitest";
import { createDatabase } from "../support/database.ts";

const folder = new URL("../../migrations/", import.meta.url);
const files = readdirSync(folder).filter((name) => name.endsWith(".sql"));
const script = (names: string[]) => names.map((name) => readFileSync(new URL(name, folder), "utf8")).join("\n");

test("the migration opens the archive to a role that works, and only its size to one that watches", async () => {
  const position = files.findIndex((name) => name.endsWith("_archives.sql"));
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
});
