import { findColumn } from "../catalog/tables.ts";
import type { Column, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { sqlState } from "../db/errors.ts";
import { join, raw, type Sql, sql } from "../db/sql.ts";
import { readParts, useExactText } from "../rows/shape.ts";
import { readTargets, storedColumns, typedRows } from "./target.ts";

/** Which rows to look for. */
export interface Question {
  /** Of a table as it is today, with its partitions and heirs. */
  readonly oids: readonly string[];
  /** What `where` calls the row. */
  readonly alias: string;
  readonly columns: readonly string[];
  /** Absent where nothing can tell. */
  readonly where?: Sql;
}

/** A value may no longer fit its column's type, and a link's `where` may need a column that is not archived. */
const isMisfit = (cause: unknown): boolean => /^(42703|2[23])/.test(sqlState(cause) ?? "");

/** The archives that have such a row, deleted or with its old values, and the tables that could not be searched. */
export async function searchArchives(
  tx: Connection,
  questions: readonly Question[],
): Promise<{ ids: string[]; unsearched: string[] }> {
  useExactText(tx);
  const shapes = (await readParts(tx, raw("true"))).map(({ shape }) => shape);
  const targets = await readTargets(tx, shapes);
  const ids: string[] = [];
  const unsearched = new Set<string>();
  for (const shape of shapes) {
    const target = targets.get(shape.table);
    const columns = storedColumns(shape).filter((name) => target?.columns.some((column) => column.name === name));
    if (columns.length < storedColumns(shape).length) unsearched.add(shape.label);
    if (!target) continue;
    const rows = typedRows(target, shape, raw("archive_id = pgdrain_archive"), columns);
    for (const { oids, alias, where, columns: own } of questions) {
      if (!oids.includes(target.oid) || !own.every((name) => columns.includes(name))) continue;
      const search = sql`
        SELECT pgdrain_archive FROM (SELECT id FROM pgdrain.archives WHERE id <> ALL (${ids}::int8[])) others (pgdrain_archive)
        WHERE EXISTS (SELECT FROM (${rows}) ${raw(alias)} WHERE ${where})`;
      const found = where && (await tx.rehearse(() => tx.rows(search), isMisfit));
      if (Array.isArray(found)) ids.push(...found.flat());
      else unsearched.add(shape.label);
    }
  }
  return { ids, unsearched: [...unsearched] };
}

/** The archives of the drains of this very row that still hold rows. */
export async function archivesOfRow(tx: Connection, table: Table, key: Record<string, string>): Promise<string[]> {
  const matches = Object.entries(key).map(([name, value]) => {
    const type = raw((findColumn(table, name) as Column).type);
    return sql`(d.parent_key ->> ${name}::text)::${type} = ${value}::${type}`;
  });
  // Another table's key need not even parse as this one's.
  const rows = await tx.rows(sql`
    SELECT a.id FROM pgdrain.archives a JOIN pgdrain.drains d ON d.id = drain_id
    WHERE CASE WHEN d.parent_table = ${table.sqlName} THEN ${join(matches, " AND ")} END
      AND EXISTS (SELECT FROM pgdrain.archive_rows WHERE archive_id = a.id) ORDER BY a.id`);
  return rows.flat();
}
