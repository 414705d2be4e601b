import { appendFileSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { expect, test } from "vitest";
import { exportArchive } from "../../src/archive/export.ts";
import { importArchive } from "../../src/archive/import.ts";
import { parseConfig } from "../../src/config/schema.ts";
import { Database } from "../../src/db/database.ts";
import { Engine } from "../../src/drain/engine.ts";
import { runCommand } from "../support/command.ts";
import { createMigratedDatabase, type TestDatabase } from "../support/database.ts";
import { DRAIN, drained, newFolder, SCHEMA, undo } from "./support.ts";

const ODD = `CREATE TABLE "a/b.c" (project_id int REFERENCES projects ON DELETE CASCADE, "__proto__" text, "1" bytea, r regclass);
  CREATE TABLE "A/B.C" (project_id int REFERENCES projects ON DELETE CASCADE);
  CREATE TABLE "${"é".repeat(31)}" (project_id int REFERENCES projects ON DELETE CASCADE);
  INSERT INTO "a/b.c" VALUES (1, E'\\u2028 \\r\\n "\\\\ NULL', 'x', 'users'), (1, 'NULL', '', NULL), (1, repeat('é', 100000), NULL, NULL);
  INSERT INTO "A/B.C" VALUES (1); INSERT INTO "${"é".repeat(31)}" VALUES (1);`;

async function exported(more = "") {
  const { db } = await drained(more);
  const folder = newFolder();
  await exportArchive(new Database(db.pool), DRAIN, folder);
  return folder;
}

const importInto = (db: TestDatabase, folder: string, signal?: AbortSignal) =>
  importArchive(new Engine(db.pool, parseConfig({})), folder, { signal });

test("a tenant comes back from a copy into a database whose tables have other oids and attnums", async () => {
  const folder = await exported(ODD);
  const db = await createMigratedDatabase(
    SCHEMA.replace("title text", "unused int, title text").replace(
      "INSERT INTO users",
      "ALTER TABLE issues DROP unused; INSERT INTO users",
    ) + ODD,
  );
  const before = await db.contents();
  await db.query("DELETE FROM projects WHERE id = 1");
  const archive = await importInto(db, folder);
  expect(archive).toMatchObject({ status: "kept", subject: "public.projects", expiresAt: expect.any(String) });
  expect(await db.count("pgdrain.drains")).toBe(0);
  expect(await undo(db, {}, archive.id)).toMatchObject({ status: "restored", skippedByTable: {} });
  expect(await db.contents()).toEqual(before);
  const { stdout } = await runCommand(["show", archive.id], { url: db.url });
  expect(stdout).toMatch(/imported, from drain 1 of public.projects[\s\S]*Its rows have been restored/);
});

test("an imported archive keeps its types", async () => {
  const folder = await exported();
  const db = await createMigratedDatabase(
    `${SCHEMA} DELETE FROM projects WHERE id = 1; ALTER TABLE issues ALTER id TYPE bigint`,
  );
  await expect(undo(db, {}, (await importInto(db, folder)).id)).rejects.toMatchObject({ code: "type_changed" });
});

const edit = (path: string, from: string, to: string) =>
  writeFileSync(path, readFileSync(path, "utf8").replace(from, to));

test.for<[string, string, (path: string) => unknown]>([
  ["public.issues.jsonl", "checksum", (path) => edit(path, "secret", "Secret")],
  ["public.issues.jsonl", "checksum", (path) => appendFileSync(path, "{}\n")],
  ["public.pins.jsonl", "ENOENT", (path) => rmSync(path)],
  ["manifest.json", "0.2", (path) => rmSync(path)],
  ["manifest.json", "not JSON", (path) => edit(path, "{", "")],
  ["manifest.json", "changed", (path) => edit(path, '"integer"', '"bigint"')],
  ["manifest.json", "no checksum", (path) => edit(path, '"name": "public.pins', '"name": "pins')],
  ["manifest.json", "not from", (path) => writeFileSync(path, '{"format": "pg-drain export"}')],
  ["manifest.json", "newer", (path) => edit(path, '"version": 2', '"version": 3')],
])("a folder is refused with the name of %s (%s), and leaves no archive", async ([name, cause, damage]) => {
  const folder = await exported();
  damage(join(folder, name));
  const db = await createMigratedDatabase(SCHEMA);
  const error = await importInto(db, folder).catch((thrown) => thrown);
  expect(error).toMatchObject({ code: "invalid_export", message: expect.stringMatching(`${name}.*${cause}`) });
  expect(await db.count("pgdrain.archives")).toBe(0);
});

test("an import for other tables, or one that is stopped, leaves no archive", async () => {
  const folder = await exported();
  const db = await createMigratedDatabase(`${SCHEMA} ALTER TABLE pins RENAME TO marks`);
  await expect(importInto(db, folder)).rejects.toThrow(/public\.pins\.jsonl.*no table/);
  await db.query("ALTER TABLE marks RENAME TO pins");
  let asked = 0;
  const halfway = Object.defineProperty(new AbortController().signal, "aborted", { get: () => asked++ > 3 });
  await expect(importInto(db, folder, halfway)).rejects.toMatchObject({ code: "interrupted" });
  expect([await db.count("pgdrain.archives"), await db.count("pgdrain.archive_rows")]).toEqual([0, 0]);
});

test("an export that fails leaves nothing in its folder", async () => {
  const { db } = await drained();
  await db.query("UPDATE pgdrain.archive_rows SET bytes = 1e9 WHERE shape ->> 'label' = 'public.projects'");
  const folder = newFolder();
  await expect(exportArchive(new Database(db.pool), DRAIN, folder)).rejects.toMatchObject({ code: "row_too_large" });
  expect(readdirSync(folder)).toEqual([]);
});
