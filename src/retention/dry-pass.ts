import { fromPhysical } from "../catalog/expressions.ts";
import type { Schema } from "../catalog/load.ts";
import type { Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { outwaitLocks } from "../db/locks.ts";
import { join, raw, type Sql, sql } from "../db/sql.ts";
import { asRollback, Rollback } from "../drain/batch/rollback.ts";
import type { Applied } from "../drain/batch/types.ts";
import type { Position } from "../drain/chunks.ts";
import type { Engine } from "../drain/engine.ts";
import { RangeScanner } from "../drain/sweep/ranges.ts";
import { judge } from "../drain/sweep/verdict.ts";
import { errorsAmong } from "../errors.ts";
import type { Ledger } from "../preflight/ledger.ts";
import { preflightFindings } from "../preflight/preflight.ts";
import { rehearseUpdate } from "../preflight/rehearse-update.ts";
import type { CtidSet } from "../rows/ctid-set.ts";
import { rowRoot } from "../rows/root.ts";
import { atRows, type Row, rowsOf } from "../rows/row.ts";
import { type Chunk, startCursor } from "../rows/scanner.ts";
import { inTable, keyOfRow, narrowed, selectRows } from "../rows/select.ts";
import type { Walk } from "../rows/walk.ts";
import type { Candidates } from "./candidates.ts";
import { type Expiry, isCandidate } from "./policy.ts";
import { parentQueries } from "./reference.ts";

const ROWS_A_STEP = 50_000;

function increment(tally: Record<string, number>, name: string): void {
  tally[name] = (tally[name] ?? 0) + 1;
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
  readonly #goneBefore: CtidSet;
  #includes = raw("true");

  constructor(engine: Engine, schema: Schema, expiry: Expiry, cutoff: string, ledger: Ledger, goneBefore: CtidSet) {
    this.#engine = engine;
    this.#schema = schema;
    this.#expiry = expiry;
    this.#cutoff = cutoff;
    this.#ledger = ledger;
    this.#goneBefore = goneBefore;
  }

  async run(all: Iterable<Candidates>): Promise<this> {
    const { db } = this.#engine;
    const { graph } = this.#schema;
    const position: Position = { cursor: startCursor() };
    const take = (chunk: Chunk): Promise<Pick<Applied, "picked" | "load" | "milliseconds"> | Rollback> =>
      db.read((tx) => this.#enterChunk(tx, chunk), "REPEATABLE READ").catch((error) => asRollback(error, graph));
    const work = { rows: ROWS_A_STEP, connections: 1, take, notice: (): void => {} };
    for (const candidates of all) {
      this.#includes = candidates.includes;
      const scanner = new RangeScanner(db, graph, this.#expiry.source, candidates);
      for (;;) {
        const outcome = await outwaitLocks(() => scanner.takeChunk(position, work));
        if (outcome === "end") break;
        if (outcome === "more") continue;
        await this.#enterSingle(outcome.chunk);
        position.cursor = outcome.chunk.after();
      }
    }
    return this;
  }

  /** The rows in some place that a run would find expired by now. */
  async #roots(tx: Connection, physical: Table, place: Sql): Promise<Row[]> {
    const { gone } = this.#ledger;
    const { source, link } = this.#expiry;
    const where = sql`${this.#includes} AND ${isCandidate(this.#expiry, this.#cutoff)}`;
    const rows = (await selectRows(tx, narrowed({ source, physical, where }, place))).filter((row) => !gone.has(row));
    if (!link) return rows;
    const parents = await tx.rows<[string, string]>(sql`
      SELECT ctid, pgdrain_table::text || pgdrain_ctid::text
      FROM ${fromPhysical(physical, source)}, LATERAL (${join(parentQueries(link), " UNION ALL ")}) pgdrain_parents WHERE ${atRows(rows)}`);
    const held = new Set(parents.filter(([, id]) => !this.#goneBefore.has({ id })).map(([ctid]) => ctid));
    return rows.filter(({ ctid }) => !held.has(ctid));
  }

  /** It locks no row, so its time is no reason to take fewer. */
  async #enterChunk(tx: Connection, { parts }: Chunk): Promise<Pick<Applied, "picked" | "load" | "milliseconds">> {
    const { graph } = this.#schema;
    const { physical, where } = (parts[0] as Chunk["parts"][number]).rows;
    const rootsAmong = (rows: readonly Row[]): Promise<Row[]> => this.#roots(tx, physical, atRows(rows));
    const hearing = { tx, graph, rules: { limit: ROWS_A_STEP, ...this.#ledger.rules }, rootsAmong };
    const { going, spared } = await judge(hearing, inTable(physical, atRows(await this.#roots(tx, physical, where))));
    if (going.dependsOnOrder || (await this.#updatesFail(tx, going))) throw new Rollback("violation");
    this.#ledger.enter(graph, going.found);
    const picked = going.levels[0]?.[0]?.count ?? 0;
    this.freed += picked;
    for (const foreignKey of spared.values()) increment(this.skippedByKey, foreignKey.label);
    return { picked, load: going.size, milliseconds: 0 };
  }

  async #updatesFail(tx: Connection, going: Walk): Promise<boolean> {
    const rewrites = going.blockers.filter(({ foreignKey, row }) => foreignKey.role === "rewrite" && !going.has(row));
    for (const [foreignKey, blockers] of Map.groupBy(rewrites, (blocker) => blocker.foreignKey)) {
      const roots = going.levels[0]?.flatMap(({ sets }) => sets.flatMap(rowsOf)) ?? [];
      const rehearsal = { tx, graph: this.#schema.graph, roots, foreignKey, canWrite: await tx.canWrite() };
      if (
        await rehearseUpdate(
          rehearsal,
          blockers.map(({ row }) => row),
        )
      )
        return true;
    }
    return false;
  }

  /** A row that is too heavy to count at once, or whose fate takes a preflight to tell. */
  async #enterSingle({ parts }: Chunk): Promise<void> {
    const { db } = this.#engine;
    const { physical, where } = (parts[0] as Chunk["parts"][number]).rows;
    const name = await db.readAtLength(async (tx) => {
      const [row] = await this.#roots(tx, physical, where);
      return row && keyOfRow(tx, row);
    });
    if (!name) return;
    const root = rowRoot(this.#expiry.source, physical, name.values, undefined);
    const [obstacle] = errorsAmong(await preflightFindings(db, this.#schema, root));
    if (obstacle) return increment(this.skippedByKey, obstacle.key ?? obstacle.code);
    await this.#ledger.enterAll(db, this.#schema.graph, root);
    this.freed++;
  }
}
