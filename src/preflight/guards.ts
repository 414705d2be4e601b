import { z } from "zod";
import type { Graph } from "../catalog/graph.ts";
import { deleteTriggers, hasDeleteTriggers } from "../catalog/tables.ts";
import type { ForeignKey, Source, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import { atCtids, filterSet, type RowKey, type RowSet, rowKeySchema } from "../rows/row.ts";
import { inTable, rowByKey } from "../rows/select.ts";
import { Walk } from "../rows/walk.ts";
import { missingTemp } from "./grants.ts";
import { goesByCascade, REHEARSAL_LIMITS, type Rehearsed, rehearseDeletes } from "./rehearse-delete.ts";

const objectionSchema = z.object({
  table: z.string(),
  via: z.string(),
  row: rowKeySchema,
  message: z.string(),
  isBefore: z.boolean(),
});

export const guardsSchema = z.object({
  /** The tables of which enough rows have been rehearsed. */
  rehearsed: z.array(z.string()).default([]),
  /** Rows whose direct DELETE was rejected, and how many of them have been looked into. */
  objections: z.array(objectionSchema).default([]),
  heard: z.number().default(0),
  /** The tables with rows that go only by cascade, and how many rows wait with those. */
  guarded: z.array(z.string()).default([]),
  waitingRows: z.number().default(0),
  /** Those of them with so many that all their rows are to wait, each with its trigger's objection. */
  cascadeOnly: z.record(z.string(), z.string()).default({}),
  /** Row versions that no trigger vetoes. */
  released: z.array(z.string()).default([]),
});
type GuardsState = z.infer<typeof guardsSchema>;

/** Whether a row's batch gets past its triggers once its hooks and links have acted; undefined if that cannot be told. */
export type GoesAfterWork = (row: RowKey) => Promise<boolean | undefined>;

/** Each costs a search, so with this many a whole table waits. */
const MOST_OBJECTIONS = 16;
const MOST_RELEASED = 64;

/**
 * Some triggers let a row go only by cascade: they ask pg_trigger_depth(), or whether its parent is still there.
 * Such a row waits, with all that lies below it, for its parent's DELETE, and must fit in that batch.
 */
export class Guards {
  readonly #graph: Graph;
  readonly #batchSize: number;
  readonly #state: GuardsState;

  /** Moves `state` on in place. */
  constructor(graph: Graph, batchSize: number, state: GuardsState) {
    this.#graph = graph;
    this.#batchSize = batchSize;
    this.#state = state;
  }

  wantsRowsOf({ role, child }: ForeignKey): boolean {
    return (
      role === "cascade" &&
      !this.#state.rehearsed.includes(child.table.label) &&
      child.physicalTables.some(hasDeleteTriggers)
    );
  }

  /** Whether all the rows that hold this foreign key are to wait. */
  waits = ({ role, child }: ForeignKey): boolean => role === "cascade" && child.table.label in this.#state.cascadeOnly;

  /** For doomed rows that `foreignKey` has led to. Triggers that show no sign of raising an error get one row only. */
  async rehearse(tx: Connection, foreignKey: ForeignKey, set: RowSet): Promise<void> {
    const state = this.#state;
    const { label: table, partitionOf } = set.table;
    const triggers = deleteTriggers([set.table, ...partitionOf]);
    if (triggers.length === 0 || !this.wantsRowsOf(foreignKey)) return;
    const mayRaise = triggers.some((trigger) => trigger.mayRaise);
    const known = state.objections.filter((each) => each.table === table).map(({ row }) => JSON.stringify(row));
    const found: Rehearsed = { objections: [], released: [] };
    const rows = mayRaise ? set : filterSet(set, (ctid) => ctid === set.ctids[0]);
    await rehearseDeletes(tx, this.#graph, rows, this.#batchSize, MOST_OBJECTIONS, found);
    await tx.flush();
    const fresh = found.objections.filter(({ row }) => !known.includes(JSON.stringify(row)));
    state.objections.push(...fresh.map((objection) => ({ ...objection, table, via: foreignKey.id })));
    state.released = [...state.released, ...found.released.map(({ id }) => id)].slice(0, MOST_RELEASED);
    if (!mayRaise || known.length + fresh.length >= MOST_OBJECTIONS) state.rehearsed.push(table);
  }

  get hasObjectionsToHear(): boolean {
    return this.#state.heard < this.#state.objections.length;
  }

  /** Looks into the next objection. Gives a finding if its row would not go by cascade either. */
  async hear(db: Database, goesAfterWork: GoesAfterWork): Promise<Finding | undefined> {
    const [graph, state] = [this.#graph, this.#state];
    const { table, via, row, message, isBefore } = state.objections[state.heard] as z.infer<typeof objectionSchema>;
    const selection = rowByKey(graph, row);
    const isCured = graph.hasWorkBefore(selection.physical) && (await goesAfterWork(row));
    const denied = isCured ? undefined : await db.read(missingTemp);
    if (denied) return this.#giveUp(denied);
    const weigh = async (tx: Connection): Promise<number | undefined> => {
      if (!(await goesByCascade(tx, graph, row, via, isBefore))) return undefined;
      const walk = new Walk(tx, graph, { limit: this.#batchSize }).start([{ rows: selection }]);
      return walk.toEnd().then(() => walk.size);
    };
    const rows = isCured ? undefined : await db.read(weigh, "READ COMMITTED", REHEARSAL_LIMITS);
    state.heard++;
    // The server's cascade does not follow a link.
    const isLinked = graph
      .foreignKeysFrom(selection.physical)
      .some(({ role, origin }) => role === "cascade" && origin !== "server");
    if (isCured || (isCured === undefined && rows === undefined && !isLinked)) return undefined;
    if (rows === undefined || isLinked) return this.#giveUp(finding("delete_rejected", { cause: message }));
    state.waitingRows += rows;
    if (!state.guarded.includes(table)) state.guarded.push(table);
    const isMany = state.objections.filter((each) => each.table === table).length >= MOST_OBJECTIONS;
    if (isMany || state.waitingRows >= this.#batchSize) state.cascadeOnly[table] = message;
    return undefined;
  }

  #giveUp(cause: Finding): Finding {
    this.#state.heard = this.#state.objections.length;
    return cause;
  }

  /**
   * Rows below a link or `follow` go before their ancestor's DELETE, so a row that waits for that DELETE must not
   * protect them. `foreignKeys` are those that have rows.
   */
  findImpasse(foreignKeys: readonly ForeignKey[]): Finding | undefined {
    const [graph, { guarded, objections }] = [this.#graph, this.#state];
    const isBelow = (entry: ForeignKey, { physicalTables }: Source): boolean =>
      entry.child.physicalTables.some((top) => physicalTables.some((each) => graph.below(top).doomed.has(each)));
    const entries = graph.foreignKeys.filter(({ role, origin }) => role === "cascade" && origin !== "server");
    const blocking = foreignKeys.find(
      ({ role, child, parent }) =>
        role === "protect" &&
        guarded.includes(child.table.label) &&
        entries.some((entry) => isBelow(entry, parent) && !isBelow(entry, child)),
    );
    const objection = objections.find(({ table }) => table === blocking?.child.table.label);
    const cause = `${objection?.message}, and ${blocking?.label} protects rows that a link or follow must delete earlier`;
    return blocking && finding("delete_rejected", { cause });
  }

  /** Gives a finding if one of these doomed rows is too heavy for a batch even when only what must wait for it is left. */
  async weigh(tx: Connection, table: Table, ctids: readonly string[]): Promise<Finding | undefined> {
    if (!this.#graph.foreignKeysTo(table).some(this.waits)) return undefined;
    const follows = (foreignKey: ForeignKey, depth: number): boolean => depth > 1 || this.waits(foreignKey);
    const walk = new Walk(tx, this.#graph, { limit: this.#batchSize, follows });
    if (await walk.start([{ rows: inTable(table, atCtids(ctids)) }]).toEnd()) return undefined;
    const half = ctids.length >> 1;
    if (half > 0)
      return (await this.weigh(tx, table, ctids.slice(0, half))) ?? this.weigh(tx, table, ctids.slice(half));
    const label = walk.levels[1]?.toSorted((one, other) => other.count - one.count)[0]?.rows.source.table.label ?? "";
    const cause = this.#state.cascadeOnly[label] ?? "";
    return finding("cascade_only", { child: label, parent: table.label, cause, batchSize: this.#batchSize });
  }
}
