import { areUnchanged, fingerprintQuery } from "../../catalog/fingerprint.ts";
import { canBlock } from "../../catalog/foreign-keys.ts";
import type { Schema } from "../../catalog/load.ts";
import { wholeTable, withPartitionedParents } from "../../catalog/tables.ts";
import type { Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { raw } from "../../db/sql.ts";
import { SchemaChanged, tableOf, tablesOf } from "../../rows/select.ts";
import type { Batch } from "./types.ts";

const isInheritable = ({ kind, partitionOf }: Table): boolean => kind === "plain" && partitionOf.length === 0;

/** The tables that one batch can touch, so that its checks do not grow with the rest of the graph. */
export class Scope {
  /** The physical tables that its statements, and the server's cascade, lock. */
  readonly locked: ReadonlySet<Table>;
  /** It can change rows beyond those: through a trigger or hook, a blocking row that joins it, or a new partition. */
  readonly isOpenEnded: boolean;
  /** It can set off a trigger, a rule or a hook. */
  readonly runsCode: boolean;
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
    this.runsCode = graph.runsCode(withPartitionedParents(this.locked));
    this.isOpenEnded =
      [...foreignKeys, ...actions].some(canBlock) ||
      foreignKeys.some(({ child }) => child.table.kind === "partitioned") ||
      this.runsCode;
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

  /** For a batch that changes the schema itself, and so cannot check it afterwards. The lock is that of any DELETE. */
  lockUnchanged(tx: Connection): void {
    const tables = [...this.#checked.union(this.locked)];
    tx.queue(raw(`LOCK TABLE ${tables.map(({ sqlName }) => `ONLY ${sqlName}`).join(", ")} IN ROW EXCLUSIVE MODE`));
    this.#check(tx, tables, tables);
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

  /** `parents` are the tables to look for new heirs of. */
  #check(tx: Connection, tables: readonly Table[], parents = tables.filter(isInheritable)): void {
    tx.queue(fingerprintQuery(tables, parents), ({ rows }) => {
      if (!areUnchanged(this.#schema.fingerprints, tables, rows)) throw new SchemaChanged();
    });
  }
}
