import { namedColumn } from "../catalog/columns.ts";
import type { Column, Source } from "../catalog/types.ts";
import type { Policy } from "../config/schema.ts";
import { raw, type Sql, sql } from "../db/sql.ts";
import { usageError } from "../errors.ts";

type Settings = Pick<Policy, "columnUnit" | "columnZone"> & { readonly column: string };

/** What puts rows in order of time: a column, or the expression of `expiresAt`. */
export interface RowOrder {
  /** For messages. */
  readonly name: string;
  readonly value: Sql;
  readonly type: string;
  readonly column?: Column;
  /** The row has a time: not NULL, and not before `FIRST_YEAR`. */
  readonly isSet: Sql;
}

/** An order that can be set against the clock. Conversions apply to the cutoff, so that an index stays usable. */
export interface TimeColumn extends RowOrder {
  readonly unit?: Settings["columnUnit"];
  /** The least value that is a time. */
  readonly first: Sql;
  /** The least value that does not lie before this instant. */
  valueAt(instant: string): Sql;
  /** The row has a time, which lies before this instant. */
  isBefore(instant: string): Sql;
  /** A value as seconds since 1970. */
  epochOf(value: Sql): Sql;
}

/** What lies before it stands for "not yet": 0, -1, 1970 in any zone, Go's year 1, -infinity. */
export const FIRST_YEAR = 1971;
export const PER_SECOND = { seconds: 1, milliseconds: 1e3, microseconds: 1e6, nanoseconds: 1e9 };
export const TIMESTAMPTZ = "timestamp with time zone";

const NUMBER_TYPES = ["integer", "bigint", "numeric", "double precision"];
const ZONELESS_TYPES = ["timestamp without time zone", "date"];

/** How values of one type stand for instants. */
interface Scale extends Pick<TimeColumn, "unit" | "epochOf"> {
  readonly first: string;
  /** A batch compares each of its rows with this, and the server would work out a stable expression for each. */
  at(instant: string): Sql;
  /** What else a value must meet to be a time. */
  holdsTime?(value: Sql): Sql;
}

const INSTANTS: Scale = {
  first: `${FIRST_YEAR}-01-01 00:00Z`,
  at: (instant) => sql`${instant}::timestamptz`,
  epochOf: (value) => sql`extract(epoch FROM ${value})`,
};

/** A date expires once the whole of that day has. */
function localTimes(type: string, zone: string): Scale {
  const end = raw(type === "date" ? " + interval '1 day'" : "");
  return {
    first: `${FIRST_YEAR}-01-01`,
    at: (instant) => sql`(${instant}::timestamptz AT TIME ZONE ${zone}::text)::${raw(type)}`,
    epochOf: (value) => sql`extract(epoch FROM (${value}::timestamp${end}) AT TIME ZONE ${zone}::text)`,
  };
}

/** Whole units since 1970, and none before it: centuries ago, nanoseconds would not fit a bigint. */
function unitsAt(instant: string, unit: keyof typeof PER_SECOND): bigint {
  const microseconds = BigInt(Date.parse(instant)) * 1000n + BigInt(/\.\d{3}(\d{3})/.exec(instant)?.[1] ?? 0);
  return microseconds > 0n ? (microseconds * BigInt(PER_SECOND[unit])) / 1_000_000n : 0n;
}

function numbers(unit: keyof typeof PER_SECOND): Scale {
  const perSecond = raw(String(PER_SECOND[unit]));
  return {
    unit,
    first: String((Date.UTC(FIRST_YEAR, 0) / 1000) * PER_SECOND[unit]),
    at: (instant) => sql`${String(unitsAt(instant, unit))}::bigint`,
    epochOf: (value) => sql`(${value})::numeric / ${perSecond}`,
  };
}

/** A UUID of version 7 starts with 48 bits of milliseconds. */
const leastUuid = (milliseconds: number | bigint): string =>
  milliseconds.toString(16).padStart(12, "0").padEnd(32, "0");

const UUIDS: Scale = {
  first: leastUuid(Date.UTC(FIRST_YEAR, 0)),
  at: (instant) => sql`${leastUuid(unitsAt(instant, "milliseconds"))}::uuid`,
  epochOf: (value) => sql`('x' || left(replace(${value}::text, '-', ''), 12))::bit(48)::bigint / 1000.0`,
  holdsTime: (value) => sql`get_byte(uuid_send(${value}), 6) >> 4 = 7`,
};

function onScale(
  order: Omit<RowOrder, "isSet">,
  { unit, epochOf, at: valueAt, holdsTime, ...scale }: Scale,
): TimeColumn {
  const { value } = order;
  const first = raw(unit ? scale.first : `'${scale.first}'::${order.type}`);
  const isSet = holdsTime ? sql`${value} >= ${first} AND ${holdsTime(value)}` : sql`${value} >= ${first}`;
  const isBefore = (instant: string): Sql => sql`${isSet} AND ${value} < ${valueAt(instant)}`;
  return { ...order, unit, first, isSet, valueAt, isBefore, epochOf };
}

function orderBy(column: Column): Omit<RowOrder, "isSet"> {
  return { name: column.name, value: raw(column.sqlName), type: column.type, column };
}

export function timeColumn({ table }: Source, settings: Settings, setting: string): TimeColumn {
  const { columnUnit: unit, columnZone: zone } = settings;
  const column = namedColumn(table, settings.column, `${setting}.column`);
  const { type } = column;
  const wrong = (remedy: string): Error =>
    usageError("invalid_config", `${setting}: ${table.label}.${column.name} is of type ${type}. ${remedy}`);

  if (type === TIMESTAMPTZ || type === "uuid") {
    if (unit || zone) throw wrong("Remove columnUnit and columnZone, which it does not need.");
    return onScale(orderBy(column), type === "uuid" ? UUIDS : INSTANTS);
  }
  if (ZONELESS_TYPES.includes(type)) {
    if (!zone || unit)
      throw wrong('Say which zone it is written in with columnZone, such as "UTC", and give no columnUnit.');
    return onScale(orderBy(column), localTimes(type, zone));
  }
  if (!NUMBER_TYPES.includes(type))
    throw wrong("Choose a column of type timestamptz, timestamp or date, a number, or a UUID of version 7.");
  if (!unit || zone)
    throw wrong('Say what it counts with columnUnit, such as "seconds" or "milliseconds", and give no columnZone.');
  return onScale(orderBy(column), numbers(unit));
}

/** Where only the order matters no zone is needed, and a number with no unit is a counter, such as a version. */
export function orderColumn(source: Source, settings: Settings, setting: string): RowOrder {
  const column = namedColumn(source.table, settings.column, `${setting}.column`);
  if (["smallint", ...NUMBER_TYPES].includes(column.type) && !settings.columnUnit && !settings.columnZone)
    return { ...orderBy(column), isSet: raw(`${column.sqlName} IS NOT NULL`) };
  const columnZone = settings.columnZone ?? (ZONELESS_TYPES.includes(column.type) ? "UTC" : undefined);
  return timeColumn(source, { ...settings, columnZone }, setting);
}

/** For `expiresAt`, whose type `validateExpiresAt` checks. */
export function timeExpression({ table }: Source, text: string): TimeColumn {
  const column = table.columns.find(({ sqlName }) => sqlName === text || `${table.alias}.${sqlName}` === text);
  if (column?.type === TIMESTAMPTZ) return onScale(orderBy(column), INSTANTS);
  const time = onScale({ name: `(${text})`, value: raw(`(${text}\n)`), type: TIMESTAMPTZ }, INSTANTS);
  if (!/\bselect\b/i.test(text)) return time;
  // No index serves a subquery, and two comparisons would run it twice.
  return { ...time, isBefore: (instant) => sql`${time.value} <@ tstzrange(${time.first}, ${time.valueAt(instant)})` };
}
