import { describePlaceholder, placeholderRow } from "../../catalog/detach.ts";
import type { Graph } from "../../catalog/graph.ts";
import { CTID, canKeepRows } from "../../catalog/tables.ts";
import type { Column, ForeignKey, Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { raw, type Sql, sql } from "../../db/sql.ts";
import { keptRow } from "../../preflight/probe.ts";
import { findParents } from "../../rows/references.ts";
import { filterSet, identityOf, isInSets, type RowSet, rowsOf } from "../../rows/row.ts";
import { inTable, narrowed, type PhysicalSelection, rowsQuery, type Selection, tablesOf } from "../../rows/select.ts";
import type { Walk } from "../../rows/walk.ts";
import { Rollback } from "../batch/rollback.ts";
import type { SetPlan } from "./set-plan.ts";

// Deleting children first, or with the server's triggers off, could go wrong in ways that no constraint would report.
// Each safeguard is a query that finds a row only if it has.

export interface Safeguard {
  readonly query: Sql;
  /** What a row in its result means. */
  readonly message: string;
}

export function queue(tx: Connection, safeguards: readonly Safeguard[]): void {
  for (const { query, message } of safeguards)
    tx.queue(query, ({ rowCount }) => {
      if (rowCount > 0) throw new Rollback("rejected", { message });
    });
}

export function noneLeft(rows: Selection, message: string): Safeguard {
  return { query: sql`${rowsQuery(rows)} LIMIT 1`, message };
}

export function leavesKey({ action, label }: ForeignKey): string {
  return `${action} on ${label} leaves the key as it was`;
}

/** Before a DELETE as `replica`: the walk has looked for children by the values that these rows had then. */
export function sameTargets(graph: Graph, rows: PhysicalSelection, sets: readonly RowSet[]): Safeguard[] {
  const { physical } = rows;
  const namesOf = (columns: readonly Column[]): string => columns.map(({ sqlName }) => sqlName).join(", ");
  const targets = graph.foreignKeysTo(physical).map(({ pairs }) => pairs.map(({ parent }) => parent));
  const byNames = new Map(targets.map((columns) => [namesOf(columns), columns]));
  for (const columns of [identityOf(physical), [CTID]]) byNames.delete(namesOf(columns));
  return [...byNames].map(([names, columns]) => {
    const isNew = sql`(${raw(names)}) IS NOT NULL AND (${isInSets(physical, sets, columns)}) IS NOT TRUE`;
    return noneLeft(narrowed(rows, isNew), `a hook or trigger changes ${names} of ${physical.label}`);
  });
}

/** A trigger must not keep a row that has lost a child. This reads the children, so call it before they go. */
export async function parentsGone(tx: Connection, walk: Walk): Promise<Safeguard[]> {
  const lookups = walk.found.flatMap(({ foreignKey, sets }) =>
    (foreignKey?.role === "cascade" || foreignKey?.action === "detach") &&
    foreignKey.parent.physicalTables.some(canKeepRows)
      ? [{ foreignKey, rows: sets.flatMap(rowsOf) }]
      : [],
  );
  if (lookups.length === 0) return [];
  const ids = new Set((await findParents(tx, lookups)).map(({ parent }) => parent.id));
  return walk.sets
    .filter(({ table }) => canKeepRows(table))
    .map((set) => filterSet(set, (ctid) => ids.has(set.table.oid + ctid)))
    .map((set) => noneLeft(inTable(set.table, isInSets(set.table, [set])), keptRow(set.table)));
}

/** A trigger above may have handed a row to another parent, after its hook or link had acted. */
export function noneMoved(graph: Graph, locked: ReadonlyMap<Table, readonly RowSet[]>): Safeguard[] {
  return [...locked]
    .filter(([table]) => graph.belowTriggers.has(table) && !canKeepRows(table) && !graph.serverCascades(table))
    .map(([table, sets]) =>
      noneLeft(
        inTable(table, isInSets(table, sets)),
        `a trigger moves rows of ${table.label} that have a hook or link`,
      ),
    );
}

/**
 * With its triggers off, the server would not notice a partition that was attached since the walk, or a row that a hook or
 * trigger has kept, inserted or repointed. Most tables can have none of these, and are not read again.
 */
export async function noOrphans(tx: Connection, plan: SetPlan, walk: Walk, runsCode: boolean): Promise<Safeguard[]> {
  const steps = walk.steps.filter(({ foreignKey }) =>
    foreignKey?.parent.physicalTables.some((physical) => plan.isReplica(physical)),
  );
  const written = sql`
    SELECT oid FROM pg_catalog.unnest(${steps.map(({ rows }) => (rows.physical ?? rows.source.table).oid)}::oid[]) oid
    WHERE pg_catalog.pg_stat_get_xact_tuples_inserted(oid) + pg_catalog.pg_stat_get_xact_tuples_updated(oid) > 0`;
  const changed = new Set(runsCode && steps.length > 0 ? (await tx.rows(written)).flat() : []);
  const isInDoubt = (physical: Table): boolean =>
    changed.has(physical.oid) || (runsCode && plan.graph.runsCode([physical]));
  return steps
    .filter(({ rows }) => rows.source.table.kind === "partitioned" || tablesOf(rows).some(isInDoubt))
    .map(({ rows, foreignKey }) => noneLeft(rows, `rows still point through ${foreignKey?.label}`));
}

/** Nothing else would notice that the batch has deleted one, where the key is a link or its triggers are off. */
export function placeholdersKept(walk: Walk): Safeguard[] {
  const foreignKeys = new Set(walk.steps.flatMap(({ foreignKey }) => (foreignKey?.placeholder ? [foreignKey] : [])));
  return [...foreignKeys].map((foreignKey) => ({
    query: sql`SELECT WHERE NOT EXISTS (${rowsQuery(placeholderRow(foreignKey), "FOR KEY SHARE")})`,
    message: `${describePlaceholder(foreignKey)} would be gone`,
  }));
}
