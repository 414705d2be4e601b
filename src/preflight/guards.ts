import { z } from "zod";
import type { Schema } from "../catalog/load.ts";
import { deleteTriggers, hasDeleteTriggers } from "../catalog/tables.ts";
import type { ForeignKey, Source, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import { atCtids, filterSet, keyInSet, type RowKey, type RowSet, rowKeySchema, sameRow } from "../rows/row.ts";
import { inTable, rowByKey } from "../rows/select.ts";
import { Walk } from "../rows/walk.ts";
import { missingTemp } from "./grants.ts";
import { firesTriggers, goesByCascade, rehearseDelete } from "./rehearse-delete.ts";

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
  /** Those of them with so many that all their rows are to wait. */
  cascadeOnly: z.array(z.string()).default([]),
  /** The ids of the foreign keys by which rows with DELETE triggers protect doomed ones. */
  protecting: z.array(z.string()).default([]),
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

function halves(set: RowSet): RowSet[] {
  const first = new Set(set.ctids.slice(0, set.ctids.length >> 1));
  return [true, false].map((side) => filterSet(set, (ctid) => first.has(ctid) === side));
}

function include(list: string[], item: string): void {
  if (!list.includes(item)) list.push(item);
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
  async rehearse(tx: Connection, foreignKey: ForeignKey, set: RowSet): Promise<void> {
    const { table, ctids } = set;
    if (ctids.length === 0 || !hasDeleteTriggers(table) || !this.wantsRowsOf(foreignKey)) return;
    const isSuspect = (physical: Table): boolean => mayRejectRow(physical) || this.#messageFor(table.label) !== "";
    if (!isSuspect(table))
      await this.#findObjections(
        tx,
        foreignKey.id,
        filterSet(set, (ctid) => ctid === ctids[0]),
      );
    if (isSuspect(table)) await this.#findObjections(tx, foreignKey.id, set);
    if (!foreignKey.child.physicalTables.some(isSuspect) || this.#hasMany(table.label))
      this.#state.rehearsed.push(table.label);
  }

  /** Rehearses the rows in halves, until they are light or one is to blame. */
  async #findObjections(tx: Connection, via: string, set: RowSet): Promise<void> {
    const state = this.#state;
    const table = set.table.label;
    if (this.#hasMany(table)) return;
    const outcome = await rehearseDelete(tx, this.#schema, set);
    if (outcome === "split") for (const half of halves(set)) await this.#findObjections(tx, via, half);
    else if ("released" in outcome) state.released = [...state.released, ...outcome.released].slice(0, MOST_RELEASED);
    else if (!state.objections.some(({ row }) => sameRow(row, keyInSet(set, 0))))
      state.objections.push({ ...outcome, table, via, row: keyInSet(set, 0) });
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
    if (graph.foreignKeysFrom(rows.physical).some(isConfiguredCascade)) return rejected;
    const denied = await db.read(missingTemp);
    if (denied) return denied;
    if (!(await goesByCascade(db, graph, row, via, isBefore))) return isCured === false ? rejected : undefined;

    const weight = await db.read(async (tx) => {
      const walk = new Walk(tx, graph, { limit: batchSize }).start([{ rows }]);
      return walk.toEnd().then(() => walk.size);
    });
    state.waitingRows += weight;
    include(state.guarded, table);
    if (this.#hasMany(table) || state.waitingRows >= batchSize) include(state.cascadeOnly, table);
    return undefined;
  }

  /** For a foreign key by which some rows point at doomed ones. */
  noteReference({ id, role, child }: ForeignKey): void {
    if (role === "protect" && child.physicalTables.some(hasDeleteTriggers)) include(this.#state.protecting, id);
  }

  /** Rows below a link or `follow` go before their ancestor's DELETE, so a row that waits for it must not protect them. */
  findImpasse(): Finding | undefined {
    const [{ graph }, { guarded, protecting }] = [this.#schema, this.#state];
    const isBelow = (entry: ForeignKey, { physicalTables }: Source): boolean =>
      entry.child.physicalTables.some((top) => physicalTables.some((each) => graph.below(top).doomed.has(each)));
    const entries = graph.foreignKeys.filter(isConfiguredCascade);
    const blocking = graph.foreignKeys.find(
      ({ id, child, parent }) =>
        protecting.includes(id) &&
        guarded.includes(child.table.label) &&
        entries.some((entry) => isBelow(entry, parent) && !isBelow(entry, child)),
    );
    if (!blocking) return undefined;
    const impasse = `${blocking.label} protects rows that a link or follow must delete earlier`;
    return finding("delete_rejected", { cause: `${this.#messageFor(blocking.child.table.label)}, and ${impasse}` });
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

function isConfiguredCascade({ role, origin }: ForeignKey): boolean {
  return role === "cascade" && origin !== "server";
}
