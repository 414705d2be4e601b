import type { Graph } from "../../catalog/graph.ts";
import type { Schema } from "../../catalog/load.ts";
import { blocksOnPurpose } from "../../catalog/protect.ts";
import { canKeepRows } from "../../catalog/tables.ts";
import type { Connection } from "../../db/connection.ts";
import { isLockConflict, isTimeout } from "../../db/errors.ts";
import { sql } from "../../db/sql.ts";
import { USUAL_LOCK_TIMEOUT } from "../../db/transaction.ts";
import { protection, protectionBy } from "../../preflight/blocking.ts";
import { traceAncestry } from "../../rows/ancestry.ts";
import { childRows } from "../../rows/children.ts";
import { findParents } from "../../rows/references.ts";
import { explainGuardError, findRootQuery, readRoot, requireRoot } from "../../rows/root.ts";
import {
  atRows,
  byTable,
  describeRow,
  type Row,
  type RowKey,
  type RowSet,
  rowsOf,
  sameRow,
  uniqueRows,
} from "../../rows/row.ts";
import {
  inTable,
  RowChanged,
  rowByKey,
  rowReader,
  rowsQuery,
  type Selection,
  tableOf,
  tablesOf,
} from "../../rows/select.ts";
import type { Blocker } from "../../rows/walk.ts";
import type { LockWaits, RowLock } from "./lock-waits.ts";
import { Rollback } from "./rollback.ts";
import type { Counters } from "./tuple-counters.ts";
import type { Anchor } from "./types.ts";
import { Vetoes } from "./vetoes.ts";

/** A longer path is found faster from below, by one recursive query. */
const LONGEST_LISTED_PATH = 16;

const LOCK_REASONS = { root: "parent_locked", path: "path_locked", chunk: "row_locked" } as const;

const pathLock = (rows: Selection): RowLock => ({ of: "path", query: rowsQuery(rows, "FOR SHARE") });

/** Each row of the path below the root, if it still points at the one before. undefined for a path that is long or has a gap. */
function listPath(graph: Graph, { root, path }: Anchor): Selection[] | undefined {
  const isRoot = ({ name }: Anchor["path"][number]): boolean =>
    tablesOf(root).some(({ oid }) => oid === name.tableOid) && sameRow({ ...name, values: root.values }, name);
  const start = path.findLastIndex(isRoot);
  if (path.length - start - 1 > LONGEST_LISTED_PATH) return undefined;
  const steps = path.slice(start + 1).map(({ name, via }, i) => {
    const row = rowByKey(graph, name);
    const foreignKey = graph.foreignKeysFrom(row.physical).find(({ id }) => id === via);
    const children =
      foreignKey && childRows(graph, { foreignKey, physical: row.physical }, path[start + i]?.name as RowKey);
    return children && { ...children, where: sql`${row.where} AND (${children.where}) IS TRUE` };
  });
  return steps.every((step) => step !== undefined) ? steps : undefined;
}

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
  readonly #waits: LockWaits;
  /** The rows between the root and the batch's own, or only the last where the rest must be traced from it. */
  readonly #steps: readonly Selection[];
  readonly #isTraced: boolean;
  /** The locks that have been queued and not yet granted. */
  readonly #pending: RowLock[] = [];
  #tracing: { from: number; to?: number } | undefined;

  constructor(schema: Schema, anchor: Anchor, counters: Counters, waits: LockWaits) {
    this.#schema = schema;
    this.#anchor = anchor;
    this.#vetoes = new Vetoes(schema.graph, anchor.released, counters);
    this.#waits = waits;
    const listed = listPath(schema.graph, anchor);
    this.#steps = listed ?? [rowByKey(schema.graph, anchor.path.at(-1)?.name as RowKey)];
    this.#isTraced = !listed;
  }

  get released(): readonly string[] {
    return this.#vetoes.released;
  }

  /** The batch is the root's own. */
  get takesRoot(): boolean {
    return this.#anchor.path.length === 0;
  }

  /** Queues the lock, and refuses a root that is missing or that its guard does not allow. Says whether it may wait long. */
  lockRoot(tx: Connection): boolean {
    const { root, ownLock } = this.#anchor;
    const rootLock = { of: "root", query: findRootQuery(root, this.takesRoot ? "FOR UPDATE" : "FOR SHARE") } as const;
    const first = this.#waits.first([rootLock, ...this.#steps.map(pathLock), ...(ownLock ? [ownLock] : [])]);
    if (first) {
      tx.set("lock_timeout", first.waitMs);
      this.#lock(tx, first.lock);
      tx.queue(USUAL_LOCK_TIMEOUT);
    }
    this.#lock(tx, rootLock, (rows) => (this.roots = requireRoot(root, readRoot(root, rows))));
    return first !== undefined;
  }

  /** Locks the rest of the path. Throws a rollback if it no longer leads to its last row, or a trigger would keep a row on it. */
  async lockRest(tx: Connection): Promise<void> {
    const { graph } = this.#schema;
    const { path, ownLock } = this.#anchor;
    if (this.takesRoot) return;
    const locked: Row[] = [];
    for (const step of this.#steps)
      this.#lock(tx, pathLock(step), (rows) => {
        if (rows.length === 0) throw new Rollback("strayed");
        locked.push(...rows.map(rowReader(step.source)));
      });
    if (this.#isTraced) {
      await tx.flush();
      this.#tracing = { from: performance.now() };
      if ((await this.#lockDoomed(tx, locked.splice(0))).length === 0) throw new Rollback("strayed");
      await tx.flush();
      this.#tracing.to = performance.now();
    }
    if (ownLock) this.#lock(tx, ownLock);
    for (const { name } of path.slice(0, 1).concat(path.slice(1).slice(-LONGEST_LISTED_PATH)))
      this.#requireUnheld(tx, name);
    if (!path.some(({ name }) => canKeepRows(tableOf(graph, name.tableOid)))) return;
    await tx.flush();
    await this.#vetoes.requireNone(tx, [...this.roots, ...locked]);
  }

  /** A blocking row that is doomed too goes first, so it joins the batch. Throws a rollback if one that stays protects. */
  async adopt(tx: Connection, blockers: readonly Blocker[]): Promise<Row[]> {
    const rows = uniqueRows(blockers.map(({ row }) => row));
    const doomed = await this.#lockDoomed(
      tx,
      rows.filter(({ table }) => this.#schema.graph.doomed.has(table) && !table.tombstone),
    );
    const ids = new Set(doomed.map(({ id }) => id));
    const obstacle = blockers.find(({ foreignKey, row }) => foreignKey.role === "protect" && !ids.has(row.id));
    if (!obstacle) return doomed;
    throw new Rollback("protected", { finding: await protectionBy(tx, obstacle, this.#schema) });
  }

  /** A row that `protect` lists must outlive any doomed row that it points at, also one that a later batch would take. */
  async requireNoneProtects(tx: Connection, going: readonly RowSet[]): Promise<void> {
    const { graph } = this.#schema;
    const lookups = going.flatMap((set) =>
      graph
        .foreignKeysFrom(set.table)
        .filter(({ origin }) => origin === "protect")
        .map((foreignKey) => ({ foreignKey, rows: rowsOf(set) })),
    );
    if (lookups.length === 0) return;
    const references = await findParents(tx, lookups);
    const parents = references.map(({ parent }) => parent);
    const ancestry = await traceAncestry(tx, graph, this.roots, parents);
    const found = references.find(({ parent }) => ancestry.isDoomed(parent));
    if (found) throw new Rollback("protected", { finding: await protectionBy(tx, { ...found, row: found.child }) });
  }

  /** Queues the guard once more, for a snapshot that is newer than the batch's locks. */
  requireAllowed(tx: Connection): void {
    const { root } = this.#anchor;
    tx.queue(findRootQuery(root), ({ rows }) => requireRoot(root, readRoot(root, rows)));
  }

  /** Queues the check that the changes have left the root in place, and its guard true. */
  requireIntact(tx: Connection): void {
    if (this.takesRoot) return;
    tx.queue(findRootQuery(this.#anchor.root), ({ rows: found }) => {
      const { rows, isAllowed } = readRoot(this.#anchor.root, found);
      if (rows.length < this.roots.length || !isAllowed) throw new Rollback("needs_parent");
    });
    this.#vetoes.review(tx);
  }

  /** An error in locking the path has nothing to do with the batch's rows. */
  explain(error: unknown): unknown {
    const [lock] = this.#pending;
    if (isTimeout(error) && this.#tookMostTime) return new Rollback("slow_row");
    if (!lock) return error;
    if (!isLockConflict(error)) return lock.of === "root" ? explainGuardError(this.#anchor.root, error) : error;
    this.#waits.timedOut(lock);
    return new Rollback(LOCK_REASONS[lock.of], { isOnPath: lock.of !== "chunk" });
  }

  /** No smaller batch has a shorter path. */
  get #tookMostTime(): boolean {
    if (!this.#tracing) return false;
    const { from, to } = this.#tracing;
    return to === undefined || to - from > performance.now() - to;
  }

  /** A hold that is set halfway must also keep what is left below its row. */
  #requireUnheld(tx: Connection, name: RowKey): void {
    const { graph } = this.#schema;
    const table = tableOf(graph, name.tableOid);
    for (const edge of graph.edgesTo(table).filter(({ foreignKey }) => blocksOnPurpose(foreignKey)))
      tx.queue(sql`${rowsQuery(childRows(graph, edge, name))} LIMIT 1`, ({ rowCount }) => {
        if (rowCount === 0) return;
        throw new Rollback("protected", { finding: protection(edge.foreignKey, describeRow(table, name.values)) });
      });
  }

  #lock(tx: Connection, lock: RowLock, onRows?: (rows: string[][]) => void): void {
    this.#pending.push(lock);
    tx.queue(lock.query, ({ rows }) => {
      this.#pending.shift();
      onRows?.(rows);
    });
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
