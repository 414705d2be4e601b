import { from } from "../catalog/expressions.ts";
import type { Graph } from "../catalog/graph.ts";
import { callsUserFunction } from "../catalog/reads.ts";
import { deleteTriggers, withPartitionedParents } from "../catalog/tables.ts";
import type { Column, Source } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { condition, sql } from "../db/sql.ts";
import { configuredSql, type Expiries, type Expiry } from "./policy.ts";

/** The server reads these as it parses a statement, and afterwards takes them for constants. */
const CLOCK_LITERAL = /['$][^'$]*\b(now|today|tomorrow|yesterday)\b/i;

/** Whether a row can come to match while the application leaves it alone. `all` is what the run deletes from. */
export async function canShift(tx: Connection, expiry: Expiry, all: Expiries): Promise<boolean> {
  // With no cutoff to stop at, or with each new row pushing out an old one, a run could go on for ever.
  if (!expiry.time || expiry.newest) return true;
  // An orphan's time and reference hardly decide anything; what does is in `makesOrphans`.
  if (expiry.link && expiry.where === undefined) return false;
  // Each graph has table objects of its own.
  const oids = new Set(expiry.source.physicalTables.map(({ oid }) => oid));
  const isItsTable = ({ physicalTables }: Source): boolean => physicalTables.some(({ oid }) => oids.has(oid));
  const clearsItsColumn = ({ foreignKeys }: Graph): boolean =>
    foreignKeys.some((key) => isItsTable(key.child) && key.setColumns.some((column) => reads(expiry, column)));
  if (all.some(({ schema: { graph } }) => hasSideEffects(graph) || clearsItsColumn(graph))) return true;
  const { source, where, expiresAt } = expiry;
  return !(await isImmutable(tx, source, where)) || !(await isImmutable(tx, source, expiresAt));
}

/** Whether an orphan sweep can remove parents, and so make further orphans for itself. */
export function makesOrphans({ link }: Expiry, graph: Graph): boolean {
  return !!link && (hasSideEffects(graph) || link.parent.physicalTables.some((physical) => graph.doomed.has(physical)));
}

/** A trigger or a hook can change any row, and so can an update that is more than a plain SET NULL. */
export function hasSideEffects(graph: Graph): boolean {
  const tables = [...withPartitionedParents(graph.doomed)];
  return (
    deleteTriggers(tables).length > 0 ||
    tables.some(
      ({ tombstone, triggers, rules }) => tombstone && (rules.length > 0 || triggers.some(({ onUpdate }) => onUpdate)),
    ) ||
    graph.hookedTables.some((physical) => graph.doomed.has(physical)) ||
    graph.foreignKeys.some(({ role }) => role === "rewrite")
  );
}

/** Errs towards yes. The table's name without a column after it stands for the whole row. */
export function reads(expiry: Expiry, { name }: Column): boolean {
  const { source, time } = expiry;
  const text = (configuredSql(expiry) ?? "").toLowerCase().replaceAll('"', "");
  const afterTableName = text.split(source.table.alias.toLowerCase().replaceAll('"', "")).slice(1);
  return (
    name === time?.column?.name ||
    text.includes(name.toLowerCase().replaceAll('"', "")) ||
    afterTableName.some((rest) => !/^(\w|\.\w)/.test(rest))
  );
}

/**
 * Whether a filter or expression depends on nothing but its row. The planner sees that `x IS NULL AND x IS NOT NULL` is false only
 * if x has no subquery and all its functions are immutable. That of a function written in the database is not believed.
 */
export async function isImmutable(tx: Connection, source: Source, where: string | undefined): Promise<boolean> {
  if (where === undefined) return true;
  if (CLOCK_LITERAL.test(where)) return false;
  tx.set("constraint_exclusion", "on");
  const plan = await tx.value(sql`
    EXPLAIN (FORMAT JSON) SELECT FROM ${from(source)} WHERE ${condition(where)} IS NULL AND ${condition(where)} IS NOT NULL`);
  tx.set("constraint_exclusion", "DEFAULT");
  return JSON.parse(plan as string)[0].Plan["One-Time Filter"] === "false" && !(await callsUserFunction(tx, where));
}
