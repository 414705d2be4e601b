import pg from "pg";
import type { Graph } from "../../catalog/graph.ts";
import { movesRows } from "../../catalog/keys.ts";
import { APPLICATION_SCHEMA } from "../../catalog/names.ts";
import type { Counts } from "../types.ts";

// The server's own tuple counters see cascades and triggers too. They carry over from the session's earlier
// transactions, so a batch reads them when it opens and again before it commits.

export interface Changes extends Counts {
  /** Inserted, updated and deleted rows together. */
  readonly rows: number;
  readonly deletedByOid: ReadonlyMap<string, number>;
}

/** Whether a batch could change a table outside the graph. */
function hasSideEffects(graph: Graph): boolean {
  const runsCode = [...graph.tables].some(
    (table) => table.triggers.length + table.rules.length + graph.hooksOn(table).length > 0,
  );
  return runsCode || graph.keys.some((key) => key.role === "rewrite");
}

const EVERY_TABLE = `(
  SELECT oid, (SELECT nspname || '.' || relname FROM pg_class r JOIN pg_namespace n ON n.oid = r.relnamespace
               WHERE r.oid = CASE WHEN c.relispartition THEN pg_partition_root(c.oid) ELSE c.oid END AND ${APPLICATION_SCHEMA})
  FROM pg_class c WHERE relkind = 'r' AND oid >= 16384)`;

export class Counters {
  readonly query: string;
  readonly #movingTables: ReadonlySet<string>;

  constructor(graph: Graph) {
    const leaves = [...graph.tables].filter(({ kind }) => kind === "plain");
    const tables = hasSideEffects(graph)
      ? EVERY_TABLE
      : `unnest('{${leaves.map(({ oid }) => oid)}}'::oid[], ARRAY[${leaves.map(({ label }) => pg.escapeLiteral(label))}]::text[])`;
    const counters = ["inserted", "updated", "deleted"].map((kind) => `pg_stat_get_xact_tuples_${kind}(oid)`);
    this.query = `SELECT oid, label, ${counters} FROM ${tables} watched (oid, label) WHERE ${counters.join(" + ")} > 0`;
    this.#movingTables = new Set(graph.keys.filter(movesRows).map((key) => key.child.table.label));
  }

  /** Takes two results of `query`. */
  difference(before: string[][], after: string[][]): Changes {
    const baseline = new Map(before.map(([oid, , ...counters]) => [oid, counters]));
    const tables = after.flatMap(([oid = "", label, ...counters]) => {
      const [inserted = 0, updated = 0, deleted = 0] = counters.map(
        (count, i) => Number(count) - Number(baseline.get(oid)?.[i] ?? 0),
      );
      return label ? [{ oid, label, inserted, updated, deleted }] : [];
    });
    const deletedByTable: Record<string, number> = {};
    const updatedByTable: Record<string, number> = {};
    for (const [label, leaves] of Map.groupBy(tables, (table) => table.label)) {
      const sum = (kind: "inserted" | "updated" | "deleted"): number =>
        leaves.reduce((rows, leaf) => rows + leaf[kind], 0);
      // An update that moves a row to another partition is counted as a delete and an insert.
      const moved = this.#movingTables.has(label) ? Math.min(sum("inserted"), sum("deleted")) : 0;
      if (sum("deleted") > moved) deletedByTable[label] = sum("deleted") - moved;
      if (sum("updated") + moved > 0) updatedByTable[label] = sum("updated") + moved;
    }
    return {
      deletedByTable,
      updatedByTable,
      rows: tables.reduce((rows, { inserted, updated, deleted }) => rows + inserted + updated + deleted, 0),
      deletedByOid: new Map(tables.map(({ oid, deleted }) => [oid, deleted])),
    };
  }
}
