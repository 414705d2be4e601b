import { fromLeaf } from "../catalog/expressions.ts";
import type { Schema } from "../catalog/load.ts";
import type { Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { outwaitLocks } from "../db/locks.ts";
import { join, raw, type Sql, sql } from "../db/sql.ts";
import { asMiss, Miss } from "../drain/batch/miss.ts";
import type { Engine } from "../drain/engine.ts";
import type { Stretch } from "../drain/sweep/sweep.ts";
import { dependsOnOrder, judge, type Verdict } from "../drain/sweep/verdict.ts";
import { errorsAmong } from "../errors.ts";
import { visitAllBelow } from "../preflight/census.ts";
import { preflightFindings } from "../preflight/preflight.ts";
import { rehearseUpdate } from "../preflight/rehearse.ts";
import { Finder, type Page, startCursor, withAddresses } from "../rows/finder.ts";
import type { Edge } from "../rows/hop.ts";
import { rowRoot } from "../rows/root.ts";
import { atRows, nameOf, type Row } from "../rows/row.ts";
import { selectRows } from "../rows/select.ts";
import type { Candidates } from "./candidates.ts";
import { type Expiry, isCandidate } from "./policy.ts";
import { parentQueries } from "./reference.ts";
import { RowSet } from "./row-set.ts";

const SURVEY_ROWS = 20_000;
const MOST_PAGE_ROWS = 2_000;

function increment(tally: Record<string, number>, name: string): void {
  tally[name] = (tally[name] ?? 0) + 1;
}

/** The rows that would have gone so far. */
export class Ledger {
  readonly gone = new RowSet();
  readonly deletedByTable: Record<string, number> = {};
  readonly updatedByTable: Record<string, number> = {};

  enter(deleted: Iterable<Row>, updates: readonly Edge[]): void {
    for (const row of deleted) if (this.gone.add(row)) increment(this.deletedByTable, row.table.label);
    for (const { child } of updates) if (!this.gone.has(child)) increment(this.updatedByTable, child.table.label);
  }
}

/** One pass over the candidates of one table. */
export class DryPass {
  freed = 0;
  readonly skippedByKey: Record<string, number> = {};
  readonly #engine: Engine;
  readonly #schema: Schema;
  readonly #expiry: Expiry;
  readonly #cutoff: string;
  readonly #ledger: Ledger;
  /** What had gone before this table's turn. Only that makes orphans. */
  readonly #goneBefore: RowSet;
  #includes = raw("true");
  #size = 100;

  constructor(engine: Engine, schema: Schema, expiry: Expiry, cutoff: string, ledger: Ledger, goneBefore: RowSet) {
    this.#engine = engine;
    this.#schema = schema;
    this.#expiry = expiry;
    this.#cutoff = cutoff;
    this.#ledger = ledger;
    this.#goneBefore = goneBefore;
  }

  async run(all: Iterable<Candidates>): Promise<this> {
    const { db } = this.#engine;
    const { source } = this.#expiry;
    for (const candidates of all) {
      const { leaf } = candidates;
      this.#includes = candidates.includes;
      const current = (): Promise<Stretch | undefined> => outwaitLocks(() => candidates.stretch(this.#size));
      for (let stretch = await current(); stretch; stretch = await current()) {
        const finder = new Finder(db, { source, leaf, where: stretch.where }, stretch, startCursor());
        while (!finder.isExhausted) await this.#nextPage(finder);
        candidates.nextStretch();
      }
    }
    return this;
  }

  async #nextPage(finder: Finder): Promise<void> {
    const [page] = await outwaitLocks(() => finder.pages(this.#size));
    if (!page) return;
    const miss = await this.#engine.db.read((tx) => this.#enterPage(tx, page), "REPEATABLE READ").catch(asMiss);
    this.#size = miss ? Math.ceil((page.size ?? 1) / 4) : Math.min(MOST_PAGE_ROWS, this.#size * 2);
    if (miss && page.size !== 1) return;
    if (miss) await this.#enterSingle(page);
    finder.pass(page, 0);
  }

  /** The rows at some addresses that a run would find expired by now. */
  async #roots(tx: Connection, leaf: Table, addresses: Sql): Promise<Row[]> {
    const { gone } = this.#ledger;
    const { source, link } = this.#expiry;
    const where = sql`${this.#includes} AND ${isCandidate(this.#expiry, this.#cutoff)}`;
    const rows = (await selectRows(tx, withAddresses({ source, leaf, where }, addresses))).filter(
      (row) => !gone.has(row),
    );
    if (!link) return rows;
    const parents = await tx.rows<[string, string]>(sql`
      SELECT ctid, pgdrain_table::text || pgdrain_ctid::text
      FROM ${fromLeaf(leaf, source)}, LATERAL (${join(parentQueries(link), " UNION ALL ")}) pgdrain_parents WHERE ${atRows(rows)}`);
    const held = new Set(parents.filter(([, id]) => !this.#goneBefore.has({ id })).map(([ctid]) => ctid));
    return rows.filter(({ ctid }) => !held.has(ctid));
  }

  async #enterPage(tx: Connection, { leaf, where }: Page): Promise<undefined> {
    const hearing = {
      tx,
      graph: this.#schema.graph,
      limit: SURVEY_ROWS,
      rootsAmong: (rows: readonly Row[]) => this.#roots(tx, leaf, atRows(rows)),
      isGone: (row: Row) => this.#ledger.gone.has(row),
    };
    const verdict = await judge(hearing, await this.#roots(tx, leaf, where));
    if (dependsOnOrder(verdict) || (await this.#updatesFail(tx, verdict))) throw new Miss("violation");
    this.#ledger.enter(verdict.going.rows.values(), verdict.going.updates);
    this.freed += verdict.free.length;
    for (const key of verdict.spared.values()) increment(this.skippedByKey, key.label);
  }

  async #updatesFail(tx: Connection, { free, going }: Verdict): Promise<boolean> {
    const rewrites = going.claims.filter(({ key, child }) => key.role === "rewrite" && !going.rows.has(child.id));
    for (const [key, edges] of Map.groupBy(rewrites, (edge) => edge.key)) {
      const rehearsal = { tx, graph: this.#schema.graph, roots: free, key, canWrite: await tx.canWrite() };
      const rows = edges.map(({ child }) => child);
      if (await rehearseUpdate(rehearsal, rows)) return true;
    }
    return false;
  }

  /** A row that is too heavy to survey, or whose fate takes a preflight to tell. */
  async #enterSingle(page: Page): Promise<void> {
    const { db } = this.#engine;
    const { graph } = this.#schema;
    const [row, name] = await db.readAtLength(async (tx) => {
      const [found] = await this.#roots(tx, page.leaf, page.where);
      return [found, found && (await nameOf(tx, found))] as const;
    });
    if (!row || !name) return;
    const root = rowRoot(this.#expiry.source, page.leaf, name.values, undefined);
    const [obstacle] = errorsAmong(await preflightFindings(db, this.#schema, root));
    if (obstacle) return increment(this.skippedByKey, obstacle.key ?? obstacle.code);

    this.#ledger.enter([row], []);
    this.freed++;
    await visitAllBelow(db, graph, root, (edges) => {
      const deleted = edges.filter(({ key }) => key.role === "cascade").map(({ child }) => child);
      const updates = edges.filter(({ key }) => key.setColumns.length > 0);
      this.#ledger.enter(deleted, updates);
    });
  }
}
