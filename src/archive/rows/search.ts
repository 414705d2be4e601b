import { findColumn } from "../../catalog/tables.ts";
import type { Column, Source, Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { sqlState } from "../../db/errors.ts";
import { join, raw, type Sql, sql } from "../../db/sql.ts";
import { FORMAT, useExactText } from "../../rows/shape.ts";
import { ArchivedRows, storedColumns } from "./archived-rows.ts";
import { boundsOf, rootsOf } from "./constraints.ts";
import { type Part, readParts } from "./parts.ts";
import { readTargets, type Target } from "./target.ts";

/** A value may no longer fit its column's type, and a link's `where` may need a column that is not archived. */
const isMisfit = (cause: unknown): boolean => /^(42703|42P01|2[23])/.test(sqlState(cause) ?? "");

/** After a dump and restore the oid is another table's, so it counts only if the name has gone and all columns agree. */
function place(part: Part, targets: ReadonlyMap<string, Target>): ArchivedRows | undefined {
  const { table, oid = "" } = part.shape;
  const target = targets.get(table) ?? targets.get(oid);
  const rows = target && new ArchivedRows({ ...part, hasMarks: false }, target);
  const agrees = (name: string): boolean => rows?.successorOf(name)?.name === name;
  return targets.has(table) || storedColumns(part.shape).every(agrees) ? rows : undefined;
}

/** Archived rows as rows of today's tables, whatever a restore would make of them. */
export class ArchiveSearch {
  readonly tx: Connection;
  readonly all: ArchivedRows[] = [];
  /** The tables that have been dropped or have lost a column, and those that a search has failed on. */
  readonly unsearched = new Set<string>();

  private constructor(tx: Connection) {
    this.tx = tx;
  }

  /** `where` picks records of `pgdrain.archive_rows`. */
  static async open(tx: Connection, where: Sql): Promise<ArchiveSearch> {
    useExactText(tx);
    const parts = await readParts(tx, where);
    const targets = await readTargets(tx, parts);
    const search = new ArchiveSearch(tx);
    for (const part of parts) {
      const rows = part.shape.format <= FORMAT ? place(part, targets) : undefined;
      const found = rows?.target.columns.filter(({ name }) => rows.has(name)) ?? [];
      if (found.length < storedColumns(part.shape).length) search.unsearched.add(part.shape.label);
      if (rows) search.all.push(rows);
    }
    return search;
  }

  rowsOf(source: Source): ArchivedRows[] {
    const oids = rootsOf(source);
    return this.all.filter(({ target }) => oids.includes(target.oid));
  }

  /** `pgdrain_row` and then `outputs`, of those of these rows that lie in `source` and meet `where`. */
  async select(rows: ArchivedRows, source: Source, where: Sql, outputs: readonly string[] = []): Promise<string[][]> {
    const isWanted = sql`${raw(await boundsOf(this.tx, source.table))} AND (${where})`;
    return this.find(rows, (some) => {
      const table = some.asTable(`${outputs} ${isWanted.toQuery().text}`, source.alias ?? source.table.alias);
      return sql`SELECT ${raw(["pgdrain_row", ...outputs].join())} FROM ${table} WHERE ${isWanted}`;
    });
  }

  /** Runs a query on these rows. It finds nothing in an archive whose rows no longer fit it. */
  async find(rows: ArchivedRows, queryOn: (rows: ArchivedRows) => Sql): Promise<string[][]> {
    const run = (some: ArchivedRows): Promise<string[][] | Error> =>
      this.tx.rehearse(() => this.tx.rows(queryOn(some)), isMisfit);
    const found = await run(rows);
    if (!(found instanceof Error)) return found;
    this.unsearched.add(rows.shape.label);
    const results: (string[][] | Error)[] = [];
    for (const some of rows.byArchive().values()) results.push(await run(some));
    return results.flatMap((each) => (each instanceof Error ? [] : each));
  }
}

/** A query for the ids of the drains of this very row. Another table's key need not even parse as this one's. */
export function drainsOfRow(table: Table, key: Record<string, string>): Sql {
  const matches = Object.entries(key).map(([name, value]) => {
    const type = raw((findColumn(table, name) as Column).type);
    return sql`(parent_key ->> ${name}::text)::${type} = ${value}::${type}`;
  });
  return sql`SELECT id FROM pgdrain.drains WHERE CASE WHEN parent_table = ${table.sqlName} THEN ${join(matches, " AND ")} END`;
}

/** The archives of those drains that still hold rows. */
export async function archivesOfRow(tx: Connection, table: Table, key: Record<string, string>): Promise<string[]> {
  const rows = await tx.rows(sql`
    SELECT id FROM pgdrain.archives a
    WHERE drain_id IN (${drainsOfRow(table, key)}) AND EXISTS (SELECT FROM pgdrain.archive_rows WHERE archive_id = a.id)`);
  return rows.flat();
}
