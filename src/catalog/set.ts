import type { Connection } from "../db/connection.ts";
import { messageAboutInput, sqlState } from "../db/errors.ts";
import { catalog, condition, raw, sql } from "../db/sql.ts";
import { usageError } from "../errors.ts";
import { namedColumn } from "./columns.ts";
import { from, setList } from "./expressions.ts";
import { overlaps } from "./tables.ts";
import type { Assignment, ForeignKey, Source, Table } from "./types.ts";

export const CONSTANT = /^(null|true|false|-?\d+(\.\d+)?|'([^']|'')*')$/i;

/** Each reading of the clock in an expression. */
export const CLOCK =
  /\b(pg_catalog\.)?((now|(statement|transaction|clock)_timestamp)\s*\(\s*\)|(current_(date|time|timestamp)|localtime(stamp)?)\b(\s*\(\d\))?)/gi;

/** For a row of pg_attribute and its type `t`: the SQL for its default or its domain's, or that generates it. */
export const COLUMN_DEFAULT = raw(`coalesce(
  (SELECT pg_get_expr(adbin, adrelid) FROM pg_attrdef WHERE atthasdef AND (adrelid, adnum) = (attrelid, attnum)),
  pg_get_expr(t.typdefaultbin, 0))`);

export const isDefault = ({ value }: Assignment): boolean => /^default$/i.test(value);

/** `set` or `tombstone` as the configuration writes it. `foreignKeys` are all that point at the table. */
export function assignmentsOf(
  source: Source,
  written: Record<string, string>,
  setting: string,
  foreignKeys: readonly ForeignKey[],
): Assignment[] {
  const wrong = (problem: string): Error => usageError("invalid_config", `${setting}: ${problem}`);
  const set = Object.entries(written).map(([name, value]) => ({
    column: namedColumn(source.table, name, setting),
    value,
  }));
  for (const [i, { column }] of set.entries()) {
    const label = `${source.table.label}.${column.name}`;
    if (set.findIndex((each) => each.column === column) < i) throw wrong(`${label} stands twice. Keep one.`);
    if (column.generatedAs !== null) throw wrong(`${label} is generated. Set the columns that it is made from.`);
    const pointing = foreignKeys.find(
      ({ parent, pairs }) =>
        overlaps(parent, source) &&
        pairs.some((pair) => pair.parent.name === column.name || pair.parent.generatedAs?.includes(column.sqlName)),
    );
    if (pointing)
      throw wrong(`${pointing.label} points at ${label}, which therefore must stay as it is. Leave it out.`);
  }
  return set;
}

/** Has the server parse and plan the UPDATE, which reads no row. A missing grant is the preflight's to name. */
export async function validateSet(
  tx: Connection,
  source: Source,
  set: readonly Assignment[],
  setting: string,
): Promise<void> {
  for (const assignment of set) {
    const { column, value } = assignment;
    // Text that parses both in parentheses and in a CASE cannot break out of either.
    const inCase = sql`SELECT CASE WHEN true THEN ${raw(`${value}\n`)} END, ${condition(value)} FROM ${from(source)} LIMIT 0`;
    const update = sql`EXPLAIN UPDATE ${from(source)} SET ${setList([assignment])} WHERE false`;
    const error = await tx.rehearse(() => tx.all(isDefault(assignment) ? [update] : [inCase, update]));
    // The last two are a missing replica identity.
    if (!(error instanceof Error) || ["42501", "55000", "42P10"].includes(sqlState(error) ?? "")) continue;
    const remedy = `Write one SQL expression of type ${column.type}, as in UPDATE … SET; text goes in single quotes.`;
    throw usageError("invalid_config", `${setting}.${column.name}: ${messageAboutInput(error)}. ${remedy}`);
  }
}

/** Adds `stored`. A cast would cut a text short, where an UPDATE fails, so text keeps its length. */
export async function withStoredValues(
  tx: Connection,
  table: Table,
  set: readonly Assignment[],
): Promise<Assignment[]> {
  const rows = await tx.rows(catalog`
    SELECT attname, format_type(atttypid, CASE WHEN typcategory = 'S' THEN -1 ELSE atttypmod END),
           coalesce(${COLUMN_DEFAULT}, 'NULL')
    FROM pg_attribute JOIN pg_type t ON t.oid = atttypid WHERE attrelid = ${table.oid}`);
  return set.map((assignment) => {
    const [, type, byDefault] = rows.find(([name]) => name === assignment.column.name) ?? [];
    return { ...assignment, stored: `(${isDefault(assignment) ? byDefault : assignment.value}\n)::${type}` };
  });
}

/** For assignments with `stored`: SQL for whether they would change the row. Text can be compared whatever the type. */
export function wouldChange(set: readonly Assignment[]): string {
  const tests = set.map(({ column, stored }) => `${column.sqlName}::text COLLATE "C" IS DISTINCT FROM ${stored}::text`);
  return `(${tests.join(" OR ")})`;
}

/** Whether these are constants that no constraint looks at, so that they need no rehearsal row by row. */
export async function cannotFail(
  tx: Connection,
  tables: readonly Table[],
  set: readonly Assignment[],
): Promise<boolean> {
  if (!set.every(({ value }) => CONSTANT.test(value))) return false;
  const names = set.map(({ column }) => column.name);
  const nulls = set.filter(({ value }) => /^null$/i.test(value)).map(({ column }) => column.name);
  return !(await tx.value(catalog`
    SELECT 1 FROM pg_attribute a JOIN pg_type t ON t.oid = atttypid
    WHERE attrelid = ANY (${tables.map(({ oid }) => oid)}::oid[]) AND (attgenerated <> '' OR attname = ANY (${names}::name[]) AND (
      typtype = 'd' OR attnotnull AND attname = ANY (${nulls}::name[])
      OR EXISTS (SELECT FROM pg_constraint WHERE conrelid = attrelid AND contype <> 'n'
                 AND (conkey && ARRAY[attnum, 0::int2] OR NOT convalidated))
      OR EXISTS (SELECT FROM pg_index WHERE indrelid = attrelid
                 AND (indisunique AND attnum = ANY (indkey) OR indexprs IS NOT NULL OR indpred IS NOT NULL)))) LIMIT 1`));
}
