import { handsOver } from "../../catalog/detach.ts";
import { from } from "../../catalog/expressions.ts";
import type { Graph } from "../../catalog/graph.ts";
import { wouldChange } from "../../catalog/set.ts";
import { overlaps } from "../../catalog/tables.ts";
import type { ForeignKey } from "../../catalog/types.ts";
import { condition, raw, sql } from "../../db/sql.ts";
import { hasValues } from "../../rows/row.ts";
import type { ArchivedRows } from "../rows/archived-rows.ts";
import { asConstraint } from "../rows/constraints.ts";
import { isAmong } from "../rows/marks.ts";
import type { MergedRows } from "../rows/merged-rows.ts";
import { orphans } from "../rows/orphans.ts";
import { type ArchiveSearch, drainsOfRow } from "../rows/search.ts";
import type { Match } from "./matches.ts";

// Archived rows of which nothing says any longer whose they were.

const isDeleted = ({ shape }: ArchivedRows): boolean => !shape.update;

/**
 * Those whose parent could have been below a row of the graph's root, and is now in no table and no archive.
 * `own` has more rows that count as parents.
 */
export async function orphanedRows(
  search: ArchiveSearch,
  { root, foreignKeys }: Graph,
  own: readonly ArchivedRows[] = [],
): Promise<Required<Match>[]> {
  // A reference to the root says whose the row is, unless one row of the root can lie below another.
  const isNested = foreignKeys.some(({ role, child }) => role === "cascade" && overlaps(child, root));
  const matches: Required<Match>[] = [];
  for (const foreignKey of foreignKeys) {
    const { role, set, child, parent } = foreignKey;
    if ((role !== "cascade" && !set) || (overlaps(parent, root) && !isNested)) continue;
    for (const rows of search.rowsOf(child)) {
      const constraint = await asConstraint(search.tx, foreignKey);
      const parents = [...search.all, ...own].filter(({ target }) => constraint.parents.includes(target.oid));
      const found = await search.find(rows, (some) =>
        orphans({ constraint, rows: some, parents: parents.filter(isDeleted) }),
      );
      if (found.length > 0) matches.push({ rows, ids: found.flat(), foreignKey });
    }
  }
  return matches;
}

/** Old values of columns that `detach` blanks, in rows that a drain of this one may have detached since. */
export async function detachedUpdates(
  search: ArchiveSearch,
  { root, foreignKeys }: Graph,
  key: Record<string, string>,
): Promise<Required<Match>[]> {
  const { tombstone } = root.table;
  const isIntact = sql`${hasValues(root.table, key)} AND ${raw(tombstone ? wouldChange(tombstone) : "true")}`;
  const isDrained = sql`(NOT EXISTS (SELECT FROM ${from(root)} WHERE ${isIntact}) OR EXISTS (${drainsOfRow(root.table, key)}))`;
  const matches: Required<Match>[] = [];
  for (const foreignKey of foreignKeys) {
    const { set = [], child, pairs, where } = foreignKey;
    for (const rows of search.rowsOf(child)) {
      if (!set.some(({ column }) => rows.sets(column.name)) || pairs.every((pair) => rows.has(pair.child.name)))
        continue;
      const mayBeIts = sql`${isDrained} AND (${raw(looksDetached(foreignKey))}) AND ${condition(where)} IS NOT FALSE`;
      const found = await search.select(rows, child, mayBeIts);
      if (found.length > 0) matches.push({ rows, ids: found.flat(), foreignKey });
    }
  }
  return matches;
}

/** SQL over a row. One that was handed to a successor looks like any other. */
function looksDetached(foreignKey: ForeignKey): string {
  const { pairs, setColumns, placeholder } = foreignKey;
  if (handsOver(foreignKey)) return "true";
  const isPlaceholder = placeholder?.map((value, i) => `${setColumns[i]?.sqlName} = ${value}`).join(" AND ");
  return `num_nulls(${pairs.map(({ child }) => child.sqlName)}) > 0 OR ${isPlaceholder ?? "false"}`;
}

/** Old values of rows that are in no table, and in no archive once those in `gone` have left it. No restore could use them. */
export async function strayUpdates(search: ArchiveSearch, rows: MergedRows, gone: Set<string>): Promise<Match> {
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
