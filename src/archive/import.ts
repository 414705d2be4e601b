import { createReadStream } from "node:fs";
import { join } from "node:path";
import type { Connection } from "../db/connection.ts";
import { catalog, raw, type Sql, sql } from "../db/sql.ts";
import type { Engine } from "../drain/engine.ts";
import { DrainError } from "../errors.ts";
import { type Archive, dropArchive, requireArchive } from "./archives.ts";
import { badFile, type Contents, DAMAGED, readManifest, valuesIn } from "./files/manifest.ts";
import { type Waiting, withBackoff } from "./retrying.ts";

/** Whoever imports an archive needs the time to restore it. */
const SHORTEST_KEEP_SECONDS = 86_400;

/** readline would also break a line at U+2028, which JSON leaves as it is. */
async function* linesOf(path: string): AsyncGenerator<string> {
  let start: string[] = [];
  for await (const chunk of createReadStream(path, "utf8")) {
    const [first = "", ...others] = (chunk as string).split("\n");
    start.push(first);
    for (const next of others) {
      yield start.join("");
      start = [next];
    }
  }
}

async function requireTables(tx: Connection, folder: string, { shapes, records }: Contents): Promise<void> {
  const absent = await tx.value(catalog`
    SELECT position - 1 FROM unnest(${shapes.map(({ table }) => table)}::text[]) WITH ORDINALITY wanted (name, position)
    WHERE to_regclass(name) IS NULL LIMIT 1`);
  const record = records.find(({ shape }) => String(shape) === absent);
  if (!record) return;
  const problem = `this database has no table ${shapes[record.shape]?.label}.`;
  throw badFile(join(folder, record.file), `${problem} Check the database, or create the table.`);
}

/** `restore` names an archive by a drain's id. Nothing was drained here, so that id is taken and gets no record. */
async function openImport(tx: Connection, contents: Contents): Promise<{ id: string; archiveId: string }> {
  const { of, subject, policy, lacks, keepSeconds, unarchivedByTable, emptiedTables } = contents;
  const takeId = raw(`
    INSERT INTO pgdrain.drains (parent_table, parent_key, requested_by, status, finished_at)
    VALUES ('', '{}', '', 'completed', now()) RETURNING id`);
  const id = await tx.rehearse(
    () => tx.value(takeId),
    () => false,
  );
  const archiveId = await tx.value(sql`
    INSERT INTO pgdrain.archives (drain_id, status, keep, imported, unarchived_by_table, emptied_tables)
    VALUES (${id}, 'importing', ${Math.max(keepSeconds, SHORTEST_KEEP_SECONDS)}::float8 * interval '1 second',
            ${JSON.stringify({ of, subject, policy, lacks })}, ${JSON.stringify(unarchivedByTable)}, ${emptiedTables}) RETURNING id`);
  return { id: id as string, archiveId: archiveId as string };
}

/** While an archive is imported, `batches` counts its records. So one that is sent again after an outage is stored once. */
function insertRecord(archiveId: string, stored: number, fields: Sql): Sql {
  return sql`
    WITH archive AS (
      UPDATE pgdrain.archives SET batches = batches + 1, written_at = now()
      WHERE id = ${archiveId} AND status = 'importing' AND batches = ${stored} RETURNING id)
    INSERT INTO pgdrain.archive_rows (archive_id, short_values, shape, batch, written_at, row_count, long_values, bytes)
    SELECT id, '{}', record.*, pg_column_size(long) FROM archive, (SELECT ${fields}) record`;
}

/** Gives, for each record of the manifest, its outputs for `insertRecord`. One file is open at a time. */
async function* recordsIn(folder: string, { shapes, batches, records }: Contents): AsyncGenerator<Sql> {
  for (const [file, own] of Map.groupBy(records, (record) => record.file)) {
    const path = join(folder, file);
    const lines = linesOf(path);
    try {
      for (const { shape: position, batch, rows } of own) {
        const shape = shapes[position] as Contents["shapes"][number];
        const columns: (string | null)[][] = [];
        for (let row = 0; row < rows; row++)
          for (const [i, value] of valuesIn(shape, (await lines.next()).value).entries()) {
            columns[i] ??= [];
            columns[i].push(value);
          }
        yield sql`${JSON.stringify({ ...shape, short: [] })}::jsonb, ${batch + 1}::int, ${batches[batch]}::timestamptz,
                  ${rows}::int, ${columns}::text[] AS long`;
      }
      if (!(await lines.next()).done) throw new RangeError("lines are left");
    } catch {
      // The parser's message would quote a row.
      throw badFile(path, `its lines are not those that the manifest lists. ${DAMAGED}`);
    } finally {
      await lines.return(undefined);
    }
  }
}

/** Makes an export an archive again, a record at a time. If it fails, it leaves none. */
export async function importArchive(engine: Engine, folder: string, waiting: Waiting = {}): Promise<Archive> {
  const { archive: contents } = await readManifest(folder);
  const retrying = withBackoff(engine, waiting);
  await engine.db.readAtLength((tx) => requireTables(tx, folder, contents));
  const { id, archiveId } = await retrying((tx) => openImport(tx, contents));
  try {
    let stored = 0;
    for await (const fields of recordsIn(folder, contents)) {
      const insert = insertRecord(archiveId, stored++, fields);
      await retrying((tx) => tx.rows(insert));
    }
    const ended = await retrying((tx) =>
      tx.rows(sql`
        UPDATE pgdrain.archives SET status = 'kept', written_at = now()
        WHERE id = ${archiveId} AND status IN ('importing', 'kept') AND batches = ${stored} RETURNING id`),
    );
    if (ended.length === 0)
      throw new DrainError(
        "failed",
        "no_archive",
        "The archive was dropped, or lost rows in a failover. Import it again.",
      );
  } catch (error) {
    // What is left if this fails too expires within an hour.
    await dropArchive(engine.db, archiveId)
      .then(() => engine.db.withConnection((tx) => tx.rows(sql`DELETE FROM pgdrain.archives WHERE id = ${archiveId}`)))
      .catch(() => {});
    throw error;
  }
  return requireArchive(engine.db, { kind: "drain", id });
}
