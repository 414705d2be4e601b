import { isScalar, pointsAt, pointsAtAny } from "../catalog/expressions.ts";
import { canBlock } from "../catalog/foreign-keys.ts";
import type { Graph } from "../catalog/graph.ts";
import { isIndexed } from "../catalog/indexes.ts";
import { blocksOnPurpose } from "../catalog/protect.ts";
import type { Column, ForeignKey, Source } from "../catalog/types.ts";
import { exactValue } from "../db/exact-text.ts";
import { join, raw, type Sql, sql } from "../db/sql.ts";
import { copyOfDeleted } from "./records.ts";
import { CTID, identityOf, type RowSet } from "./row.ts";
import { fromSelection, type LockMode, type Selection, tableOf, tablesOf } from "./select.ts";
import { deleteStatement } from "./write.ts";

/** Rows for a walk to find: those that point at doomed rows through `foreignKey`, or without it rows that are doomed. */
export interface Step {
  readonly rows: Selection;
  readonly foreignKey?: ForeignKey;
}

/** What one statement of a walk does with its rows. */
export interface Manner {
  readonly limit: number;
  /** It gives the rows, and not only their number. */
  readonly lists: boolean;
  /** Nobody will need the keys of the rows that it lists. */
  readonly omitsKeys?: boolean;
  readonly action?: LockMode | "DELETE";
  /** The archive to which a DELETE copies its rows. */
  readonly archiveId?: string;
  /** The foreign key leads back into its own table, and the statement follows it to the end. */
  readonly repeats?: boolean;
}

/** What one statement found. */
export interface Found extends Step {
  readonly count: number;
  /** Empty where the rows were only counted. */
  readonly sets: readonly RowSet[];
  /** The size of the values that hooks would get. */
  readonly hookBytes: number;
}

export function goes({ foreignKey }: Step): boolean {
  return foreignKey === undefined || foreignKey.role === "cascade";
}

/** A partitioned table takes one statement for all its partitions. Tables that inherit can differ, and take one each. */
export function statementsOn(source: Source, where: Sql): Selection[] {
  if (source.table.kind === "partitioned") return [{ source, where }];
  return source.physicalTables.map((physical) => ({ source, physical, where }));
}

/** The steps to the rows that point at some parents. Each array holds one of the parents' columns, as text. */
export function stepsDown(foreignKey: ForeignKey, arrays: readonly Sql[]): Step[] {
  return statementsOn(foreignKey.child, pointsAtAny(foreignKey, arrays, hasIndex(foreignKey))).map((rows) => ({
    rows,
    foreignKey,
  }));
}

const indexed = new WeakMap<ForeignKey, boolean>();

export function hasIndex(foreignKey: ForeignKey): boolean {
  if (!indexed.has(foreignKey))
    indexed.set(
      foreignKey,
      foreignKey.child.physicalTables.every((physical) => isIndexed(foreignKey, physical)),
    );
  return indexed.get(foreignKey) as boolean;
}

/** Without an index each row costs a scan of its own, which beats a round trip a level only in a thin chain. */
const THIN_CHAIN = 4;

/** Whether one statement can follow this step's foreign key from level to level. `width` is the rows of the last one. */
export function canRepeat({ foreignKey, rows }: Step, width: number): boolean {
  if (
    !foreignKey ||
    blocksOnPurpose(foreignKey) ||
    foreignKey.parent.table !== foreignKey.child.table ||
    foreignKey.parent.physicalTables.length !== tablesOf(rows).length
  )
    return false;
  return (hasIndex(foreignKey) || width <= THIN_CHAIN) && foreignKey.pairs.every(({ parent }) => isScalar(parent));
}

/** A row must be listed to go on from it, to look into what it blocks, or to tell that it has been reached before. */
export function mustList(graph: Graph, step: Step): boolean {
  const { foreignKey, rows } = step;
  if (foreignKey && canBlock(foreignKey)) return true;
  if (
    tablesOf(rows).some((physical) => graph.foreignKeysFrom(physical).length > 1 || graph.hooksOn(physical).length > 0)
  )
    return true;
  return (
    tablesOf(rows).some((physical) => graph.foreignKeysTo(physical).length > 0) ||
    rows.source.table === graph.root.table
  );
}

interface LevelQuery {
  readonly statement: Sql;
  read(rows: string[][]): Found;
  /** One row that goes or is updated in each table, and none that protects. */
  example(): string[][];
}

export function levelQuery(graph: Graph, step: Step, manner: Manner): LevelQuery {
  const tables = tablesOf(step.rows);
  const isDelete = manner.action === "DELETE";
  const unique = (columns: Column[]): Column[] => [...new Map(columns.map((each) => [each.name, each])).values()];
  const targets = (foreignKey: ForeignKey): Column[] => foreignKey.pairs.map(({ parent }) => parent);
  const foreignKeysTo = new Set(
    goes(step) || manner.repeats ? tables.flatMap((physical) => graph.foreignKeysTo(physical)) : [],
  );
  const identity =
    goes(step) && !isDelete && !manner.omitsKeys ? tables.flatMap(identityOf).filter((column) => column !== CTID) : [];
  const columns = manner.lists ? unique([...identity, ...[...foreignKeysTo].flatMap(targets)]) : [];
  const hooked = manner.action && goes(step) ? tables.flatMap((physical) => graph.hooksOn(physical)) : [];
  const sizes = unique(hooked.flatMap((hook) => hook.columns)).map(
    ({ sqlName, type }) => `coalesce(octet_length(${sqlName}${type === "bytea" ? ") * 2" : "::text)"}, 0)::int8`,
  );

  const outputs = raw(
    [
      `${manner.lists ? "tableoid" : "0"} AS pgdrain_table`,
      `${manner.lists ? "ctid" : "NULL::tid"} AS pgdrain_ctid`,
      `${sizes.join(" + ") || "0"} AS pgdrain_bytes`,
      ...columns.map((column, i) => `${exactValue(column)}::text AS pgdrain_value_${i}`),
    ].join(", "),
  );
  const limit = sql`LIMIT ${Number.isFinite(manner.limit) ? manner.limit + 1 : null}`;
  const select = (where: Sql): Sql =>
    sql`SELECT ${outputs} FROM ${fromSelection(step.rows)} WHERE ${where} ${limit} ${raw(manner.action ?? "")}`;
  const lastFound = ({ name, type }: Column): Sql =>
    raw(`pgdrain_found.pgdrain_value_${columns.findIndex((column) => column.name === name)}::${type}`);
  const [line, copy] = copyOfDeleted(manner, step.rows.physical ?? step.rows.source.table);
  let found = isDelete ? sql`${deleteStatement(step.rows)} RETURNING ${outputs}${line}` : select(step.rows.where);
  if (manner.repeats && step.foreignKey) {
    const next = select(pointsAt(step.foreignKey, lastFound));
    found = sql`SELECT * FROM (${found}) first UNION SELECT next.* FROM pgdrain_found, LATERAL (${next}) next`;
  }
  const lists = columns.map((_, i) => raw(`, json_agg(pgdrain_value_${i})`));
  const ctids = raw(manner.lists ? "array_to_string(array_agg(pgdrain_ctid), ' ')" : "NULL");
  const statement = sql`
    WITH ${raw(manner.repeats ? "RECURSIVE " : "")}pgdrain_found AS (${found})${copy}
    SELECT ${raw(tables.length === 1 && step.rows.physical ? `${tables[0]?.oid}` : "pgdrain_table")}, count(*), sum(pgdrain_bytes), ${ctids}${join(lists, "")}
    FROM (SELECT * FROM pgdrain_found ${manner.repeats ? limit : raw("")}) found ${raw(step.rows.physical ? "" : "GROUP BY 1")}`;

  const read = (rows: string[][]): Found => {
    const sum = (position: number): number => rows.reduce((total, row) => total + Number(row[position]), 0);
    const sets = rows.flatMap(([oid = "", , , list, ...values]): RowSet[] => {
      if (!list) return [];
      const byName = columns.map(({ name }, i): [string, string[]] => [name, JSON.parse(values[i] as string)]);
      const found = list.split(" ");
      return [{ table: tableOf(graph, oid), ctids: found, values: new Map([...byName, [CTID.name, found]]) }];
    });
    return { ...step, count: sum(1), hookBytes: sum(2), sets };
  };
  const ctid = manner.lists ? `(0,${goes(step) ? 1 : 2})` : "";
  const example = (): string[][] =>
    step.foreignKey?.role === "protect"
      ? []
      : tables.map(({ oid }) => [oid, "1", "0", ctid, ...columns.map(() => '[""]')]);
  return { statement, read, example };
}
