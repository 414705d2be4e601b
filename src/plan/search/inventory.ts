import { APPLICATION_SCHEMA, FEWEST_TENANTS, relationsIn, SETTING_NAME } from "../../catalog/names.ts";
import type { Column, ForeignKey, Table } from "../../catalog/types.ts";
import type { Connection } from "../../db/connection.ts";
import { catalog, raw, sql } from "../../db/sql.ts";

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

/**
 * The parent comes first in `targets`. Of many other tenants one is enough to show that a name has several meanings.
 * A proof needs them all: any may refer to this schema's table, by a name that it has no table for.
 */
export function readRelations(tx: Connection, targets: readonly Table[], isProof: boolean): Promise<Relation[]> {
  const schemas = sql`
    WITH tenants AS (
      SELECT relnamespace FROM pg_class WHERE relkind IN ('r', 'p') AND relname = (SELECT relname FROM pg_class WHERE oid = ${targets[0]?.oid})
      EXCEPT SELECT oid FROM pg_namespace WHERE nspname = 'public'
      EXCEPT SELECT relnamespace FROM pg_class WHERE oid = ANY (${targets.map(({ oid }) => oid)}::oid[]))
    SELECT oid FROM pg_namespace WHERE ${raw(APPLICATION_SCHEMA)}
    EXCEPT (SELECT * FROM tenants WHERE NOT ${isProof}::bool AND (SELECT count(*) FROM tenants) >= ${FEWEST_TENANTS} ORDER BY 1 OFFSET 1)`;
  return tx.objects(catalog`
    SELECT c.oid, relname AS name, nspname AS schema, relkind AS kind, nspname || '.' || relname AS label,
           format('%I.%I', nspname, relname) AS "sqlName", ${raw(SETTING_NAME)} AS "settingName",
           ARRAY(SELECT inhparent FROM pg_inherits WHERE inhrelid = c.oid) AS inherits
    FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'm', 'f') AND relispopulated AND NOT relispartition AND c.oid = ANY (${relationsIn(schemas)})
    ORDER BY nspname, relname`);
}

export async function readKeyedColumns(
  tx: Connection,
  configured: readonly ForeignKey[],
  oids: readonly string[],
): Promise<KeyedColumn[]> {
  const declared = await tx.objects<KeyedColumn>(catalog`
    WITH RECURSIVE family (home, oid, kind) AS (
      SELECT oid, oid, relkind FROM pg_class WHERE oid = ANY (${oids}::oid[]) UNION ALL
      SELECT home, c.oid, relkind FROM family JOIN pg_inherits ON inhparent = family.oid AND kind = 'p' JOIN pg_class c ON c.oid = inhrelid)
    SELECT home AS oid, a.attname AS name, coalesce(pg_partition_root(confrelid), confrelid)::oid AS "parentOid",
           p.attname AS "parentColumn", bool_or(conrelid = home) OR count(DISTINCT conrelid) >= min(partitions) AS "isEverywhere",
           bool_and(cardinality(conkey) > 1 AND a.attname = p.attname) AS "isCarried",
           bool_and(confdeltype = 'c' OR confdeltype = 'a' AND a.attnotnull) AS "isDependent"
    FROM (SELECT *, count(*) FILTER (WHERE kind <> 'p') OVER (PARTITION BY home) AS partitions FROM family) tables,
      LATERAL (SELECT * FROM pg_constraint WHERE conrelid = tables.oid AND contype = 'f' AND conparentid = 0 OFFSET 0) k,
      unnest(conkey, confkey) pair (own, theirs),
      LATERAL (SELECT attname, attnotnull FROM pg_attribute WHERE (attrelid, attnum) = (conrelid, own) OFFSET 0) a,
      LATERAL (SELECT attname FROM pg_attribute WHERE (attrelid, attnum) = (confrelid, theirs) OFFSET 0) p
    GROUP BY 1, 2, 3, 4`);
  const links = configured.filter(({ isLink, pairs, where }) => isLink && pairs.length === 1 && !where);
  const linked = links.flatMap(({ child, parent, pairs }) => {
    const tables = { oid: child.table.oid, parentOid: parent.table.oid, isLink: true };
    return pairs.map((pair) => ({ ...tables, name: pair.child.name, parentColumn: pair.parent.name }));
  });
  return [...declared, ...linked];
}

/** The columns whose name, in lower case and without separators, has one of these endings. */
export function readCandidates(
  tx: Connection,
  oids: readonly string[],
  endings: readonly string[],
): Promise<Candidate[]> {
  return tx.objects(catalog`
    SELECT attrelid AS oid, attname AS name, quote_ident(attname) AS "sqlName", typcategory AS "typeCategory",
           format_type(coalesce(nullif(typbasetype, 0), t.oid), -1) AS type,
           EXISTS (SELECT FROM pg_index JOIN pg_opclass k ON k.oid = indclass[0] JOIN pg_am m ON m.oid = opcmethod
                   WHERE indrelid = attrelid AND indkey[0] = attnum AND indisvalid AND indpred IS NULL
                     AND amname = 'btree' AND opcdefault AND indcollation[0] = attcollation) AS "leadsIndex",
           (atthasdef OR attidentity <> '')
             AND EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid AND indisunique AND attnum = ANY (indkey))
             AND (EXISTS (SELECT FROM pg_depend JOIN pg_sequence ON seqrelid = objid
                          WHERE (classid, refclassid, refobjid, refobjsubid) = ('pg_class'::regclass, 'pg_class'::regclass, attrelid, attnum))
               OR EXISTS (SELECT FROM pg_attrdef WHERE (adrelid, adnum) = (attrelid, attnum)
                            AND CASE attgenerated WHEN '' THEN pg_get_expr(adbin, 0) END ~* '(uuid|ulid|random|nanoid)[a-z0-9_]*[(]')) AS "isOwnKey"
    FROM pg_attribute a JOIN pg_type t ON t.oid = atttypid, LATERAL (SELECT lower(translate(attname, '_- ', '')) OFFSET 0) own (plain)
    WHERE attrelid = ANY (${oids}::oid[]) AND attnum > 0 AND NOT attisdropped AND (attname ~ '[^ A-Za-z0-9_-]' OR EXISTS (
      SELECT FROM (SELECT right(plain, generate_series(1, length(plain)))) own (ending) WHERE ending = ANY (${endings}::text[])))
    ORDER BY attname`);
}
