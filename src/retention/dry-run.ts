import { from } from "../catalog/expressions.ts";
import type { Schema } from "../catalog/load.ts";
import type { Connection } from "../db/database.ts";
import { condition, raw, sql } from "../db/sql.ts";
import { addTallies, total } from "../drain/counts.ts";
import type { Engine } from "../drain/engine.ts";
import { asMiss, Miss } from "../drain/miss.ts";
import { dependsOnOrder, sparedRoots } from "../drain/spared.ts";
import { survey } from "../drain/survey.ts";
import { errorsAmong } from "../errors.ts";
import { Census, type Level } from "../preflight/census.ts";
import { Preflight, type PreflightState } from "../preflight/preflight.ts";
import { Finder, type Page, startCursor } from "../rows/finder.ts";
import { type Edge, hop } from "../rows/hop.ts";
import { rowRoot } from "../rows/parent.ts";
import { nameOf, type Row } from "../rows/row.ts";
import { selectRows } from "../rows/select.ts";
import { tooManyRows } from "./check.ts";
import { startRun } from "./phases.ts";
import { type Expiry, expiryRequests, findPolicy, isCandidate } from "./policy.ts";
import { RowSet } from "./row-set.ts";
import { overdueSeconds } from "./run.ts";
import type { DryRun } from "./types.ts";
import { Windows } from "./windows.ts";

const SURVEY_ROWS = 20_000;
const MOST_PAGE_ROWS = 2_000;

function increment(tally: Record<string, number>, name: string): void {
  tally[name] = (tally[name] ?? 0) + 1;
}

/** What a run would do now. It changes nothing, and keeps a note of the rows that would have gone instead. */
export async function dryRun(engine: Engine, policy: string): Promise<DryRun> {
  const { run, findings } = await startRun(engine, policy);
  const { maxRows } = findPolicy(engine.config, policy);
  const ledger = new Ledger();
  const skipped: Record<string, number>[] = [];
  let rowsWithoutTime = 0;

  for (const request of expiryRequests(engine.config, policy)) {
    const schema = await engine.schema(request);
    const expiry = request.resolve(schema);
    let pass = await new Pass(engine, schema, expiry, run.cutoff, ledger).run(false);
    if (maxRows !== undefined && pass.freed + total(pass.skippedByKey) > maxRows)
      findings.push(tooManyRows(expiry, maxRows));
    while (pass.freed > 0 && total(pass.skippedByKey) > 0)
      pass = await new Pass(engine, schema, expiry, run.cutoff, ledger).run(true);
    skipped.push(pass.skippedByKey);
    if (!expiry.link) rowsWithoutTime = await engine.db.readAtLength((tx) => countTimeless(tx, expiry));
  }

  const { deletedByTable, updatedByTable } = ledger;
  const counts = {
    deletedByTable,
    updatedByTable,
    skippedByKey: addTallies(...skipped),
    partial: false,
    partialRows: [],
  };
  return {
    policy,
    cutoff: run.cutoff,
    ...counts,
    rowsWithoutTime,
    overdueSeconds: await overdueSeconds(engine, run),
    findings,
  };
}

async function countTimeless(tx: Connection, { source, time, where }: Expiry): Promise<number> {
  return Number(
    await tx.value(
      sql`SELECT count(*) FROM ${from(source)} WHERE ${raw(time.column.sqlName)} IS NULL AND ${condition(where)}`,
    ),
  );
}

/** The rows that would have gone so far. */
class Ledger {
  readonly gone = new RowSet();
  readonly deletedByTable: Record<string, number> = {};
  readonly updatedByTable: Record<string, number> = {};

  enter(deleted: Iterable<Row>, updates: readonly Edge[]): void {
    for (const row of deleted) if (this.gone.add(row)) increment(this.deletedByTable, row.table.label);
    for (const { child } of updates) if (!this.gone.has(child)) increment(this.updatedByTable, child.table.label);
  }
}

/** One pass over the candidates of one table. */
class Pass {
  freed = 0;
  readonly skippedByKey: Record<string, number> = {};
  readonly #engine: Engine;
  readonly #schema: Schema;
  readonly #expiry: Expiry;
  readonly #cutoff: string;
  readonly #ledger: Ledger;
  #size = 100;

  constructor(engine: Engine, schema: Schema, expiry: Expiry, cutoff: string, ledger: Ledger) {
    this.#engine = engine;
    this.#schema = schema;
    this.#expiry = expiry;
    this.#cutoff = cutoff;
    this.#ledger = ledger;
  }

  async run(newestFirst: boolean): Promise<this> {
    const { db } = this.#engine;
    const { source } = this.#expiry;
    for (const leaf of source.leaves) {
      const windows = new Windows(db, { expiry: this.#expiry, leaf, cutoff: this.#cutoff, newestFirst }, {});
      for (let stretch = await windows.stretch(this.#size); stretch; stretch = await windows.stretch(this.#size)) {
        const finder = new Finder(db, { source, leaf, where: stretch.where }, stretch.hasIndex, startCursor());
        while (!finder.isExhausted) await this.#nextPage(finder);
        windows.nextStretch();
      }
    }
    return this;
  }

  async #nextPage(finder: Finder): Promise<void> {
    const [page] = await finder.pages(this.#size);
    if (!page) return;
    const miss = await this.#engine.db.read((tx) => this.#enterPage(tx, page)).catch(asMiss);
    this.#size = miss ? Math.ceil((page.size ?? 1) / 4) : Math.min(MOST_PAGE_ROWS, this.#size * 2);
    if (miss && page.size !== 1) return;
    if (miss) await this.#enterSingle(page);
    finder.pass(page, 0);
  }

  async #roots(tx: Connection, page: Page): Promise<Row[]> {
    const { gone } = this.#ledger;
    const { link } = this.#expiry;
    const candidates = await selectRows(tx, {
      ...page,
      where: sql`${page.where} AND (${isCandidate(this.#expiry, this.#cutoff)}) IS TRUE`,
    });
    const rows = candidates.filter((row) => !gone.has(row));
    const parents = link ? await hop(tx, { key: link, toward: "parent", leaf: page.leaf, rows }) : [];
    const held = new Set(parents.filter(({ parent }) => !gone.has(parent)).map(({ child }) => child.id));
    return rows.filter(({ id }) => !held.has(id));
  }

  async #enterPage(tx: Connection, page: Page): Promise<undefined> {
    const { graph } = this.#schema;
    const roots = await this.#roots(tx, page);
    const all = await survey(tx, graph, roots, SURVEY_ROWS);
    const isLive = ({ child }: Edge): boolean => !this.#ledger.gone.has(child);
    const spared = sparedRoots(roots, { ...all, claims: all.claims.filter(isLive) });
    const free = roots.filter(({ id }) => !spared.has(id));
    const going = spared.size > 0 ? await survey(tx, graph, free, SURVEY_ROWS) : all;
    if (dependsOnOrder(free, { ...going, claims: going.claims.filter(isLive) })) throw new Miss("violation");
    this.#ledger.enter(going.rows.values(), going.updates);
    this.freed += free.length;
    for (const key of spared.values()) increment(this.skippedByKey, key.label);
  }

  /** A row that is too heavy to survey, or whose fate takes a preflight to tell. */
  async #enterSingle(page: Page): Promise<void> {
    const { db } = this.#engine;
    const { graph } = this.#schema;
    const [row, name] = await db.read(async (tx) => {
      const [found] = await this.#roots(tx, page);
      return [found, found && (await nameOf(tx, found))] as const;
    });
    if (!row || !name) return;
    const root = rowRoot(this.#expiry.source, page.leaf, name.values, undefined);
    const state: PreflightState = { findings: [], census: {} };
    const preflight = new Preflight(db, this.#schema, root, state);
    while (!(await preflight.step()));
    const [obstacle] = errorsAmong(state.findings);
    if (obstacle) return increment(this.skippedByKey, obstacle.key ?? obstacle.code);

    const visit = (_: Connection, levels: readonly Level[]): void => {
      const edges = levels.flatMap((level) => level.edges);
      const deleted = edges.filter(({ key }) => key.role === "cascade").map(({ child }) => child);
      this.#ledger.enter(
        deleted,
        edges.filter(({ key }) => key.setColumns.length > 0),
      );
    };
    this.#ledger.enter([row], []);
    this.freed++;
    const census = new Census(db, { graph, root, keys: new Set(graph.keys), visit }, {});
    while (!(await census.step()));
  }
}
