import { z } from "zod";
import { canBlock } from "../catalog/foreign-keys.ts";
import type { Graph } from "../catalog/graph.ts";
import { reach } from "../catalog/order.ts";
import type { ForeignKey, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { isLockConflict, isTimeout } from "../db/errors.ts";
import type { TransactionMode } from "../db/transaction.ts";
import { traceAncestry } from "../rows/ancestry.ts";
import { type ChildTarget, childTargets } from "../rows/children.ts";
import { type Position, positionSchema, type Taken, takeChunk } from "../rows/chunks.ts";
import { type Cursor, startCursor } from "../rows/cursor.ts";
import { type Found, goes, type Step } from "../rows/level-query.ts";
import { takeTurnForLocks } from "../rows/lock-table.ts";
import { withReadAhead } from "../rows/read-ahead.ts";
import { findRoot, type Root, rootKeys } from "../rows/root.ts";
import { keyInSet, makeRow, type Row, rowKeySchema } from "../rows/row.ts";
import { type Chunk, Scanner, standsIn } from "../rows/scanner.ts";
import { rowByKey, tableOf, tablesOf } from "../rows/select.ts";
import { Walk, type WalkRules } from "../rows/walk.ts";

const frameSchema = z.object({
  name: rowKeySchema,
  depth: z.number(),
  /** Absent until the row has proved too heavy to read at once. */
  pass: positionSchema.optional(),
});
type Frame = z.infer<typeof frameSchema>;

/** The rows whose descendants are still to be read. Absent before the first step. */
export const censusStateSchema = z.object({ stack: z.array(frameSchema).optional() });
export type CensusState = z.infer<typeof censusStateSchema>;

/** Rows that point at doomed rows which lie `depth` foreign keys below the root. */
export type FoundAt = Found & { readonly depth: number };

export interface CensusPlan extends Pick<WalkRules, "limit" | "isGone" | "manner"> {
  readonly graph: Graph;
  readonly root: Root;
  follows(foreignKey: ForeignKey): boolean;
  /** `visit` reads the rows that are only counted too. */
  readonly readsRows?: boolean;
  readonly mode?: TransactionMode;
  /** Runs on the snapshot that the rows were read on. If it throws, they are offered again. */
  visit(tx: Connection, found: readonly FoundAt[], roots: readonly Row[]): Promise<void> | void;
}

const LEVELS_A_STEP = 64;
const MOST_FRAMES_A_STEP = 8;
const TOO_MUCH = { reason: "too_many_rows" } as const;

/** What one read has covered, and the rows from which to go on. It locks no row, so its time is no reason to take fewer. */
type Covered = Taken & { readonly frames: readonly Frame[] };

function rowsIn(found: readonly Found[]): number {
  return found.reduce((rows, { count }) => rows + count, 0);
}

/** These foreign keys, and the cascades that lead from the root to them. */
export function waysTo(graph: Graph, foreignKeys: readonly ForeignKey[]): Set<ForeignKey> {
  return reach(foreignKeys, ({ parent }) =>
    [...new Set(parent.physicalTables.flatMap((physical) => graph.foreignKeysFrom(physical)))].filter(
      ({ role }) => role === "cascade",
    ),
  );
}

/**
 * Reads all that lies below a root in short transactions, with flat memory.
 * A row that several cascades reach is visited at the end of the shortest, and unless `isGone` says so maybe of others.
 */
export class Census {
  readonly #db: Database;
  readonly #plan: CensusPlan;
  readonly #state: CensusState;
  readonly #scanners = new WeakMap<Frame, Scanner<ChildTarget>>();

  /** Moves `state` on in place. */
  constructor(db: Database, plan: CensusPlan, state: CensusState) {
    this.#db = db;
    this.#plan = plan;
    this.#state = state;
  }

  /** Does one bounded piece of work, and says whether all is done. */
  async step(): Promise<boolean> {
    const { graph, root } = this.#plan;
    this.#state.stack ??= rootKeys(root, (await this.#db.read((tx) => findRoot(tx, root))).rows).map((name) => ({
      name,
      depth: 0,
    }));
    const { stack } = this.#state;
    const frame = stack.at(-1);
    if (frame?.pass) await this.#readChunk(stack, frame, frame.pass);
    else if (frame) {
      const covered = await this.#readBelow(frame, [{ rows: rowByKey(graph, frame.name) }]);
      if (covered) stack.splice(-1, 1, ...covered.frames);
      else frame.pass = { cursor: startCursor() };
    }
    return stack.length === 0;
  }

  async #readChunk(stack: Frame[], frame: Frame, pass: Position): Promise<void> {
    const { follows, limit } = this.#plan;
    const scanner = this.#scanners.get(frame) ?? new Scanner(this.#db, this.#targets(frame, pass.cursor));
    this.#scanners.set(frame, scanner);
    // A foreign key can stop mattering halfway, and the cursor must keep its place.
    const next = async (cursor: Cursor, size: number): Promise<Chunk<ChildTarget> | undefined> => {
      const chunk = await scanner.next(cursor, size);
      if (!chunk?.parts.length) return chunk;
      const parts = chunk.parts.filter(({ target }) => follows(target.edge.foreignKey));
      return { ...chunk, parts, after: parts.length > 0 ? chunk.after : () => chunk.afterTable };
    };
    const take = async ({ parts, size }: Chunk<ChildTarget>): Promise<Covered | typeof TOO_MUCH> => {
      const steps = parts.map(({ rows, target }) => ({ rows, foreignKey: target.edge.foreignKey }));
      const covered = await this.#readBelow(frame, steps, size === 1);
      stack.push(...(covered?.frames ?? []));
      return covered ?? TOO_MUCH;
    };
    const outcome = await takeChunk({ next }, pass, { rows: limit, connections: 1, take });
    if (outcome === "end") stack.pop();
    else if (outcome !== "more") outcome.shrink();
  }

  /** Rows that are only counted can go by ranges of blocks. For the others, an update must not hide one. */
  #targets({ name }: Frame, cursor: Cursor): ChildTarget[] {
    const { graph, follows } = this.#plan;
    const all = childTargets(graph, graph.edgesTo(tableOf(graph, name.tableOid)), name);
    return all
      .filter((target) => follows(target.edge.foreignKey) || standsIn(cursor, target))
      .map((target) => {
        const { foreignKey, physical } = target.edge;
        const byKey =
          canBlock(foreignKey) || (foreignKey.role === "cascade" && graph.foreignKeysTo(physical).length > 0);
        return { ...target, byKey, allowsRanges: !byKey };
      });
  }

  /**
   * Visits what lies below the frame's row, or below some of its children. Where that is too much, it stops at a
   * level of few rows and gives those as frames; with no such level it visits nothing and gives undefined.
   * A single child cannot be split, so it is visited alone and becomes a frame.
   */
  async #readBelow(frame: Frame, steps: Step[], isSingle = false): Promise<Covered | undefined> {
    const { graph, root, mode, visit, follows, limit, isGone, manner } = this.#plan;
    const below = steps.flatMap(({ rows }) => tablesOf(rows).flatMap((physical) => graph.below(physical).foreignKeys));
    const read = async (tx: Connection): Promise<Covered | undefined> => {
      takeTurnForLocks(
        tx,
        [...new Set(below)].filter(follows).flatMap(({ child }) => child.physicalTables),
      );
      const roots = (await findRoot(tx, root)).rows;
      const walk = new Walk(tx, graph, { follows, limit, isGone, manner }).start(steps);
      let isComplete = false;
      while (!isComplete && !walk.isTooLarge && walk.levels.length < (isSingle ? 1 : LEVELS_A_STEP))
        isComplete = !(await walk.nextLevel());

      const levels = walk.levels.slice(steps[0]?.foreignKey ? 0 : 1, walk.isTooLarge ? -1 : undefined);
      const end = isComplete
        ? levels.length
        : levels.findLastIndex((level) => rowsIn(this.#goingOn(level)) <= MOST_FRAMES_A_STEP) + 1;
      if (end === 0 && !isComplete) return undefined;
      const open = isComplete ? [] : this.#goingOn(levels[end - 1] ?? []);
      const frames = await this.#framesFor(tx, open, frame.depth + end, roots);
      const found = levels
        .slice(0, end)
        .flatMap((level, i) => level.map((each) => ({ ...each, depth: frame.depth + i })));
      await visit(tx, found, roots);
      return { frames, picked: rowsIn(walk.levels[0] ?? []), load: walk.size, milliseconds: 0 };
    };
    // A rehearsal of many rows can run into the application's updates every time.
    const callsForLess = (error: unknown): boolean => !isSingle && (isTimeout(error) || isLockConflict(error));
    const onlyCounts = (step: Step): boolean => !this.#plan.readsRows && !manner?.(step).lists;
    const reach = { graph, steps, limit, follows, onlyCounts };
    return withReadAhead(this.#db, reach, () => this.#db.read(read, mode)).catch((error) =>
      callsForLess(error) ? undefined : Promise.reject(error),
    );
  }

  /** The rows of a level below which there is more to read. */
  #goingOn(level: readonly Found[]): Found[] {
    const { graph, follows } = this.#plan;
    return level.filter(
      (found) => goes(found) && found.sets.some(({ table }) => graph.foreignKeysTo(table).some(follows)),
    );
  }

  /** In a ring, it goes on only from a row that no shorter cascade reaches. */
  async #framesFor(tx: Connection, found: readonly Found[], depth: number, roots: readonly Row[]): Promise<Frame[]> {
    const { graph, isGone } = this.#plan;
    const hasManyWaysIn = (physical: Table): boolean =>
      graph.foreignKeysFrom(physical).filter(({ role }) => role === "cascade").length > 1;
    const canLoop = (physical: Table): boolean =>
      graph.isInCycle(physical) && [...graph.below(physical).doomed].some(hasManyWaysIn);
    const all = found.flatMap(({ sets }) =>
      sets.flatMap((set) => set.ctids.map((ctid, i) => ({ row: makeRow(set.table, ctid), name: keyInSet(set, i) }))),
    );
    const doubtful = isGone ? [] : all.map(({ row }) => row).filter(({ table }) => canLoop(table));
    const ancestry = await traceAncestry(tx, graph, roots, doubtful, { exactUpTo: depth - 1 });
    return all.filter(({ row }) => ancestry.depthOf(row) >= depth).map(({ name }) => ({ name, depth }));
  }
}
