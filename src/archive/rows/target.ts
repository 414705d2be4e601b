import { COLUMN_DEFAULT } from "../../catalog/set.ts";
import type { Connection } from "../../db/connection.ts";
import { catalog, raw, type Sql, sql } from "../../db/sql.ts";
import type { Shape } from "../../rows/shape.ts";

export interface TargetColumn {
  readonly name: string;
  /** Its attnum. */
  readonly number: number;
  readonly declaredType: string;
  /** Without a domain or a length, so that a value that no longer fits is an error and is not cut off. */
  readonly type: string;
  readonly typeCategory: string;
  /** ` COLLATE …`, or nothing. */
  readonly collate: string;
  /** The `=` of a unique index on it, which need not be on the search path. */
  readonly equals: string;
  /** The expression of its default, or the one that generates it. */
  readonly filledBy: string | null;
  readonly isGenerated: boolean;
  readonly isIdentity: boolean;
  readonly notNull: boolean;
}

export interface UniqueIndex {
  readonly name: string;
  /** SQL over the row. */
  readonly expressions: readonly string[];
  readonly predicate: string;
  readonly hasDistinctNulls: boolean;
  /** Its columns, if it has no NULLs and holds for every row. */
  readonly key: readonly string[] | null;
}

/** One that an INSERT or UPDATE fires, on the table or on a partition. */
export interface TargetTrigger {
  readonly name: string;
  readonly tableOid: string;
  /** As `allowTriggers` would name it. */
  readonly entry: string;
  readonly functionName: string;
  readonly source: string;
  readonly onInsert: boolean;
  readonly isBefore: boolean;
}

/** A table as it is today, for archived rows to go back into. */
export interface Target {
  readonly oid: string;
  /** As SQL, with its schema. */
  readonly table: string;
  readonly label: string;
  readonly alias: string;
  readonly isPartitioned: boolean;
  /** Changes with the name or type of any column. */
  readonly version: string;
  readonly mayInsert: boolean;
  readonly mayUpdate: boolean;
  readonly columns: readonly TargetColumn[];
  /** The primary key comes first. */
  readonly uniqueIndexes: readonly UniqueIndex[];
  readonly triggers: readonly TargetTrigger[];
  readonly insertRules: readonly string[];
  /** The CHECKs, also of its domains, that call a function which may read other rows. */
  readonly readingChecks: readonly string[];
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

/** For table `c`. */
export const VERSION = raw(`(
  SELECT md5(string_agg(concat_ws(' ', attname, atttypid, atttypmod), ',' ORDER BY attnum)) FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0)`);

// Strategy 3 is a B-tree's equality.
const COLUMNS = sql`
  SELECT attname AS name, attnum AS number, format_type(atttypid, atttypmod) AS "declaredType", typcategory AS "typeCategory",
    format_type(CASE WHEN typtype <> 'd' THEN t.oid ELSE (
      WITH RECURSIVE base (oid) AS (SELECT t.typbasetype UNION SELECT b.typbasetype FROM base JOIN pg_type b USING (oid))
      SELECT oid FROM base JOIN pg_type b USING (oid) WHERE b.typtype <> 'd') END, -1) AS type,
    ${collateOf("attcollation")} AS collate, coalesce((
      SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) FROM pg_operator WHERE oid = (
        SELECT (SELECT amopopr FROM pg_opclass JOIN pg_amop ON (amopfamily, amoplefttype, amoprighttype) = (opcfamily, opcintype, opcintype)
                WHERE pg_opclass.oid = indclass[array_position(indkey::int2[], attnum)] AND amopstrategy = 3)
        FROM pg_index WHERE indrelid = c.oid AND indisunique AND attnum = ANY (indkey[:indnkeyatts - 1]) LIMIT 1)), '=') AS equals,
    ${COLUMN_DEFAULT} AS "filledBy",
    attgenerated <> '' AS "isGenerated", attidentity <> '' AS "isIdentity", attnotnull AS "notNull"
  FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = c.oid AND attnum > 0 ORDER BY attnum`;

// Before PostgreSQL 15 there is no column indnullsnotdistinct.
const UNIQUE_INDEXES = sql`
  SELECT (SELECT relname FROM pg_class WHERE oid = indexrelid) AS name, ARRAY(
      SELECT '(' || pg_get_indexdef(indexrelid, n + 1, false) || ')' || ${collateOf("indcollation[n]")}
      FROM generate_series(0, indnkeyatts - 1) n) AS expressions,
    coalesce(pg_get_expr(indpred, indrelid), 'true') AS predicate,
    (to_jsonb(i) -> 'indnullsnotdistinct' = 'true') IS NOT TRUE AS "hasDistinctNulls", (
      SELECT array_agg(attname) FROM pg_attribute WHERE attrelid = indrelid AND attnum = ANY (indkey[:indnkeyatts - 1])
      HAVING bool_and(attnotnull) AND indpred IS NULL AND indexprs IS NULL) AS key
  FROM pg_index i WHERE indrelid = c.oid AND indisunique AND indisvalid ORDER BY indisprimary DESC, indexrelid`;

const TRIGGERS = raw(`
  SELECT tgname AS name, tgrelid::text AS "tableOid", tgrelid::regclass || '.' || quote_ident(tgname) AS entry,
    quote_ident(proname) AS "functionName", prosrc AS source, tgtype & 4 <> 0 AS "onInsert", tgtype & 2 <> 0 AS "isBefore"
  FROM pg_trigger, LATERAL (SELECT proname, prosrc FROM pg_proc WHERE oid = tgfoid OFFSET 0) p
  WHERE tgrelid = ANY (family) AND NOT tgisinternal AND tgparentid = 0 AND tgtype & 20 <> 0 AND tgenabled IN ('O', 'A')`);

const READING_CHECKS = raw(`
  SELECT conname FROM (
    SELECT oid, conname FROM pg_constraint WHERE contype = 'c' AND conrelid = ANY (family) UNION ALL
    SELECT d.oid, conname FROM pg_attribute, LATERAL (
      SELECT oid, conname FROM pg_constraint WHERE contypid = atttypid OFFSET 0) d WHERE attrelid = c.oid AND attnum > 0) k
  WHERE EXISTS (
    SELECT FROM pg_depend JOIN pg_proc p ON p.oid = refobjid
    WHERE (classid, objid, refclassid) = ('pg_constraint'::regclass, k.oid, 'pg_proc'::regclass)
      AND (provolatile <> 'i' OR prosrc ~* '[[:<:]]from[[:>:]]') OFFSET 0)`);

/**
 * The tables that these parts name, and those that have their oids. The first kind is by `Shape.table`, and the second
 * by oid. A table that has gone is absent.
 */
export async function readTargets(tx: Connection, parts: readonly { shape: Shape }[]): Promise<Map<string, Target>> {
  const names = [...new Set(parts.map(({ shape }) => shape.table))];
  const oids = [...new Set(parts.flatMap(({ shape }) => shape.oid ?? []))];
  const list = (query: Sql): Sql => sql`(SELECT coalesce(json_agg(item), '[]') FROM (${query}) item)`;
  const targets = await tx.objects<Target & { names: string[] }>(catalog`
    SELECT c.oid::text, names, c.oid::regclass::text AS table, nspname || '.' || relname AS label, quote_ident(relname) AS alias,
      relkind = 'p' AS "isPartitioned", ${VERSION} AS version,
      has_any_column_privilege(c.oid, 'INSERT') AS "mayInsert", has_any_column_privilege(c.oid, 'UPDATE') AS "mayUpdate",
      ${list(COLUMNS)} AS columns, ${list(UNIQUE_INDEXES)} AS "uniqueIndexes", ${list(TRIGGERS)} AS triggers,
      ARRAY(SELECT rulename FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '3' AND ev_enabled IN ('O', 'A')) AS "insertRules",
      ARRAY(${READING_CHECKS}) AS "readingChecks"
    FROM (SELECT oid, array_agg(name) AS names, ARRAY(${familyOf(raw("oid"))}) AS family
          FROM (SELECT to_regclass(name)::oid, name FROM unnest(${names}::text[]) name UNION ALL
                SELECT name::oid, name FROM unnest(${oids}::text[]) name) wanted (oid, name) GROUP BY oid) wanted
    JOIN pg_class c USING (oid) JOIN pg_namespace n ON n.oid = relnamespace WHERE relkind IN ('r', 'p')`);
  return new Map(targets.flatMap((target) => target.names.map((name): [string, Target] => [name, target])));
}

/** The index that tells a table's rows apart. */
export const keyIndexOf = ({ uniqueIndexes }: Target): UniqueIndex | undefined => uniqueIndexes.find(({ key }) => key);

/** Without the tables that inherit from it. */
export function ownRowsOf({ table, isPartitioned }: Pick<Target, "table" | "isPartitioned">): Sql {
  return raw(`${isPartitioned ? "" : "ONLY "}${table}`);
}

/** A BEFORE trigger or a CHECK's function runs as the row is written, and may look for its parent. */
export function readsOtherRows({ triggers, readingChecks }: Target): boolean {
  return triggers.some(({ isBefore }) => isBefore) || readingChecks.length > 0;
}

/** Whether some SQL may use this column. */
export function mentions(text: string, { name }: Pick<TargetColumn, "name">): boolean {
  const word = name.replaceAll('"', '""').replace(/[\\^$.*+?()[\]{}|/]/g, "\\$&");
  return new RegExp(String.raw`(?<![\p{L}\p{N}_])${word}(?![\p{L}\p{N}_])`, "iu").test(text);
}
