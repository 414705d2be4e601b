import { appendFile, mkdir, readdir } from "node:fs/promises";
import { join } from "node:path";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { messageOf } from "../db/errors.ts";
import { type Sql, sql } from "../db/sql.ts";
import { DrainError, usageError } from "../errors.ts";
import { readParts, type Shape, storedRows, useExactText } from "../rows/shape.ts";
import { type Archive, requireFinished, requireRows } from "./archives.ts";

type Values = (string | null)[];

function lineFor({ columns, update }: Shape, values: Values): string {
  const named = (names: readonly string[], first: number): object =>
    Object.fromEntries(names.map((name, i) => [name, values[first + i]]).filter(([name]) => name !== "ctid"));
  const row = named(columns, 0);
  return `${JSON.stringify(update ? { change: "update", row, set: named(update.set, columns.length) } : { change: "delete", row })}\n`;
}

async function readRecord(tx: Connection, where: Sql): Promise<{ shape: Shape; rows: Values[] } | undefined> {
  useExactText(tx);
  const [part] = await readParts(tx, where);
  const rows =
    part && (await tx.value(sql`SELECT json_agg(pgdrain_values) FROM ${storedRows(part.shape, where)} stored`));
  return rows ? { shape: part.shape, rows: JSON.parse(rows) } : undefined;
}

/** Writes JSON Lines, a file a table, one record at a time. Gives the rows by file. */
export async function exportArchive(db: Database, archive: Archive, folder: string): Promise<Record<string, number>> {
  // A restore leaves the references that it has skipped.
  if (archive.status !== "restored" || archive.rows === 0) requireRows(archive);
  requireFinished(archive);
  const present = await mkdir(folder, { recursive: true, mode: 0o700 })
    .then(() => readdir(folder))
    .catch((error) => Promise.reject(usageError("invalid_folder", `Cannot use ${folder}: ${messageOf(error)}.`)));
  if (present.length > 0) throw usageError("invalid_folder", `${folder} is not empty. Name a new folder.`);

  const where = sql`archive_id = ${archive.archiveId}`;
  const ids = await db.readAtLength((tx) =>
    tx.rows(sql`SELECT id FROM pgdrain.archive_rows WHERE ${where} ORDER BY batch, id`),
  );
  const rowsByFile: Record<string, number> = {};
  for (const [id] of ids) {
    const record = await db.readAtLength((tx) => readRecord(tx, sql`id = ${id}`));
    if (!record)
      throw new DrainError(
        "failed",
        "no_archive",
        `The archive was restored or dropped meanwhile, so ${folder} lacks rows.`,
      );
    // A table's name may hold a slash.
    const file = `${encodeURIComponent(record.shape.label)}.jsonl`;
    await appendFile(join(folder, file), record.rows.map((values) => lineFor(record.shape, values)).join(""), {
      mode: 0o600,
    });
    rowsByFile[file] = (rowsByFile[file] ?? 0) + record.rows.length;
  }
  return rowsByFile;
}
