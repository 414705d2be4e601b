import { mayReadOtherRows } from "../../catalog/conditions.ts";
import { canBlock } from "../../catalog/foreign-keys.ts";
import type { Graph } from "../../catalog/graph.ts";
import { whyOrigin } from "../../catalog/replica-role.ts";
import { hasDeleteTriggers } from "../../catalog/tables.ts";
import type { ForeignKey, Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { goes, type Manner, type Step } from "../../rows/level-query.ts";
import { tablesOf } from "../../rows/select.ts";
import type { OpenBatch } from "../batch/capture.ts";

/** Who deletes each table's rows in a batch that goes level by level, and when. */
export class SetPlan {
  readonly graph: Graph;
  readonly batch: OpenBatch;
  /** The condition of a hold must find the rows below its own still there. */
  readonly #holdsReadRows: boolean;
  readonly #atOnce = new Map<Table, boolean>();

  constructor(graph: Graph, batch: OpenBatch) {
    this.graph = graph;
    this.batch = batch;
    this.#holdsReadRows = graph.foreignKeys.some(
      ({ origin, where = "" }) => origin === "hold" && mayReadOtherRows(where),
    );
  }

  /** On the way down, rows are deleted at once or else locked, so that what has been found cannot go stale. */
  manner(step: Step): Partial<Manner> {
    const tables = tablesOf(step.rows);
    const archiveId = this.batch.capture?.archiveId;
    // A protecting row that cannot join the batch only ends it, and the role may have no right to lock it.
    if (step.foreignKey?.role === "protect" && !this.graph.canBeDoomed(step.foreignKey)) return {};
    if (archiveId && !goes(step)) return { action: "FOR UPDATE", lists: true };
    if (!goes(step)) return { action: step.foreignKey && canBlock(step.foreignKey) ? "FOR UPDATE" : undefined };
    if (!tables.every((physical) => this.#goesAtOnce(physical))) return { action: "FOR UPDATE", lists: true };
    const hasChildren = tables.some((physical) => this.graph.foreignKeysTo(physical).length > 0);
    return { action: "DELETE", archiveId, lists: hasChildren };
  }

  /**
   * Whether locked rows, found through `via`, are left to the server's cascade. If not, we delete them ahead of the
   * rows above. `blocking` has the tables whose rows block others of this batch. The first line that applies decides.
   */
  isLeftToServer(physical: Table, via: ForeignKey | undefined, blocking: ReadonlySet<Table>): boolean {
    const { graph } = this;
    const held = graph.foreignKeysFrom(physical);
    // No cascade leads to the batch's own rows, or through a link or `follow`.
    if (via?.origin !== "server") return false;
    if (this.needsCascade(physical)) return true;
    // The cascade is turned off, or could come too late.
    if (this.batch.isFast || blocking.has(physical)) return false;
    if (held.some(({ role, origin }) => role === "cascade" && origin !== "server")) return false;
    // A trigger should see what a plain DELETE would show it.
    if (this.meetsTrigger(physical)) return true;
    // A hook finds the rows below its own gone.
    if (graph.hookedTables.some((hooked) => held.some((key) => graph.below(hooked).foreignKeys.includes(key))))
      return false;
    // A cascade can update a row that is about to go, and a row's second SET NULL can fail on a parent that has gone.
    if ([...held, ...graph.foreignKeysTo(physical)].some(({ setColumns }) => setColumns.length > 0)) return false;
    // The server looks for these rows anyway, so a DELETE of ours would be a second visit.
    return true;
  }

  /** Whether its rows are deleted with the server's foreign key triggers off. */
  isReplica(physical: Table): boolean {
    if (!this.batch.isFast || physical.tombstone || whyOrigin(physical).length > 0) return false;
    const cascades = this.graph.foreignKeysTo(physical).filter(({ role }) => role === "cascade");
    return !cascades.some(({ child }) => this.needsCascade(child.table));
  }

  /** Turns the server's foreign key triggers off or on, in a batch that may. */
  actAs(tx: Connection, role: "replica" | "origin"): void {
    if (this.batch.isFast) tx.set("session_replication_role", role);
  }

  /** The preflight has found rows in this table that a trigger lets go only by cascade. */
  needsCascade(table: Table): boolean {
    return this.batch.guarded?.includes(table.label) ?? false;
  }

  /** It has a DELETE trigger, or lies below a BEFORE trigger that may read, move or keep its rows. */
  meetsTrigger(physical: Table): boolean {
    return hasDeleteTriggers(physical) || (!this.batch.isFast && this.graph.belowTriggers.has(physical));
  }

  /** Nothing needs these rows first, and nothing points at them but, with `fastCascade`, rows that go at once too. */
  #goesAtOnce(physical: Table): boolean {
    const { graph, batch } = this;
    const known = this.#atOnce.get(physical);
    if (known !== undefined) return known;
    // A table that fails a test keeps this answer, and so does one that a cycle leads back to.
    this.#atOnce.set(physical, false);
    if (physical.tombstone || this.#holdsReadRows || graph.hooksOn(physical).length > 0 || this.meetsTrigger(physical))
      return false;
    if (batch.capture && !batch.capture.copiesOnDelete(physical)) return false;
    if (batch.isFast && !this.isReplica(physical)) return false;
    if (graph.foreignKeysFrom(physical).some(canBlock)) return false;
    for (const { role, where, child } of graph.foreignKeysTo(physical)) {
      if (!batch.isFast || role !== "cascade" || where !== undefined) return false;
      if (!child.physicalTables.every((each) => this.#goesAtOnce(each))) return false;
    }
    this.#atOnce.set(physical, true);
    return true;
  }
}
