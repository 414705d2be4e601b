import { assignmentsBy } from "../catalog/expressions.ts";
import type { Graph } from "../catalog/graph.ts";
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
import { type Archive, archivesWhere, dropArchive, type Owner, readWhole } from "./archives.ts";
import { findMatches, type Match } from "./erase/matches.ts";
import { detachedUpdates, orphanedRows, strayUpdates, untiedFindings } from "./erase/untied.ts";
import { type Waiting, withBackoff } from "./retrying.ts";
import { ArchivedRows, recordOf } from "./rows/archived-rows.ts";
import { isAmong } from "./rows/marks.ts";
import { storeAgain } from "./rows/parts.ts";
import { ArchiveSearch, archivesOfRow } from "./rows/search.ts";

/** What erasing one row from the archives comes to. */
export interface ErasurePlan {
  /** Those that it changes, and of them the ones of the row's own drains, which go whole. */
  readonly archives: readonly Archive[];
  readonly own: readonly Archive[];
  /**
   * For each transaction, by record: what changes there. The rows below come before those above, so that a second try
   * still finds its way to what is left.
   */
  readonly steps: readonly (readonly [record: string, matches: Match[]])[][];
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

const isBlanked = ({ rows, foreignKey }: Match): boolean => !!foreignKey?.setColumns.some(({ name }) => rows.has(name));

/** It points at a row that goes, through a key that neither deletes nor sets anything. */
const isKept = ({ rows, foreignKey }: Match): boolean =>
  foreignKey?.setColumns.length === 0 && foreignKey.pairs.some(({ child }) => rows.has(child.name));

function tally(matches: readonly Match[], without: ReadonlySet<string> = new Set()): Record<string, number> {
  const byTable = [...Map.groupBy(matches, ({ rows }) => rows.shape.label)];
  const counts = byTable.map(([label, own]) => [
    label,
    new Set(own.flatMap(({ ids }) => ids)).difference(without).size,
  ]);
  return Object.fromEntries(counts.filter(([, rows]) => rows));
}

const idsOf = (matches: readonly Match[]): Set<string> => new Set(matches.flatMap(({ ids }) => ids));

/** Each record has a transaction of its own, but all those of a cycle of tables share one. */
function stepsFor(graph: Graph, matches: readonly Match[]): ErasurePlan["steps"] {
  const turns = new Map(graph.groups.flatMap((group, turn) => group.map((table) => [topOf(table).oid, turn])));
  const split = matches.flatMap((match) =>
    [...Map.groupBy(match.ids, recordOf)].map(([record, ids]) => ({ ...match, ids, record })),
  );
  const byTurn = [...Map.groupBy(split, ({ rows }) => turns.get(rows.target.oid) ?? -1)];
  return byTurn
    .sort(([one], [other]) => one - other)
    .flatMap(([turn, own]) => {
      const records = [...Map.groupBy(own, ({ record }) => record)];
      return graph.groups[turn]?.some((table) => graph.isInCycle(table)) ? [records] : records.map((one) => [one]);
    });
}

/** Finds what the archives have of this row and of all below it. It changes nothing. */
export function planErasure(engine: Engine, { graph }: Schema, key: Record<string, string>): Promise<ErasurePlan> {
  const doomed = new Set([...graph.doomed].map((table) => topOf(table).oid));
  return readWhole(engine.db, async (tx) => {
    useExactText(tx);
    const ownIds = await archivesOfRow(tx, graph.root.table, key);
    const { all: own } = await ArchiveSearch.open(tx, sql`archive_id = ANY (${ownIds}::int8[])`);
    const search = await ArchiveSearch.open(tx, sql`archive_id <> ALL (${ownIds}::int8[])`);
    const matches = await findMatches(search, graph, key, own);
    const below = idsOf(matches.filter(isRemoved));
    for (const rows of search.all.filter(({ shape, target }) => shape.update?.hasKey && doomed.has(target.oid)))
      matches.push(await strayUpdates(search, rows, below));
    const untied = [...(await orphanedRows(search, graph, key, own)), ...(await detachedUpdates(search, graph, key))];

    const removed = matches.filter(isRemoved);
    const gone = idsOf(removed);
    const blanked = matches.filter((match) => !isRemoved(match) && isBlanked(match));
    const findings = [
      ...Object.entries(tally(matches.filter(isKept), gone)).map(([table, rows]) =>
        finding("not_erased", { table, rows }),
      ),
      ...[...search.unsearched].map((table) => finding("not_erased", { table })),
      ...(await untiedFindings(tx, untied, gone)),
    ];
    const changed = [...removed, ...blanked];
    const ids = new Set([...ownIds, ...changed.flatMap(({ rows, ids }) => ids.map((id) => rows.archiveOf(id)))]);
    const archives = await tx.objects<Archive>(archivesWhere(sql`a.id = ANY (${[...ids]}::int8[])`));
    for (const archive of archives) requireIdle(archive);
    const ownArchives = archives.filter(({ archiveId }) => ownIds.includes(archiveId));
    for (const archive of ownArchives) requireFinished(archive);

    const result: Erased = {
      status: findings.length > 0 ? "incomplete" : "erased",
      erasedByTable: addTallies(tally(removed), ...own.map(({ shape, part }) => ({ [shape.label]: part.rows }))),
      blankedByTable: tally(blanked, gone),
      archives: archives.map(({ kind, id }) => ({ kind, id })),
      findings,
    };
    return { archives, own: ownArchives, steps: stepsFor(graph, changed), result };
  });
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

export async function erase(engine: Engine, plan: ErasurePlan, waiting: Waiting = {}): Promise<Erased> {
  const retrying = withBackoff(engine, waiting);
  for (const records of plan.steps) {
    const ids = records.map(([id, [match]]) => match?.rows.part.archiveIds[id]);
    const archives = plan.archives.filter(({ archiveId }) => ids.includes(archiveId));
    await retrying(async (tx) => {
      await lockArchives(tx, archives);
      useExactText(tx);
      for (const [id, matches] of records) await rewriteRecord(tx, id, matches);
    });
  }
  for (const { archiveId } of plan.own) await dropArchive(engine.db, archiveId, () => retrying(async () => true));
  return plan.result;
}
