import type { Graph } from "../../catalog/graph.ts";
import type { Source, Table } from "../../catalog/types.ts";
import type { Database } from "../../db/database.ts";
import type { Sql } from "../../db/sql.ts";
import { Scanner, startCursor, type Target } from "../../rows/scanner.ts";
import { type ChunkWork, firstRows, type Position, type Stuck, takeChunk } from "../chunks.ts";
import { chunkSize, START_PACE } from "../pace.ts";

/** A part of a table that holds the next candidates. */
export interface RowRange {
  readonly where: Sql;
  readonly hasIndex: boolean;
}

/** Where to look for the rows of one physical table. */
export interface RowRanges {
  readonly physical: Table;
  /** undefined when there are no more. It is the same range until `nextRange` is called. */
  range(chunkRows: number): Promise<RowRange | undefined>;
  nextRange(): void;
}

/** Takes chunks from one range after another, for a sweep or its dry run. */
export class RangeScanner {
  readonly #db: Database;
  readonly #graph: Graph;
  readonly #source: Source;
  readonly #ranges: RowRanges;
  #scanner: Scanner<Target> | undefined;

  constructor(db: Database, graph: Graph, source: Source, ranges: RowRanges) {
    this.#db = db;
    this.#graph = graph;
    this.#source = source;
    this.#ranges = ranges;
  }

  async takeChunk(position: Position, work: ChunkWork<Target>): Promise<"more" | "end" | Stuck<Target>> {
    const { physical } = this.#ranges;
    if (!this.#scanner) {
      const range = await this.#ranges.range(chunkSize(position.pace ?? START_PACE, work.rows));
      if (!range) return "end";
      const rows = { source: this.#source, physical, where: range.where };
      const target = {
        name: "",
        rows,
        hasIndex: range.hasIndex,
        firstRows: position.pace ? undefined : firstRows(this.#graph, physical),
      };
      this.#scanner = new Scanner(this.#db, [target]);
    }
    const outcome = await takeChunk(this.#scanner, position, work);
    if (outcome !== "end") return outcome;
    this.#scanner = undefined;
    position.cursor = startCursor();
    this.#ranges.nextRange();
    return "more";
  }
}
