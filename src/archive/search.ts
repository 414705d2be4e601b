import { findColumn } from "../catalog/tables.ts";
import type { Column, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { sqlState } from "../db/errors.ts";
import { join, raw, type Sql, sql } from "../db/sql.ts";
import { FORMAT, useExactText } from "../rows/shape.ts";
import { ArchivedRows, storedColumns } from "./archived-rows.ts";
import { type Part, readParts } from "./parts.ts";
import { readTargets, type Target } from "./target.ts";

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
export const isMisfit = (cause: unknown): boolean => /^(42703|42P01|2[23])/.test(sqlState(cause) ?? "");

/** After a dump and restore the oid is another table's, so it counts only if the name has gone and all columns agree. */
function place(part: Part, targets: ReadonlyMap<string, Target>): ArchivedRows | undefined {
  const { table, oid = "" } = part.shape;
  const target = targets.get(table) ?? targets.get(oid);
  const rows = target && new ArchivedRows({ ...part, hasMarks: false }, target);
  const agrees = (name: string): boolean => rows?.successorOf(name)?.name === name;
  return targets.has(table) || storedColumns(part.shape).every(agrees) ? rows : undefined;
}

export interface Archived {
  readonly all: readonly ArchivedRows[];
  /** The tables that have been dropped or have lost a column: nothing says any longer what that referred to. */
  readonly unsearched: Set<string>;
}

/** The records that `where` picks, as rows of today's tables, whatever a restore would make of them. */
export async function readArchived(tx: Connection, where: Sql): Promise<Archived> {
  useExactText(tx);
  const parts = await readParts(tx, where);
  const targets = await readTargets(tx, parts);
  const all: ArchivedRows[] = [];
  const unsearched = new Set<string>();
  for (const part of parts) {
    const rows = part.shape.format <= FORMAT ? place(part, targets) : undefined;
    const found = rows?.target.columns.filter(({ name }) => rows.has(name)) ?? [];
    if (found.length < storedColumns(part.shape).length) unsearched.add(part.shape.label);
    if (rows) all.push(rows);
  }
  return { all, unsearched };
}

/** The archives that have such a row, deleted or with its old values, and the tables that could not be searched. */
export async function searchArchives(
  tx: Connection,
  questions: readonly Question[],
): Promise<{ ids: string[]; unsearched: string[] }> {
  const { all, unsearched } = await readArchived(tx, raw("true"));
  const ids = new Set<string>();
  for (const rows of all)
    for (const { oids, alias, where, columns } of questions) {
      const isAsked = oids.includes(rows.target.oid) && columns.every((name) => rows.has(name));
      if (!isAsked || ids.has(rows.part.archiveId)) continue;
      const search =
        where && sql`SELECT EXISTS (SELECT FROM ${rows.asTable(where.toQuery().text, alias)} WHERE ${where})`;
      const found = search && (await tx.rehearse(() => tx.value(search), isMisfit));
      if (found === "t") ids.add(rows.part.archiveId);
      else if (found !== "f") unsearched.add(rows.shape.label);
    }
  return { ids: [...ids], unsearched: [...unsearched] };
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
