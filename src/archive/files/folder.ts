import { createHash, type Hash, hash } from "node:crypto";
import { appendFile, mkdir, open, readdir, rename, rm, writeFile } from "node:fs/promises";
import { join } from "node:path";
import type { Table } from "../../catalog/types.ts";
import { messageOf } from "../../db/errors.ts";
import { DrainError, usageError } from "../../errors.ts";

export const MANIFEST = "manifest.json";

/** A file system takes 255 bytes. */
const LONGEST_NAME = 200;

export interface WrittenFile {
  readonly name: string;
  /** `schema.table`, unquoted. */
  readonly table: string;
  rows: number;
  bytes: number;
  sha256: string;
}

/** Adds lines of JSON to a table's file, and gives that file's name. Await each call before the next. */
export type Append = (table: Pick<Table, "sqlName" | "label">, lines: Buffer, rows: number) => Promise<string>;

/** A table's name may hold a slash, and two may differ only in case or in where their dot is. */
function fileName({ sqlName, label }: Pick<Table, "sqlName" | "label">, taken: Set<string>): string {
  let name = encodeURIComponent(label);
  if (name.length > LONGEST_NAME || taken.has(name.toLowerCase()))
    name = `${name.slice(0, LONGEST_NAME)}~${hash("sha256", sqlName).slice(0, 12)}`;
  taken.add(name.toLowerCase());
  return `${name}.jsonl`;
}

async function requireEmptyFolder(folder: string): Promise<void> {
  const present = await mkdir(folder, { recursive: true, mode: 0o700 })
    .then(() => readdir(folder))
    .catch((error) => Promise.reject(usageError("invalid_folder", `Cannot use ${folder}: ${messageOf(error)}.`)));
  if (present.length > 0) throw usageError("invalid_folder", `${folder} is not empty. Name a new folder.`);
}

async function syncToDisk(path: string): Promise<void> {
  const handle = await open(path, "r+");
  await handle.sync().finally(() => handle.close());
}

/**
 * Fills a new or empty folder with a file of JSON Lines for each table. The manifest has what `fill` gives, and a list
 * of the files. It comes last, once they are on disk, so a folder that has one is complete.
 */
export async function writeFolder<Fields extends object>(
  folder: string,
  fill: (append: Append) => Promise<Fields>,
): Promise<Fields & { files: WrittenFile[] }> {
  await requireEmptyFolder(folder);
  const byTable = new Map<string, { file: WrittenFile; digest: Hash }>();
  const taken = new Set<string>();
  const draft = `${MANIFEST}.partial`;
  const failed = (error: unknown): never => {
    throw new DrainError("failed", "invalid_folder", `Cannot write to ${folder}: ${messageOf(error)}.`);
  };

  const append: Append = async (table, bytes, rows) => {
    const entry = byTable.get(table.sqlName) ?? {
      file: { name: fileName(table, taken), table: table.label, rows: 0, bytes: 0, sha256: "" },
      digest: createHash("sha256"),
    };
    byTable.set(table.sqlName, entry);
    entry.digest.update(bytes);
    entry.file.rows += rows;
    entry.file.bytes += bytes.length;
    await appendFile(join(folder, entry.file.name), bytes, { mode: 0o600 }).catch(failed);
    return entry.file.name;
  };

  try {
    const fields = await fill(append);
    const files = [...byTable.values()].map(({ file, digest }) => ({ ...file, sha256: digest.digest("hex") }));
    const manifest = { ...fields, files };
    await writeFile(join(folder, draft), `${JSON.stringify(manifest, null, 2)}\n`, { mode: 0o600 }).catch(failed);
    for (const { name } of [...files, { name: draft }]) await syncToDisk(join(folder, name)).catch(failed);
    await rename(join(folder, draft), join(folder, MANIFEST)).catch(failed);
    return manifest;
  } catch (error) {
    const names = [draft, ...[...byTable.values()].map(({ file }) => file.name)];
    await Promise.allSettled(names.map((name) => rm(join(folder, name))));
    throw error;
  }
}
