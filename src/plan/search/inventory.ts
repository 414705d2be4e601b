import { APPLICATION_SCHEMA, SETTING_NAME } from "../../catalog/names.ts";
import type { Column, ForeignKey, Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { catalog, raw } from "../../db/sql.ts";

/** A table with its partitions, a materialized view (`m`) or a foreign table (`f`). */
export interface Relation extends Pick<Table, "oid" | "label" | "sqlName" | "settingName"> {
  readonly name: string;
  readonly schema: string;
  readonly kind: "r" | "p" | "m" | "f";
  readonly inherits: readonly string[];
}

/** A column that has a foreign key or a link. Both tables are given by oid. */
export interface KeyedColumn {
  readonly oid: string;
  readonly name: string;
  readonly parentOid: string;
  readonly parentColumn: string;
  /** Not only some partitions have the key. */
  readonly isEverywhere?: boolean;
  /** A composite key only carries it along, as it does a tenant's column. */
  readonly isCarried?: boolean;
  /** Its rows cannot outlive their parent. */
  readonly isDependent?: boolean;
  readonly isLink?: boolean;
}

export interface Candidate extends Pick<Column, "name" | "sqlName" | "type" | "typeCategory"> {
  readonly oid: string;
  readonly leadsIndex: boolean;
  /** It is a key that draws its own values, and so holds no other table's. */
  readonly isOwnKey: boolean;
}

export function readRelations(tx: Connection): Promise<Relation[]> {
  return tx.objects(catalog`
    SELECT c.oid, relname AS name, nspname AS schema, relkind AS kind, nspname || '.' || relname AS label,
           format('%I.%I', nspname, relname) AS "sqlName", ${raw(SETTING_NAME)} AS "settingName",
           ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid) AS inherits
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'm', 'f') AND relispopulated AND NOT relispartition AND ${raw(APPLICATION_SCHEMA)}
    ORDER BY nspname, relname`);
}

export async function readKeyedColumns(tx: Connection, configured: readonly ForeignKey[]): Promise<KeyedColumn[]> {
  const declared = await tx.objects<KeyedColumn>(catalog`
    WITH sizes AS (
      SELECT pg_partition_root(oid)::oid AS top, count(*) AS partitions FROM pg_class
      WHERE relispartition AND relkind IN ('r', 'f') GROUP BY 1)
    SELECT home AS oid, a.attname AS name, coalesce(pg_partition_root(confrelid), confrelid)::oid AS "parentOid",
           p.attname AS "parentColumn", bool_or(conrelid = home) OR count(DISTINCT conrelid) >= min(partitions) AS "isEverywhere",
           bool_and(cardinality(conkey) > 1 AND a.attname = p.attname) AS "isCarried",
           bool_and(confdeltype = 'c' OR confdeltype = 'a' AND a.attnotnull) AS "isDependent"
    FROM pg_constraint CROSS JOIN unnest(conkey, confkey) pair (own, theirs)
    CROSS JOIN LATERAL (SELECT coalesce(pg_partition_root(conrelid), conrelid)::oid AS home) family
    JOIN pg_attribute a ON (a.attrelid, a.attnum) = (conrelid, own)
    JOIN pg_attribute p ON (p.attrelid, p.attnum) = (confrelid, theirs) LEFT JOIN sizes ON top = home
    WHERE contype = 'f' AND conparentid = 0 GROUP BY 1, 2, 3, 4`);
  const links = configured.filter(({ isLink, pairs, where }) => isLink && pairs.length === 1 && !where);
  const linked = links.flatMap(({ child, parent, pairs }) => {
    const tables = { oid: child.table.oid, parentOid: parent.table.oid, isLink: true };
    return pairs.map((pair) => ({ ...tables, name: pair.child.name, parentColumn: pair.parent.name }));
  });
  return [...declared, ...linked];
}

/** The columns whose name, in lower case and without separators, has one of these endings. */
export function readCandidates(tx: Connection, endings: readonly string[]): Promise<Candidate[]> {
  return tx.objects(catalog`
    SELECT c.oid, attname AS name, quote_ident(attname) AS "sqlName", typcategory AS "typeCategory",
           format_type(coalesce(nullif(typbasetype, 0), t.oid), -1) AS type,
           EXISTS (SELECT FROM pg_index JOIN pg_opclass k ON k.oid = indclass[0] JOIN pg_am m ON m.oid = opcmethod
                   WHERE indrelid = c.oid AND indkey[0] = attnum AND indisvalid AND indpred IS NULL
                     AND amname = 'btree' AND opcdefault AND indcollation[0] = attcollation) AS "leadsIndex",
           (atthasdef OR attidentity <> '')
             AND EXISTS (SELECT FROM pg_index WHERE indrelid = c.oid AND indisunique AND attnum = ANY (indkey))
             AND (EXISTS (SELECT FROM pg_depend JOIN pg_sequence ON seqrelid = objid
                          WHERE (classid, refclassid, refobjid, refobjsubid) = (c.tableoid, c.tableoid, c.oid, attnum))
               OR EXISTS (SELECT FROM pg_attrdef WHERE (adrelid, adnum) = (c.oid, attnum)
                            AND CASE attgenerated WHEN '' THEN pg_get_expr(adbin, 0) END ~* '(uuid|ulid|random|nanoid)[a-z0-9_]*[(]')) AS "isOwnKey"
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped JOIN pg_type t ON t.oid = atttypid
    WHERE relkind IN ('r', 'p', 'm', 'f') AND NOT relispartition AND ${raw(APPLICATION_SCHEMA)}
      AND (lower(translate(attname, '_- ', '')) LIKE ANY (${endings.map((ending) => `%${ending}`)}::text[]) OR attname ~ '[^ A-Za-z0-9_-]')
    ORDER BY attname`);
}
