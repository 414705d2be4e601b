import { z } from "zod";
import type { Graph } from "../catalog/graph.ts";
import { isIndexed } from "../catalog/indexes.ts";
import { deleteTriggers } from "../catalog/tables.ts";
import type { Table } from "../catalog/types.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import { cursorSchema, type Target } from "./cursor.ts";
import type { Reach } from "./frontier.ts";
import {
  afterCommit,
  afterRollback,
  type Care,
  careOf,
  chunkSize,
  forNewTable,
  MOST_GROWTH,
  type Pace,
  paceSchema,
  type Sample,
  START_PACE,
  TARGET_MS,
} from "./pace.ts";
import type { ReadAhead } from "./read-ahead.ts";
import type { Chunk, Part, Selector } from "./scanner.ts";

export const positionSchema = z.object({ cursor: cursorSchema, pace: paceSchema.optional() });
export type Position = z.infer<typeof positionSchema>;

/** What a chunk took. `picked` is its own rows. */
export type Taken = Omit<Sample, "rows"> & { readonly picked: number };

/** Why a chunk was not taken. */
interface Failure {
  readonly reason: string;
}

export interface ChunkWork<Of extends Target, Rollback extends Failure> {
  /** The most rows that a chunk should change. */
  readonly rows: number;
  /** How many chunks may be taken at once. */
  readonly connections: number;
  /** Every chunk is counted first. */
  readonly mustCount?: boolean;
  /** Absent where `take` sees to that itself. */
  readonly reading?: { readonly ahead: ReadAhead; reachOf(parts: readonly Part<Of>[]): Reach };
  take(chunk: Chunk<Of>, care: Care): Promise<Taken | Rollback>;
  notice?(finding: Finding): void;
}

/** A chunk that was not taken. The position still stands before it, and what follows is the caller's to decide. */
export interface Stuck<Of extends Target, Rollback> {
  readonly chunk: Chunk<Of>;
  readonly rollback: Rollback;
  readonly pace: Pace;
  /** It is one row, and was counted first: no more careful chunk could replace it. */
  readonly isAlone: boolean;
  /** Makes the next chunk smaller. */
  shrink(): void;
}

/** How many rows of a table to take first. Nothing is known yet of what lies below one, and a missing index costs a scan each. */
export function firstRows(graph: Graph, physical: Table): number {
  const foreignKeys = graph.foreignKeysTo(physical);
  if (foreignKeys.length === 0) return START_PACE.size;
  return foreignKeys.every((foreignKey) =>
    foreignKey.child.physicalTables.slice(0, 1).every((child) => isIndexed(foreignKey, child)),
  )
    ? 100
    : 16;
}

/**
 * One turn of the loop that drains, sweeps, dry runs and the preflight share: it takes the next chunk, and sizes the one
 * after it. A caller that shrinks each chunk that fails ends up with a heavy row alone in its chunk.
 */
export async function takeChunk<Of extends Target, Rollback extends Failure>(
  selector: Selector<Of>,
  position: Position,
  work: ChunkWork<Of, Rollback>,
): Promise<"more" | "end" | Stuck<Of, Rollback>> {
  let pace = position.pace ?? START_PACE;
  const size = chunkSize(pace, work.rows);
  const first = await selector.next(position.cursor, size);
  if (!first) return "end";
  if (first.parts.length === 0) {
    position.cursor = first.after();
    return "more";
  }
  if (first.isNew && pace.baseline) {
    // This size was only for measuring a fixed cost, and the table that it was meant for has ended.
    position.pace = { ...pace, size: Math.max(1, pace.baseline.rows), baseline: undefined };
    return "more";
  }
  if (first.isNew) pace = forNewTable(pace);
  const care = careOf(pace, first.isNew || !!work.mustCount);

  // Parallel batches run in lockstep: share locks that overlapped for good would starve an UPDATE of the parent.
  const chunks = [first];
  while (!care.isCounted && !pace.baseline && chunks.length < work.connections) {
    const next = await selector.next((chunks.at(-1) as Chunk<Of>).after(), size);
    if (!next?.parts.length || next.isNew) break;
    chunks.push(next);
  }
  const outcomes = await behindReaders(work, chunks, () =>
    Promise.allSettled(chunks.map((chunk) => work.take(chunk, care))),
  );
  for (const outcome of outcomes) if (outcome.status === "rejected") throw outcome.reason;

  for (const [i, chunk] of chunks.entries()) {
    const { value } = outcomes[i] as PromiseFulfilledResult<Taken | Rollback>;
    if ("reason" in value) {
      const shrink = (): void => {
        position.pace = afterRollback(pace, chunk.size ?? size);
      };
      return { chunk, rollback: value, pace, isAlone: chunk.size === 1 && care.isCounted, shrink };
    }
    const { target } = chunk.parts.at(-1) as Part<Of>;
    const isMeasuring = pace.baseline !== undefined;
    pace = afterCommit(
      pace,
      { rows: chunk.size ?? value.picked, load: value.load, milliseconds: value.milliseconds },
      work.rows,
    );
    if (chunk.isNew) pace.size = Math.min(pace.size, MOST_GROWTH * (target.firstRows ?? pace.size));
    const fixedMs = pace.fixed?.milliseconds ?? 0;
    if (isMeasuring && fixedMs > TARGET_MS) work.notice?.(fixedCost(target.rows.physical, fixedMs));
    const cursor = chunk.after(value.picked);
    // The server's objection was to that table's rows.
    if (cursor.target !== position.cursor.target && position.cursor.target) pace.objection = undefined;
    Object.assign(position, { cursor, pace });
  }
  return "more";
}

function behindReaders<Of extends Target, Result>(
  { reading }: ChunkWork<Of, Failure>,
  chunks: readonly Chunk<Of>[],
  take: () => Promise<Result>,
): Promise<Result> {
  if (!reading) return take();
  const reach = reading.reachOf(chunks.flatMap(({ parts }) => parts));
  const { following } = chunks.at(-1) as Chunk<Of>;
  return reading.ahead.around(
    { ...reach, limit: reach.limit * chunks.length },
    take,
    following && (() => following().then(reading.reachOf)),
  );
}

function fixedCost(physical: Table, fixedMs: number): Finding {
  const triggers = deleteTriggers([physical, ...physical.partitionOf]).filter(({ perRow }) => !perRow);
  const names = triggers.map(({ sqlName }) => sqlName);
  return finding("fixed_cost", { table: physical.label, triggers: names, targetMs: TARGET_MS, fixedMs });
}
