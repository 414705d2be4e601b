import { canBlock } from "../../catalog/foreign-keys.ts";
import type { Graph } from "../../catalog/graph.ts";
import { canKeepRows, hasDeleteTriggers } from "../../catalog/tables.ts";
import type { ForeignKey, Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { join, raw, type Sql, sql } from "../../db/sql.ts";
import { childRows } from "../../rows/children.ts";
import { goes } from "../../rows/level-query.ts";
import { atCtids, identityOf, isInSets, type RowSet } from "../../rows/row.ts";
import { inTable, narrowed, type PhysicalSelection, rowsQuery, tablesOf, without } from "../../rows/select.ts";
import type { Walk } from "../../rows/walk.ts";
import { updateStatement } from "../../rows/write.ts";
import type { Batch, Executed } from "../batch/types.ts";
import { BatchHooks } from "./batch-hooks.ts";
import { nothingExecuted } from "./cascade.ts";
import {
  leavesKey,
  noneLeft,
  noneMoved,
  noOrphans,
  parentsGone,
  placeholdersKept,
  queueSafeguards,
  sameTargets,
} from "./safeguards.ts";
import type { Role, SetPlan } from "./set-plan.ts";

/** Deletes the rows that a walk has locked, children first. It needs a round trip only to call a hook. */
export class WayUp {
  readonly #tx: Connection;
  readonly #graph: Graph;
  readonly #batch: Batch;
  readonly #plan: SetPlan;
  readonly #walk: Walk;
  readonly #executed = nothingExecuted();
  #role: Role = "origin";

  constructor(tx: Connection, graph: Graph, batch: Batch, plan: SetPlan, walk: Walk) {
    this.#tx = tx;
    this.#graph = graph;
    this.#batch = batch;
    this.#plan = plan;
    this.#walk = walk;
  }

  /** Each switch empties the session's plan cache. */
  actAs(role: Role): void {
    if (role !== this.#role) this.#tx.set("session_replication_role", role);
    this.#role = role;
  }

  async run(): Promise<Executed> {
    const [tx, graph, walk, plan] = [this.#tx, this.#graph, this.#walk, this.#plan];
    const locked = walk.found.filter((found) => goes(found) && plan.manner(found).action !== "DELETE");
    const sets = Map.groupBy(
      locked.flatMap((found) => found.sets),
      ({ table }) => table,
    );
    const hooks = new BatchHooks(tx, graph, this.#batch.limits, this.#executed);
    await hooks.read(walk, sets);
    const parents = await parentsGone(tx, walk);
    const blocking = new Set(walk.blockers.map(({ row }) => row.table));
    const updates = walk.updates.map(([found]) => found).filter((found) => !walk.levels[0]?.includes(found));
    // Rows of the batch's own table can lie below its others, and a trigger may let those go only by cascade.
    const guarded = walk.levels
      .slice(1)
      .flat()
      .flatMap((found) => (found.foreignKey?.origin === "server" && plan.isGuarded(found.foreignKey) ? found.sets : []))
      .map((set) => inTable(set.table, isInSets(set.table, [set])));
    const hasTriggers = [...sets.keys()].some(hasDeleteTriggers);
    const runsCode =
      this.#executed.hooked.size > 0 || hasTriggers || updates.some(({ foreignKey }) => foreignKey?.role === "rewrite");

    // The tables of a cycle share one statement, so that rows which protect each other go together.
    for (const group of graph.groups) {
      const tables = group.filter((physical) => sets.has(physical));
      if (tables.length === 0) continue;
      const selections = tables.map((physical) => {
        const own = sets.get(physical) ?? [];
        // A ctid is the quicker way to a row that nothing can have updated.
        const isStill = !runsCode && !updates.some((found) => found.sets.some(({ table }) => table === physical));
        return inTable(
          physical,
          isStill ? atCtids(own.flatMap(({ ctids }) => ctids)) : this.#afterUpdates(physical, own),
        );
      });
      const isOurs = ({ physical }: PhysicalSelection): boolean => !plan.isLeftToCascade(physical, blocking);
      // Ahead of the hooks, which may send the DELETE themselves. As `origin`, the server checks the new values.
      for (const { rows, foreignKey } of plan.detaches(selections.filter(isOurs), tables, updates)) {
        this.actAs("origin");
        tx.queue(updateStatement(rows, [foreignKey]));
        if (canBlock(foreignKey)) queueSafeguards(tx, [noneLeft(rows, leavesKey(foreignKey))]);
      }
      const going = (await hooks.call(selections, () => this.actAs("origin")))
        .filter(isOurs)
        .map((rows) => without(rows, guarded));
      for (const rows of runsCode ? going : [])
        if (plan.isReplica(rows.physical)) queueSafeguards(tx, sameTargets(graph, rows, sets.get(rows.physical) ?? []));
      for (const { role, statement, endsAs = role } of plan.writes(going, tables, updates)) {
        this.actAs(role);
        tx.queue(statement);
        this.#role = endsAs;
      }
    }

    this.actAs("origin");
    this.#finishOwnRows();
    queueSafeguards(tx, [
      ...parents,
      ...noneMoved(graph, sets),
      ...noOrphans(plan, walk, runsCode),
      ...placeholdersKept(walk),
    ]);
    return this.#executed;
  }

  /** An update takes its ctid from a row without a key. The server's cascade would find it again, so a link must too. */
  #afterUpdates(physical: Table, sets: readonly RowSet[]): Sql {
    const below = identityOf(physical)[0]?.name === "ctid" ? this.#walk.levels.slice(1).flat() : [];
    const linked = below.filter(
      (found) => goes(found) && found.foreignKey?.origin === "link" && tablesOf(found.rows).includes(physical),
    );
    return sql`(${join([isInSets(physical, sets), ...linked.map(({ rows }) => rows.where)], " OR ")})`;
  }

  /** Counts the batch's own rows, and carries out the action of their foreign key on those that stay. */
  #finishOwnRows(): void {
    const own = this.#walk.levels[0] ?? [];
    for (const { foreignKey, rows, sets, count } of own) {
      if (foreignKey && foreignKey.role !== "protect") {
        const staying = sets.flatMap(({ table, ctids }) => ctids.filter((ctid) => !this.#walk.has({ table, ctid })));
        // An update can move a row into the chunk after the walk, and an archive would lack it.
        const ctids = canBlock(foreignKey) || this.#batch.capture ? staying : undefined;
        if (ctids?.length !== 0) this.#detach(rows as PhysicalSelection, foreignKey, ctids);
      }
      this.#executed.picked += count;
      for (const set of goes({ foreignKey, rows }) ? sets.filter(({ table }) => canKeepRows(table)) : [])
        this.#tx.queue(
          rowsQuery(inTable(set.table, isInSets(set.table, [set]))),
          (kept) => (this.#executed.picked -= kept.rowCount),
        );
    }
  }

  #detach(rows: PhysicalSelection, foreignKey: ForeignKey, ctids: readonly string[] | undefined): void {
    // A descent would find a row that still points at its parent again and again. Other work makes one pass.
    const parent = this.#batch.anchor?.path.at(-1)?.name;
    const points = parent
      ? childRows(this.#graph, { foreignKey, physical: rows.physical }, parent).where
      : raw("false");
    const update = updateStatement(ctids ? narrowed(rows, atCtids(ctids)) : rows, [foreignKey]);
    const query = sql`WITH pgdrain_updated AS (${update} RETURNING ${points} AS points) SELECT FROM pgdrain_updated WHERE points`;
    queueSafeguards(this.#tx, [{ query, message: leavesKey(foreignKey) }]);
  }
}
