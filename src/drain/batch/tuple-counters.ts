import { movesRows } from "../../catalog/foreign-keys.ts";
import type { Graph } from "../../catalog/graph.ts";
import { uniqueKeys } from "../../catalog/indexes.ts";
import { APPLICATION_SCHEMA } from "../../catalog/names.ts";
import { canKeepRows } from "../../catalog/tables.ts";
import type { Connection } from "../../db/connection.ts";
import { catalog, raw, type Sql, sql } from "../../db/sql.ts";
import { refusal } from "../../errors.ts";
import { finding } from "../../findings/catalogue.ts";
import type { Counts } from "../types.ts";
import { Rollback } from "./rollback.ts";
import type { Scope } from "./scope.ts";
import type { Executed } from "./types.ts";

const KINDS = ["inserted", "updated", "deleted"] as const;
type Tally = Record<(typeof KINDS)[number], number> & { readonly label: string };

const EVERY_TABLE = raw(`(
  SELECT oid, (SELECT nspname || '.' || relname FROM pg_class r JOIN pg_namespace n ON n.oid = r.relnamespace
               WHERE r.oid = CASE WHEN c.relispartition THEN pg_partition_root(c.oid) ELSE c.oid END AND ${APPLICATION_SCHEMA})
  FROM pg_class c WHERE relkind = 'r' AND oid >= 16384)`);

/**
 * The server's own tuple counters, which see cascades and triggers too. They carry over from the session's earlier
 * transactions, so a batch reads them when it opens and again before it commits.
 */
export class Counters {
  readonly #graph: Graph;
  readonly #query: Sql;
  readonly #tallies = new Map<string, Tally>();

  constructor(graph: Graph, { isOpenEnded, locked }: Scope) {
    const listed = sql`(SELECT unnest(${[...locked].map(({ oid }) => oid)}::oid[]), NULL)`;
    const counters = KINDS.map((kind) => `pg_stat_get_xact_tuples_${kind}(oid)`);
    this.#graph = graph;
    this.#query = catalog`
      SELECT oid, label, ${raw(counters.join(", "))} FROM ${isOpenEnded ? EVERY_TABLE : listed} watched (oid, label)
      WHERE ${raw(counters.join(" + "))} > 0`;
  }

  /** By oid, each with its label. */
  get changedTables(): Map<string, string> {
    const changed = [...this.#tallies].filter(([, tally]) => KINDS.some((kind) => tally[kind] > 0));
    return new Map(changed.map(([oid, { label }]) => [oid, label]));
  }

  /** Triggers have put as many rows into each table as the batch took out of it. */
  get isRefilled(): boolean {
    const emptied = [...this.#tallies.values()].filter(({ deleted }) => deleted > 0);
    return emptied.length > 0 && emptied.every(({ inserted, deleted }) => inserted >= deleted);
  }

  /** What changes between this and `close` is counted. Both only queue their statements. */
  open(tx: Connection): void {
    tx.queue(raw("SHOW track_counts"), ({ rows }) => {
      if (rows[0]?.[0] !== "on") throw refusal("drain", [finding("track_counts_off")]);
    });
    this.#read(tx, -1);
  }

  close(tx: Connection): void {
    this.#read(tx, 1);
  }

  /** The server forgets the counts of a table that the batch's own trigger has dropped or truncated. */
  recall({ walked }: Executed): void {
    for (const tally of this.#tallies.values()) for (const kind of KINDS) tally[kind] = Math.max(0, tally[kind]);
    for (const [physical, rows] of walked) {
      const { oid, label, kind } = physical;
      if (kind !== "plain" || canKeepRows(physical) || this.#graph.belowTriggers.has(physical)) continue;
      const tally = this.#tallies.get(oid) ?? { label, inserted: 0, updated: 0, deleted: 0 };
      this.#tallies.set(oid, { ...tally, deleted: Math.max(tally.deleted, rows) });
    }
  }

  /** The counts, with `rows` for all that were inserted, updated or deleted. Throws a rollback if they are not as they must be. */
  require(mostRows: number, { hooked, walked }: Executed): Counts & { rows: number } {
    const moving = new Set(this.#graph.foreignKeys.filter(movesRows).map((foreignKey) => foreignKey.child.table.label));
    const deletedByTable: Record<string, number> = {};
    const updatedByTable: Record<string, number> = {};
    let rows = 0;
    for (const [label, tallies] of Map.groupBy(this.#tallies.values(), (tally) => tally.label)) {
      const [inserted = 0, updated = 0, deleted = 0] = KINDS.map((kind) =>
        tallies.reduce((sum, one) => sum + one[kind], 0),
      );
      // An update that moves a row to another partition is counted as a delete and an insert.
      const moved = moving.has(label) ? Math.min(inserted, deleted) : 0;
      if (deleted > moved) deletedByTable[label] = deleted - moved;
      if (updated + moved > 0) updatedByTable[label] = updated + moved;
      rows += inserted + updated + deleted;
    }
    if (rows > mostRows) throw new Rollback("overflow", { finding: finding("batch_too_small", { rows, mostRows }) });
    // A row that a trigger deleted or kept must not get past its hook.
    for (const physical of this.#graph.hookedTables) {
      const deleted = Math.min(this.#tallies.get(physical.oid)?.deleted ?? 0, deletedByTable[physical.label] ?? 0);
      const given = hooked.get(physical) ?? 0;
      if (deleted === given) continue;
      const facts = { table: physical.label, deleted, given, hasKey: uniqueKeys(physical).length > 0 };
      throw new Rollback("bypassed", { finding: finding("hook_bypassed", facts) });
    }
    for (const { label: table } of this.#graph.held) {
      const checked = [...walked].reduce((sum, [{ label }, some]) => sum + (label === table ? some : 0), 0);
      if ((deletedByTable[table] ?? 0) > checked)
        throw new Rollback("bypassed", { finding: finding("protect_bypassed", { table }) });
    }
    return { deletedByTable, updatedByTable, rows };
  }

  #read(tx: Connection, sign: number): void {
    tx.queue(this.#query, ({ rows }) => {
      for (const [oid = "", found, ...values] of rows) {
        const label = this.#graph.table(oid)?.label ?? found;
        if (!label) continue;
        const tally = this.#tallies.get(oid) ?? { label, inserted: 0, updated: 0, deleted: 0 };
        for (const [i, kind] of KINDS.entries()) tally[kind] += sign * Number(values[i]);
        this.#tallies.set(oid, tally);
      }
    });
  }
}
