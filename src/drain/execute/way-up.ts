import { describePlaceholder, placeholderRow } from "../../catalog/detach.ts";
import { canBlock } from "../../catalog/foreign-keys.ts";
import type { Graph } from "../../catalog/graph.ts";
import { canKeepRows, hasDeleteTriggers } from "../../catalog/tables.ts";
import type { Column, ForeignKey, Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { join, raw, type Sql, sql } from "../../db/sql.ts";
import { keptRow } from "../../preflight/probe.ts";
import { childRows } from "../../rows/children.ts";
import { goes } from "../../rows/level-query.ts";
import { findParents } from "../../rows/references.ts";
import { atCtids, filterSet, identityOf, isInSets, type RowKey, type RowSet, rowsOf } from "../../rows/row.ts";
import { inTable, narrowed, type PhysicalSelection, rowsQuery, type Selection, tablesOf } from "../../rows/select.ts";
import type { Walk } from "../../rows/walk.ts";
import { updateStatement } from "../../rows/write.ts";
import { Rollback } from "../batch/rollback.ts";
import type { Batch, Executed } from "../batch/types.ts";
import { BatchHooks } from "./batch-hooks.ts";
import { nothingExecuted } from "./cascade.ts";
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
    const [graph, walk, plan] = [this.#graph, this.#walk, this.#plan];
    const locked = walk.found.filter((found) => goes(found) && plan.manner(found).action !== "DELETE");
    const sets = Map.groupBy(
      locked.flatMap((found) => found.sets),
      ({ table }) => table,
    );
    const hooks = new BatchHooks(this.#tx, graph, this.#batch.limits, this.#executed);
    await hooks.read(walk, sets);
    const parents = await this.#parentsThatCanBeKept();
    const blocking = new Set(walk.blockers.map(({ row }) => row.table));
    const updates = walk.updates.map(([found]) => found).filter((found) => !walk.levels[0]?.includes(found));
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
        this.#tx.queue(updateStatement(rows, [foreignKey]));
        if (canBlock(foreignKey)) this.#requireNone(rows, `detach on ${foreignKey.label} leaves the key as it was`);
      }
      const going = (await hooks.call(selections, () => this.actAs("origin"))).filter(isOurs);
      for (const rows of runsCode ? going : [])
        if (plan.isReplica(rows.physical)) this.#requireSameTargets(rows, sets.get(rows.physical) ?? []);
      for (const { role, statement, endsAs = role } of plan.writes(going, tables, updates)) {
        this.actAs(role);
        this.#tx.queue(statement);
        this.#role = endsAs;
      }
    }

    this.actAs("origin");
    this.#finishOwnRows();
    for (const set of parents) this.#requireNone(inTable(set.table, isInSets(set.table, [set])), keptRow(set.table));
    // A trigger above may have handed a row to another parent, after its hook or link had acted.
    for (const [physical, own] of sets)
      if (graph.belowTriggers.has(physical) && !canKeepRows(physical) && !graph.serverCascades(physical))
        this.#requireNone(
          inTable(physical, isInSets(physical, own)),
          `a trigger moves rows of ${physical.label} that have a hook or link`,
        );
    // With its triggers off, the server would not notice a row that other code has pointed at these, or a partition attached since.
    for (const { foreignKey, rows } of plan.isFast ? walk.steps : [])
      if (
        (runsCode || rows.source.table.kind === "partitioned") &&
        foreignKey?.parent.physicalTables.some((physical) => plan.isReplica(physical))
      )
        this.#requireNone(rows, `rows still point through ${foreignKey.label}`);
    for (const foreignKey of new Set(walk.steps.map((step) => step.foreignKey)))
      if (foreignKey?.placeholder) this.#requirePlaceholder(foreignKey);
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

  /** The walk has looked for children by the values that these rows had then. */
  #requireSameTargets(rows: PhysicalSelection, sets: readonly RowSet[]): void {
    const namesOf = (columns: readonly Column[]): string => columns.map(({ sqlName }) => sqlName).join(", ");
    const targets = this.#graph.foreignKeysTo(rows.physical).map(({ pairs }) => pairs.map(({ parent }) => parent));
    for (const [names, columns] of new Map(targets.map((each) => [namesOf(each), each]))) {
      if (names === namesOf(identityOf(rows.physical))) continue;
      const isNew = sql`(${raw(names)}) IS NOT NULL AND (${isInSets(rows.physical, sets, columns)}) IS NOT TRUE`;
      this.#requireNone(narrowed(rows, isNew), `a hook or trigger changes ${names} of ${rows.physical.label}`);
    }
  }

  /** The rows that are about to lose a child, and that a trigger could keep after all. */
  async #parentsThatCanBeKept(): Promise<RowSet[]> {
    const lookups = this.#walk.found.flatMap(({ foreignKey, sets }) =>
      (foreignKey?.role === "cascade" || foreignKey?.action === "detach") &&
      foreignKey.parent.physicalTables.some(canKeepRows)
        ? [{ foreignKey, rows: sets.flatMap(rowsOf) }]
        : [],
    );
    if (lookups.length === 0) return [];
    const ids = new Set((await findParents(this.#tx, lookups)).map(({ parent }) => parent.id));
    const keepable = this.#walk.sets.filter(({ table }) => canKeepRows(table));
    return keepable.map((set) => filterSet(set, (ctid) => ids.has(set.table.oid + ctid)));
  }

  /** Counts the batch's own rows, and carries out the action of their foreign key on those that stay. */
  #finishOwnRows(): void {
    const own = this.#walk.levels[0] ?? [];
    for (const { foreignKey, rows, sets, count } of own) {
      if (foreignKey && foreignKey.role !== "protect") {
        const staying = sets.flatMap(({ table, ctids }) => ctids.filter((ctid) => !this.#walk.has({ table, ctid })));
        if (!canBlock(foreignKey) || staying.length > 0)
          this.#detach(rows as PhysicalSelection, foreignKey, canBlock(foreignKey) ? staying : undefined);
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
    const parent = this.#batch.anchor?.path.at(-1)?.name as RowKey;
    const points = childRows(this.#graph, { foreignKey, physical: rows.physical }, parent).where;
    const update = updateStatement(ctids ? narrowed(rows, atCtids(ctids)) : rows, [foreignKey]);
    this.#tx.queue(
      sql`WITH pgdrain_updated AS (${update} RETURNING ${points} AS points) SELECT FROM pgdrain_updated WHERE points`,
      (stuck) => {
        if (stuck.rowCount > 0)
          throw new Rollback("rejected", {
            message: `${foreignKey.action} on ${foreignKey.label} leaves the key as it was`,
          });
      },
    );
  }

  /** Nothing else would notice that this batch has deleted it, where the key is a link or its triggers are off. */
  #requirePlaceholder(foreignKey: ForeignKey): void {
    this.#tx.queue(rowsQuery(placeholderRow(foreignKey), "FOR KEY SHARE"), ({ rowCount }) => {
      if (rowCount === 0)
        throw new Rollback("rejected", { message: `${describePlaceholder(foreignKey)} would be gone` });
    });
  }

  #requireNone(rows: Selection, message: string): void {
    this.#tx.queue(sql`${rowsQuery(rows)} LIMIT 1`, ({ rowCount }) => {
      if (rowCount > 0) throw new Rollback("rejected", { message });
    });
  }
}
