import { z } from "zod";
import type { Graph, Lane } from "../catalog/graph.ts";
import type { Key, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { isLockConflict, isTimeout } from "../db/errors.ts";
import { stepToEnd } from "../db/locks.ts";
import type { TransactionMode } from "../db/transaction.ts";
import { traceAncestry } from "../rows/ancestry.ts";
import { cursorSchema, type Finder, type Page, startCursor } from "../rows/finder.ts";
import { type Edge, hop } from "../rows/hop.ts";
import { laneFinder, namedRow, tableOfName } from "../rows/lane.ts";
import { findRoot, type Root, rootNames } from "../rows/root.ts";
import { byTable, nameOf, type Row, type RowName, rowNameSchema, uniqueRows } from "../rows/row.ts";
import { selectRows } from "../rows/select.ts";

const frameSchema = z.object({
  name: rowNameSchema,
  depth: z.number(),
  /** Absent until the row has proved too heavy to read at once. */
  paging: z.object({ lane: z.number(), cursor: cursorSchema, size: z.number() }).optional(),
});
type Frame = z.infer<typeof frameSchema>;

/** The rows whose descendants are still to be read. Absent before the first step. */
export const censusStateSchema = z.object({ stack: z.array(frameSchema).optional() });
export type CensusState = z.infer<typeof censusStateSchema>;

/** The edges to the doomed rows that lie `depth` keys below the root. */
export interface Level {
  readonly edges: readonly Edge[];
  readonly depth: number;
}

export interface CensusPlan {
  readonly graph: Graph;
  readonly root: Root;
  /** The keys to follow. */
  readonly keys: ReadonlySet<Key>;
  readonly mode?: TransactionMode;
  /** Runs on the snapshot that the levels were read on. If it throws, they are offered again. */
  visit(tx: Connection, levels: readonly Level[], roots: readonly Row[]): Promise<void> | void;
}

const ROWS_A_STEP = 5_000;
const LEVELS_A_STEP = 64;
const MOST_FRAMES_A_STEP = 8;

const cascaded = (level: Level): Row[] =>
  level.edges.filter(({ key }) => key.role === "cascade").map(({ child }) => child);

/**
 * Reads all that lies below a root in short transactions, with flat memory.
 * A doomed row is visited once, at the end of its shortest cascade, so cycles and diamonds need no list of seen rows.
 */
export class Census {
  readonly #db: Database;
  readonly #plan: CensusPlan;
  readonly #state: CensusState;
  readonly #finders = new WeakMap<object, Finder>();

  /** Moves `state` on in place. */
  constructor(db: Database, plan: CensusPlan, state: CensusState) {
    this.#db = db;
    this.#plan = plan;
    this.#state = state;
  }

  /** Does one bounded piece of work, and says whether all is done. */
  async step(): Promise<boolean> {
    const { root } = this.#plan;
    this.#state.stack ??= rootNames(root, (await this.#db.read((tx) => findRoot(tx, root))).rows).map((name) => ({
      name,
      depth: 0,
    }));
    const { stack } = this.#state;
    const frame = stack.at(-1);
    if (frame?.paging) await this.#readPage(stack, frame, frame.paging);
    else if (frame) {
      const open = await this.#readBelow(frame);
      if (open) stack.splice(-1, 1, ...open);
      else frame.paging = { lane: 0, cursor: startCursor(), size: ROWS_A_STEP / 5 };
    }
    return stack.length === 0;
  }

  async #readPage(stack: Frame[], frame: Frame, paging: NonNullable<Frame["paging"]>): Promise<void> {
    const { graph, keys } = this.#plan;
    const lane = graph.lanesTo(tableOfName(graph, frame.name)).filter(({ key }) => keys.has(key))[paging.lane];
    if (!lane) return void stack.pop();
    const finder = this.#finders.get(paging) ?? laneFinder(this.#db, graph, lane, frame.name, paging.cursor, true);
    this.#finders.set(paging, finder);

    const [page] = await finder.pages(paging.size);
    if (page) {
      const open = await this.#readBelow(frame, { lane, page });
      paging.size = open ? Math.min(ROWS_A_STEP, Math.ceil(paging.size * 1.25)) : Math.ceil((page.size ?? 1) / 3);
      if (!open) return;
      finder.pass(page, 0);
      stack.push(...open);
    }
    if (finder.isExhausted) frame.paging = { lane: paging.lane + 1, cursor: startCursor(), size: ROWS_A_STEP / 5 };
  }

  /**
   * Visits what lies below the frame's row, or below one page of its children. Where that is too much, it stops at a
   * level of few rows and gives those as frames; with no such level it visits nothing and gives undefined.
   */
  async #readBelow(frame: Frame, part?: { lane: Lane; page: Page }): Promise<Frame[] | undefined> {
    const { graph, root, mode, visit } = this.#plan;
    const isSingle = part?.page.size === 1;
    const read = async (tx: Connection): Promise<Frame[] | undefined> => {
      const roots = (await findRoot(tx, root)).rows;
      const rows = await selectRows(tx, namedRow(graph, frame.name));
      const paged = part && rows[0] ? await selectRows(tx, part.page) : [];
      let edges = part
        ? paged.map((child) => ({ key: part.lane.key, child, parent: rows[0] as Row }))
        : await this.#edgesTo(tx, rows, ROWS_A_STEP);

      const levels: Level[] = [];
      for (let room = ROWS_A_STEP; edges; ) {
        const depth = frame.depth + levels.length;
        const level = { edges: await this.#firstArrivals(tx, edges, depth, roots), depth };
        levels.push(level);
        room -= edges.length;
        const goesOn = !isSingle && levels.length < LEVELS_A_STEP && cascaded(level).length > 0;
        edges = goesOn ? await this.#edgesTo(tx, cascaded(level), room) : undefined;
      }

      const last = levels.findLast((level) => cascaded(level).length <= MOST_FRAMES_A_STEP);
      if (!last) return undefined;
      const open: Frame[] = [];
      for (const row of cascaded(last)) open.push({ name: (await nameOf(tx, row)) as RowName, depth: last.depth + 1 });
      await visit(tx, levels.slice(0, levels.indexOf(last) + 1), roots);
      return open;
    };
    // A rehearsal of many rows can run into the application's updates every time.
    const callsForLess = (error: unknown): boolean => !isSingle && (isTimeout(error) || isLockConflict(error));
    return this.#db.read(read, mode).catch((error) => (callsForLess(error) ? undefined : Promise.reject(error)));
  }

  /** undefined if there are more than `room`. */
  async #edgesTo(tx: Connection, rows: readonly Row[], room: number): Promise<Edge[] | undefined> {
    const { graph, keys } = this.#plan;
    let edges: Edge[] = [];
    for (const [leaf, group] of byTable(rows)) {
      for (const key of graph.keysTo(leaf).filter((each) => keys.has(each))) {
        edges = edges.concat(
          await hop(tx, { key, toward: "child", leaf, rows: group, limit: room - edges.length + 1 }),
        );
        if (edges.length > room) return undefined;
      }
    }
    return edges;
  }

  /** Drops each cascading edge whose row is reached sooner, or as soon by an edge that sorts first. */
  async #firstArrivals(tx: Connection, edges: Edge[], depth: number, roots: readonly Row[]): Promise<Edge[]> {
    const { graph } = this.#plan;
    const cascades = (leaf: Table): Key[] => graph.keysFrom(leaf).filter((key) => key.role === "cascade");
    // A link's target need not be unique, so one link alone can reach a row twice.
    const hasManyWaysIn = (leaf: Table): boolean => cascades(leaf).length > 1 || cascades(leaf)[0]?.origin === "link";

    let rivals: Edge[] = [];
    const arrivals = edges.filter(({ key }) => key.role === "cascade");
    for (const [leaf, group] of Map.groupBy(arrivals, ({ child }) => child.table)) {
      for (const key of hasManyWaysIn(leaf) ? cascades(leaf) : []) {
        const rows = uniqueRows(
          group.filter((edge) => edge.key !== key || key.origin === "link").map(({ child }) => child),
        );
        rivals = rivals.concat(await hop(tx, { key, toward: "parent", leaf, rows }));
      }
    }
    const ancestry = await traceAncestry(
      tx,
      graph,
      roots,
      rivals.map(({ parent }) => parent),
      depth,
    );
    const rivalsOf = Map.groupBy(rivals, ({ child }) => child.id);
    const beats = (rival: Edge, edge: Edge): boolean => {
      const order =
        ancestry.depthOf(rival.parent) - depth || graph.keys.indexOf(rival.key) - graph.keys.indexOf(edge.key);
      return order < 0 || (order === 0 && rival.parent.id < edge.parent.id);
    };
    const isFirst = (edge: Edge): boolean =>
      !roots.some(({ id }) => id === edge.child.id) &&
      !rivalsOf.get(edge.child.id)?.some((rival) => beats(rival, edge));
    return edges.filter((edge) => edge.key.role !== "cascade" || isFirst(edge));
  }
}

/** Offers every edge below a root to `visit`, some at a time. */
export function visitAllBelow(db: Database, graph: Graph, root: Root, visit: (edges: Edge[]) => void): Promise<void> {
  const visitLevels = (_: Connection, levels: readonly Level[]): void => visit(levels.flatMap(({ edges }) => edges));
  return stepToEnd(new Census(db, { graph, root, keys: new Set(graph.keys), visit: visitLevels }, {}));
}
