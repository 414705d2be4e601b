import type { Graph } from "../../catalog/graph.ts";
import type { Source, Table } from "../../catalog/types.ts";
import type { Database } from "../../db/database.ts";
import { type Sql, sql } from "../../db/sql.ts";
import { type ChunkWork, firstRows, type Position, type Stuck, takeChunk } from "../../rows/chunks.ts";
import { startCursor, type Target } from "../../rows/cursor.ts";
import { chunkSize, START_PACE } from "../../rows/pace.ts";
import { type Chunk, type Part, Scanner, type Selector } from "../../rows/scanner.ts";
import { narrowed, type PhysicalSelection } from "../../rows/select.ts";
import type { Rollback } from "../batch/rollback.ts";

/** A part of a table that holds the next candidates. */
export interface RowRange {
  readonly where: Sql;
  readonly hasIndex: boolean;
  /** The most rows that it has, if that is known. */
  readonly rows?: number;
}

/** Where to look for the rows of one physical table. */
export interface RowRanges {
  readonly physical: Table;
  /** What a row must meet if it was found by its ctid or key. The `where` of a range and the guard imply it. */
  readonly includes?: Sql;
  /** undefined when there are no more. It is the same range until `nextRange` is called. */
  range(chunkRows: number): Promise<RowRange | undefined>;
  nextRange(): void;
  /** A guess at the next range, for readers. It moves nothing on. */
  following?(chunkRows: number): Promise<RowRange | undefined>;
}

export interface SweepTarget {
  readonly source: Source;
  readonly ranges: RowRanges;
  /** Which rows go. It is checked in the transaction that deletes them. */
  readonly guard: { readonly condition: Sql; readonly text: string };
}

/** The rows in some place that are to go. */
export function rootsAt({ source, ranges, guard }: SweepTarget, place: Sql): PhysicalSelection {
  return narrowed({ source, physical: ranges.physical, where: guard.condition }, place);
}

/** Moves `state` on in place. */
export function onlyRange(physical: Table, range: RowRange, state: { isSwept?: boolean } = {}): RowRanges {
  const nextRange = (): void => void Object.assign(state, { isSwept: true });
  return { physical, range: async () => (state.isSwept ? undefined : range), nextRange };
}

/** The rows in some place that belong to the ranges. */
export function among({ includes }: RowRanges, place: Sql): Sql {
  return includes ? sql`${place} AND (${includes}) IS TRUE` : place;
}

/** The cursor behind a range that went as one chunk. */
const WHOLE = "whole";

export type ChunkTaker = (
  position: Position,
  work: ChunkWork<Target, Rollback>,
) => Promise<"more" | "end" | Stuck<Target, Rollback>>;

/** Takes chunks from one range after another, for a sweep or its dry run. */
export function chunkTaker(db: Database, graph: Graph, { source, ranges }: SweepTarget): ChunkTaker {
  const { physical } = ranges;
  let inHand: Selector | undefined;
  return async (position, work) => {
    if (!inHand) {
      const range = await ranges.range(chunkSize(position.pace ?? START_PACE, work.rows));
      if (!range) return "end";
      // With nothing below the rows, the pace's own start is small enough.
      const isUntried = !position.pace && graph.foreignKeysTo(physical).length > 0;
      inHand = chunksOf(db, ranges, range.rows, {
        name: "",
        rows: { source, physical, where: range.where },
        hasIndex: range.hasIndex,
        allowsRanges: range.rows === undefined,
        firstRows: isUntried ? firstRows(graph, physical) : undefined,
      });
    }
    const outcome = await takeChunk(inHand, position, work);
    if (outcome !== "end") return outcome;
    inHand = undefined;
    position.cursor = startCursor();
    ranges.nextRange();
    return "more";
  };
}

/**
 * Reading ctids and sending them back costs more than the DELETE, so a range that fits a chunk goes by its own
 * condition. If that is rolled back it fits no longer, and only ctids can single out one row.
 */
function chunksOf(db: Database, ranges: RowRanges, rows: number | undefined, target: Target): Selector {
  const scanner = new Scanner(db, [target]);
  const whole = (where: Sql): Part => ({ target, place: where, rows: { ...target.rows, where } });
  return {
    async next(cursor, size): Promise<Chunk | undefined> {
      if (cursor.target === WHOLE) return undefined;
      const following = async (): Promise<Part[]> => {
        const range = await ranges.following?.(size);
        return range?.rows ? [whole(range.where)] : [];
      };
      if (cursor.target === undefined && !target.firstRows && rows && rows > 1 && rows <= size) {
        const end = startCursor(WHOLE);
        return {
          parts: [whole(target.rows.where)],
          following,
          size: rows,
          isNew: false,
          after: () => end,
          afterTable: end,
        };
      }
      const chunk = await scanner.next(cursor, size);
      if (!chunk) return undefined;
      // A range of blocks holds the rows of other ranges too.
      const placeOf = (part: Part): Sql => (chunk.size === undefined ? part.rows.where : among(ranges, part.place));
      const parts = chunk.parts.map((part) => ({ ...part, place: placeOf(part) }));
      const isLast = chunk.after().target === chunk.afterTable.target;
      return { ...chunk, parts, following: isLast ? following : chunk.following };
    },
  };
}
