import type { Graph, Lane } from "../../catalog/graph.ts";
import type { Key, Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { sql } from "../../db/sql.ts";
import { protection } from "../../preflight/preflight.ts";
import { keptRow } from "../../preflight/probe.ts";
import { traceAncestry } from "../../rows/ancestry.ts";
import { type Page, withAddresses } from "../../rows/finder.ts";
import type { Edge } from "../../rows/hop.ts";
import { laneRows, namedRow } from "../../rows/lane.ts";
import { holdInPlace } from "../../rows/lock.ts";
import { findRoot, type Root, requireRoot } from "../../rows/root.ts";
import { atRows, type Row, type RowName, sameName, uniqueRows } from "../../rows/row.ts";
import { type LeafSelection, type Selection, selectRows } from "../../rows/select.ts";
import { deleteStatement, updateStatement } from "../../rows/write.ts";
import { deleteLeavesFirst } from "../batch/leaves-first.ts";
import { Miss } from "../batch/miss.ts";
import type { BatchPlan, Done } from "../batch/plan.ts";
import { type Survey, survey } from "../batch/survey.ts";
import type { BatchTransaction, Patience } from "../batch/transaction.ts";
import type { Changes } from "../batch/tuple-counters.ts";
import type { Slice } from "../slice.ts";
import { canTry } from "./plain.ts";

/** How one attempt goes about its rows. */
export interface Approach {
  /** Anything but `trying` counts the rows first. */
  readonly patience: Patience;
  /** The most rows that a count may find. */
  readonly limit: number;
  readonly accept: BatchPlan["accept"];
}

/** The rows that a batch has locked and proved to belong. */
interface LockedChain {
  readonly roots: readonly Row[];
  /** The heavy row in hand. */
  readonly rows: readonly Row[];
}

function count(slice: Slice, selection: Selection, { patience, limit }: Approach): Promise<Survey | Miss> {
  return slice.count(patience, async (tx) => survey(tx, slice.schema.graph, await selectRows(tx, selection), limit));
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

  constructor(slice: Slice, root: Root) {
    this.#slice = slice;
    this.#graph = slice.schema.graph;
    this.#root = root;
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

    const work = async (batch: BatchTransaction): Promise<number> => {
      const roots = await requireRoot(batch.tx, this.#root, "FOR SHARE");
      await extras.before(batch.tx);
      if (this.serverCascadesRoot) await batch.change(deleteStatement(this.#root));
      else await this.#deleteBySurvey(batch, { roots, rows: roots }, roots, approach.limit, []);
      if ((await selectRows(batch.tx, this.#root)).length > 0)
        throw new Miss("rejected", { message: keptRow(this.#root.source.table) });
      await extras.after(batch.tx);
      return roots.length;
    };
    const table = this.#root.source.table.label;
    return this.#batch({ ...approach, table, work, mostRows: isBounded ? undefined : approach.limit });
  }

  /** Deletes a heavy row, once little is left below it. */
  deleteRow(name: RowName, approach: Approach): Promise<Done | Miss> {
    return this.#delete(name, namedRow(this.#graph, name), approach);
  }

  /** Deletes or updates a page of the rows that point at a heavy row. */
  changePage(name: RowName, lane: Lane, page: Page, approach: Approach): Promise<Done | Miss> {
    const { key } = lane;
    if (key.role === "cascade") return this.#delete(name, page, approach);
    if (key.role === "clear") {
      return this.#below(name, page.leaf, approach, (batch) => batch.change(updateStatement(page, [key])));
    }

    return this.#below(name, page.leaf, { ...approach, patience: "counted" }, async (batch, chain) => {
      const holders = await selectRows(batch.tx, page);
      const claims = holders.map((child) => ({ key, child, parent: chain.rows[0] as Row }));
      const doomed = await this.#adopt(batch.tx, chain, claims);
      const deleted = await this.#deleteBySurvey(batch, chain, doomed, approach.limit, chain.roots);
      const going = new Set(doomed);
      const staying = holders.filter((row) => !going.has(row));
      if (staying.length > 0)
        await detach(batch, withAddresses(page, atRows(staying)), key, laneRows(this.#graph, lane, name));
      return deleted + staying.length;
    });
  }

  async #delete(name: RowName, selection: LeafSelection, approach: Approach): Promise<Done | Miss> {
    const counted = approach.patience === "trying" ? undefined : await count(this.#slice, selection, approach);
    if (counted instanceof Miss) return counted;
    const isProtected = counted?.claims.some(({ key }) => key.role === "protect");
    if (canTry(this.#graph, selection.leaf) && !isProtected) {
      return this.#below(name, selection.leaf, approach, (batch) => batch.change(deleteStatement(selection)));
    }
    const patience = approach.patience === "trying" ? "counted" : approach.patience;
    return this.#below(name, selection.leaf, { ...approach, patience }, async (batch, chain) => {
      const rows = await selectRows(batch.tx, selection);
      return this.#deleteBySurvey(batch, chain, rows, approach.limit, chain.roots);
    });
  }

  /** A batch below the root, which must leave the root in place and its guard true. */
  #below(
    name: RowName,
    leaf: Table,
    approach: Approach,
    change: (batch: BatchTransaction, chain: LockedChain) => Promise<number>,
  ): Promise<Done | Miss> {
    let rootRows = 0;
    const work = async (batch: BatchTransaction): Promise<number> => {
      const chain = await this.#lockChain(batch.tx, name);
      rootRows = chain.roots.length;
      return change(batch, chain);
    };
    const verify = async (tx: Connection, { deletedByOid }: Changes): Promise<void> => {
      if (!this.#root.guard && !this.#root.source.leaves.some(({ oid }) => deletedByOid.get(oid))) return;
      const { rows, isAllowed } = await findRoot(tx, this.#root);
      if (rows.length < rootRows || !isAllowed) throw new Miss("waits");
    };
    return this.#batch({ ...approach, table: leaf.label, work, verify });
  }

  /** The last resort is taken only once the usual time has proved too short. */
  async #batch(plan: BatchPlan): Promise<Done | Miss> {
    if (plan.patience !== "lastResort") return this.#slice.batch(plan);
    const outcome = await this.#slice.batch({ ...plan, patience: "counted" });
    return outcome instanceof Miss && outcome.reason === "timeout" ? this.#slice.batch(plan) : outcome;
  }

  async #lockChain(tx: Connection, name: RowName): Promise<LockedChain> {
    const roots = await requireRoot(tx, this.#root, "FOR SHARE");
    const named = roots.filter(({ table }) => sameName({ tableOid: table.oid, values: this.#root.values }, name));
    if (named.length > 0) return { roots, rows: named };

    const rows = await selectRows(tx, namedRow(this.#graph, name), "FOR SHARE");
    if (rows.length === 0 || (await this.#holdDoomed(tx, roots, rows)).length === 0) throw new Miss("strayed");
    return { roots, rows };
  }

  /** Picks the rows that descend from the root, and locks their way up so that they go on doing so. */
  async #holdDoomed(tx: Connection, roots: readonly Row[], rows: readonly Row[]): Promise<Row[]> {
    const ancestry = await traceAncestry(tx, this.#graph, roots, rows);
    const doomed = rows.filter((row) => ancestry.isDoomed(row));
    await holdInPlace(tx, ancestry.proofOf(doomed));
    return doomed;
  }

  /** Protectors go first: a doomed row that holds a claim joins the batch. */
  async #adopt(tx: Connection, { roots }: LockedChain, claims: readonly Edge[]): Promise<Row[]> {
    const holders = uniqueRows(claims.map(({ child }) => child));
    const doomed = await this.#holdDoomed(
      tx,
      roots,
      holders.filter(({ table }) => this.#graph.doomed.has(table)),
    );
    const ids = new Set(doomed.map(({ id }) => id));
    const obstacle = claims.find(({ key, child }) => key.role === "protect" && !ids.has(child.id));
    if (obstacle)
      throw new Miss("protected", { finding: await protection(tx, this.#slice.schema, obstacle.key, obstacle.parent) });
    return doomed;
  }

  /** Gives how many of `rows` went. */
  async #deleteBySurvey(
    batch: BatchTransaction,
    chain: LockedChain,
    rows: readonly Row[],
    limit: number,
    spared: readonly Row[],
  ): Promise<number> {
    const found = await survey(batch.tx, this.#graph, rows, limit, (claims) => this.#adopt(batch.tx, chain, claims));
    if (spared.some(({ id }) => found.rows.has(id))) throw new Miss("waits");
    const kept = await deleteLeavesFirst(batch, this.#graph, found);
    return rows.filter(({ id }) => !kept.has(id)).length;
  }
}
