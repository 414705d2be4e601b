import { canBlock } from "../../catalog/foreign-keys.ts";
import type { Graph } from "../../catalog/graph.ts";
import { whyOrigin } from "../../catalog/replica-role.ts";
import { hasDeleteTriggers } from "../../catalog/tables.ts";
import type { ForeignKey, Table } from "../../catalog/types.ts";
import { raw, type Sql, sql } from "../../db/sql.ts";
import { goes, type Manner, type Step } from "../../rows/level-query.ts";
import { type PhysicalSelection, type Selection, tablesOf, without } from "../../rows/select.ts";
import type { Blocker } from "../../rows/walk.ts";
import { deleteTogether, updateStatement } from "../../rows/write.ts";
import type { Batch } from "../batch/types.ts";

/** A value of session_replication_role. */
export type Role = "origin" | "replica";

interface Write {
  readonly role: Role;
  readonly statement: Sql;
  readonly endsAs?: Role;
}

/** What the executor by sets does with each table's rows. Reads only the catalog. */
export class SetPlan {
  readonly #graph: Graph;
  readonly #batch: Batch;
  readonly #atOnce = new Map<Table, boolean>();

  constructor(graph: Graph, batch: Batch) {
    this.#graph = graph;
    this.#batch = batch;
  }

  /** On the way down, rows are deleted at once or else locked, so that what has been found cannot go stale. */
  manner(step: Step): Partial<Manner> {
    const tables = tablesOf(step.rows);
    const archiveId = this.#batch.capture?.archiveId;
    if (archiveId && !goes(step)) return { action: "FOR UPDATE", lists: true };
    if (!goes(step)) return { action: step.foreignKey && canBlock(step.foreignKey) ? "FOR UPDATE" : undefined };
    if (!tables.every((physical) => this.#goesAtOnce(physical))) return { action: "FOR UPDATE", lists: true };
    return {
      action: "DELETE",
      archiveId,
      lists: tables.some((physical) => this.#graph.foreignKeysTo(physical).length > 0),
    };
  }

  isReplica(physical: Table): boolean {
    return (
      this.#batch.isFast &&
      whyOrigin(physical).length === 0 &&
      !this.#graph.foreignKeysTo(physical).some((foreignKey) => this.isGuarded(foreignKey))
    );
  }

  /**
   * A trigger may allow only a cascade, and one that fires BEFORE may read the rows below.
   * So such rows are left to the server wherever their order does not matter.
   */
  isLeftToCascade(physical: Table, blocking: ReadonlySet<Table>): boolean {
    if (!this.#meetsTrigger(physical) || this.#isOwn(physical)) return false;
    const ways = this.#graph.foreignKeysFrom(physical).filter(({ role }) => role === "cascade");
    if (ways.some((foreignKey) => this.isGuarded(foreignKey))) return true;
    return !this.#batch.isFast && !blocking.has(physical) && ways.every(({ origin }) => origin === "server");
  }

  /** The rows to detach from a group of tables before its DELETE. Those that go in that DELETE need no update. */
  detaches(going: readonly PhysicalSelection[], tables: readonly Table[], updates: readonly Step[]): Required<Step>[] {
    return this.#pointingAt(tables, updates)
      .filter(({ foreignKey }) => foreignKey.action === "detach")
      .map(({ rows, foreignKey }) => ({ rows: without(rows, going), foreignKey }));
  }

  /** The DELETE for one group of tables. As `replica` the server would skip SET NULL and SET DEFAULT, so they come with it. */
  writes(going: readonly PhysicalSelection[], tables: readonly Table[], updates: readonly Step[]): Write[] {
    const isReplica = tables.every((physical) => this.isReplica(physical));
    const switchesBack = isReplica && tables.some(hasDeleteTriggers);
    if (going.length === 0) return [];
    const own = this.#pointingAt(tables, updates).filter(
      ({ foreignKey }) => isReplica && foreignKey.action !== "detach",
    );
    // A row's second UPDATE has all its foreign keys checked again, so a plain SET NULL is safer while the parents exist.
    const isEarly = ({ foreignKey }: Required<Step>): boolean => foreignKey.role === "clear";
    const update = (rows: Selection, foreignKey: ForeignKey): Write => ({
      role: "origin",
      statement: updateStatement(rows, [foreignKey]),
    });
    return [
      ...own.filter(isEarly).map(({ rows, foreignKey }) => update(without(rows, going), foreignKey)),
      {
        role: isReplica ? "replica" : "origin",
        statement: deleteTogether(
          going.map((rows) => this.#unlessCascaded(rows)),
          switchesBack,
        ),
        endsAs: switchesBack ? "origin" : undefined,
      },
      ...own.filter((step) => !isEarly(step)).map(({ rows, foreignKey }) => update(rows, foreignKey)),
    ];
  }

  protectsUntilCascade({ foreignKey }: Blocker): boolean {
    return foreignKey.role === "protect" && !!this.#batch.guarded?.includes(foreignKey.child.table.label);
  }

  /**
   * The server's cascade looks for these rows anyway, so a DELETE of our own would be a second visit. It is needed only
   * if an UPDATE may have taken some out of the cascade's way, or a hook above expects them to have gone.
   */
  #unlessCascaded(rows: PhysicalSelection): PhysicalSelection {
    const { physical } = rows;
    const graph = this.#graph;
    const cascades = ({ role, origin }: ForeignKey): boolean => role === "cascade" && origin === "server";
    const isAbove = (hooked: Table): boolean =>
      graph.below(hooked).foreignKeys.some((foreignKey) => graph.foreignKeysFrom(physical).includes(foreignKey));
    if (this.#batch.isFast || this.#isOwn(physical) || !graph.foreignKeysFrom(physical).every(cascades)) return rows;
    // Within one cascade, a row's second SET NULL can fail on a parent that has gone and is not yet cleared.
    const setsNull = graph.foreignKeysTo(physical).some(({ setColumns }) => setColumns.length > 0);
    if (setsNull || graph.hookedTables.some(isAbove)) return rows;
    return {
      ...rows,
      where: sql`(SELECT pg_stat_get_xact_tuples_updated(${raw(physical.oid)}) > 0) AND ${rows.where}`,
    };
  }

  #isOwn(physical: Table): boolean {
    return this.#batch.changes.some(({ rows }) => tablesOf(rows).includes(physical));
  }

  #meetsTrigger(physical: Table): boolean {
    return hasDeleteTriggers(physical) || (!this.#batch.isFast && this.#graph.belowTriggers.has(physical));
  }

  #pointingAt(tables: readonly Table[], steps: readonly Step[]): Required<Step>[] {
    return steps.flatMap(({ rows, foreignKey }) =>
      foreignKey && tables.some((physical) => this.#graph.foreignKeysTo(physical).includes(foreignKey))
        ? [{ rows, foreignKey }]
        : [],
    );
  }

  isGuarded(foreignKey: ForeignKey): boolean {
    return foreignKey.role === "cascade" && !!this.#batch.guarded?.includes(foreignKey.child.table.label);
  }

  /** Nothing needs these rows, no trigger can keep their parent, and with the server's triggers off the same holds below. */
  #goesAtOnce(physical: Table): boolean {
    const graph = this.#graph;
    const cascadesAtOnce = (foreignKey: ForeignKey): boolean =>
      this.#batch.isFast &&
      foreignKey.role === "cascade" &&
      foreignKey.where === undefined &&
      foreignKey.child.physicalTables.every((child) => this.#goesAtOnce(child));
    if (!this.#atOnce.has(physical)) {
      // Meeting it again on the way means a cycle.
      this.#atOnce.set(physical, false);
      const isFree =
        graph.hooksOn(physical).length === 0 &&
        !this.#meetsTrigger(physical) &&
        this.#batch.capture?.copiesOnDelete(physical) !== false &&
        (!this.#batch.isFast || this.isReplica(physical)) &&
        !graph.foreignKeysFrom(physical).some(canBlock);
      this.#atOnce.set(physical, isFree && graph.foreignKeysTo(physical).every(cascadesAtOnce));
    }
    return this.#atOnce.get(physical) as boolean;
  }
}
