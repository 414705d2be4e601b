import type { Connection } from "../db/connection.ts";
import { join, raw, type Sql, sql } from "../db/sql.ts";
import { quoted, type Shape, storedRows } from "../rows/shape.ts";

/** A table as it is today, for archived rows to go back into. */
export interface Target {
  readonly oid: string;
  readonly table: string;
  readonly isPartitioned: boolean;
  /** For an INSERT or UPDATE, on it or on a partition. */
  readonly hasBeforeTrigger: boolean;
  /** The CHECKs, also of its domains, that call a function which may read other rows. */
  readonly readingChecks: readonly string[];
  /** The columns of a unique key that has no NULLs. */
  readonly key: readonly string[] | null;
  readonly columns: readonly {
    readonly name: string;
    /** Without a length, so that a value that no longer fits is an error and is not cut off. */
    readonly type: string;
    /** ` COLLATE …`, or nothing. */
    readonly collate: string;
    /** The expression of its default, or the one that generates it. */
    readonly filledBy: string | null;
    readonly isGenerated: boolean;
    readonly isIdentity: boolean;
    readonly needsValue: boolean;
  }[];
}

/** A subquery for the oids of a table and its partitions. */
export function familyOf(oid: Sql): Sql {
  return sql`(SELECT ${oid}::oid UNION SELECT relid FROM pg_partition_tree(${oid}::oid))`;
}

export function collateOf(oid: string): Sql {
  return raw(
    `coalesce((SELECT format(' COLLATE %s.%I', collnamespace::regnamespace, collname) FROM pg_collation WHERE oid = ${oid}), '')`,
  );
}

/** By `Shape.table`. A table that has gone is absent. */
export async function readTargets(tx: Connection, shapes: readonly Shape[]): Promise<Map<string, Target>> {
  const targets = await tx.objects<Target>(sql`
    SELECT c.oid::text, name AS table, relkind = 'p' AS "isPartitioned", EXISTS (
      SELECT FROM pg_trigger WHERE tgrelid IN ${familyOf(raw("c.oid"))} AND tgtype & 2 <> 0 AND tgtype & 20 <> 0
        AND tgenabled IN ('O', 'A')) AS "hasBeforeTrigger", ARRAY(
      SELECT conname FROM pg_constraint k JOIN pg_depend ON (classid, objid, refclassid) = (k.tableoid, k.oid, 'pg_proc'::regclass)
      JOIN pg_proc p ON p.oid = refobjid AND (provolatile <> 'i' OR prosrc ~* '[[:<:]]from[[:>:]]')
      WHERE k.oid = ANY (ARRAY(
        SELECT oid FROM pg_constraint WHERE contype = 'c' AND conrelid IN ${familyOf(raw("c.oid"))} UNION ALL
        SELECT d.oid FROM pg_attribute JOIN pg_constraint d ON contypid = atttypid WHERE attrelid = c.oid))) AS "readingChecks", (
      SELECT array_agg(attname) FROM pg_index JOIN pg_attribute ON attrelid = indrelid AND attnum = ANY (indkey[:indnkeyatts - 1])
      WHERE indrelid = c.oid AND indisunique AND indisvalid AND indpred IS NULL AND indexprs IS NULL
      GROUP BY indexrelid, indisprimary HAVING bool_and(attnotnull) ORDER BY indisprimary DESC LIMIT 1) AS key, ARRAY(
      SELECT json_build_object('name', attname, 'type', format_type(atttypid, -1), 'isGenerated', attgenerated <> '',
        'collate', ${collateOf("attcollation")}, 'filledBy', coalesce(pg_get_expr(adbin, adrelid), pg_get_expr(typdefaultbin, 0)),
        'isIdentity', attidentity <> '', 'needsValue', attnotnull AND NOT atthasdef AND attidentity = '' AND typdefault IS NULL)
      FROM pg_attribute JOIN pg_type t ON t.oid = atttypid LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
      WHERE attrelid = c.oid AND attnum > 0) AS columns
    FROM unnest(${[...new Set(shapes.map(({ table }) => table))]}::text[]) name
    JOIN pg_class c ON c.oid = to_regclass(name) AND relkind IN ('r', 'p')`);
  return new Map(targets.map((target) => [target.table, target]));
}

/** Without the tables that inherit from it. */
export function ownRowsOf({ table, isPartitioned }: Pick<Target, "table" | "isPartitioned">): Sql {
  return raw(`${isPartitioned ? "" : "ONLY "}${table}`);
}

export function storedColumns({ columns }: Shape): string[] {
  return columns.filter((name) => name !== "ctid");
}

/** The SQL for the value at a position of `pgdrain_values`, in the type that its column has today. */
export function typedValue(target: Target, name: string, position: number): string {
  const column = target.columns.find((each) => each.name === name);
  return `pgdrain_values[${position + 1}]::${column?.type}${column?.collate}`;
}

/** A query for archived rows as they were, with these of their columns. */
export function typedRows(target: Target, shape: Shape, where: Sql, names: readonly string[]): Sql {
  const values = names.map((name) =>
    raw(`${typedValue(target, name, shape.columns.indexOf(name))} AS ${quoted(name)}`),
  );
  return sql`SELECT ${join(values, ", ")} FROM ${storedRows(shape, where)} stored`;
}

/** The same with all their columns, and with what those of `wanted` that have been added since will be filled with. */
export function restoredRows(target: Target, shape: Shape, where: Sql, wanted: readonly string[]): Sql {
  const added = target.columns.filter(({ name }) => !shape.columns.includes(name));
  const generated = added.filter(({ name, isGenerated }) => isGenerated && wanted.includes(name));
  const isNeeded = (name: string): boolean =>
    wanted.includes(name) || generated.some(({ filledBy }) => filledBy?.includes(name));
  const outputs = (columns: Target["columns"]): Sql =>
    raw(columns.map((each) => `, (${each.filledBy})::${each.type}${each.collate} AS ${quoted(each.name)}`).join(""));
  const defaults = added.filter(({ name, isGenerated }) => !isGenerated && isNeeded(name));
  const stored = typedRows(target, shape, where, storedColumns(shape));
  return sql`SELECT *${outputs(generated)} FROM (SELECT *${outputs(defaults)} FROM (${stored}) stored) filled`;
}
