import type { Database } from "../db/database.ts";
import { sql } from "../db/sql.ts";
import { addTallies } from "../drain/counts.ts";
import { DrainError } from "../errors.ts";
import { COMMIT_TIME, type Shape, storedRows } from "../rows/shape.ts";
import { requireIdle, requireWhole } from "./access.ts";
import { type Archive, nameOf, type Owner } from "./archives.ts";
import { type Append, writeFolder } from "./files/folder.ts";
import { type Contents, lineFor, manifestFields } from "./files/manifest.ts";

/** A string in this process cannot be much longer. */
const LARGEST_RECORD = 400_000_000;

/** In the order of the commits, which within an archive its numbers tell. `batch` counts those of all from 0. */
function listRecords(db: Database, archives: readonly Archive[]): Promise<string[][]> {
  return db.readAtLength((tx) =>
    tx.rows(sql`
      SELECT id, dense_rank() OVER (ORDER BY time, archive_id, number) - 1 AS batch,
             to_char(time AT TIME ZONE 'UTC', 'YYYY-MM-DD"T"HH24:MI:SS.US"Z"')
      FROM (SELECT id, archive_id, number, max(${COMMIT_TIME}) OVER (PARTITION BY archive_id ORDER BY number) AS time
            FROM pgdrain.archive_rows, greatest(batch, -1 - batch) number
            WHERE archive_id = ANY (${archives.map(({ archiveId }) => archiveId)}::int8[])) records
      ORDER BY batch, id`),
  );
}

function readRecord(db: Database, id: string): Promise<{ shape: Shape; lines: string[] }> {
  return db.readAtLength(async (tx) => {
    const [[text, bytes] = []] = await tx.rows(sql`SELECT shape, bytes FROM pgdrain.archive_rows WHERE id = ${id}`);
    if (!text)
      throw new DrainError("failed", "no_archive", "The archive was restored, erased or dropped during the export.");
    const shape: Shape = JSON.parse(text);
    if (Number(bytes) > LARGEST_RECORD) {
      const problem = `A row of ${shape.label} is over 400 MB as text, which is too large to export.`;
      throw new DrainError("failed", "row_too_large", `${problem} Restore it in this database.`);
    }
    const rows = await tx.rows(sql`SELECT to_json(pgdrain_values) FROM ${storedRows({ shape, ids: [id] })} stored`);
    return { shape, lines: rows.map(([values = ""]) => lineFor(shape, JSON.parse(values))) };
  });
}

async function writeRecords(
  db: Database,
  archives: readonly Archive[],
  append: Append,
): Promise<Pick<Contents, "shapes" | "batches" | "records">> {
  const shapes = new Map<string, number>();
  const batches: string[] = [];
  const records: Contents["records"] = [];
  for (const [id = "", batch, time = ""] of await listRecords(db, archives)) {
    const { shape, lines } = await readRecord(db, id);
    const file = await append(
      { sqlName: shape.table, label: shape.label },
      Buffer.from(`${lines.join("\n")}\n`),
      lines.length,
    );
    const text = JSON.stringify({ ...shape, short: undefined });
    if (!shapes.has(text)) shapes.set(text, shapes.size);
    batches[Number(batch)] = time;
    records.push({ file, shape: shapes.get(text) as number, batch: Number(batch), rows: lines.length });
  }
  return { shapes: [...shapes.keys()].map((text) => JSON.parse(text)), batches, records };
}

/** Writes the archive, with those of the earlier attempts at its work, one record at a time. Gives the rows by file. */
export async function exportArchive(db: Database, owner: Owner, folder: string): Promise<Record<string, number>> {
  const archives = await requireWhole(db, [owner]);
  for (const archive of archives) requireIdle(archive);
  const { archiveId, subject, policy } = archives[0] as Archive;
  const keep = await db.valueAtLength(
    sql`SELECT extract(epoch FROM keep) FROM pgdrain.archives WHERE id = ${archiveId}`,
  );
  const { files } = await writeFolder(folder, async (append) =>
    manifestFields({
      of: nameOf(archives),
      subject,
      policy,
      keepSeconds: Number(keep),
      unarchivedByTable: addTallies(...archives.map(({ unarchivedByTable }) => unarchivedByTable)),
      emptiedTables: [...new Set(archives.flatMap(({ emptiedTables }) => emptiedTables))],
      lacks: [...new Set(archives.flatMap(({ lacks }) => lacks))],
      ...(await writeRecords(db, archives, append)),
    }),
  );
  return Object.fromEntries(files.map(({ name, rows }) => [name, rows]));
}
