import { catalog, raw, type Sql, sql } from "../db/sql.ts";
import type { Graph } from "./graph.ts";
import { uniqueKeys } from "./indexes.ts";
import type { Table } from "./types.ts";

/** By oid. One changes whenever its table's schema, columns, indexes, foreign keys, triggers or rules do. */
export type Fingerprints = ReadonlyMap<string, string>;

const CATALOGS = [
  "SELECT xmin FROM pg_namespace WHERE oid = c.relnamespace",
  "SELECT xmin FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0",
  "SELECT xmin FROM pg_index WHERE indrelid = c.oid",
  "SELECT xmin FROM pg_trigger WHERE tgrelid = c.oid",
  "SELECT xmin FROM pg_rewrite WHERE ev_class = c.oid",
  "SELECT xmin FROM pg_inherits WHERE inhrelid = c.oid",
].join(" UNION ALL ");

/**
 * Gives the oid and fingerprint of `tables`, and of the partitions and heirs of `parents`.
 * Every enforced foreign key is a trigger on the table that it points at, and DDL rewrites catalog rows.
 */
export function fingerprintQuery(tables: readonly Table[], parents: readonly Table[] = []): Sql {
  const oids = (list: readonly Table[]): Sql => sql`(SELECT ${list.map(({ oid }) => oid)}::oid[])::oid[]`;
  return catalog`
    SELECT oid, (SELECT c.xmin || '-' || count(*) || '-' || sum(xmin::text::int8) FROM (${raw(CATALOGS)}) versions)
    FROM pg_class c WHERE relpersistence <> 't' AND oid = ANY (${oids(tables)} || ARRAY(
      SELECT inhrelid FROM pg_inherits WHERE inhparent = ANY (${oids(parents)}) AND NOT inhdetachpending))`;
}

/** `rows` are the result of `fingerprintQuery` for `tables`. An heir of a foreign key's table is none of our business. */
export function areUnchanged(known: Fingerprints, tables: readonly Table[], rows: readonly string[][]): boolean {
  const found = new Map(rows as [string, string][]);
  const heirs = new Set(tables.flatMap((table) => table.heirs.map(({ oid }) => oid)));
  const isExpected = (oid: string): boolean => known.has(oid) || heirs.has(oid);
  return tables.every(({ oid }) => found.get(oid) === known.get(oid)) && [...found.keys()].every(isExpected);
}

/** What a preflight's verdict rests on. A partition adds to it only what it has of its own. */
export function shapeOf({ tables, foreignKeys }: Graph): string[] {
  const parts = [
    ...[...tables]
      .filter(({ partitionOf }) => partitionOf.length === 0)
      .map((table) => [table.oid, table.columns, uniqueKeys(table), ...(table.tombstone ?? [])]),
    ...[...tables].flatMap(({ label, triggers, rules }) => [...triggers, ...rules].map((one) => [label, one.sqlName])),
    ...foreignKeys.map((foreignKey) => [
      foreignKey.label,
      foreignKey.parent.table.label,
      foreignKey.action,
      foreignKey.role,
      foreignKey.isDeferred,
      foreignKey.where,
      ...(foreignKey.placeholder ?? []),
      ...(foreignKey.set ?? []),
    ]),
  ];
  return [...new Set(parts.map((part) => JSON.stringify(part)))].sort();
}
