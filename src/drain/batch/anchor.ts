import type { Schema } from "../../catalog/load.ts";
import { canKeepRows } from "../../catalog/tables.ts";
import type { Connection } from "../../db/connection.ts";
import { isLockConflict } from "../../db/errors.ts";
import { sql } from "../../db/sql.ts";
import { USUAL_LOCK_TIMEOUT } from "../../db/transaction.ts";
import { protection } from "../../preflight/blocking.ts";
import { traceAncestry } from "../../rows/ancestry.ts";
import { childRows } from "../../rows/children.ts";
import { findParents } from "../../rows/references.ts";
import { explainGuardError, findRootQuery, readRoot, requireRoot } from "../../rows/root.ts";
import { atRows, byTable, type Row, type RowKey, sameRow, uniqueRows } from "../../rows/row.ts";
import {
  inTable,
  RowChanged,
  rowByKey,
  rowReader,
  rowsQuery,
  selectRows,
  tableOf,
  tablesOf,
} from "../../rows/select.ts";
import type { Blocker } from "../../rows/walk.ts";
import { Rollback } from "./rollback.ts";
import type { Counters } from "./tuple-counters.ts";
import type { Anchor } from "./types.ts";
import { Vetoes } from "./vetoes.ts";

/** A longer path is found faster from below, by one recursive query. */
const LONGEST_LISTED_PATH = 16;

/**
 * One batch's proof that its rows descend from the root. Its locks keep that true until the commit.
 * They are FOR SHARE, since FOR KEY SHARE would let a row's foreign key change.
 */
export class AncestorPath {
  /** Known once the connection has been flushed. */
  roots: readonly Row[] = [];
  readonly #schema: Schema;
  readonly #anchor: Anchor;
  readonly #vetoes: Vetoes;

  constructor(schema: Schema, anchor: Anchor, counters: Counters) {
    this.#schema = schema;
    this.#anchor = anchor;
    this.#vetoes = new Vetoes(schema.graph, anchor.released, counters);
  }

  get released(): readonly string[] {
    return this.#vetoes.released;
  }

  /** The batch is the root's own. */
  get takesRoot(): boolean {
    return this.#anchor.path.length === 0;
  }

  /** Queues the lock, and refuses a root that is missing or that its guard does not allow. */
  lockRoot(tx: Connection, waitMs: number | undefined): void {
    const { root } = this.#anchor;
    if (waitMs) tx.set("lock_timeout", waitMs);
    tx.queue(findRootQuery(root, this.takesRoot ? "FOR UPDATE" : "FOR SHARE"), ({ rows }) => {
      this.roots = requireRoot(root, readRoot(root, rows));
    });
    if (waitMs) tx.queue(USUAL_LOCK_TIMEOUT);
  }

  /** Locks the rest of the path. Throws a rollback if it no longer leads to its last row, or a trigger would keep a row on it. */
  async lockRest(tx: Connection): Promise<void> {
    const { graph } = this.#schema;
    const { root, path } = this.#anchor;
    if (this.takesRoot) return;
    const isRoot = ({ tableOid }: RowKey, i: number): boolean =>
      tablesOf(root).some(({ oid }) => oid === tableOid) &&
      sameRow({ tableOid, values: root.values }, path[i]?.name as RowKey);
    const start = path.findLastIndex(({ name }, i) => isRoot(name, i));
    const steps = path.slice(start + 1).map(({ name, via }, i) => {
      const row = rowByKey(graph, name);
      const foreignKey = graph.foreignKeysFrom(row.physical).find(({ id }) => id === via);
      const children =
        foreignKey && childRows(graph, { foreignKey, physical: row.physical }, path[start + i]?.name as RowKey);
      return children && { ...children, where: sql`${row.where} AND (${children.where}) IS TRUE` };
    });

    const locked: Row[] = [];
    if (steps.length <= LONGEST_LISTED_PATH && steps.every((step) => step !== undefined)) {
      for (const step of steps) {
        tx.queue(rowsQuery(step, "FOR SHARE"), ({ rows }) => {
          if (rows.length === 0) throw new Rollback("strayed");
          locked.push(...rows.map(rowReader(step.source)));
        });
      }
    } else {
      const last = await selectRows(tx, rowByKey(graph, path.at(-1)?.name as RowKey), "FOR SHARE");
      if ((await this.#lockDoomed(tx, last)).length === 0) throw new Rollback("strayed");
    }
    if (!path.some(({ name }) => canKeepRows(tableOf(graph, name.tableOid)))) return;
    await tx.flush();
    await this.#vetoes.requireNone(tx, [...this.roots, ...locked]);
  }

  /** A blocking row that is doomed too goes first, so it joins the batch. Throws a rollback if one that stays protects. */
  async adopt(tx: Connection, blockers: readonly Blocker[]): Promise<Row[]> {
    const rows = uniqueRows(blockers.map(({ row }) => row));
    const doomed = await this.#lockDoomed(
      tx,
      rows.filter(({ table }) => this.#schema.graph.doomed.has(table)),
    );
    const ids = new Set(doomed.map(({ id }) => id));
    const obstacle = blockers.find(({ foreignKey, row }) => foreignKey.role === "protect" && !ids.has(row.id));
    if (!obstacle) return doomed;
    const [reference] = await findParents(tx, [{ foreignKey: obstacle.foreignKey, rows: [obstacle.row] }]);
    throw new Rollback("protected", {
      finding: await protection(tx, this.#schema, obstacle.foreignKey, reference?.parent),
    });
  }

  /** Queues the check that the changes have left the root in place, and its guard true. */
  requireIntact(tx: Connection): void {
    if (this.takesRoot) return;
    tx.queue(findRootQuery(this.#anchor.root), ({ rows: found }) => {
      const { rows, isAllowed } = readRoot(this.#anchor.root, found);
      if (rows.length < this.roots.length || !isAllowed) throw new Rollback("waits");
    });
    this.#vetoes.review(tx);
  }

  /** An error from before the root was locked has nothing to do with the batch's rows. */
  explain(error: unknown): unknown {
    if (this.roots.length > 0) return error;
    return isLockConflict(error) ? new Rollback("busy") : explainGuardError(this.#anchor.root, error);
  }

  /** Picks the rows that descend from the root, and locks the very versions through which they do. */
  async #lockDoomed(tx: Connection, rows: readonly Row[]): Promise<Row[]> {
    const ancestry = await traceAncestry(tx, this.#schema.graph, this.roots, rows);
    const doomed = rows.filter((row) => ancestry.isDoomed(row));
    const paths = ancestry.pathsOf(doomed);
    for (const [physical, group] of byTable(paths)) {
      tx.queue(rowsQuery(inTable(physical, atRows(uniqueRows(group))), "FOR SHARE"), (found) => {
        const versions = new Map(found.rows.map(([, ctid, xmin]) => [ctid, xmin]));
        if (group.some(({ ctid, xmin }) => versions.get(ctid) !== xmin)) throw new RowChanged();
      });
    }
    await this.#vetoes.requireNone(tx, uniqueRows(paths));
    return doomed;
  }
}
