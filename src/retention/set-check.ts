import { CLOCK, cannotFail } from "../catalog/set.ts";
import { descendants, findColumn, ownRows } from "../catalog/tables.ts";
import type { Assignment, Column, Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { isRejection, isTimeout, messageOf, sqlState } from "../db/errors.ts";
import { catalog, join, raw, type Sql, sql } from "../db/sql.ts";
import { asWarning, type Finding, finding } from "../findings/catalogue.ts";
import { type Expiry, isCandidate, isExpired } from "./policy.ts";

// Checks a policy's `set` before the first row. To rehearse the UPDATE would write every row twice, so one SELECT works
// out the rows as they would be, and asks of them what the table's constraints ask.

/** A condition on a row as it would be, and what it means if that holds. */
type Fault = readonly [holds: Sql, finding: Finding];

const READ_ONLY = "25006";

/** Looks at all expired rows, or at the first `mostRows` of each table. */
export async function setFindings(db: Database, expiry: Expiry, cutoff: string, mostRows?: number): Promise<Finding[]> {
  const { set, source, setting } = expiry;
  if (!set) return [];
  const check = async (tx: Connection): Promise<Finding[]> => {
    if (await cannotFail(tx, source.physicalTables, set)) return [];
    tx.set("enable_seqscan", "on");
    // Tomorrow's clock shows a value such as now() for one that changes.
    const tomorrow = set.map((each) => ({
      ...each,
      stored: each.stored?.replace(CLOCK, "($& + make_interval(days => 1, mins => 1))"),
    }));
    const repeats: Fault = [isCandidate({ ...expiry, set: tomorrow }, cutoff), finding("set_repeats", { setting })];
    // An expression that fails on a row does so here.
    const isWorkedOut = raw(`num_nulls(${set.map(({ column }) => column.sqlName)}) >= 0`);

    for (const table of new Set(descendants(source.table))) {
      const isPart = table !== source.table && table.partitionOf.length > 0;
      const faults = [...(isPart ? [] : [repeats]), ...(await constraintFaults(tx, table, expiry, isPart))];
      if (faults.length === 0) continue;
      const cases = faults.map(([holds], i) => sql`WHEN ${holds} THEN ${raw(String(i))}`);
      const found = await tx.value(sql`
        SELECT fault FROM (
          SELECT CASE WHEN ${isWorkedOut} THEN CASE ${join(cases, " ")} END END
          FROM ${newRows(table, expiry, sql`${isExpired(expiry, cutoff)} LIMIT ${mostRows ?? null}`)} OFFSET 0) checked (fault)
        WHERE fault IS NOT NULL LIMIT 1`);
      if (found) return [(faults[Number(found)] as Fault)[1]];
    }
    return [];
  };
  return db.readAtLength(check).catch((error) => {
    const state = sqlState(error) ?? "";
    const facts = { setting, table: source.table.label, cause: messageOf(error) };
    // It has found no fault in all the rows that it got to.
    if (isTimeout(error)) return [asWarning(finding("set_not_checked", facts))];
    if (/^(2[123]|P0)/.test(state)) return [finding("set_fails", facts)];
    if (isRejection(error) || state === READ_ONLY) return [finding("set_not_checked", facts)];
    throw error;
  });
}

/** A FROM item in place of the table: some of its own rows, as the UPDATE would leave them. */
function newRows(table: Table, { source, set = [] }: Expiry, where: Sql): Sql {
  const { alias } = source.table;
  const listOf = (outputOf: (column: Column) => string | null | undefined): Sql =>
    raw(table.columns.map((column) => `${outputOf(column) || column.sqlName} AS ${column.sqlName}`).join(", "));
  const assigned = listOf(({ name }) => set.find(({ column }) => column.name === name)?.stored);
  const generated = listOf(({ generatedAs, type }) => generatedAs && `(${generatedAs})::${type}`);
  return sql`(
    SELECT tableoid, ctid, xmin, ${generated} FROM (
      SELECT tableoid, ctid, xmin, ${assigned} FROM ${raw(rowsOf(table, alias))} WHERE ${where} OFFSET 0) ${raw(alias)}) ${raw(alias)}`;
}

function rowsOf(table: Table, alias: string): string {
  return `${ownRows(table).only ? "ONLY " : ""}${table.sqlName} AS ${alias}`;
}

/** The columns that change, generated ones included. */
function changedIn({ columns }: Table, set: readonly Assignment[]): Column[] {
  return columns.filter(({ name, generatedAs }) =>
    set.some(({ column }) => column.name === name || generatedAs?.includes(column.sqlName)),
  );
}

/** With `isPart`, only what a partition has of its own. An exclusion constraint or a trigger shows only in its batch. */
async function constraintFaults(tx: Connection, table: Table, expiry: Expiry, isPart: boolean): Promise<Fault[]> {
  const { source, set = [] } = expiry;
  const { alias, label } = source.table;
  const fails = (holds: string, cause: string): Fault => [raw(holds), finding("set_fails", { table: label, cause })];
  const changed = changedIn(table, set);
  const isInherited = ({ name }: Column): boolean => isPart && !!findColumn(source.table, name)?.notNull;
  const notNull = changed
    .filter((column) => column.notNull && !isInherited(column))
    .map(({ sqlName }) => fails(`num_nulls(${sqlName}) = 1`, `column ${sqlName} is NOT NULL`));
  const others = await tx.rows<[string, string]>(catalog`
    WITH changed AS (SELECT * FROM pg_attribute WHERE attrelid = ${table.oid} AND attname = ANY (${changed.map(({ name }) => name)}::name[])),
    own AS (SELECT * FROM pg_constraint WHERE conrelid = ${table.oid} AND (NOT ${isPart} OR conislocal) AND NOT 0 = ANY (conkey)
            AND (EXISTS (SELECT FROM changed WHERE attnum = ANY (conkey)) OR contype = 'c' AND NOT convalidated)
            AND to_jsonb(pg_constraint) ->> 'conenforced' IS DISTINCT FROM 'false')
    SELECT format('length(rtrim(%I)) > %s', attname, atttypmod - 4), format('a value is too long for column %I', attname)
    FROM changed WHERE NOT ${isPart} AND atttypid IN ('varchar'::regtype, 'bpchar'::regtype) AND atttypmod > 0
    UNION ALL
    SELECT format('NOT (%s)', pg_get_expr(conbin, conrelid)), format('a row violates check constraint %I', conname)
    FROM own WHERE contype = 'c'
    UNION ALL
    SELECT format('num_nulls(%s) = 0 AND NOT EXISTS (SELECT FROM %s pgdrain_parent WHERE (%s) = (%1$s))', child, confrelid::regclass, parent),
           format('a row violates foreign key %I', conname)
    FROM own, LATERAL (
      SELECT string_agg(format('%s.%I', ${alias}::text, c.attname), ', '), string_agg(format('pgdrain_parent.%I', p.attname), ', ')
      FROM unnest(conkey, confkey) pair (own_number, its_number) JOIN pg_attribute c ON (c.attrelid, c.attnum) = (conrelid, own_number)
      JOIN pg_attribute p ON (p.attrelid, p.attnum) = (confrelid, its_number)) columns (child, parent)
    WHERE contype = 'f' AND has_table_privilege(confrelid, 'SELECT')
      AND NOT EXISTS (SELECT FROM own above WHERE above.oid = own.conparentid)
    UNION ALL
    -- Another new row has its key, or another row has it now.
    SELECT format('%1$s AND (%3$s OR num_nulls(%2$s) = 0) AND (count(*) FILTER (WHERE %1$s) OVER (PARTITION BY %2$s) > 1
                   OR EXISTS (SELECT FROM (SELECT tableoid, ctid, %2$s FROM %4$s WHERE %1$s) pgdrain_other (pgdrain_table, pgdrain_ctid, %5$s)
                              WHERE (%5$s) = (%2$s) AND (pgdrain_table, pgdrain_ctid) <> (tableoid, ctid)))',
                  coalesce(pg_get_expr(indpred, indrelid), 'true'), keys, coalesce(to_jsonb(i) ->> 'indnullsnotdistinct', 'false'),
                  ${rowsOf(table, alias)}::text, names),
           format('two rows have the same key in unique index %I', relname)
    FROM pg_index i JOIN pg_class x ON x.oid = indexrelid, LATERAL (
      SELECT string_agg(pg_get_indexdef(indexrelid, n, false), ', '), string_agg('pgdrain_' || n, ', ')
      FROM generate_series(1, indnkeyatts) n) columns (keys, names)
    WHERE indrelid = ${table.oid} AND indisunique AND indisready AND NOT (${isPart} AND relispartition) AND EXISTS (
      SELECT FROM changed WHERE attnum = ANY (indkey) OR (indexrelid, attrelid, attnum) IN (
        SELECT objid, refobjid, refobjsubid FROM pg_depend WHERE classid = 'pg_class'::regclass AND objid = indexrelid))`);
  return [...notNull, ...others.map(([holds, cause]) => fails(holds, cause))];
}
