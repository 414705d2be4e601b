import { placeholderRow } from "../../catalog/detach.ts";
import type { Schema } from "../../catalog/load.ts";
import type { Connection } from "../../db/connection.ts";
import type { Database } from "../../db/database.ts";
import { outwaitLocks } from "../../db/locks.ts";
import type { Sql } from "../../db/sql.ts";
import { errorsAmong } from "../../errors.ts";
import type { Ledger } from "../../preflight/ledger.ts";
import { keysWithPlaceholder } from "../../preflight/placeholders.ts";
import { preflightFindings } from "../../preflight/preflight.ts";
import { rehearseUpdate } from "../../preflight/rehearse-update.ts";
import type { Position, Taken } from "../../rows/chunks.ts";
import { startCursor } from "../../rows/cursor.ts";
import type { Step } from "../../rows/level-query.ts";
import { chunkSize, START_PACE } from "../../rows/pace.ts";
import { withReadAhead } from "../../rows/read-ahead.ts";
import { rowRoot } from "../../rows/root.ts";
import { atRows, type Row, rowsOf } from "../../rows/row.ts";
import type { Chunk } from "../../rows/scanner.ts";
import { inTable, keyOfRow, selectRows } from "../../rows/select.ts";
import type { Walk } from "../../rows/walk.ts";
import { asRollback, Rollback } from "../batch/rollback.ts";
import { addTallies, total } from "../counts.ts";
import { among, chunkTaker, rootsAt, type SweepTarget } from "./ranges.ts";
import { judge, type Verdict } from "./verdict.ts";

export interface DryTarget extends SweepTarget {
  /** Picks among the rows that its guard lets go, where that depends on what would have gone before. */
  readonly narrow?: (tx: Connection, rows: Row[]) => Promise<Row[]>;
}

const ROWS_A_STEP = 50_000;

/** A sweep that changes nothing, and enters the rows that would go in a ledger. */
export class DrySweep {
  /** How many of the targets' own rows would go. */
  freed = 0;
  skippedByKey: Record<string, number> = {};
  readonly #db: Database;
  readonly #schema: Schema;
  readonly #ledger: Ledger;
  readonly #startsAfresh: boolean;
  readonly #position: Position = { cursor: startCursor() };

  /** The ledger must remember the targets' rows. */
  constructor(db: Database, schema: Schema, ledger: Ledger) {
    this.#db = db;
    this.#schema = schema;
    this.#ledger = ledger;
    this.#startsAfresh = Object.keys(ledger.deletedByTable).length === 0;
  }

  /** How many rows its next chunk will have. */
  get chunkRows(): number {
    return chunkSize(this.#position.pace ?? START_PACE, ROWS_A_STEP);
  }

  async sweep(target: DryTarget): Promise<void> {
    const [db, position, { graph }] = [this.#db, this.#position, this.#schema];
    const onlyCounts = (step: Step): boolean => !this.#ledger.rules.manner(step).lists;
    const take = (chunk: Chunk): Promise<Taken | Rollback> =>
      withReadAhead(db, { graph, steps: chunk.parts, limit: ROWS_A_STEP, onlyCounts }, () =>
        db.read((tx) => this.#enterChunk(tx, target, chunk), "REPEATABLE READ"),
      ).catch((error) => asRollback(error, graph));
    const work = { rows: ROWS_A_STEP, connections: 1, take };
    const takeChunk = chunkTaker(db, graph, target);
    for (;;) {
      const outcome = await outwaitLocks(() => takeChunk(position, work));
      if (outcome === "end") return;
      if (outcome === "more") continue;
      outcome.shrink();
      if (!outcome.isAlone) continue;
      await this.#enterSingle(target, outcome.chunk);
      position.cursor = outcome.chunk.after();
    }
  }

  /** The rows in some place that a sweep would take by now. */
  async #roots(tx: Connection, target: DryTarget, place: Sql): Promise<Row[]> {
    const found = await selectRows(tx, rootsAt(target, place));
    const rows = found.filter((row) => !this.#ledger.gone.has(row));
    return target.narrow?.(tx, rows) ?? rows;
  }

  async #judge(tx: Connection, target: DryTarget, { parts }: Chunk): Promise<Verdict> {
    const rootsAmong = (rows: readonly Row[]): Promise<Row[]> =>
      this.#roots(tx, target, among(target.ranges, atRows(rows)));
    const hearing = { tx, graph: this.#schema.graph, rules: { limit: ROWS_A_STEP, ...this.#ledger.rules }, rootsAmong };
    const { physical } = target.ranges;
    const place = parts[0]?.place as Sql;
    // Where no row can have gone before its turn, the rows need not be read twice.
    const isUntouched = this.#startsAfresh && !target.narrow && hearing.graph.foreignKeysFrom(physical).length === 0;
    if (isUntouched) return judge(hearing, rootsAt(target, place));
    return judge(hearing, inTable(physical, atRows(await this.#roots(tx, target, place))));
  }

  /** It locks no row, so its time is no reason to take fewer. */
  async #enterChunk(tx: Connection, target: DryTarget, chunk: Chunk): Promise<Taken> {
    const { graph } = this.#schema;
    const { going, skippedByKey } = await this.#judge(tx, target, chunk);
    if (going.dependsOnOrder || (await this.#updatesFail(tx, going))) throw new Rollback("wrong_order");
    this.#ledger.enter(graph, going.found);
    const picked = going.levels[0]?.[0]?.count ?? 0;
    this.freed += picked;
    this.skippedByKey = addTallies(this.skippedByKey, skippedByKey);
    return { picked, load: going.size, milliseconds: 0 };
  }

  async #updatesFail(tx: Connection, going: Walk): Promise<boolean> {
    for (const foreignKey of keysWithPlaceholder(this.#schema.graph))
      if ((await selectRows(tx, placeholderRow(foreignKey))).some((row) => going.has(row))) return true;
    const rewrites = going.blockers.filter(({ foreignKey, row }) => foreignKey.role === "rewrite" && !going.has(row));
    for (const [foreignKey, blockers] of Map.groupBy(rewrites, (blocker) => blocker.foreignKey)) {
      const roots = going.levels[0]?.flatMap(({ sets }) => sets.flatMap(rowsOf)) ?? [];
      const rehearsal = { tx, graph: this.#schema.graph, roots, foreignKey };
      const rows = blockers.map(({ row }) => row);
      if (await rehearseUpdate(rehearsal, rows)) return true;
    }
    return false;
  }

  /** A row that is too heavy to count at once, or whose fate takes a preflight to tell. */
  async #enterSingle(target: DryTarget, chunk: Chunk): Promise<void> {
    const db = this.#db;
    const name = await db.readAtLength(async (tx) => {
      const [row] = await this.#roots(tx, target, chunk.parts[0]?.place as Sql);
      return row && keyOfRow(tx, row);
    });
    if (!name) return;
    const root = rowRoot(target.source, target.ranges.physical, name.values, undefined);
    const errors = errorsAmong(await preflightFindings(db, this.#schema, root));
    // The preflight also sees protecting rows that would have gone by now.
    const isFree = errors.some(({ code }) => code === "protected") && (await this.#isUnprotected(target, chunk));
    const obstacle = errors.find(({ code }) => code !== "protected" || !isFree);
    if (obstacle) this.skippedByKey = addTallies(this.skippedByKey, { [obstacle.key ?? obstacle.code]: 1 });
    else {
      await this.#ledger.enterAll(db, this.#schema.graph, root);
      this.freed++;
    }
  }

  /** False also for a row that is too heavy to tell. */
  async #isUnprotected(target: DryTarget, chunk: Chunk): Promise<boolean> {
    const verdict = await this.#db
      .readAtLength((tx) => this.#judge(tx, target, chunk))
      .catch((error) => asRollback(error, this.#schema.graph));
    return (
      !(verdict instanceof Rollback) && total(verdict.skippedByKey) === 0 && verdict.going.levels[0]?.[0]?.count === 1
    );
  }
}
