import { mkdtempSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { expect } from "vitest";
import type { ConfigInput } from "../../src/config/schema.ts";
import { drain } from "../../src/index.ts";
import { type ArchiveId, type RestoreOptions, restore } from "../../src/library/restore.ts";
import { createDatabase, createMigratedDatabase, type TestDatabase } from "../support/database.ts";
import { afterTest } from "../support/overlap.ts";

export const SCHEMA = `
  CREATE TABLE users (id int PRIMARY KEY);
  CREATE TABLE projects (id int PRIMARY KEY, name text, owner int REFERENCES users);
  CREATE UNIQUE INDEX ON projects (lower(name));
  CREATE TABLE issues (id int PRIMARY KEY, project_id int REFERENCES projects ON DELETE CASCADE, title text);
  CREATE TABLE pins (id int PRIMARY KEY, a int REFERENCES projects ON DELETE SET NULL, b int DEFAULT 2 REFERENCES projects ON DELETE SET DEFAULT);
  CREATE TABLE visits (project_id int REFERENCES projects ON DELETE SET NULL, note json);
  CREATE INDEX ON issues (project_id);
  INSERT INTO users VALUES (1);
  INSERT INTO projects VALUES (1, 'a', 1), (2, 'b', NULL), (3, 'c', NULL);
  INSERT INTO issues SELECT n, 1 + n % 2, 'secret' FROM generate_series(1, 40) n;
  INSERT INTO pins VALUES (1, 1, 1), (2, 1, 3), (3, 3, 1);
  INSERT INTO visits VALUES (1, '{}'), (1, '{}'), (NULL, '{}'), (1, NULL), (2, '{}');`;
export const ARCHIVED = { parents: { projects: { archive: "1 day" } }, batchSize: 8 };
export const DRAIN = { kind: "drain", id: "1" } as const;

export async function contents(db: TestDatabase) {
  const tables = await db.query("SELECT tablename FROM pg_tables WHERE schemaname = 'public' ORDER BY 1");
  return db.query(
    `${tables.map(({ tablename }) => `SELECT '${tablename}' || t::text AS row FROM "${tablename}" t`).join(" UNION ALL ")} ORDER BY 1`,
  );
}

export async function drained(more = "", config: ConfigInput = {}) {
  const db = await createMigratedDatabase(SCHEMA + more);
  const before = await contents(db);
  const result = await drain(db.pool, { table: "projects", key: 1 }, { ...ARCHIVED, ...config });
  expect(result).toMatchObject({ status: "completed", id: "1" });
  return { db, before };
}

export function undo(db: TestDatabase, options: RestoreOptions = {}, ids: ArchiveId | ArchiveId[] = 1) {
  return restore(db.pool, ids, options);
}

export const trigger = (event: string, table: string, body: string) => `
  CREATE FUNCTION act() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN ${body}; END $$;
  CREATE TRIGGER act ${event} ON ${table} FOR EACH ROW EXECUTE FUNCTION act();`;

export const HAS_ICU = "EXISTS (SELECT FROM pg_collation WHERE collprovider = 'i' AND collname = 'und-x-icu')";
export const IS_18 = "current_setting('server_version_num')::int >= 180000";

export async function skipUnless(condition: string, skip: () => never) {
  const [row] = await (await createDatabase("")).query(`SELECT ${condition} AS holds`);
  if (!row?.holds) skip();
}

export function newFolder() {
  const folder = mkdtempSync(join(tmpdir(), "export-"));
  afterTest(() => rmSync(folder, { recursive: true }));
  return folder;
}
