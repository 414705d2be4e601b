import { z } from "zod";
import { canBlock } from "../catalog/foreign-keys.ts";
import type { Graph } from "../catalog/graph.ts";
import type { ForeignKey, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { isLockConflict, isTimeout } from "../db/errors.ts";
import type { TransactionMode } from "../db/transaction.ts";
import { traceAncestry } from "../rows/ancestry.ts";
import { type ChildTarget, childTargets } from "../rows/children.ts";
import { type Found, goes, type Step } from "../rows/level-query.ts";
import { takeTurnForLocks } from "../rows/lock-table.ts";
import { findRoot, type Root, rootKeys } from "../rows/root.ts";
import { keyInSet, makeRow, type Row, rowKeySchema } from "../rows/row.ts";
import { cursorSchema, Scanner, startCursor } from "../rows/scanner.ts";
import { rowByKey, tableOf, tablesOf } from "../rows/select.ts";
import { Walk, type WalkRules } from "../rows/walk.ts";

const frameSchema = z.object({
  name: rowKeySchema,
  depth: z.number(),
  /** Absent until the row has proved too heavy to read at once. */
  paging: z.object({ cursor: cursorSchema, size: z.number() }).optional(),
});
type Frame = z.infer<typeof frameSchema>;

/** The rows whose descendants are still to be read. Absent before the first step. */
export const censusStateSchema = z.object({ stack: z.array(frameSchema).optional() });
export type CensusState = z.infer<typeof censusStateSchema>;

/** The rows that point at the doomed rows which lie `depth` foreign keys below the root. */
export interface Level {
  readonly found: readonly Found[];
  readonly depth: number;
}

export interface CensusPlan extends Pick<WalkRules, "limit" | "isGone" | "manner"> {
  readonly graph: Graph;
  readonly root: Root;
  follows(foreignKey: ForeignKey): boolean;
  readonly mode?: TransactionMode;
  /** Runs on the snapshot that the levels were read on. If it throws, they are offered again. */
  visit(tx: Connection, levels: readonly Level[], roots: readonly Row[]): Promise<void> | void;
}

const LEVELS_A_STEP = 64;
const MOST_FRAMES_A_STEP = 8;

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
    const { graph, root, limit } = this.#plan;
    this.#state.stack ??= rootKeys(root, (await this.#db.read((tx) => findRoot(tx, root))).rows).map((name) => ({
      name,
      depth: 0,
    }));
    const { stack } = this.#state;
    const frame = stack.at(-1);
    if (frame?.paging) await this.#readChunk(stack, frame, frame.paging);
    else if (frame) {
      const open = await this.#readBelow(frame, [{ rows: rowByKey(graph, frame.name) }], false);
      if (open) stack.splice(-1, 1, ...open.frames);
      else frame.paging = { cursor: startCursor(), size: Math.min(1_000, limit / 5) };
    }
    return stack.length === 0;
  }

  async #readChunk(stack: Frame[], frame: Frame, paging: NonNullable<Frame["paging"]>): Promise<void> {
    const { graph, follows, limit } = this.#plan;
    const scanner = this.#scanners.get(frame) ?? new Scanner(this.#db, this.#targets(frame));
    this.#scanners.set(frame, scanner);
    const chunk = await scanner.next(paging.cursor, paging.size);
    if (!chunk) return void stack.pop();
    const steps = chunk.parts
      .map(({ rows, target }) => ({ rows, foreignKey: target.edge.foreignKey }))
      .filter(({ foreignKey }) => follows(foreignKey));
    if (steps.length === 0) {
      paging.cursor = chunk.parts.length > 0 ? chunk.afterTable : chunk.after();
      return;
    }
    const open = await this.#readBelow(frame, steps, chunk.size === 1);
    const rows = chunk.size ?? open?.picked ?? paging.size;
    const fitting = (0.7 * limit * rows) / Math.max(1, open?.size ?? 0);
    paging.size = Math.ceil(open ? Math.max(1, Math.min(fitting, 4 * paging.size)) : rows / 4);
    if (!open) return;
    paging.cursor = chunk.after(open.picked);
    stack.push(...open.frames.filter(({ name }) => graph.foreignKeysTo(tableOf(graph, name.tableOid)).some(follows)));
  }

  /** Rows that are only counted can go by ranges of blocks. For the others, an update must not hide one. */
  #targets({ name }: Frame): ChildTarget[] {
    const { graph } = this.#plan;
    const edges = graph.edgesTo(tableOf(graph, name.tableOid));
    return childTargets(graph, edges, name).map((target) => {
      const { foreignKey, physical } = target.edge;
      const byKey = canBlock(foreignKey) || (foreignKey.role === "cascade" && graph.foreignKeysTo(physical).length > 0);
      return { ...target, byKey, allowsRanges: !byKey };
    });
  }

  /**
   * Visits what lies below the frame's row, or below some of its children. Where that is too much, it stops at a
   * level of few rows and gives those as frames; with no such level it visits nothing and gives undefined.
   */
  async #readBelow(
    frame: Frame,
    steps: Step[],
    isSingle: boolean,
  ): Promise<{ frames: Frame[]; picked: number; size: number } | undefined> {
    const { graph, root, mode, visit, follows, limit, isGone, manner } = this.#plan;
    const below = steps.flatMap(({ rows }) => tablesOf(rows).flatMap((physical) => graph.below(physical).foreignKeys));
    const read = async (tx: Connection): Promise<{ frames: Frame[]; picked: number; size: number } | undefined> => {
      takeTurnForLocks(
        tx,
        [...new Set(below)].filter(follows).flatMap(({ child }) => child.physicalTables),
      );
      const roots = (await findRoot(tx, root)).rows;
      const walk = new Walk(tx, graph, { follows, limit, isGone, manner }).start(steps);
      let isComplete = false;
      while (!isComplete && !walk.isTooLarge && walk.levels.length < (isSingle ? 1 : LEVELS_A_STEP))
        isComplete = !(await walk.nextLevel());

      const read = walk.levels.slice(steps[0]?.foreignKey ? 0 : 1, walk.isTooLarge ? -1 : undefined);
      const goingOn = (found: readonly Found[]): Found[] => found.filter((each) => goes(each) && each.sets.length > 0);
      const isNarrow = (found: Found[]): boolean =>
        goingOn(found).reduce((rows, { count }) => rows + count, 0) <= MOST_FRAMES_A_STEP;
      const end = isComplete ? read.length : read.findLastIndex(isNarrow) + 1;
      if (end === 0 && !isComplete) return undefined;
      const frames = isComplete
        ? []
        : await this.#framesFor(tx, goingOn(read[end - 1] ?? []), frame.depth + end, roots);
      await visit(
        tx,
        read.slice(0, end).map((found, i) => ({ found, depth: frame.depth + i })),
        roots,
      );
      return { frames, picked: (walk.levels[0] ?? []).reduce((rows, { count }) => rows + count, 0), size: walk.size };
    };
    // A rehearsal of many rows can run into the application's updates every time.
    const callsForLess = (error: unknown): boolean => !isSingle && (isTimeout(error) || isLockConflict(error));
    return this.#db.read(read, mode).catch((error) => (callsForLess(error) ? undefined : Promise.reject(error)));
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
