import { columnValues, fromPhysical, pointsAt } from "../../catalog/expressions.ts";
import type { Graph } from "../../catalog/graph.ts";
import type { ForeignKey } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { join, raw, type Sql, sql } from "../../db/sql.ts";
import { goes, type Step } from "../../rows/level-query.ts";
import { atRows, byTable, type Row } from "../../rows/row.ts";
import { inTable, rowsQuery, type Selection } from "../../rows/select.ts";
import { Walk } from "../../rows/walk.ts";
import { addTallies } from "../counts.ts";
import type { Counts } from "../types.ts";
import { plannedRows, tableSizes } from "./planner.ts";
import { type Survey, survey } from "./survey.ts";

/** Rows by table. The updated ones have `UPDATED` before its name. */
export type Tally = Record<string, number>;
export const UPDATED = "update ";

const MOST_WALKED = 20_000;
/** The most rows whose children one condition lists. */
const FEW_ROWS = 50;
const DEEPEST = 6;

function scaled(tally: Tally, factor: number): Tally {
  return Object.fromEntries(Object.entries(tally).map(([table, rows]) => [table, rows * factor]));
}

/** Still one from each part of the range. */
function thinned(sample: readonly Row[], size: number): readonly Row[] {
  if (sample.length <= size) return sample;
  return Array.from(
    { length: size },
    (_, i) => sample[Math.floor(((i + Math.random()) * sample.length) / size)] as Row,
  );
}

/** Works out how many rows are still to change. It counts what is small, and samples what is not. */
export class RowsLeft {
  readonly tx: Connection;
  readonly #done: Counts;
  /** Without this it goes by the planner's statistics, as it must behind a foreign key with no index. */
  readonly #mayRead: boolean;

  constructor(tx: Connection, done: Counts, mayRead: boolean) {
    this.tx = tx;
    this.#done = done;
    this.#mayRead = mayRead;
  }

  /** These rows and all below them. */
  async inSelection(graph: Graph, rows: Selection, depth = 0): Promise<Tally> {
    const { label } = rows.source.table;
    const goesOn = depth <= DEEPEST && rows.source.physicalTables.some((each) => graph.foreignKeysTo(each).length > 0);
    const { size, sample } = await this.#survey(rows, goesOn, this.#done.deletedByTable[label]);
    if (size === 0 || !goesOn) return { [label]: size };
    if (sample.length > 0) return this.likeSample(graph, sample, size, depth);
    // With no row to go by, each table below loses the same share as this one.
    const below = rows.source.physicalTables.flatMap((physical) => [...graph.below(physical).doomed]);
    const sizes = addTallies(
      ...[...(await tableSizes(this.tx, below))].map(([table, all]) => ({ [table.label]: all })),
    );
    return { ...scaled(sizes, Math.min(1, size / (sizes[label] || size))), [label]: size };
  }

  /** The same for `size` rows, of which these are some. */
  async likeSample(graph: Graph, sample: readonly Row[], size: number, depth = 0): Promise<Tally> {
    const walked = this.#mayRead ? await this.#walk(graph, sample) : undefined;
    if (walked) return scaled(walked, size / sample.length);
    if (sample.length > FEW_ROWS)
      return this.likeSample(graph, thinned(sample, Math.max(FEW_ROWS, sample.length >> 3)), size, depth);
    return scaled(await this.#byForeignKey(graph, sample, depth), size / sample.length);
  }

  /** The statistics still hold the rows that are `done`. */
  async #survey(rows: Selection, needsSample: boolean, done = 0): Promise<Survey> {
    const planned = async (): Promise<number> => Math.max(0, (await plannedRows(this.tx, rows)) - done);
    return this.#mayRead ? survey(this.tx, rows, needsSample, planned) : { size: await planned(), sample: [] };
  }

  /** Exact, unless there is too much. */
  async #walk(graph: Graph, sample: readonly Row[]): Promise<Tally | undefined> {
    const steps = [...byTable(sample)].map(([physical, rows]) => ({ rows: inTable(physical, atRows(rows)) }));
    const walk = new Walk(this.tx, graph, { limit: MOST_WALKED, repeats: ({ role }) => role === "cascade" });
    if (!(await walk.start(steps).toEnd())) return undefined;
    const deleted = walk.found.filter(goes).map(({ rows, count }) => ({ [rows.source.table.label]: count }));
    const updated = walk.updates.map(([{ rows }, count]) => ({ [UPDATED + rows.source.table.label]: count }));
    return addTallies(...deleted, ...updated);
  }

  /** Two ways to one table mostly reach the same rows, as a note's project and its issue do. A tree's branches do not. */
  async #byForeignKey(graph: Graph, parents: readonly Row[], depth: number): Promise<Tally> {
    const largest: Tally = {};
    const branches = parents.map(({ table }): Tally => ({ [table.label]: 1 }));
    for (const { foreignKey, rows } of await this.#childrenOf(graph, parents)) {
      const { label } = rows.source.table;
      const tally =
        foreignKey.role === "cascade"
          ? await this.inSelection(graph, rows, depth + 1)
          : { [UPDATED + label]: (await this.#survey(rows, false, this.#done.updatedByTable[label])).size };
      if (label === foreignKey.parent.table.label) branches.push(tally);
      else for (const [table, each] of Object.entries(tally)) largest[table] = Math.max(largest[table] ?? 0, each);
    }
    return addTallies(largest, ...branches);
  }

  /** They go by the parents' values, as the planner knows which of those are common. */
  async #childrenOf(graph: Graph, parents: readonly Row[]): Promise<Required<Step>[]> {
    const tests = new Map<ForeignKey, Sql[]>();
    for (const [physical, rows] of byTable(parents)) {
      for (const foreignKey of graph.foreignKeysTo(physical).filter(({ role }) => role !== "protect")) {
        const columns = columnValues(foreignKey.pairs.map(({ parent }) => parent));
        const test = (values: string[]): Sql => pointsAt(foreignKey, ({ type }, i) => sql`${values[i]}::${raw(type)}`);
        this.tx.queue(sql`SELECT ${columns} FROM ${fromPhysical(physical)} WHERE ${atRows(rows)}`, (found) =>
          tests.set(foreignKey, [...(tests.get(foreignKey) ?? []), ...found.rows.map(test)]),
        );
      }
    }
    await this.tx.flush();
    const steps = [...tests].map(([foreignKey, each]) => ({
      foreignKey,
      rows: { source: foreignKey.child, where: sql`(${join(each, " OR ")})` },
    }));
    if (!this.#mayRead) return steps;
    // Most are empty in a large schema, and each survey takes a round trip.
    const firsts = await this.tx.all(steps.map(({ rows }) => sql`${rowsQuery(rows)} LIMIT 1`));
    return steps.filter((_, i) => firsts[i]?.rowCount);
  }
}
