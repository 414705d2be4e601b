import type { Graph, Lane } from "../../catalog/graph.ts";
import { canKeepRows } from "../../catalog/tables.ts";
import type { Key, Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { type Sql, sql } from "../../db/sql.ts";
import { keptRow } from "../../preflight/probe.ts";
import { type Page, withAddresses } from "../../rows/finder.ts";
import { laneRows, namedRow } from "../../rows/lane.ts";
import { findRoot, type Root } from "../../rows/root.ts";
import { atRows, type Row, type RowName } from "../../rows/row.ts";
import { type LeafSelection, type Selection, selectRows } from "../../rows/select.ts";
import { deleteStatement, updateStatement } from "../../rows/write.ts";
import { deleteLeavesFirst } from "../batch/leaves-first.ts";
import { Miss } from "../batch/miss.ts";
import type { BatchPlan, Done, Report } from "../batch/plan.ts";
import { type Survey, survey } from "../batch/survey.ts";
import type { BatchTransaction, Patience } from "../batch/transaction.ts";
import type { Changes } from "../batch/tuple-counters.ts";
import type { Slice } from "../slice.ts";
import { Holds } from "./holds.ts";
import { Lineage } from "./lineage.ts";
import { canTry } from "./plain.ts";
import type { DescentState } from "./state.ts";

/** How one attempt goes about its rows. */
export interface Approach {
  /** Anything but `trying` counts the rows first. */
  readonly patience: Patience;
  /** The most rows that a count may find. */
  readonly limit: number;
  readonly accept: BatchPlan["accept"];
  readonly verify?: BatchPlan["verify"];
}

/** A batch that has locked the root. */
interface Scene {
  readonly batch: BatchTransaction;
  readonly lineage: Lineage;
  /** To be called before the first change. */
  requireNoHold(): Promise<void>;
}

function count(slice: Slice, selection: Selection, { patience, limit }: Approach): Promise<Survey | Miss> {
  return slice.count(patience, async (tx) => survey(tx, slice.schema.graph, await selectRows(tx, selection), limit));
}

async function requireGone(tx: Connection, row: Selection): Promise<void> {
  if ((await selectRows(tx, row)).length > 0) throw new Miss("rejected", { message: keptRow(row.source.table) });
}

/** Does a key's SET NULL or SET DEFAULT, and makes sure that it takes the rows out of their `lane`. */
async function detach(batch: BatchTransaction, rows: Selection, key: Key, lane: Selection): Promise<void> {
  const stuck = await batch.change(sql`
    WITH pgdrain_updated AS (${updateStatement(rows, [key])} RETURNING ${lane.where} AS points)
    SELECT FROM pgdrain_updated WHERE points`);
  if (stuck > 0) throw new Miss("rejected", { message: `${key.action} on ${key.label} leaves the key as it was` });
}

/** The transactions of one drain. Each locks the root, checks its guard, and proves that the row in hand descends from it. */
export class Attempts {
  readonly #slice: Slice;
  readonly #graph: Graph;
  readonly #root: Root;
  readonly #holds: Holds;

  constructor(slice: Slice, root: Root, state: DescentState) {
    this.#slice = slice;
    this.#graph = slice.schema.graph;
    this.#root = root;
    this.#holds = new Holds(slice.engine.db, this.#graph, state);
  }

  get serverCascadesRoot(): boolean {
    const { leaf, source } = this.#root;
    return (leaf ? [leaf] : source.leaves).every((table) => this.#graph.serverCascades(table));
  }

  /** `extras` run in the same transaction, before and after the DELETE. */
  async deleteRoot(
    approach: Approach,
    extras: { before(tx: Connection): Promise<void>; after(tx: Connection): Promise<void> },
  ): Promise<Done | Miss> {
    const isBounded = Number.isFinite(approach.limit);
    const counted = isBounded ? await count(this.#slice, this.#root, approach) : undefined;
    if (counted instanceof Miss) return counted;

    const plan = {
      ...approach,
      table: this.#root.source.table.label,
      mostRows: isBounded ? undefined : approach.limit,
    };
    return this.#batch(plan, async (scene) => {
      const { batch, lineage } = scene;
      await extras.before(batch.tx);
      if (this.serverCascadesRoot) await batch.change(deleteStatement(this.#root));
      else await this.#deleteBySurvey(scene, lineage.roots, approach.limit, []);
      await requireGone(batch.tx, this.#root);
      await extras.after(batch.tx);
      return lineage.roots.length;
    });
  }

  /** Deletes a heavy row, once little is left below it. */
  deleteRow(name: RowName, approach: Approach): Promise<Done | Miss> {
    const row = namedRow(this.#graph, name);
    // A row that has lost its children must not be kept in silence.
    const verify = canKeepRows(row.leaf) ? (tx: Connection): Promise<void> => requireGone(tx, row) : undefined;
    return this.#delete(name, row, { ...approach, verify });
  }

  /** Deletes or updates a page of the rows that point at a heavy row. */
  changePage(name: RowName, lane: Lane, page: Page, approach: Approach): Promise<Done | Miss> {
    const { key } = lane;
    if (key.role === "cascade") return this.#delete(name, page, approach);
    if (key.role === "clear") return this.#send(name, page.leaf, approach, updateStatement(page, [key]));

    return this.#below(name, page.leaf, { ...approach, patience: "counted" }, async (scene, parent) => {
      const { batch, lineage } = scene;
      const holders = await selectRows(batch.tx, page);
      const doomed = await lineage.adopt(holders.map((child) => ({ key, child, parent })));
      const deleted = await this.#deleteBySurvey(scene, doomed, approach.limit, lineage.roots);
      const going = new Set(doomed);
      const staying = holders.filter((row) => !going.has(row));
      if (staying.length > 0)
        await detach(batch, withAddresses(page, atRows(staying)), key, laneRows(this.#graph, lane, name));
      return deleted + staying.length;
    });
  }

  async #delete(name: RowName, selection: LeafSelection, approach: Approach): Promise<Done | Miss> {
    const { leaf } = selection;
    const counted = approach.patience === "trying" ? undefined : await count(this.#slice, selection, approach);
    if (counted instanceof Miss) return counted;
    const isProtected = counted?.claims.some(({ key }) => key.role === "protect");
    if (canTry(this.#graph, leaf) && !isProtected) return this.#send(name, leaf, approach, deleteStatement(selection));

    const patience = approach.patience === "trying" ? "counted" : approach.patience;
    return this.#below(name, leaf, { ...approach, patience }, async (scene) =>
      this.#deleteBySurvey(scene, await selectRows(scene.batch.tx, selection), approach.limit, scene.lineage.roots),
    );
  }

  /** One statement, and the server does the rest. */
  #send(name: RowName, leaf: Table, approach: Approach, statement: Sql): Promise<Done | Miss> {
    return this.#below(name, leaf, approach, async ({ batch, requireNoHold }) => {
      await requireNoHold();
      return batch.change(statement);
    });
  }

  /** Reads all that lies below `rows`, and deletes it leaves first. Gives how many of `rows` went. */
  async #deleteBySurvey(scene: Scene, rows: readonly Row[], limit: number, spared: readonly Row[]): Promise<number> {
    const { batch, lineage } = scene;
    const found = await survey(batch.tx, this.#graph, rows, limit, (claims) => lineage.adopt(claims));
    if (spared.some(({ id }) => found.rows.has(id))) throw new Miss("waits");
    await scene.requireNoHold();
    const kept = await deleteLeavesFirst(batch, this.#graph, found);
    return rows.filter(({ id }) => !kept.has(id)).length;
  }

  /** A batch at or below a heavy row, which must leave the root in place and its guard true. */
  #below(
    name: RowName,
    leaf: Table,
    approach: Approach,
    change: (scene: Scene, heavyRow: Row) => Promise<number>,
  ): Promise<Done | Miss> {
    let rootRows = 0;
    const verify = async (tx: Connection, changes: Changes): Promise<void> => {
      await approach.verify?.(tx, changes);
      if (!this.#root.guard && !this.#root.source.leaves.some(({ oid }) => changes.deletedByOid.get(oid))) return;
      const { rows, isAllowed } = await findRoot(tx, this.#root);
      if (rows.length < rootRows || !isAllowed) throw new Miss("waits");
    };
    return this.#batch({ ...approach, table: leaf.label, verify }, async (scene) => {
      rootRows = scene.lineage.roots.length;
      return change(scene, await scene.lineage.lockRow(name));
    });
  }

  #batch(plan: Omit<BatchPlan, "work">, change: (scene: Scene) => Promise<number>): Promise<Done | Miss> {
    return this.#holds.heed((holds) => {
      const work = async (batch: BatchTransaction): Promise<number> => {
        const lineage = await Lineage.lockRoot(batch.tx, this.#slice.schema, this.#root);
        const picked = await change({ batch, lineage, requireNoHold: () => holds.require(batch.tx, lineage.locked) });
        await holds.review(batch.tx);
        return picked;
      };
      const accept = (done: Done): Report | undefined => {
        holds.accept();
        return plan.accept(done);
      };
      return this.#withPatience({ ...plan, work, accept });
    });
  }

  /** The last resort is taken only once the usual time has proved too short. */
  async #withPatience(plan: BatchPlan): Promise<Done | Miss> {
    if (plan.patience !== "lastResort") return this.#slice.batch(plan);
    const outcome = await this.#slice.batch({ ...plan, patience: "counted" });
    return outcome instanceof Miss && outcome.reason === "timeout" ? this.#slice.batch(plan) : outcome;
  }
}
