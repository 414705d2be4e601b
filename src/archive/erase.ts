import { assignmentsBy } from "../catalog/expressions.ts";
import type { Schema } from "../catalog/load.ts";
import { topOf } from "../catalog/tables.ts";
import type { ForeignKey } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { raw, sql } from "../db/sql.ts";
import { addTallies } from "../drain/counts.ts";
import type { Engine } from "../drain/engine.ts";
import { DrainError, type Finding } from "../errors.ts";
import { finding } from "../findings/catalogue.ts";
import { asText, storedAt, storedNames, useExactText } from "../rows/shape.ts";
import { lockArchives, requireFinished, requireIdle } from "./access.ts";
import { type Archive, dropArchive, type Owner, readArchives, readWhole } from "./archives.ts";
import { findMatches, type Match as MergedMatch } from "./erase/matches.ts";
import { detachedUpdates, orphanedRows, strayUpdates, untiedFindings } from "./erase/untied.ts";
import { type Waiting, withBackoff } from "./retrying.ts";
import { ArchivedRows } from "./rows/archived-rows.ts";
import { isAmong } from "./rows/marks.ts";
import { recordOf } from "./rows/merged-rows.ts";
import { storeAgain } from "./rows/parts.ts";
import { ArchiveSearch, archivesOfRow } from "./rows/search.ts";

/** In one archive. */
type Match = MergedMatch<ArchivedRows>;

const byArchive = (match: MergedMatch): Match[] =>
  [...match.rows.split(match.ids)].map(([rows, ids]) => ({ ...match, rows, ids }));

/** What erasing one row from the archives comes to. */
export interface ErasurePlan {
  /** Those that it changes, and of them the ones of the row's own drains, which go whole. */
  readonly archives: readonly Archive[];
  readonly own: readonly Archive[];
  /** The rows below come before those above, so that a second try still finds its way to what is left. */
  readonly changes: readonly Match[][];
  readonly result: Erased;
}

export interface Erased {
  /** `incomplete`: an archive still holds its key or a row that was below it, or may. */
  readonly status: "erased" | "incomplete";
  readonly erasedByTable: Record<string, number>;
  /** Others' rows, whose reference to it is now what a drain would have set it to. */
  readonly blankedByTable: Record<string, number>;
  readonly archives: readonly Owner[];
  readonly findings: readonly Finding[];
}

/** An updated row goes too if all its old values are those that this foreign key would have set. */
function isRemoved({ rows, foreignKey }: Match): boolean {
  const isSet = (name: string): boolean =>
    !!foreignKey?.setColumns.some((column) => rows.sourceOf(column.name) === name);
  return !foreignKey || !!rows.shape.update?.set.every(isSet);
}

function tally(matches: readonly Match[], without: ReadonlySet<string> = new Set()): Record<string, number> {
  const byTable = [...Map.groupBy(matches, ({ rows }) => rows.shape.label)];
  const counts = byTable.map(([label, own]) => [
    label,
    new Set(own.flatMap(({ ids }) => ids)).difference(without).size,
  ]);
  return Object.fromEntries(counts.filter(([, rows]) => rows));
}

/** Finds what the archives have of this row and of all below it. It changes nothing. */
export async function planErasure(
  engine: Engine,
  { graph }: Schema,
  key: Record<string, string>,
): Promise<ErasurePlan> {
  const turns = new Map(graph.groups.flatMap((group, turn) => group.map((table) => [topOf(table).oid, turn])));
  const { ownIds, own, matches, untied, unsearched } = await readWhole(engine.db, async (tx) => {
    useExactText(tx);
    const ownIds = await archivesOfRow(tx, graph.root.table, key);
    const { all: own } = await ArchiveSearch.open(tx, sql`archive_id = ANY (${ownIds}::int8[])`);
    const search = await ArchiveSearch.open(tx, sql`archive_id <> ALL (${ownIds}::int8[])`);
    const found = await findMatches(search, graph, key, own);
    const gone = new Set(found.filter(isRemoved).flatMap(({ ids }) => ids));
    for (const rows of search.all.filter(({ shape, target }) => shape.update?.hasKey && turns.has(target.oid)))
      found.push(await strayUpdates(search, rows, gone));
    for (const id of found.filter(isRemoved).flatMap(({ ids }) => ids)) gone.add(id);
    const untied = [...(await orphanedRows(search, graph, key, own)), ...(await detachedUpdates(search, graph, key))];
    return {
      ownIds,
      own,
      matches: found.flatMap(byArchive),
      untied: await untiedFindings(tx, untied, gone),
      unsearched: search.unsearched,
    };
  });

  const removed = matches.filter(isRemoved);
  const gone = new Set(removed.flatMap(({ ids }) => ids));
  const holds = ({ rows, foreignKey }: Match): boolean => !!foreignKey?.pairs.some(({ child }) => rows.has(child.name));
  const isBlanked = ({ rows, foreignKey }: Match): boolean =>
    !!foreignKey?.setColumns.some(({ name }) => rows.has(name));
  const blanked = matches.filter((match) => !isRemoved(match) && isBlanked(match));
  const kept = matches.filter((match) => match.foreignKey?.setColumns.length === 0 && holds(match));
  const findings = [
    ...Object.entries(tally(kept, gone)).map(([table, rows]) => finding("not_erased", { table, rows })),
    ...[...unsearched].map((table) => finding("not_erased", { table })),
    ...untied,
  ];
  const changed = [...removed, ...blanked];
  const ids = [...ownIds, ...changed.map(({ rows }) => rows.part.archiveId)];
  const archives = await readArchives(engine.db, sql`a.id = ANY (${[...new Set(ids)]}::int8[])`);
  for (const archive of archives) requireIdle(archive);
  const ownArchives = archives.filter(({ archiveId }) => ownIds.includes(archiveId));
  for (const archive of ownArchives) requireFinished(archive);

  const turnOf = ({ rows }: Match): number => turns.get(rows.target.oid) ?? -1;
  const changes = Map.groupBy(
    changed.toSorted((one, other) => turnOf(one) - turnOf(other)),
    turnOf,
  );
  const result: Erased = {
    status: findings.length > 0 ? "incomplete" : "erased",
    erasedByTable: addTallies(tally(removed), ...own.map(({ shape, part }) => ({ [shape.label]: part.rows }))),
    blankedByTable: tally(blanked, gone),
    archives: archives.map(({ kind, id }) => ({ kind, id })),
    findings,
  };
  return { archives, own: ownArchives, changes: [...changes.values()], result };
}

/** Stores one record again, without the rows that go, and with the references of those that stay set. */
async function rewriteRecord(tx: Connection, id: string, matches: readonly Match[]): Promise<void> {
  const { rows } = matches[0] as Match;
  const { columns, update } = rows.shape;
  const values = storedNames(rows.shape).map((_, i) => storedAt(i));
  for (const { ids, foreignKey } of matches.filter((match) => !isRemoved(match))) {
    for (const { column, value } of assignmentsBy(foreignKey as ForeignKey)) {
      const source = rows.sourceOf(column.name) ?? "";
      const [position, inSet] = [columns.indexOf(source), update?.set.indexOf(source) ?? -1];
      const given = /^default$/i.test(value) ? rows.column(column.name)?.filledBy : value;
      const text = inSet < 0 ? asText(`(${given}\n)::${column.type}`, column) : storedAt(columns.length + inSet);
      if (position >= 0) values[position] = `CASE WHEN ${isAmong(ids)} THEN ${text} ELSE ${values[position]} END`;
    }
  }
  const part = { ...rows.part, ids: [id] };
  const goes = isAmong(matches.filter(isRemoved).flatMap(({ ids }) => ids));
  const from = sql`${new ArchivedRows(part, rows.target).asTable(values.join())} WHERE NOT ${raw(goes)}`;
  const [, deleted] = await tx.all([
    storeAgain(part, { from, values }),
    sql`DELETE FROM pgdrain.archive_rows WHERE id = ${id}`,
  ]);
  if (!deleted?.rowCount)
    throw new DrainError(
      "failed",
      "interrupted",
      "An archive has changed meanwhile. Run the same command again to finish.",
    );
}

/** Rewrites each record in a transaction of its own, but all those of a cycle of tables in one. */
export async function erase(engine: Engine, schema: Schema, plan: ErasurePlan, waiting: Waiting = {}): Promise<Erased> {
  const retrying = withBackoff(engine, waiting);
  const cyclic = new Set(
    [...schema.graph.doomed].filter((table) => schema.graph.isInCycle(table)).map((table) => topOf(table).oid),
  );
  for (const matches of plan.changes) {
    const split = matches.flatMap((match) =>
      [...Map.groupBy(match.ids, recordOf)].map(([record, ids]) => ({ ...match, ids, record })),
    );
    const records = [...Map.groupBy(split, ({ record }) => record)];
    const isCycle = matches.some(({ rows }) => cyclic.has(rows.target.oid));
    for (const together of isCycle ? [records] : records.map((one) => [one]))
      await retrying(async (tx) => {
        const ids = together.map(([, own]) => own[0]?.rows.part.archiveId);
        await lockArchives(
          tx,
          plan.archives.filter(({ archiveId }) => ids.includes(archiveId)),
        );
        useExactText(tx);
        for (const [id, own] of together) await rewriteRecord(tx, id, own);
      });
  }
  for (const { archiveId } of plan.own) await dropArchive(engine.db, archiveId, () => retrying(async () => true));
  return plan.result;
}
