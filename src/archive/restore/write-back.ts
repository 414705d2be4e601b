import { join, raw, type Sql, sql } from "../../db/sql.ts";
import { asText, quoted, type Shape, storedAt } from "../../rows/shape.ts";
import type { ArchivedRows } from "../rows/archived-rows.ts";
import { hasMark } from "../rows/marks.ts";
import { keyIndexOf, ownRowsOf, type TargetColumn } from "../rows/target.ts";

// The statements that undo a DELETE or an UPDATE.

type Update = NonNullable<Shape["update"]>;

const live = ({ name }: TargetColumn): string => `pgdrain_live.${quoted(name)}`;

/** Any type can be compared by its text, also one that has no `=`. */
const textOf = (value: string, column: TargetColumn): string => `${asText(value, column)} COLLATE "C"`;

/** A column's length can change how it prints. */
const declared = (value: string, { declaredType, type }: TargetColumn): string =>
  declaredType.includes("(") && declaredType !== type ? `(${value})::${declaredType}` : value;

function assignments(rows: ArchivedRows, columns: readonly TargetColumn[]): Sql {
  return raw(columns.map((column) => `${quoted(column.name)} = ${rows.value(column)}`).join(", "));
}

/** The key of a deleted row, and the other columns that an UPDATE can give their archived values. */
function keyAndRest(rows: ArchivedRows): [TargetColumn[], TargetColumn[]] | undefined {
  const names = keyIndexOf(rows.target)?.key;
  if (!names?.every((name) => rows.has(name))) return undefined;
  const rest = rows.ownColumns.filter(({ name, isIdentity }) => !isIdentity && !names.includes(name));
  return [rows.target.columns.filter(({ name }) => names.includes(name)), rest];
}

/**
 * Items of a WITH that write these rows back. `name` has a row for each that it has written. It `is_back` unless it has
 * replaced another version, or only a part of its update was undone. An update's also has the archived `pgdrain_row`.
 */
export function writeBack(rows: ArchivedRows, name: string): Sql {
  const { update } = rows.shape;
  if (update) return sql`${raw(name)} AS (${(update.hasKey ? updateByKey : updateByContents)(rows, update)})`;
  const columns = rows.ownColumns;
  const list = columns.length > 0 ? `(${columns.map((column) => quoted(column.name))}) OVERRIDING SYSTEM VALUE` : "";
  const values = raw(columns.map((column) => rows.value(column)).join(", "));
  const insert = sql`INSERT INTO ${raw(`${rows.target.table} ${list}`)} SELECT ${values} FROM ${rows.returning}`;
  const [key, rest = []] = (rows.part.hasVersions && keyAndRest(rows)) || [];
  if (!key) return sql`${raw(name)} AS (${insert} RETURNING true AS is_back)`;

  const isThere = raw(`${hasMark("replaces")} AND ${rows.isSameRow("pgdrain_live", key)}`);
  const table = sql`${ownRowsOf(rows.target)} pgdrain_live`;
  const replace =
    rest.length > 0
      ? sql`UPDATE ${table} SET ${assignments(rows, rest)} FROM ${rows.returning} AND ${isThere} RETURNING false AS is_back`
      : sql`SELECT false AS is_back FROM ${table}, ${rows.returning} AND ${isThere}`;
  const parts = [
    sql`${raw(name)}_new AS (${insert} AND NOT EXISTS (SELECT FROM ${table} WHERE ${isThere}) RETURNING true AS is_back)`,
    sql`${raw(name)}_replaced AS (${replace})`,
    raw(`${name} AS (TABLE ${name}_new UNION ALL TABLE ${name}_replaced)`),
  ];
  return join(parts, ", ");
}

/**
 * Takes back what triggers have done to rows that were just inserted. These were archived before their batch changed
 * anything, so a counter on one of them already includes the children that its trigger has now added again.
 * Rows without a key cannot be found again.
 */
export function resetRows(rows: ArchivedRows): Sql | undefined {
  const [key, rest] = keyAndRest(rows) ?? [];
  if (!key || !rest?.length) return undefined;
  const texts = (sqlFor: (column: TargetColumn) => string): string =>
    `ARRAY[${rest.map((column) => textOf(sqlFor(column), column))}]`;
  const hasChanged = `${texts(live)} <> ${texts((column) => declared(rows.value(column), column))}`;
  return sql`
    UPDATE ${ownRowsOf(rows.target)} pgdrain_live SET ${assignments(rows, rest)}
    FROM ${rows.returning} AND ${raw(`${rows.isSameRow("pgdrain_live", key)} AND ${hasChanged}`)}`;
}

const setColumns = (rows: ArchivedRows): TargetColumn[] => rows.target.columns.filter(({ name }) => rows.sets(name));

/**
 * Each group of columns goes back unless the application has changed one of them. A column may have been left as it
 * was, where two foreign keys share it.
 */
function updateByKey(rows: ArchivedRows, { references }: Update): Sql {
  const set = setColumns(rows);
  const is = (column: TargetColumn, version: "old" | "new"): string =>
    `${textOf(live(column), column)} IS NOT DISTINCT FROM ${textOf(declared(rows.value(column, version), column), column)}`;
  const groups = references.map((names) => set.filter(({ name }) => names.includes(rows.sourceOf(name) ?? "")));
  const goesBack = (column: TargetColumn): string =>
    [...new Set(groups.filter((group) => group.includes(column)).flat())]
      .map((each) => `(${is(each, "new")} OR ${is(each, "old")})`)
      .join(" AND ");
  const values = set.map(
    (column) =>
      `${quoted(column.name)} = CASE WHEN ${goesBack(column)} THEN ${rows.value(column)} ELSE ${live(column)} END`,
  );
  return sql`
    UPDATE ${ownRowsOf(rows.target)} pgdrain_live SET ${raw(values.join(", "))}
    FROM ${rows.returning} AND ${raw(rows.isSameRow("pgdrain_live"))} AND (${raw([...new Set(set.map(goesBack))].join(" OR "))})
    RETURNING ${raw(set.map((column) => is(column, "old")).join(" AND "))} AS is_back, pgdrain_row`;
}

/**
 * Rows that are equal in every column are as good as each other, so the nth such row takes the nth old value. Both sides
 * are printed in this session, whose time zone and search path need not be the drain's.
 * A column that a trigger has touched may have moved again, also by this restore, and so only orders them: first those
 * that are as the drain left them, then those written last.
 */
function updateByContents(rows: ArchivedRows, { set, touched = [] }: Update): Sql {
  const isTouched = ({ name }: TargetColumn): boolean => touched.includes(rows.sourceOf(name) ?? "");
  const [compared, moved] = [rows.ownColumns.filter((column) => !isTouched(column)), rows.ownColumns.filter(isTouched)];
  const afterTrigger = ({ name, type }: TargetColumn): string =>
    `${storedAt(rows.shape.columns.length + set.length + touched.indexOf(rows.sourceOf(name) ?? ""))}::${type}`;
  const texts = (columns: TargetColumn[], sqlFor: (column: TargetColumn) => string): string =>
    `ARRAY[${columns.map((column) => textOf(declared(sqlFor(column), column), column))}]::text[]::text COLLATE "C"`;
  const outputs = (contents: (column: TargetColumn) => string, mark: typeof contents): Sql =>
    raw(
      `${texts([...compared, ...setColumns(rows)], contents)} AS pgdrain_contents, ${texts(moved, mark)} AS pgdrain_touched`,
    );
  const nth = (order: string): Sql =>
    raw(
      `row_number() OVER (PARTITION BY pgdrain_contents ${moved.length > 0 ? `ORDER BY ${order}` : ""}) AS pgdrain_nth`,
    );
  const isAsLeft = "(pgdrain_contents, pgdrain_touched) IN (SELECT pgdrain_contents, pgdrain_touched FROM pgdrain_old)";
  const table = sql`${ownRowsOf(rows.target)} pgdrain_live`;
  return sql`
    WITH pgdrain_old AS (SELECT *, ${outputs((column) => rows.value(column, "new"), afterTrigger)} FROM ${rows.returning})
    UPDATE ${table} SET ${assignments(rows, setColumns(rows))}
    FROM (SELECT *, ${nth("pgdrain_touched")} FROM pgdrain_old) pgdrain_was
    JOIN (SELECT *, ${nth(`CASE WHEN ${isAsLeft} THEN pgdrain_touched END, pgdrain_age`)} FROM (
            SELECT tableoid AS pgdrain_table, ctid AS pgdrain_ctid, age(xmin) AS pgdrain_age, ${outputs(live, live)} FROM ${table}) own) found
      USING (pgdrain_contents, pgdrain_nth)
    WHERE pgdrain_live.tableoid = pgdrain_table AND pgdrain_live.ctid = pgdrain_ctid RETURNING true AS is_back, pgdrain_row`;
}
