import { searchArchives } from "../archive/search.ts";
import { findColumn } from "../catalog/tables.ts";
import type { Column, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { join, raw, type Sql, sql } from "../db/sql.ts";
import type { Question } from "./questions.ts";
import { scan, type Tally } from "./tally.ts";
import { searchRecords, type ValueSearch } from "./values.ts";

// What schema pgdrain holds of a row: archives, calls that hooks are owed, and the record of its drain.

export interface Subject {
  readonly table: Table;
  readonly key: Record<string, string>;
  readonly questions: readonly Question[];
  /** The tables that schema pgdrain has. */
  readonly ownTables: readonly string[];
}

export async function askOwnTables(db: Database, subject: Subject, tally: Tally, search?: ValueSearch): Promise<void> {
  const ask = async (table: string, work: () => Promise<void>): Promise<void> =>
    subject.ownTables.includes(table) ? tally.search(`pgdrain.${table}`, work) : undefined;
  await ask("deliveries", async () => {
    await scan(db, (tx) => findInHookCalls(tx, subject, tally));
    if (search) await searchRecords(search, "deliveries", "rows", "id", tally.hookCallIds);
    tally.drainId = await db.read((tx) => tx.value(sql`SELECT max(id) FROM (${drainsOf(subject)}) own`));
  });
  await ask("archive_rows", async () => {
    await scan(db, (tx) => findInArchives(tx, subject, tally));
    const text = "concat(short_values, long_values)";
    if (search) await searchRecords(search, "archive_rows", text, "archive_id", tally.archiveIds);
    tally.archives = await scan(db, (tx) =>
      tx.objects(sql`
        SELECT CASE WHEN run_id IS NULL THEN 'drain' ELSE 'run' END AS kind, coalesce(drain_id, run_id)::text AS id
        FROM pgdrain.archives a WHERE a.id = ANY (${[...tally.archiveIds]}::int8[])
          OR drain_id IN (${drainsOf(subject)}) AND EXISTS (SELECT FROM pgdrain.archive_rows WHERE archive_id = a.id)
        ORDER BY a.id`),
    );
  });
}

/** A query for the ids of the row's drains. Another table's key need not even parse as this one's. */
export function drainsOf({ table, key }: Subject): Sql {
  const matches = Object.entries(key).map(([name, value]) => {
    const type = raw((findColumn(table, name) as Column).type);
    return sql`(parent_key ->> ${name}::text)::${type} = ${value}::${type}`;
  });
  return sql`SELECT id FROM pgdrain.drains WHERE CASE WHEN parent_table = ${table.sqlName} THEN ${join(matches, " AND ")} END`;
}

function oidsOf({ source }: Question): string[] {
  return [source.table, ...source.physicalTables].map(({ oid }) => oid);
}

async function findInArchives(tx: Connection, { questions }: Subject, tally: Tally): Promise<void> {
  const ask = (some: readonly Question[]): ReturnType<typeof searchArchives> =>
    searchArchives(
      tx,
      some.map((each) => ({
        oids: oidsOf(each),
        alias: each.source.table.alias,
        columns: each.columns,
        where: each.needsParent ? undefined : each.where,
      })),
    );
  const { ids, unsearched } = await ask(questions.filter(({ answer }) => answer === "remains"));
  for (const id of ids) tally.archiveIds.add(id);
  for (const label of unsearched)
    tally.doubt(`The archived rows of ${label}`, "the table has changed since, or this key alone cannot tell");
  for (const question of questions.filter(({ answer, needsParent }) => answer === "doubt" && !needsParent))
    if ((await ask([question])).ids.length > 0)
      tally.doubt(`The archived rows of ${question.source.table.label}`, question.cause ?? "");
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
      (each) => each.answer === "remains" && oidsOf(each).includes(oid ?? ""),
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
