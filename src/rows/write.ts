import { assignmentsBy, columnNames, setList } from "../catalog/expressions.ts";
import { movesRows } from "../catalog/foreign-keys.ts";
import { wouldChange } from "../catalog/set.ts";
import { CTID } from "../catalog/tables.ts";
import type { Assignment, ForeignKey, Table } from "../catalog/types.ts";
import { join, raw, type Sql, sql } from "../db/sql.ts";
import { identityOf } from "./row.ts";
import { fromSelection, type Selection, tablesOf } from "./select.ts";

/**
 * A partition is written directly, so that its siblings are not read. This gives the partitioned table to write
 * instead, where a statement trigger above must fire or the rows may move to another partition.
 */
export function writtenThrough(physical: Table, rowsMove: boolean): Table | undefined {
  return physical.partitionOf.findLast((table) => rowsMove || table.triggers.some((trigger) => !trigger.perRow));
}

/** The table and condition for a DELETE or UPDATE. */
function writeTarget(selection: Selection, rowsMove = false): { table: Sql; where: Sql } {
  const { source, physical, where } = selection;
  const root = physical && writtenThrough(physical, rowsMove);
  if (!physical || !root) return { table: fromSelection(selection), where };
  return {
    table: raw(`${root.sqlName} AS ${source.table.alias}`),
    where: sql`tableoid = ${raw(physical.oid)} AND ${where}`,
  };
}

export function deleteStatement(selection: Selection): Sql {
  const { table, where } = writeTarget(selection);
  return sql`DELETE FROM ${table} WHERE ${where}`;
}

/**
 * One statement for several tables. With `switchesBack` it ends as `origin`, which is before its AFTER triggers run:
 * an aggregate is complete before the rest of its row is worked out.
 */
export function deleteTogether(selections: readonly Selection[], switchesBack: boolean): Sql {
  if (selections[0] && selections.length === 1 && !switchesBack) return deleteStatement(selections[0]);
  const parts = selections.map((rows, i) => sql`${raw(`pgdrain_${i}`)} AS (${deleteStatement(rows)} RETURNING 1)`);
  const gone = raw(selections.map((_, i) => `TABLE pgdrain_${i}`).join(" UNION ALL "));
  const role = raw(switchesBack ? ", set_config('session_replication_role', 'origin', true)" : "");
  return sql`WITH ${join(parts, ", ")} SELECT count(*)${role} FROM (${gone}) gone`;
}

/** Does what the keys' SET NULL, SET DEFAULT or `detach` asks for. */
export function updateStatement(selection: Selection, foreignKeys: readonly ForeignKey[]): Sql {
  return setStatement(selection, foreignKeys.flatMap(assignmentsBy), foreignKeys.some(movesRows));
}

/** The DELETE, or the UPDATE that a tombstone or a policy's `set` puts in its place. */
export function deleteOrBlank(selection: Selection): Sql {
  const { tombstone } = selection.source.table;
  return tombstone ? setStatement(selection, tombstone, false) : deleteStatement(selection);
}

export function canKeepValues({ triggers }: Table): boolean {
  return triggers.some(({ onUpdate, isBefore, perRow }) => onUpdate && isBefore && perRow);
}

/**
 * For the RETURNING list of the UPDATE of these rows: a trigger has put back a value that `set` would have changed.
 * The subquery sees the rows as they were before the statement.
 */
export function keptValue(selection: Selection, set: readonly Assignment[] = []): Sql {
  if (set.length === 0 || !tablesOf(selection).some(canKeepValues)) return raw("false");
  const key = identityOf(selection.source.table).filter((column) => column !== CTID);
  const tests = set.map((assignment) => {
    const value = sql`ROW(${columnNames([...key, assignment.column])})::text`;
    const old = sql`CASE WHEN ${raw(wouldChange([assignment]))} THEN ${value} END`;
    return sql`${value} IN (SELECT ${old} FROM ${fromSelection(selection)} WHERE ${selection.where})`;
  });
  return sql`(${join(tests, " OR ")})`;
}

export function keepsValue({ source }: Selection): string {
  return `a trigger on ${source.table.label} keeps the old value`;
}

/** The one place that updates rows. */
function setStatement(selection: Selection, set: readonly Assignment[], rowsMove: boolean): Sql {
  const { table, where } = writeTarget(selection, rowsMove);
  return sql`UPDATE ${table} SET ${setList(set)} WHERE ${where}`;
}
