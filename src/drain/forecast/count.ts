import type { Graph } from "../../catalog/graph.ts";
import type { Connection } from "../../db/connection.ts";
import { type Sql, sql } from "../../db/sql.ts";
import { goes } from "../../rows/level-query.ts";
import { atRows, byTable, type Row } from "../../rows/row.ts";
import { fromSelection, inTable, rowReader, rowsQuery, type Selection } from "../../rows/select.ts";
import { Walk } from "../../rows/walk.ts";
import { addTallies, total } from "../counts.ts";
import type { Counts } from "../types.ts";
import { childrenOf, plannedRows } from "./planner.ts";

/** Rows by table, with the updated ones under a name of their own. */
type Tally = Record<string, number>;

export const SAMPLE_ROWS = 2_000;
const MOST_COUNTED = 50_000;
const MOST_WALKED = 20_000;
const DEEPEST = 6;

function scaled(tally: Tally, factor: number): Tally {
  return Object.fromEntries(Object.entries(tally).map(([table, rows]) => [table, rows * factor]));
}

function countQuery(rows: Selection): Sql {
  return sql`SELECT count(*) FROM (SELECT FROM ${fromSelection(rows)} WHERE ${rows.where} LIMIT ${MOST_COUNTED}) counted`;
}

/** Works out how many rows are still to change. It counts what is small, and samples what is not. */
export class RowsLeft {
  readonly tx: Connection;
  readonly planned: Record<string, number>;
  readonly #done: Counts;

  constructor(tx: Connection, done: Counts, planned: Record<string, number> = {}) {
    this.tx = tx;
    this.#done = done;
    this.planned = { ...planned };
  }

  /** These rows and all below them. `name` stands for the same rows from one estimate to the next. */
  async inSelection(graph: Graph, rows: Selection, name: string): Promise<number> {
    const size = await this.#size(rows, Number(await this.tx.value(countQuery(rows))), name);
    return total(await this.#fromSelection(graph, rows, size, 0, size === 1 ? name : undefined));
  }

  /** The same for `size` rows, of which these are some. */
  async likeSample(graph: Graph, sample: readonly Row[], size: number): Promise<number> {
    return total(await this.#fromSample(graph, sample, size, 0));
  }

  /** The planner's statistics still hold the rows that have gone. */
  async #size(rows: Selection, counted: number, name?: string, done = this.#done.deletedByTable): Promise<number> {
    if (counted < MOST_COUNTED) return counted;
    if (name === undefined) return Math.max(counted, await plannedRows(this.tx, rows));
    this.planned[name] ??= await plannedRows(this.tx, rows);
    return Math.max(counted, this.planned[name] - (done[rows.source.table.label] ?? 0));
  }

  async #fromSelection(graph: Graph, rows: Selection, size: number, depth: number, name?: string): Promise<Tally> {
    const hasNothingBelow = rows.source.physicalTables.every((physical) => graph.foreignKeysTo(physical).length === 0);
    if (size === 0 || hasNothingBelow || depth > DEEPEST) return { [rows.source.table.label]: size };
    const sample = await this.tx.rows(sql`${rowsQuery(rows)} LIMIT ${SAMPLE_ROWS}`);
    return this.#fromSample(graph, sample.map(rowReader(rows.source)), size, depth, name);
  }

  /** One heavy row says little of the others, and a second says that they are alike. */
  async #fromSample(graph: Graph, sample: readonly Row[], size: number, depth: number, name?: string): Promise<Tally> {
    const [first, ...others] = sample;
    if (!first) return {};
    const light = await this.#average(graph, sample);
    if (light) return scaled(light, size);
    const heavy = await this.#belowHeavyRow(graph, first, depth, name);
    if (others.length === 0) return scaled(heavy, size);
    const rest = others.slice(others.length >> 1);
    const each = (await this.#average(graph, rest)) ?? (await this.#belowHeavyRow(graph, rest[0] as Row, depth));
    return addTallies(heavy, scaled(each, size - 1));
  }

  /** What one row takes with it, from as many as one walk can hold. undefined if the first alone is too much. */
  async #average(graph: Graph, sample: readonly Row[]): Promise<Tally | undefined> {
    const steps = [...byTable(sample)].map(([physical, rows]) => ({ rows: inTable(physical, atRows(rows)) }));
    const walk = new Walk(this.tx, graph, { limit: MOST_WALKED, repeats: ({ role }) => role === "cascade" });
    if (!(await walk.start(steps).toEnd()))
      return sample.length > 1 ? this.#average(graph, sample.slice(0, Math.ceil(sample.length / 10))) : undefined;
    const deleted = walk.found.filter(goes).map(({ rows, count }) => ({ [rows.source.table.label]: count }));
    const updated = walk.updates.map(([{ rows }, count]) => ({ [`update ${rows.source.table.label}`]: count }));
    return scaled(addTallies(...deleted, ...updated), 1 / sample.length);
  }

  /** Two ways to one table mostly reach the same rows, as a note's project and its issue do. A tree's branches do not. */
  async #belowHeavyRow(graph: Graph, row: Row, depth: number, name?: string): Promise<Tally> {
    const foreignKeys = graph.foreignKeysTo(row.table).filter(({ role }) => role !== "protect");
    const edges = await childrenOf(this.tx, inTable(row.table, atRows([row])), foreignKeys);
    const counts = await this.tx.all(edges.map(({ rows }) => countQuery(rows)));
    const largest: Tally = {};
    const branches: Tally[] = [];
    for (const [i, { foreignKey, rows }] of edges.entries()) {
      const cascades = foreignKey.role === "cascade";
      const done = cascades ? this.#done.deletedByTable : this.#done.updatedByTable;
      const size = await this.#size(rows, Number(counts[i]?.rows[0]?.[0]), name && `${name} ${foreignKey.id}`, done);
      const tally = cascades
        ? await this.#fromSelection(graph, rows, size, depth + 1)
        : { [`update ${rows.source.table.label}`]: size };
      if (rows.source.physicalTables.includes(row.table)) branches.push(tally);
      else for (const [table, each] of Object.entries(tally)) largest[table] = Math.max(largest[table] ?? 0, each);
    }
    return addTallies({ [row.table.label]: 1 }, largest, ...branches);
  }
}
