import { mkdtempSync, readFileSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import type { Manifest } from "../../src/export/export.ts";
import { afterTest } from "../support/overlap.ts";

/** A folder that does not exist yet. */
export function newFolder() {
  const parent = mkdtempSync(join(tmpdir(), "pg-drain-test-"));
  afterTest(() => rmSync(parent, { recursive: true, force: true }));
  return join(parent, "out");
}

/** The rows in each of a folder's files, by table. */
export function rowsIn(folder: string): Record<string, Record<string, string | null>[]> {
  const { files }: Manifest = JSON.parse(readFileSync(join(folder, "manifest.json"), "utf8"));
  const read = (name: string) => readFileSync(join(folder, name), "utf8").trimEnd().split("\n");
  return Object.fromEntries(files.map(({ name, table }) => [table, read(name).map((line) => JSON.parse(line).row)]));
}
