import { z } from "zod";
import { canBlock } from "../catalog/foreign-keys.ts";
import type { Graph } from "../catalog/graph.ts";
import type { Schema } from "../catalog/load.ts";
import { deleteTriggers, hasDeleteTriggers } from "../catalog/tables.ts";
import type { ForeignKey, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import type { Found } from "../rows/level-query.ts";
import {
  atCtids,
  filterSet,
  keyInSet,
  type Row,
  type RowKey,
  type RowSet,
  rowKeySchema,
  rowsOf,
  sameRow,
} from "../rows/row.ts";
import { inTable, rowByKey } from "../rows/select.ts";
import { Walk } from "../rows/walk.ts";
import { missingTemp } from "./grants.ts";
import { firesTriggers, goesByCascade, halves, rehearseDelete } from "./rehearse-delete.ts";
import { rehearseUpdate } from "./rehearse-update.ts";

/** A row whose direct DELETE a trigger rejects. `via` is the id of the foreign key that led to it. */
const objectionSchema = z.object({
  table: z.string(),
  via: z.string(),
  row: rowKeySchema,
  message: z.string(),
  isBefore: z.boolean(),
});
type Objection = z.infer<typeof objectionSchema>;

export const guardsSchema = z.object({
  /** The tables of which enough rows have been rehearsed. */
  rehearsed: z.array(z.string()).default([]),
  objections: z.array(objectionSchema).default([]),
  /** How many of them have been looked into. */
  heard: z.number().default(0),
  /** The tables with rows that go only by cascade, and how many rows wait with those. */
  guarded: z.array(z.string()).default([]),
  waitingRows: z.number().default(0),
  /** The same tables, once there are so many of those rows that all their rows are to wait. */
  cascadeOnly: z.array(z.string()).default([]),
  /** Row versions that no trigger vetoes. */
  released: z.array(z.string()).default([]),
});
type GuardsState = z.infer<typeof guardsSchema>;

/** Whether a row's batch gets past its triggers once its hooks and links have acted; undefined if that cannot be told. */
export type GoesAfterWork = (row: RowKey) => Promise<boolean | undefined>;

/** Each costs a search, so with this many a whole table waits. */
const MOST_OBJECTIONS = 16;
const MOST_RELEASED = 64;

function mayRejectRow(physical: Table): boolean {
  return deleteTriggers([physical, ...physical.partitionOf]).some((trigger) => trigger.mayRejectRow);
}

/** The tables whose rows may have to wait for a cascade: the `guarded` ones, and all below them. */
export function waitingTables(graph: Graph, guarded: readonly string[] = []): Set<Table> {
  const tops = [...graph.doomed].filter(({ label }) => guarded.includes(label));
  return new Set(tops.flatMap((top) => [...graph.below(top).doomed]));
}

/**
 * Some triggers let a row go only by cascade: they ask pg_trigger_depth(), or whether its parent is still there.
 * Such a row waits, with all that lies below it, for its parent's DELETE, and must fit in that batch.
 */
export class Guards {
  readonly #schema: Schema;
  readonly #state: GuardsState;

  /** Moves `state` on in place. */
  constructor(schema: Schema, state: GuardsState) {
    this.#schema = schema;
    this.#state = state;
  }

  wantsRowsOf(foreignKey: ForeignKey): boolean {
    return firesTriggers(foreignKey) && !this.#state.rehearsed.includes(foreignKey.child.table.label);
  }

  /** Whether all the rows that hold this foreign key are to wait. */
  waits = ({ role, child }: ForeignKey): boolean =>
    role === "cascade" && this.#state.cascadeOnly.includes(child.table.label);

  /** For doomed rows that `foreignKey` has led to. One stands for all, unless a trigger objects to it or could tell them apart. */
  async rehearse(tx: Connection, roots: readonly Row[], foreignKey: ForeignKey, set: RowSet): Promise<void> {
    const { table, ctids } = set;
    if (ctids.length === 0 || !hasDeleteTriggers(table) || !this.wantsRowsOf(foreignKey)) return;
    const isSuspect = (physical: Table): boolean => mayRejectRow(physical) || this.#messageFor(table.label) !== "";
    const first = filterSet(set, (ctid) => ctid === ctids[0]);
    if (!isSuspect(table)) await this.#findObjections(tx, roots, foreignKey.id, first);
    if (isSuspect(table)) await this.#findObjections(tx, roots, foreignKey.id, set);
    if (!foreignKey.child.physicalTables.some(isSuspect) || this.#hasMany(table.label))
      this.#state.rehearsed.push(table.label);
  }

  /** Rehearses the rows in halves, until they are light or one is to blame. */
  async #findObjections(tx: Connection, roots: readonly Row[], via: string, set: RowSet): Promise<void> {
    const state = this.#state;
    const table = set.table.label;
    if (set.ctids.length === 0 || this.#hasMany(table)) return;
    const { objection, released = [], again = [] } = await rehearseDelete(tx, this.#schema, roots, set);
    state.released = [...state.released, ...released].slice(0, MOST_RELEASED);
    if (objection && !state.objections.some(({ row }) => sameRow(row, keyInSet(set, 0))))
      state.objections.push({ ...objection, table, via, row: keyInSet(set, 0) });
    for (const part of again) await this.#findObjections(tx, roots, via, part);
  }

  #hasMany(table: string): boolean {
    return this.#state.objections.filter((each) => each.table === table).length >= MOST_OBJECTIONS;
  }

  #messageFor(table: string | undefined): string {
    return this.#state.objections.find((each) => each.table === table)?.message ?? "";
  }

  get hasObjectionsToHear(): boolean {
    return this.#state.heard < this.#state.objections.length;
  }

  /** Looks into the next objection. Gives a finding, and hears no more, if its row would not go by cascade either. */
  async hear(db: Database, goesAfterWork: GoesAfterWork): Promise<Finding | undefined> {
    const state = this.#state;
    const refusal = await this.#judge(db, state.objections[state.heard] as Objection, goesAfterWork);
    state.heard = refusal ? state.objections.length : state.heard + 1;
    return refusal;
  }

  async #judge(db: Database, objection: Objection, goesAfterWork: GoesAfterWork): Promise<Finding | undefined> {
    const [{ graph, batchSize }, state] = [this.#schema, this.#state];
    const { table, via, row, message, isBefore } = objection;
    const rows = rowByKey(graph, row);
    const isCured = graph.hasWorkBefore(rows.physical) && (await goesAfterWork(row));
    if (isCured) return undefined;
    const rejected = finding("delete_rejected", { cause: message });
    // The server's cascade does not follow a link.
    if (graph.foreignKeysFrom(rows.physical).some(({ role, origin }) => role === "cascade" && origin !== "server"))
      return rejected;
    const denied = await db.read(missingTemp);
    if (denied) return denied;
    if (!(await goesByCascade(db, graph, row, via, isBefore))) return isCured === false ? rejected : undefined;
    if (graph.isInCycle(rows.physical)) return finding("cascade_only_blocks", { child: table, cause: message });

    const weight = await db.read(async (tx) => {
      const walk = new Walk(tx, graph, { limit: batchSize }).start([{ rows }]);
      return walk.toEnd().then(() => walk.size);
    });
    state.waitingRows += weight;
    if (!state.guarded.includes(table)) state.guarded.push(table);
    if (this.#hasMany(table) || state.waitingRows >= batchSize || state.cascadeOnly.length > 0)
      state.cascadeOnly = [...state.guarded];
    return undefined;
  }

  /** Whether rows that hold this foreign key may have to wait, and could block the row that they point at meanwhile. */
  mayBlock = (foreignKey: ForeignKey): boolean => {
    const waiting = waitingTables(this.#schema.graph, this.#state.guarded);
    return canBlock(foreignKey) && foreignKey.child.physicalTables.some((physical) => waiting.has(physical));
  };

  /** Rows that wait must hold up no others, for how many would then wait with them cannot be told beforehand. */
  async findBlocking(tx: Connection, roots: readonly Row[], { foreignKey, sets }: Found): Promise<Finding | undefined> {
    if (!foreignKey || !this.mayBlock(foreignKey)) return undefined;
    const [{ graph }, { guarded }] = [this.#schema, this.#state];
    const rehearsal = { tx, graph, roots, foreignKey };
    if (foreignKey.role === "rewrite" && !(await rehearseUpdate(rehearsal, sets.flatMap(rowsOf)))) return undefined;
    const facts = { child: guarded.join(" and "), cause: this.#messageFor(guarded[0]), foreignKey: foreignKey.label };
    return finding("cascade_only_blocks", facts);
  }

  /** Gives a finding if one of these doomed rows is too heavy for a batch even when only what must wait for it is left. */
  async weigh(tx: Connection, sets: readonly RowSet[]): Promise<Finding | undefined> {
    const { graph, batchSize } = this.#schema;
    const follows = (foreignKey: ForeignKey, depth: number): boolean => depth > 1 || this.waits(foreignKey);
    for (const set of sets.filter(({ table }) => graph.foreignKeysTo(table).some(this.waits))) {
      const walk = new Walk(tx, graph, { limit: batchSize, follows });
      if (await walk.start([{ rows: inTable(set.table, atCtids(set.ctids)) }]).toEnd()) continue;
      const child = walk.levels[1]?.toSorted((one, other) => other.count - one.count)[0]?.rows.source.table.label ?? "";
      const facts = { child, parent: set.table.label, cause: this.#messageFor(child), batchSize };
      const found = set.ctids.length > 1 ? await this.weigh(tx, halves(set)) : finding("cascade_only", facts);
      if (found) return found;
    }
    return undefined;
  }
}
