import type { Connection } from "../db/connection.ts";
import { setLocal } from "../db/settings.ts";
import { catalog, raw, type Sql, sql } from "../db/sql.ts";
import { SETTING_NAME } from "./names.ts";
import type { Table } from "./types.ts";

const BASE_TYPE = raw(`
  CASE WHEN t.typtype <> 'd' THEN t.oid ELSE (
    WITH RECURSIVE base AS (
      SELECT t.oid, t.typbasetype UNION ALL
      SELECT b.oid, b.typbasetype FROM base JOIN pg_type b ON b.oid = base.typbasetype)
    SELECT oid FROM base WHERE typbasetype = 0) END`);

// The numbers of the columns to whose change something could object, where 0 stands for all: for an expression, the
// whole row, or an unvalidated CHECK, which can fail any update of an old row.
const CONSTRAINED = raw(`ARRAY(
  SELECT unnest(CASE WHEN convalidated OR contype = 'f' THEN conkey ELSE '{0}' END) FROM pg_constraint
  WHERE conrelid = c.oid AND (contype IN ('c', 'x', 'n') OR confmatchtype = 'f')
  UNION ALL SELECT 0::int2 FROM pg_attribute WHERE attrelid = c.oid AND attgenerated <> ''
  UNION ALL SELECT 0::int2 FROM pg_index i WHERE indrelid = c.oid AND indisunique
    AND (indexprs IS NOT NULL OR indpred IS NOT NULL OR to_jsonb(i) ->> 'indnullsnotdistinct' = 'true'))`);

// A virtual column is indexed by its expression, which the server prints with other parentheses and may cast.
const VIRTUAL_KEY = raw(`
  SELECT attname FROM pg_attribute JOIN pg_attrdef ON adrelid = attrelid AND adnum = attnum,
    translate(pg_get_expr(adbin, adrelid), '()', '') expression
  WHERE attrelid = c.oid AND attgenerated = 'v' AND NOT i.indisunique
    AND translate(pg_get_indexdef(i.indexrelid, n + 1, false), '()', '')
        IN (expression, expression || '::' || format_type(atttypid, -1))`);

const COLUMNS = sql`
  SELECT a.attname AS name, quote_ident(a.attname) AS "sqlName", format_type(${BASE_TYPE}, -1) AS type,
         t.typcategory AS "typeCategory", a.attnotnull AS "notNull", a.attgenerated = 'v' AS "isVirtual",
         a.attnotnull OR t.typtype = 'd' OR ${CONSTRAINED} && ARRAY[a.attnum, 0::int2] AS "isConstrained",
         (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef
          WHERE a.attgenerated <> '' AND adrelid = c.oid AND adnum = a.attnum) AS "generatedAs",
         (SELECT json_build_object('sqlName', oid::regcollation::text, 'isDeterministic', collisdeterministic)
          FROM pg_collation WHERE oid = a.attcollation) AS collation,
         ARRAY(SELECT unnest(partattrs) FROM pg_partitioned_table WHERE partrelid = c.oid) && ARRAY[a.attnum, 0::int2] AS "isPartitionKey"
  FROM pg_attribute a JOIN pg_type t ON t.oid = a.atttypid
  WHERE a.attrelid = c.oid AND a.attnum > 0 AND NOT a.attisdropped ORDER BY a.attnum`;

// Strategy 3 is a B-tree's equality. Subqueries are quicker to plan than joins, which counts with thousands of tenants.
const EQUALITY = raw(`json_build_object(
  'operator', (SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) FROM pg_operator WHERE oid = (
    SELECT (SELECT amopopr FROM pg_amop
            WHERE (amopfamily, amoplefttype, amoprighttype, amopstrategy) = (opcfamily, opcintype, opcintype, 3))
    FROM pg_opclass WHERE oid = indclass[n])),
  'collation', nullif(indcollation[n], coalesce(attcollation, indcollation[n]))::regcollation::text)`);

const INDEXES = sql`
  SELECT key.*, indisunique AS "isUnique", indisprimary AS "isPrimary", pg_get_expr(indpred, c.oid) AS predicate
  FROM pg_index i, LATERAL (
    SELECT json_agg(coalesce(attname, (${VIRTUAL_KEY} LIMIT 1)) ORDER BY n) AS columns,
           coalesce(json_agg(${EQUALITY} ORDER BY n) FILTER (WHERE indisunique), '[]') AS equalities
    FROM (SELECT generate_series(0, indnkeyatts - 1)) places (n)
    LEFT JOIN LATERAL (SELECT attname, attcollation FROM pg_attribute WHERE (attrelid, attnum) = (c.oid, indkey[n]) OFFSET 0) a ON true) key
  WHERE indrelid = c.oid AND indisvalid
    AND (SELECT relam FROM pg_class WHERE oid = indexrelid) IN (SELECT oid FROM pg_am WHERE amname IN ('btree', 'hash'))
  ORDER BY indisprimary DESC, indexrelid`;

/** For a trigger's or rule's `enabled` flag: whether it fires as `origin`, which is how our transactions start. */
export const FIRES = raw("IN ('O', 'A')");

const ACTS_AS_REPLICA = raw(`
  EXISTS (SELECT FROM pg_trigger WHERE tgrelid = c.oid AND tgtype & 8 > 0
          AND (tgenabled = 'R' OR tgenabled = 'A' AND tgconstrrelid <> 0))
  OR EXISTS (SELECT FROM pg_rewrite WHERE ev_class = c.oid AND ev_type = '4' AND ev_enabled = 'R')`);

/** A RAISE of an error, or a call of a function that could hold one. */
const MAY_RAISE = raw(
  "'assert|raise(?![[:space:]]+(debug|log|info|notice|warning))|(perform|call)[[:space:]](?![[:space:]]*pg_notify)'",
);

const TRIGGERS = sql`
  SELECT tgname AS name, quote_ident(tgname) AS "sqlName", tgtype & 8 > 0 AS "onDelete", tgtype & 16 > 0 AS "onUpdate",
         tgtype & 4 > 0 AS "onInsert", tgtype & 1 > 0 AS "perRow", tgtype & 2 > 0 AS "isBefore", tgparentid <> 0 AS "isCopy",
         tgenabled = 'A' AS "isAlways", quote_ident(proname) AS "functionName",
         (prosrc ~* ${MAY_RAISE} OR prolang NOT IN (SELECT oid FROM pg_language WHERE lanname = 'plpgsql'))
           AND (tgtype & 1 > 0 OR tgoldtable IS NOT NULL) AS "mayRejectRow"
  FROM pg_trigger JOIN pg_proc p ON p.oid = tgfoid WHERE tgrelid = c.oid AND (NOT tgisinternal OR tgconstrrelid = 0 AND tgconstrindid = 0)
    AND tgenabled ${FIRES} ORDER BY tgname`;

const RULES = sql`
  SELECT quote_ident(rulename) AS "sqlName", CASE ev_type WHEN '4' THEN 'DELETE' ELSE 'UPDATE' END AS event
  FROM pg_rewrite WHERE ev_class = c.oid AND ev_type IN ('2', '4') AND ev_enabled ${FIRES}`;

/** A query for the foreign keys that point at a table. pg_constraint has no index for that, and pg_depend has. */
export function foreignKeysTo(oid: string): Sql {
  return raw(`
    SELECT * FROM (SELECT * FROM pg_constraint WHERE oid = ANY (ARRAY(
      SELECT objid FROM pg_depend WHERE refclassid = 'pg_class'::regclass AND refobjid = ${oid} AND deptype = 'n')) OFFSET 0) k
    WHERE confrelid = ${oid}`);
}

interface TableRecord extends Table {
  label: string;
  canSwitchBack?: boolean;
  readonly isPartition: boolean;
  readonly parentOids: string[];
  readonly heirs: TableRecord[];
  readonly partitionOf: Table[];
}

/** Supabase lets a role SET session_replication_role, and not set_config it. */
async function maySetConfigRole(tx: Connection): Promise<boolean> {
  const statement = raw(`SELECT ${setLocal("session_replication_role", "'origin'")}`);
  return !((await tx.rehearse(() => tx.rows(statement))) instanceof Error);
}

/** The given tables, and all that foreign keys, partitioning and inheritance lead to from them, by oid. */
export async function readTables(tx: Connection, oids: readonly string[], isFast = false): Promise<Map<string, Table>> {
  const list = (name: string, query: unknown): unknown =>
    sql`(SELECT coalesce(json_agg(item), '[]') FROM (${query}) item) AS ${raw(name)}`;
  const records = await tx.objects<TableRecord>(catalog`
    WITH RECURSIVE reached (oid) AS (
      SELECT unnest(${oids}::oid[]) UNION
      SELECT unnest(ARRAY(
        SELECT conrelid FROM (${foreignKeysTo("reached.oid")}) k
        UNION ALL SELECT inhrelid FROM pg_inherits WHERE inhparent = reached.oid
        UNION ALL SELECT inhparent FROM pg_inherits WHERE inhrelid = reached.oid)) FROM reached)
    SELECT c.oid, relfilenode AS filenode, nspname || '.' || relname AS label, format('%I.%I', nspname, relname) AS "sqlName",
           ${raw(SETTING_NAME)} AS "settingName", quote_ident(relname) AS alias,
           ${ACTS_AS_REPLICA} AS "actsAsReplica",
           c.oid IN (SELECT pg_partition_ancestors(inhparent) FROM pg_inherits WHERE inhdetachpending) AS "hasPendingDetach",
           relispartition AS "isPartition", '[]'::json AS heirs, '[]'::json AS "partitionOf",
           CASE relkind WHEN 'r' THEN 'plain' WHEN 'p' THEN 'partitioned' ELSE 'foreign' END AS kind,
           ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid AND NOT inhdetachpending) AS "parentOids",
           ${list("columns", COLUMNS)}, ${list("indexes", INDEXES)}, ${list("triggers", TRIGGERS)}, ${list("rules", RULES)}
    FROM pg_class c, LATERAL (SELECT nspname FROM pg_namespace WHERE oid = relnamespace OFFSET 0) n
    WHERE c.oid = ANY (ARRAY(TABLE reached)) AND relpersistence <> 't' ORDER BY c.oid`);

  const tables = new Map(records.map((record) => [record.oid, record]));
  const triggers = records.flatMap((record) => record.triggers).filter(({ onDelete }) => onDelete);
  const canSwitchBack = triggers.some(({ isAlways }) => isAlways || isFast) && (await maySetConfigRole(tx));
  for (const record of records) {
    record.canSwitchBack = canSwitchBack;
    for (const oid of record.parentOids) tables.get(oid)?.heirs.push(record);
    for (let below = record; below.isPartition; ) {
      const above = tables.get(below.parentOids[0] ?? "");
      if (!above) break;
      record.partitionOf.push(above);
      below = above;
    }
    record.label = record.partitionOf.at(-1)?.label ?? record.label;
  }
  return tables;
}
