import { ownersOf, readWhole } from "../archive/archives.ts";
import { orphanedRows, untiedFindings } from "../archive/erase/untied.ts";
import { ArchiveSearch, archivesOfRow, drainsOfRow } from "../archive/rows/search.ts";
import type { Graph } from "../catalog/graph.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { join, raw, type Sql, sql } from "../db/sql.ts";
import type { Question } from "./questions.ts";
import type { Tally } from "./tally.ts";
import { searchRecords, type ValueSearch } from "./values.ts";

// What schema pgdrain holds of a row: archives, calls that hooks are owed, and the record of its drain.

export interface Subject {
  readonly graph: Graph;
  readonly key: Record<string, string>;
  readonly questions: readonly Question[];
  /** The tables that schema pgdrain has. */
  readonly ownTables: readonly string[];
}

export async function askOwnTables(db: Database, subject: Subject, tally: Tally, search?: ValueSearch): Promise<void> {
  const ask = async (table: string, work: () => Promise<void>): Promise<void> =>
    subject.ownTables.includes(table) ? tally.search(`pgdrain.${table}`, work) : undefined;
  await ask("deliveries", async () => {
    await readWhole(db, (tx) => findInHookCalls(tx, subject, tally));
    if (search) await searchRecords(search, "deliveries", "rows", "id", tally.hookCallIds);
    tally.drainId = await db.read((tx) => tx.value(sql`SELECT max(id) FROM (${drainsOf(subject)}) own`));
  });
  await ask("archive_rows", async () => {
    await readWhole(db, (tx) => findInArchives(tx, subject, tally));
    const text = "concat(short_values, long_values)";
    if (search) await searchRecords(search, "archive_rows", text, "archive_id", tally.archiveIds);
    tally.archives = [...(await readWhole(db, (tx) => ownersOf(tx, tally.archiveIds))).values()];
  });
}

export const drainsOf = ({ graph, key }: Subject): Sql => drainsOfRow(graph.root.table, key);

async function findInArchives(tx: Connection, { graph, key, questions }: Subject, tally: Tally): Promise<void> {
  const doubt = (label: string, cause = ""): void => tally.doubt(`The archived rows of ${label}`, cause);
  for (const id of await archivesOfRow(tx, graph.root.table, key)) tally.archiveIds.add(id);
  const isKnown = (archiveId: string): boolean => tally.archiveIds.has(archiveId);
  const search = await ArchiveSearch.open(tx, raw("true"));
  for (const { source, columns, where, answer, cause, needsParent } of questions)
    for (const rows of search.rowsOf(source)) {
      const { part, shape } = rows;
      const isNews = !Object.values(part.archiveIds).every(isKnown);
      if (answer === "kept" || !isNews || !columns.every((name) => rows.has(name))) continue;
      if (needsParent && answer === "remains") search.unsearched.add(shape.label);
      if (needsParent) continue;
      const found = (await search.select(rows, source, where)).flat().map((row) => rows.archiveOf(row) as string);
      if (answer === "remains") for (const archiveId of found) tally.archiveIds.add(archiveId);
      else if (!found.every(isKnown)) doubt(shape.label, cause);
    }
  for (const found of await untiedFindings(tx, await orphanedRows(search, graph, key)))
    tally.findings.push({ ...found, code: "not_verified" });
  for (const label of search.unsearched) doubt(label, "the table has changed since, or this key alone cannot tell");
}

/** A call holds the columns that its hook has asked for, of rows that have gone. */
async function findInHookCalls(tx: Connection, subject: Subject, tally: Tally): Promise<void> {
  const own = await tx.rows(
    sql`SELECT id FROM pgdrain.deliveries WHERE hook IS NOT NULL AND drain_id IN (${drainsOf(subject)})`,
  );
  for (const id of own.flat()) tally.hookCallIds.add(id);
  const hooks = await tx.rows(
    raw("SELECT hook, pg_catalog.to_regclass(hook)::oid FROM pgdrain.deliveries WHERE hook IS NOT NULL GROUP BY hook"),
  );
  for (const [hook, oid] of hooks) {
    if (!oid) tally.doubt(`The calls that the hook on ${hook} is owed`, "there is no such table any longer");
    for (const question of subject.questions.filter(
      ({ answer, source }) =>
        answer === "remains" && [source.table, ...source.physicalTables].some((each) => each.oid === oid),
    )) {
      const { alias, columns } = question.source.table;
      const values = columns.map(
        ({ name, sqlName, type }) => sql`(fields ->> ${name}::text)::${raw(type)} AS ${raw(sqlName)}`,
      );
      const rows = sql`SELECT ${join(values, ", ")} FROM jsonb_array_elements(pgdrain_call.pgdrain_rows) fields`;
      const found = await tx.rows(sql`
        SELECT pgdrain_id FROM (SELECT id AS pgdrain_id, rows AS pgdrain_rows FROM pgdrain.deliveries WHERE hook = ${hook} OFFSET 0) pgdrain_call
        WHERE EXISTS (SELECT FROM (${rows}) ${raw(alias)} WHERE ${question.where})`);
      for (const id of found.flat()) tally.hookCallIds.add(id);
    }
  }
}
