import assert from "node:assert/strict";
import type pg from "pg";

const ANTI_JOINS = `
  SELECT string_agg(format(
    'SELECT %L AS key, count(*)::int AS orphans FROM %s %s c WHERE %s AND NOT EXISTS (SELECT FROM %s %s p WHERE %s)',
    conrelid::regclass || '.' || conname, CASE child.relkind WHEN 'r' THEN 'ONLY' END, conrelid::regclass, is_set,
    CASE parent.relkind WHEN 'r' THEN 'ONLY' END, confrelid::regclass, matches), ' UNION ALL ') AS text
  FROM pg_constraint JOIN pg_class child ON child.oid = conrelid JOIN pg_class parent ON parent.oid = confrelid,
  LATERAL (
    SELECT string_agg(format('c.%I IS NOT NULL', c.attname), ' AND ') AS is_set,
           string_agg(format('p.%I = c.%I', p.attname, c.attname), ' AND ') AS matches
    FROM unnest(conkey, confkey) pair (child_column, parent_column)
    JOIN pg_attribute c ON (c.attrelid, c.attnum) = (conrelid, child_column)
    JOIN pg_attribute p ON (p.attrelid, p.attnum) = (confrelid, parent_column)) pairs
  WHERE contype = 'f' AND conparentid = 0 AND ($1::text IS NULL OR connamespace = to_regnamespace($1))`;

/** Checks every foreign key in the catalog, or in one schema, against the rows: the server never does that again. */
export async function expectNoOrphans({ pool }: { pool: pg.Pool }, schema?: string): Promise<void> {
  const { text } = (await pool.query(ANTI_JOINS, [schema])).rows[0];
  const rows = text ? (await pool.query(text)).rows : [];
  const broken = rows.filter(({ orphans }) => orphans > 0);
  assert.deepEqual(broken, [], `Rows point at rows that have gone: ${JSON.stringify(broken)}`);
}
