import { handsOver } from "../../catalog/detach.ts";
import { bare, from, matches } from "../../catalog/expressions.ts";
import type { Graph } from "../../catalog/graph.ts";
import { wouldChange } from "../../catalog/set.ts";
import { overlaps } from "../../catalog/tables.ts";
import type { ColumnPair, ForeignKey, Source, Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { condition, join, raw, type Sql, sql } from "../../db/sql.ts";
import { type Finding, finding } from "../../findings/catalogue.ts";
import { hasValues } from "../../rows/row.ts";
import { asArguments, nameOf, type Owner, ownersOf } from "../archives.ts";
import type { ArchivedRows } from "../rows/archived-rows.ts";
import { asConstraint } from "../rows/constraints.ts";
import { isAmong } from "../rows/marks.ts";
import { orphans } from "../rows/orphans.ts";
import { type ArchiveSearch, drainsOfRow } from "../rows/search.ts";
import type { Match } from "./matches.ts";

// Archived rows of which nothing says any longer whose they were.

const isDeleted = ({ shape }: ArchivedRows): boolean => !shape.update;

/** An erasure of the right rows of `owner` takes these. */
interface Untied extends Match {
  readonly owner: Table;
}

/** One for each archive and table, without the rows that are `gone` anyway. */
export async function untiedFindings(
  tx: Connection,
  untied: readonly Untied[],
  gone: ReadonlySet<string> = new Set(),
): Promise<Finding[]> {
  const left = untied.flatMap(({ rows, ids, owner }) => {
    const byArchive = Map.groupBy(new Set(ids).difference(gone), (id) => rows.archiveOf(id) as string);
    return [...byArchive].map(([archiveId, ids]) => ({
      archiveId,
      ids,
      table: rows.shape.label,
      owner: owner.settingName,
    }));
  });
  const archives = await ownersOf(tx, new Set(left.map(({ archiveId }) => archiveId)));
  const groups = Map.groupBy(left, ({ archiveId, table, owner }) => `${archiveId} ${table} ${owner}`);
  return [...groups.values()].map((alike) => {
    const { archiveId, table, owner } = alike[0] as (typeof left)[number];
    const archive = [archives.get(archiveId) as Owner];
    const rows = new Set(alike.flatMap(({ ids }) => ids)).size;
    return finding("not_erased", { table, owner, rows, archive: nameOf(archive), named: asArguments(archive) });
  });
}

/** Values that are equal in one column are equal in the other. */
const isAlike = ({ child, parent }: ColumnPair): boolean =>
  child.type === parent.type && [child, parent].every(({ collation }) => collation?.isDeterministic !== false);

/** Whether every cascade hands the root's column `key` down into this one, as composite keys do with a tenant's id. */
function inheritsKey(graph: Graph, source: Source, column: string, key: string, seen = new Set<string>()): boolean {
  return source.physicalTables.every((physical) => {
    if (seen.has(`${physical.oid} ${column}`)) return true;
    seen.add(`${physical.oid} ${column}`);
    if (graph.root.physicalTables.includes(physical) && column !== key) return false;
    return graph.foreignKeysFrom(physical).every(({ role, pairs, parent }) => {
      const pair = pairs.find((each) => each.child.name === column && isAlike(each));
      return role !== "cascade" || (!!pair && inheritsKey(graph, parent, pair.parent.name, key, seen));
    });
  });
}

/** What a reference must hold if its parent was below the row with this key. Most say nothing of that. */
function signsOfKey(graph: Graph, foreignKey: ForeignKey, key: Record<string, string>): Sql[] {
  return Object.entries(key).flatMap(([name, value]) =>
    foreignKey.pairs
      .filter((pair) => isAlike(pair) && inheritsKey(graph, foreignKey.parent, pair.parent.name, name))
      .map((pair) =>
        matches({ ...foreignKey, pairs: [pair] }, { child: bare, parent: ({ type }) => sql`${value}::${raw(type)}` }),
      ),
  );
}

/**
 * Those whose parent could have been below the row with this key, and is now in no table and no archive.
 * `own` has more rows that count as parents.
 */
export async function orphanedRows(
  search: ArchiveSearch,
  graph: Graph,
  key: Record<string, string>,
  own: readonly ArchivedRows[] = [],
): Promise<Untied[]> {
  const { root, foreignKeys } = graph;
  // A reference to the root says whose the row is, unless one row of the root can lie below another.
  const isNested = foreignKeys.some(({ role, child }) => role === "cascade" && overlaps(child, root));
  const untied: Untied[] = [];
  for (const foreignKey of foreignKeys) {
    const { role, set, child, parent } = foreignKey;
    if ((role !== "cascade" && !set) || (overlaps(parent, root) && !isNested)) continue;
    for (const rows of search.rowsOf(child)) {
      const constraint = await asConstraint(search.tx, foreignKey);
      const parents = [...search.all, ...own].filter(
        (each) => isDeleted(each) && constraint.parents.includes(each.target.oid),
      );
      let found = await search.find(rows, (some) => orphans({ constraint, rows: some, parents }));
      const signs = found.length > 0 ? signsOfKey(graph, foreignKey, key) : [];
      if (signs.length > 0)
        found = await search.select(rows, child, join([raw(isAmong(found.flat())), ...signs], " AND "));
      untied.push({ rows, ids: found.flat(), owner: parent.table });
    }
  }
  return untied;
}

/** Old values of columns that `detach` blanks, in rows that a drain of this one may have detached since. */
export async function detachedUpdates(
  search: ArchiveSearch,
  { root, foreignKeys }: Graph,
  key: Record<string, string>,
): Promise<Untied[]> {
  const { tombstone } = root.table;
  const isIntact = sql`${hasValues(root.table, key)} AND ${raw(tombstone ? wouldChange(tombstone) : "true")}`;
  const isDrained = sql`(NOT EXISTS (SELECT FROM ${from(root)} WHERE ${isIntact}) OR EXISTS (${drainsOfRow(root.table, key)}))`;
  const untied: Untied[] = [];
  for (const foreignKey of foreignKeys) {
    const { set = [], child, pairs, where } = foreignKey;
    for (const rows of search.rowsOf(child)) {
      if (!set.some(({ column }) => rows.sets(column.name)) || pairs.every((pair) => rows.has(pair.child.name)))
        continue;
      const mayBeIts = sql`${isDrained} AND (${raw(looksDetached(foreignKey))}) AND ${condition(where)} IS NOT FALSE`;
      untied.push({ rows, ids: (await search.select(rows, child, mayBeIts)).flat(), owner: child.table });
    }
  }
  return untied;
}

/** SQL over a row. One that was handed to a successor looks like any other. */
function looksDetached(foreignKey: ForeignKey): string {
  const { pairs, setColumns, placeholder } = foreignKey;
  if (handsOver(foreignKey)) return "true";
  const isPlaceholder = placeholder?.map((value, i) => `${setColumns[i]?.sqlName} = ${value}`).join(" AND ");
  return `num_nulls(${pairs.map(({ child }) => child.sqlName)}) > 0 OR ${isPlaceholder ?? "false"}`;
}

/** Old values of rows that are in no table, and in no archive once those in `gone` have left it. No restore could use them. */
export async function strayUpdates(search: ArchiveSearch, rows: ArchivedRows, gone: Set<string>): Promise<Match> {
  const pairs = rows.ownColumns.map(({ name, equals }) => {
    const column = { name, suffix: "" };
    return { own: column, theirs: column, operator: equals };
  });
  const itself = {
    pairs,
    bounds: "true",
    parentBounds: "true",
    alias: "own",
    liveRows: raw(rows.target.table),
    hasPeriod: false,
  };
  const deleted = search.all.filter((each) => each.target.oid === rows.target.oid && isDeleted(each));
  return {
    rows,
    ids: (
      await search.find(rows, (some) =>
        orphans({ constraint: itself, rows: some, parents: deleted }, `NOT ${isAmong(gone)}`),
      )
    ).flat(),
  };
}
