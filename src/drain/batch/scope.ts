import { areUnchanged, fingerprintQuery } from "../../catalog/fingerprint.ts";
import { canBlock } from "../../catalog/foreign-keys.ts";
import type { Schema } from "../../catalog/load.ts";
import { wholeTable, withPartitionedParents } from "../../catalog/tables.ts";
import type { Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { SchemaChanged, tableOf, tablesOf } from "../../rows/select.ts";
import type { Batch } from "./types.ts";

/** The tables that one batch can touch, so that its checks do not grow with the rest of the graph. */
export class Scope {
  /** The physical tables that its statements, and the server's cascade, lock. */
  readonly locked: ReadonlySet<Table>;
  /** It can change rows beyond those: through a trigger or hook, a blocking row that joins it, or a new partition. */
  readonly isOpenEnded: boolean;
  readonly #schema: Schema;
  readonly #checked: Set<Table>;

  constructor(schema: Schema, { changes, anchor }: Pick<Batch, "changes" | "anchor">) {
    const { graph } = schema;
    const named = changes.flatMap(({ rows }) => tablesOf(rows));
    const losing = changes.filter(({ action }) => action === "delete" || canBlock(action));
    const doomed = losing.flatMap(({ rows }) => tablesOf(rows)).filter((physical) => graph.doomed.has(physical));
    const below = doomed.map((physical) => graph.below(physical));
    const foreignKeys = [...new Set(below.flatMap((each) => each.foreignKeys))];
    const actions = changes.flatMap(({ action }) => (action === "delete" ? [] : [action]));
    this.#schema = schema;
    this.locked = new Set([...named, ...foreignKeys.flatMap(({ child }) => child.physicalTables)]);
    this.isOpenEnded =
      [...foreignKeys, ...actions].some(canBlock) ||
      foreignKeys.some(({ child }) => child.table.kind === "partitioned") ||
      graph.runsCode(withPartitionedParents(this.locked));
    const path = (anchor?.path ?? []).map(({ name }) => tableOf(graph, name.tableOid));
    const sources = [...changes.map(({ rows }) => rows.source.table), ...foreignKeys.map(({ child }) => child.table)];
    // Of the partitions that only the cascade reaches, those that it has changed are checked afterwards.
    const plain = [...this.locked].filter(({ partitionOf }) => partitionOf.length === 0);
    this.#checked = withPartitionedParents([graph.root.table, ...named, ...path, ...sources, ...plain]);
  }

  /** Queues the check. `withRest` adds the graph's other tables, where a change may call for a new preflight. */
  requireUnchanged(tx: Connection, withRest: boolean): void {
    const { tables } = this.#schema.graph;
    for (const table of withRest ? tables : []) if (table.partitionOf.length === 0) this.#checked.add(table);
    this.#check(tx, [...this.#checked]);
  }

  /** For the tables whose counters have moved, by oid, each with its label. */
  async requireKnown(tx: Connection, changed: ReadonlyMap<string, string>): Promise<void> {
    const { graph } = this.#schema;
    const strangers = [...changed].filter(([oid]) => !graph.table(oid));
    if (strangers.length > 0) {
      const partitioned = [...this.#checked].filter(({ kind }) => kind === "partitioned");
      const known = new Set(partitioned.flatMap((table) => wholeTable(table).physicalTables.map(({ oid }) => oid)));
      const isNewPartition = ([oid, label]: [string, string]): boolean =>
        !known.has(oid) && partitioned.some((table) => table.label === label);
      if (strangers.some(isNewPartition)) throw new SchemaChanged();
    }
    const unchecked = [...changed.keys()]
      .flatMap((oid) => graph.table(oid) ?? [])
      .filter((one) => !this.#checked.has(one));
    if (unchecked.length > 0) this.#check(tx, unchecked);
    await tx.flush();
  }

  #check(tx: Connection, tables: readonly Table[]): void {
    const inheritable = tables.filter(({ kind, partitionOf }) => kind === "plain" && partitionOf.length === 0);
    tx.queue(fingerprintQuery(tables, inheritable), ({ rows }) => {
      if (!areUnchanged(this.#schema.fingerprints, tables, rows)) throw new SchemaChanged();
    });
  }
}
