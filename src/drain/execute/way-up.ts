import { handsOver } from "../../catalog/detach.ts";
import { canBlock } from "../../catalog/foreign-keys.ts";
import { canKeepRows, hasDeleteTriggers } from "../../catalog/tables.ts";
import type { ForeignKey, Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import type { Result } from "../../db/pipeline.ts";
import { join, raw, type Sql, sql } from "../../db/sql.ts";
import { childRows } from "../../rows/children.ts";
import { type Found, goes } from "../../rows/level-query.ts";
import { atCtids, byTable, CTID, identityOf, isInSets, type RowSet } from "../../rows/row.ts";
import {
  inTable,
  narrowed,
  type PhysicalSelection,
  rowsQuery,
  type Selection,
  tablesOf,
  without,
} from "../../rows/select.ts";
import { missingSuccessors, noSuccessor, successorOf } from "../../rows/successors.ts";
import type { Walk } from "../../rows/walk.ts";
import {
  canKeepValues,
  deleteOrBlank,
  deleteStatement,
  deleteTogether,
  keepsValue,
  keptValue,
  updateStatement,
} from "../../rows/write.ts";
import { Rollback } from "../batch/rollback.ts";
import type { Executed } from "../batch/types.ts";
import { BatchHooks } from "./batch-hooks.ts";
import { nothingExecuted } from "./cascade.ts";
import * as safeguards from "./safeguards.ts";
import type { SetPlan } from "./set-plan.ts";

interface WayUp {
  readonly tx: Connection;
  readonly plan: SetPlan;
  readonly hooks: BatchHooks;
  /** What the walk has found below the batch's own rows. */
  readonly below: readonly Required<Found>[];
  /** A hook or trigger runs in this batch, and can change any row. */
  readonly runsCode: boolean;
  /** What its updates leave to be checked once all rows have gone. */
  readonly lastChecks: safeguards.Safeguard[];
}

/** Deletes the rows that a walk has locked, children first. Only hooks and triggers cost it round trips. */
export async function deleteLockedRows(tx: Connection, plan: SetPlan, walk: Walk): Promise<Executed> {
  const doomed = walk.found.filter((found) => goes(found) && plan.manner(found).action !== "DELETE");
  const locked = byTable(doomed.flatMap(({ sets }) => sets));
  const blocking = new Set(walk.blockers.map(({ row }) => row.table));
  const left = new Set<RowSet>();
  for (const { foreignKey, sets } of doomed)
    for (const set of sets) if (plan.isLeftToServer(set.table, foreignKey, blocking)) left.add(set);

  const executed = nothingExecuted();
  const hooks = new BatchHooks(tx, plan.graph, plan.batch.limits, executed);
  await hooks.read(walk, locked);
  const parentsGone = await safeguards.parentsGone(tx, walk);
  const [own = [], ...levels] = walk.levels;
  const below = levels.flat().filter((found): found is Required<Found> => found.foreignKey !== undefined);
  const rewrites = below.some(({ foreignKey }) => foreignKey.role === "rewrite");
  const runsCode = executed.hooked.size > 0 || [...locked.keys()].some(hasDeleteTriggers) || rewrites;
  const way: WayUp = { tx, plan, hooks, below, runsCode, lastChecks: [] };

  for (const group of plan.graph.groups) {
    const tables = group.filter((physical) => locked.has(physical));
    const ours = tables.flatMap((physical) => locked.get(physical) ?? []).filter((set) => !left.has(set));
    if (tables.length > 0) await deleteGroup(way, tables, byTable(ours));
  }
  plan.actAs(tx, "origin");
  // A hook may have pointed a row elsewhere, out of the cascade's way. If a trigger has a say, `noneMoved` objects.
  for (const [physical, sets] of byTable(left)) {
    if (!runsCode || plan.meetsTrigger(physical)) continue;
    const wasUpdated = sql`(SELECT pg_stat_get_xact_tuples_updated(${raw(physical.oid)}) > 0)`;
    tx.queue(deleteStatement(inTable(physical, sql`${wasUpdated} AND ${isInSets(physical, sets)}`)));
  }
  for (const [physical, sets] of locked) if (physical.tombstone) blank(way, physical, sets);
  for (const found of own) {
    executed.picked += found.count;
    if (!goes(found)) updateOwnRows(way, walk, found as Required<Found>);
    for (const set of goes(found) ? found.sets.filter(({ table }) => canKeepRows(table)) : [])
      tx.queue(rowsQuery(inTable(set.table, isInSets(set.table, [set]))), (kept) => (executed.picked -= kept.rowCount));
  }
  if (walk.found.some(({ foreignKey }) => foreignKey && handsOver(foreignKey))) await tx.flush();
  safeguards.queue(tx, [
    ...way.lastChecks,
    ...parentsGone,
    ...safeguards.noneMoved(plan.graph, locked),
    ...(await safeguards.noOrphans(tx, plan, walk, runsCode)),
    ...safeguards.placeholdersKept(walk),
  ]);
  return executed;
}

/** The tables of a cycle share one DELETE, so that rows which protect each other go together. */
async function deleteGroup(way: WayUp, tables: readonly Table[], ours: ReadonlyMap<Table, RowSet[]>): Promise<void> {
  const { tx, plan, hooks, below, runsCode } = way;
  const keys = new Set(tables.flatMap((physical) => plan.graph.foreignKeysTo(physical)));
  const updates = below.filter(({ foreignKey }) => keys.has(foreignKey) && foreignKey.setColumns.length > 0);
  const deleted = tables.filter(({ tombstone }) => !tombstone);
  const selections = deleted.map((physical) => findAgain(way, physical, ours.get(physical) ?? []));

  // Rows are detached ahead of the hooks, which may send the DELETE themselves.
  for (const { rows, foreignKey } of updates.filter(({ foreignKey }) => foreignKey.origin !== "server")) {
    const staying = without(rows, selections);
    plan.actAs(tx, "origin");
    if (foreignKey.set && canBlock(foreignKey)) updateAndCheck(way, staying, foreignKey, raw("false"));
    else tx.queue(updateStatement(staying, [foreignKey]));
    if (canBlock(foreignKey)) safeguards.queue(tx, [safeguards.noneLeft(staying, safeguards.leavesKey(foreignKey))]);
  }
  const stillThere = await hooks.call(selections, () => plan.actAs(tx, "origin"));
  const going = stillThere.filter(({ physical }) => ours.has(physical));
  if (going.length === 0) return;
  if (!tables.every((physical) => plan.isReplica(physical))) {
    plan.actAs(tx, "origin");
    return tx.queue(deleteTogether(going, false));
  }

  // As `replica` the server skips SET NULL and SET DEFAULT. A row's second UPDATE has all its foreign keys checked, so
  // a plain SET NULL comes while the parents exist. One that could fail or fire a trigger comes after, as in a cascade.
  const update = (role: "clear" | "rewrite", spared: readonly PhysicalSelection[]): void => {
    for (const { rows, foreignKey } of updates) {
      if (foreignKey.role !== role || foreignKey.origin !== "server") continue;
      plan.actAs(tx, "origin");
      tx.queue(updateStatement(without(rows, spared), [foreignKey]));
    }
  };
  for (const rows of runsCode ? going : [])
    safeguards.queue(tx, safeguards.sameTargets(plan.graph, rows, ours.get(rows.physical) ?? []));
  update("clear", going);
  plan.actAs(tx, "replica");
  tx.queue(deleteTogether(going, tables.some(hasDeleteTriggers)));
  update("rewrite", []);
}

/** The UPDATE that stands in for their DELETE. It comes last, and a BEFORE trigger must not pass over a row. */
function blank(way: WayUp, physical: Table, sets: readonly RowSet[]): void {
  const rows = { ...findAgain(way, physical, sets), source: way.plan.graph.root };
  const count = sets.reduce((sum, { ctids }) => sum + ctids.length, 0);
  const kept = canKeepValues(physical) ? sql` RETURNING ${keptValue(rows, physical.tombstone)}` : raw("");
  const check = (updated: Result): void => {
    if (updated.rows.some(([isKept]) => isKept === "t")) throw new Rollback("rejected", { message: keepsValue(rows) });
    if (updated.rowCount >= count) return;
    throw new Rollback("rejected", { message: `a trigger on ${physical.label} keeps the row from being updated` });
  };
  way.tx.queue(sql`${deleteOrBlank(rows)}${kept}`, check, () => Array.from({ length: count }, () => []));
}

/** Locked rows by their ctids, which is quickest, or by their keys if an UPDATE may give them new ctids. */
function findAgain({ below, runsCode }: WayUp, physical: Table, sets: readonly RowSet[]): PhysicalSelection {
  const inThisTable = below.filter(({ rows }) => tablesOf(rows).includes(physical));
  const mayMove = runsCode || inThisTable.some(({ foreignKey }) => foreignKey.setColumns.length > 0);
  if (!mayMove) return inTable(physical, atCtids(sets.flatMap(({ ctids }) => ctids)));
  // A row with no key is then lost to us. The server's cascade finds it by its reference, and so must a link.
  const linked = inThisTable.filter((found) => goes(found) && found.foreignKey.origin === "link");
  const byLink = identityOf(physical).includes(CTID) ? linked.map(({ rows }) => rows.where) : [];
  return inTable(physical, sql`(${join([isInSets(physical, sets), ...byLink], " OR ")})`);
}

/** For a chunk of rows that point at a heavy row: carries out their foreign key's action on those that stay. */
function updateOwnRows(way: WayUp, walk: Walk, { foreignKey, rows, sets }: Required<Found>): void {
  const { plan } = way;
  if (foreignKey.role === "protect") return;
  const chunk = rows as PhysicalSelection;
  const staying = sets.flatMap(({ table, ctids }) => ctids.filter((ctid) => !walk.deletes({ table, ctid })));
  // Where the walk has locked them, only those: a row that has come into the chunk since would miss the archive.
  const areLocked = canBlock(foreignKey) || plan.batch.capture !== undefined;
  if (areLocked && staying.length === 0) return;
  // A descent would find a row that still points at its parent again and again. Other work makes one pass.
  const parent = plan.batch.anchor?.path.at(-1)?.name;
  const points = parent ? childRows(plan.graph, { foreignKey, physical: chunk.physical }, parent).where : raw("false");
  updateAndCheck(way, areLocked ? narrowed(chunk, atCtids(staying)) : chunk, foreignKey, points);
}

/** The key's UPDATE. It is rejected if `points` then holds for a row, a value is kept or a successor is missing. */
function updateAndCheck({ tx, lastChecks }: WayUp, rows: Selection, foreignKey: ForeignKey, points: Sql): void {
  const successor = handsOver(foreignKey) ? successorOf(foreignKey) : raw("NULL::text");
  const checks = sql`${points} AS points, ${successor} AS successor, ${keptValue(rows, foreignKey.set)} AS kept`;
  const update = sql`${updateStatement(rows, [foreignKey])} RETURNING ${checks}`;
  tx.queue(sql`WITH pgdrain_updated AS (${update}) SELECT DISTINCT * FROM pgdrain_updated`, (found) => {
    if (found.rows.some(([stillPoints]) => stillPoints === "t"))
      throw new Rollback("rejected", { message: safeguards.leavesKey(foreignKey) });
    if (found.rows.some(([, , isKept]) => isKept === "t"))
      throw new Rollback("rejected", { message: keepsValue(rows) });
    const successors = found.rows.map(([, key]) => key);
    if (handsOver(foreignKey))
      lastChecks.push({ query: missingSuccessors(foreignKey, successors), message: noSuccessor(foreignKey) });
  });
}
