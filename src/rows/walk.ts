import { canBlock } from "../catalog/foreign-keys.ts";
import type { Graph } from "../catalog/graph.ts";
import type { ForeignKey, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import type { Sql } from "../db/sql.ts";
import {
  canRepeat,
  type Found,
  goes,
  levelQuery,
  type Manner,
  mustList,
  type Step,
  statementsOn,
  stepsDown,
} from "./level-query.ts";
import { filterSet, type Row, type RowSet, rowsOf } from "./row.ts";

export interface WalkRules {
  /** The most rows that may change, beyond which the walk is `isTooLarge`. */
  readonly limit: number;
  /** Every foreign key, unless given. `depth` counts from the rows that the walk started with. */
  follows?(foreignKey: ForeignKey, depth: number): boolean;
  /** Whether a deep chain of this foreign key may be read in one statement, so that a level is no longer one depth. */
  repeats?(foreignKey: ForeignKey): boolean;
  /** Rows to pass over, with all that lies below them, by id. */
  isGone?(id: string): boolean;
  manner?(step: Step): Partial<Manner>;
}

/** A row that points at a doomed one through a foreign key that can block. */
export interface Blocker {
  readonly foreignKey: ForeignKey;
  readonly row: Row;
}

/** Most trees end before this depth, and are read faster level by level. */
export const DEEP = 4;

/** Goes down from some rows, with one round trip a level for all its foreign keys. It finds a doomed row once. */
export class Walk {
  /** For each level, what its statements found. The rows that it started with are the first. */
  readonly levels: Found[][] = [];
  /** Also those that found nothing. */
  readonly steps: Step[] = [];
  /** The server's cascade makes one for each doomed row and foreign key to it. */
  lookups = 0;
  readonly #tx: Connection;
  readonly #graph: Graph;
  readonly #rules: WalkRules;
  readonly #ctids = new Map<Table, Set<string>>();
  readonly #updated: Found[] = [];
  #waiting: Step[] = [];
  #doomed = 0;
  #isCutOff = false;

  constructor(tx: Connection, graph: Graph, rules: WalkRules) {
    this.#tx = tx;
    this.#graph = graph;
    this.#rules = rules;
  }

  /** Only what has rows. */
  get found(): Found[] {
    return this.levels.flat();
  }

  /** The doomed rows that have been listed. */
  get sets(): RowSet[] {
    return this.found.filter(goes).flatMap(({ sets }) => sets);
  }

  get blockers(): Blocker[] {
    return this.found.flatMap(({ foreignKey, sets }) =>
      foreignKey && canBlock(foreignKey) ? sets.flatMap(rowsOf).map((row) => ({ foreignKey, row })) : [],
    );
  }

  /** For each statement that found rows for SET NULL or SET DEFAULT, how many of them are not doomed. */
  get updates(): [Found, number][] {
    const doomedIn = ({ table, ctids }: RowSet): number => ctids.filter((ctid) => this.deletes({ table, ctid })).length;
    return this.#updated.map((found) => [found, found.sets.reduce((rows, set) => rows - doomedIn(set), found.count)]);
  }

  /** The rows that would be deleted or updated. */
  get size(): number {
    return this.updates.reduce((sum, [, rows]) => sum + rows, this.#doomed);
  }

  get limit(): number {
    return this.#rules.limit;
  }

  /** A doomed row below the first ones blocks. Whether the server would remove it in time is the preflight's to judge. */
  get dependsOnOrder(): boolean {
    const { blockers } = this;
    if (blockers.length === 0) return false;
    const first = new Set(this.levels[0]?.flatMap(({ sets }) => sets.flatMap(rowsOf).map(({ id }) => id)));
    return blockers.some(({ row }) => this.has(row) && !first.has(row.id));
  }

  get isTooLarge(): boolean {
    return this.#isCutOff || this.size > this.limit;
  }

  has({ table, ctid }: Pick<Row, "table" | "ctid">): boolean {
    return this.#ctids.get(table)?.has(ctid) ?? false;
  }

  /** A row with a tombstone is among the doomed, and yet stays for its foreign keys to act on. */
  deletes(row: Pick<Row, "table" | "ctid">): boolean {
    return this.has(row) && !row.table.tombstone;
  }

  start(steps: readonly Step[]): this {
    const split = ({ rows, foreignKey }: Step): Step[] =>
      (rows.physical ? [rows] : statementsOn(rows.source, rows.where)).map((each) => ({ rows: each, foreignKey }));
    this.#waiting.push(...steps.flatMap(split));
    return this;
  }

  /** Says whether it got there, and did not stop as too large. */
  async toEnd(): Promise<boolean> {
    while (!this.isTooLarge && (await this.nextLevel()));
    return !this.isTooLarge;
  }

  /** Says whether there was one. */
  async nextLevel(): Promise<boolean> {
    const depth = this.levels.length;
    const steps = this.#waiting.length > 0 ? this.#waiting.splice(0) : this.#stepsBelow(depth);
    if (steps.length === 0) return false;
    this.steps.push(...steps);
    const level: Found[] = [];
    const width = this.levels.at(-1)?.reduce((rows, found) => rows + (goes(found) ? found.count : 0), 0) ?? 0;
    for (const step of steps) {
      const repeats =
        depth >= DEEP - 1 && !!step.foreignKey && !!this.#rules.repeats?.(step.foreignKey) && canRepeat(step, width);
      const { statement, read, example } = levelQuery(this.#graph, step, { ...this.#manner(step), repeats });
      this.#tx.queue(statement, ({ rows }) => level.push(...this.#withoutSeen(read(rows))), example);
    }
    await this.#tx.flush();
    this.levels.push(level);
    this.#updated.push(...level.filter(({ foreignKey }) => foreignKey?.setColumns.length));
    return true;
  }

  #manner(step: Step): Manner {
    return { limit: this.#rules.limit, lists: mustList(this.#graph, step), ...this.#rules.manner?.(step) };
  }

  #withoutSeen(found: Found): Found[] {
    const { limit, isGone } = this.#rules;
    this.#isCutOff ||= found.count > limit;
    let { count } = found;
    const sets = found.sets.flatMap((all) => {
      const seen = this.#ctids.get(all.table) ?? new Set();
      this.#ctids.set(all.table, seen);
      const isNew = (ctid: string): boolean => !goes(found) || seen.size < seen.add(ctid).size;
      const set = filterSet(all, (ctid) => !(found.foreignKey && isGone?.(all.table.oid + ctid)) && isNew(ctid));
      count -= all.ctids.length - set.ctids.length;
      return set.ctids.length > 0 ? [set] : [];
    });
    for (const { table, ctids } of goes(found) ? sets : [])
      this.lookups += ctids.length * this.#graph.foreignKeysTo(table).length;
    if (goes(found)) this.#doomed += count;
    return count > 0 ? [{ ...found, sets, count }] : [];
  }

  /** The parents' values go to the server once, however many foreign keys point at them. */
  #stepsBelow(depth: number): Step[] {
    const parents = (this.levels.at(-1) ?? []).filter(goes).flatMap(({ sets }) => sets);
    const pairs = parents.flatMap((set, position) =>
      this.#graph.foreignKeysTo(set.table).map((foreignKey) => ({ foreignKey, position })),
    );
    const arrays = new Map<string, Sql>();
    return [...Map.groupBy(pairs, ({ foreignKey }) => foreignKey)].flatMap(([foreignKey, sources]) => {
      if (this.#rules.follows?.(foreignKey, depth) === false) return [];
      const positions = sources.map(({ position }) => position);
      const arrayOf = (name: string): Sql => {
        const id = `${positions} ${name}`;
        if (!arrays.has(id))
          arrays.set(id, this.#tx.share(positions.flatMap((i) => parents[i]?.values.get(name) ?? [])));
        return arrays.get(id) as Sql;
      };
      return stepsDown(
        foreignKey,
        foreignKey.pairs.map(({ parent }) => arrayOf(parent.name)),
      );
    });
  }
}
