import { columnNames, equalsText, from } from "../catalog/expressions.ts";
import type { Column, Index, Source, Table } from "../catalog/types.ts";
import { parse } from "../catalog/validate.ts";
import type { Connection } from "../db/connection.ts";
import { condition, join, raw, type Sql, sql } from "../db/sql.ts";
import { type KeyList, keysOf } from "../drain/lists/key-list.ts";
import { atKeys, comparableText, locateKeys } from "../drain/lists/listed-rows.ts";
import { usageError } from "../errors.ts";
import { fromSelection } from "../rows/select.ts";
import type { RowOrder } from "./time-column.ts";

// `keepNewest`. A row is surplus while `rows` rows of its group are strictly newer. So ties stay or go together, and a
// row with no time neither goes nor counts.

export interface Newest {
  readonly rows: number;
  readonly per: readonly Column[];
  readonly order: RowOrder;
}

/** The rows of a policy that count. */
interface Counted {
  readonly source: Source;
  readonly where: string | undefined;
}

/** A group's values as text. */
type Group = (string | null)[];

/** With no more listed rows than this to a group, looking up each row costs least. */
const FEW_ROWS_A_GROUP = 4;

const counts = ({ where }: Counted, { order }: Newest): Sql => sql`${order.isSet} AND ${condition(where)}`;
const all = (terms: Sql[]): Sql => join([raw("true"), ...terms], " AND ");

/** A FROM item in place of the table: the rows that count, each with its `pgdrain_rank`, in one pass over them all. */
export function ranked(expiry: Counted, newest: Newest): Sql {
  const { per, order } = newest;
  const alias = raw(expiry.source.table.alias);
  const partition = per.length > 0 ? sql`PARTITION BY ${columnNames(per)}` : raw("");
  // With the groups descending too, an index read backwards gives this order.
  const keys = [...per.map(({ sqlName }) => raw(sqlName)), order.value].map((key) => sql`${key} DESC`);
  return sql`(
    SELECT tableoid, ctid, xmin, ${alias}.*, rank() OVER (${partition} ORDER BY ${join(keys, ", ")}) AS pgdrain_rank
    FROM ${from(expiry.source)} WHERE ${counts(expiry, newest)}) ${alias}`;
}

export const ranksTooLow = ({ rows }: Newest): Sql => sql`pgdrain_rank > ${rows}::bigint`;

/** For one statement on the whole table, and not under NOT or OR: it ranks every row. */
export function isSurplus(expiry: Counted, newest: Newest): Sql {
  return sql`(tableoid, ctid) IN (SELECT tableoid, ctid FROM ${ranked(expiry, newest)} WHERE ${ranksTooLow(newest)})`;
}

/** For statements on the rows of one list. Each looks afresh at their groups' newest rows, and at no other group. */
export async function isStillSurplus(tx: Connection, expiry: Counted, newest: Newest, list: KeyList): Promise<Sql> {
  const { source } = expiry;
  const keys = locateKeys(source, list, keysOf(list));
  if (keys.isDropped) return raw("false");
  const where = atKeys(keys);
  const texts = newest.per.map((column) => raw(comparableText(column)));
  // The planner expects ten rows of a list, and would sort them.
  tx.set("enable_sort", "off");
  const groups =
    texts.length > 0
      ? await tx.rows<Group>(sql`
          SELECT DISTINCT ${join(texts, ", ")} FROM ${fromSelection({ ...keys, where })} WHERE ${where}`)
      : [[]];
  tx.set("enable_sort", "DEFAULT");
  if (groups.length === 0) return raw("false");
  const hasIndex = source.physicalTables.every((each) => hasGroupIndex(expiry, newest, each));
  if (hasIndex && list.rows <= FEW_ROWS_A_GROUP * groups.length) return hasNewerRows(expiry, newest);

  const alike = [...Map.groupBy(groups, (group) => String(group.map((value) => value === null))).values()];
  const times = alike.map((some) => sql`ARRAY(${oldestKept(expiry, newest, some, hasIndex)})`);
  // Each row looks up a position and not the time itself, which it would have to parse.
  const name = nameOf(newest.per.map((column, i) => raw(comparableText(column, given(i)))));
  const positions = sql`SELECT jsonb_object_agg(${name}, pgdrain_n) FROM ${asTable(alike.flat())}`;
  return sql`${newest.order.value} < ((SELECT ${join(times, " || ")})::${raw(newest.order.type)}[])[((${positions}) ->> ${nameOf(texts)})::int]`;
}

function nameOf(texts: readonly Sql[]): Sql {
  return sql`(ARRAY[${join(texts, ", ")}]::text[]::text COLLATE "C")`;
}

/** A FROM item with each group's position. `given` is one of its values. */
function asTable(groups: readonly Group[]): Sql {
  return sql`jsonb_array_elements(${JSON.stringify(groups)}::jsonb) WITH ORDINALITY pgdrain_groups (pgdrain_group, pgdrain_n)`;
}

const given = (column: number): string => `(pgdrain_group ->> ${column})`;

/** A query for the time of the last row that each group keeps, in their order. They are NULL in the same columns. */
function oldestKept(expiry: Counted, newest: Newest, groups: readonly Group[], hasIndex: boolean): Sql {
  const { rows, per, order } = newest;
  const isMember = all([
    counts(expiry, newest),
    ...per.map((column, i) =>
      groups[0]?.[i] === null ? raw(`${column.sqlName} IS NULL`) : equalsText(column, raw(given(i))),
    ),
  ]);
  // Without an index, one scan must serve all the groups.
  return hasIndex
    ? sql`SELECT (SELECT ${order.value} FROM ${from(expiry.source)} WHERE ${isMember}
                  ORDER BY 1 DESC OFFSET ${rows - 1} LIMIT 1) FROM ${asTable(groups)} ORDER BY pgdrain_n`
    : sql`SELECT (array_agg(${order.value} ORDER BY ${order.value} DESC))[${Math.min(rows, 2 ** 31 - 1)}::int]
          FROM ${asTable(groups)} LEFT JOIN ${from(expiry.source)} ON ${isMember} GROUP BY pgdrain_n ORDER BY pgdrain_n`;
}

/** Looks up the row's own group. No index serves IS NOT DISTINCT FROM, so each column that may be NULL has two cases. */
export function hasNewerRows(expiry: Counted, newest: Newest, matches: Sql[] = []): Sql {
  const { rows, per, order } = newest;
  const column = per[matches.length];
  if (column) {
    const having = (test: string): Sql =>
      hasNewerRows(expiry, newest, [...matches, raw(`pgdrain_${matches.length} ${test}`)]);
    const equal = having(`= ${column.sqlName}`);
    return column.notNull
      ? equal
      : sql`CASE WHEN ${raw(column.sqlName)} IS NULL THEN ${having("IS NULL")} ELSE ${equal} END`;
  }
  const columns = raw(per.map(({ sqlName }, i) => `, ${sqlName} AS pgdrain_${i}`).join(""));
  return sql`${order.value} < (
    SELECT pgdrain_time FROM (
      SELECT ${order.value} AS pgdrain_time${columns} FROM ${from(expiry.source)} WHERE ${counts(expiry, newest)}) pgdrain_newer
    WHERE ${all(matches)} ORDER BY 1 DESC OFFSET ${rows - 1} LIMIT 1)`;
}

/** An index leads with the group's columns, among any that the filter names, and goes on with the time. */
export function hasGroupIndex({ where }: Counted, { per, order }: Newest, physical: Table): boolean {
  const serves = ({ columns, predicate }: Index): boolean => {
    const at = columns.lastIndexOf(order.name);
    const leading = columns.slice(0, at);
    return (
      at >= 0 &&
      (predicate === null || where !== undefined || predicate.endsWith("IS NOT NULL)")) &&
      per.every(({ name }) => leading.includes(name)) &&
      leading.every((key) => per.some(({ name }) => name === key) || (key !== null && where?.includes(key)))
    );
  };
  return physical.indexes.some(serves);
}

export async function validateNewest(
  tx: Connection,
  source: Source,
  newest: Newest | undefined,
  setting: string,
): Promise<void> {
  const wrong = (message: string): Error => usageError("invalid_config", `${setting}.keepNewest.per: ${message}`);
  for (const column of newest?.per ?? []) {
    const label = `${source.table.label}.${column.name}`;
    if (column.name === newest?.order.name)
      throw wrong(`${label} is the policy's column too, so no row of a group would be newer than another. Remove it.`);
    const query = sql`SELECT FROM ${from(source)} ORDER BY ${raw(column.sqlName)} LIMIT 0`;
    await parse(tx, query, (cause) => `${setting}.keepNewest.per: ${cause}. Choose another column than ${label}.`);
  }
}
