import type { Table } from "./types.ts";

/**
 * A query whose result changes whenever a schema, column, index, key, trigger, rule or partition of these tables does.
 * Every enforced foreign key is a trigger on the table that it points at, and DDL rewrites catalog rows.
 */
export function fingerprintQuery(tables: ReadonlySet<Table>): string {
  // The subquery saves the planner from estimating each table on its own.
  const anyOf = (list: Iterable<string>): string => `ANY ((SELECT '{${[...list].join(",")}}'::oid[])::oid[])`;
  const oids = anyOf([...tables].map(({ oid }) => oid));
  const schemaOids = anyOf(new Set([...tables].map(({ schemaOid }) => schemaOid)));
  return `
    SELECT count(*) || '-' || sum(xmin::text::int8) FROM (
      SELECT xmin FROM pg_class WHERE oid = ${oids}
      UNION ALL SELECT xmin FROM pg_namespace WHERE oid = ${schemaOids}
      UNION ALL SELECT xmin FROM pg_attribute WHERE attrelid = ${oids} AND attnum > 0
      UNION ALL SELECT xmin FROM pg_index WHERE indrelid = ${oids}
      UNION ALL SELECT xmin FROM pg_trigger WHERE tgrelid = ${oids}
      UNION ALL SELECT xmin FROM pg_inherits WHERE inhparent = ${oids}) versions`;
}
