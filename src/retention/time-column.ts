import { namedColumn } from "../catalog/settings.ts";
import type { Column, Source } from "../catalog/types.ts";
import type { Policy } from "../config/schema.ts";
import { raw, type Sql, sql } from "../db/sql.ts";
import { usageError } from "../errors.ts";

type Settings = Pick<Policy, "column" | "columnUnit" | "columnZone">;

/** A column that says when a row happened. Conversions apply to the cutoff, so that the column's index stays usable. */
export interface TimeColumn {
  readonly column: Column;
  readonly unit?: Settings["columnUnit"];
  /** The row has a time: not NULL, and not before `FIRST_YEAR`. */
  readonly isSet: Sql;
  /** The row has a time, which lies before this instant. */
  isBefore(instant: string): Sql;
  /** A value of the column as seconds since 1970. */
  epochOf(value: Sql): Sql;
}

/** What lies before it stands for "not yet": 0, -1, 1970 in any zone, Go's year 1, -infinity. */
export const FIRST_YEAR = 1971;

const NUMBER_TYPES = ["integer", "bigint", "numeric", "double precision"];

export function timeColumn({ table }: Source, settings: Settings, setting: string): TimeColumn {
  const { columnUnit: unit, columnZone: zone } = settings;
  const column = namedColumn(table, settings.column, `${setting}.column`);
  const { type } = column;
  const wrong = (remedy: string): Error =>
    usageError("invalid_config", `${setting}: ${table.label}.${column.name} is of type ${type}. ${remedy}`);
  const describe = (first: string, bound: (instant: Sql) => Sql, epochOf: TimeColumn["epochOf"]): TimeColumn => {
    const isSet = raw(`${column.sqlName} >= ${first}`);
    const isBefore = (instant: string): Sql =>
      sql`${isSet} AND ${raw(column.sqlName)} < ${bound(sql`${instant}::timestamptz`)}`;
    return { column, unit, epochOf, isSet, isBefore };
  };

  if (type === "timestamp with time zone") {
    if (unit || zone) throw wrong("Remove columnUnit and columnZone, which it does not need.");
    return describe(
      `'${FIRST_YEAR}-01-01 00:00Z'`,
      (instant) => instant,
      (value) => sql`extract(epoch FROM ${value})`,
    );
  }
  if (type === "timestamp without time zone" || type === "date") {
    if (!zone || unit)
      throw wrong('Say which zone it is written in with columnZone, such as "UTC", and give no columnUnit.');
    // A date expires once the whole of that day has.
    const end = raw(type === "date" ? " + interval '1 day'" : "");
    return describe(
      `'${FIRST_YEAR}-01-01'`,
      (instant) => sql`(${instant} AT TIME ZONE ${zone}::text)::${raw(type)}`,
      (value) => sql`extract(epoch FROM (${value}::timestamp${end}) AT TIME ZONE ${zone}::text)`,
    );
  }
  if (!NUMBER_TYPES.includes(type)) throw wrong("Choose a column of type timestamptz, timestamp or date, or a number.");
  if (!unit || zone)
    throw wrong('Say what it counts with columnUnit, "seconds" or "milliseconds", and give no columnZone.');
  const perSecond = raw(unit === "seconds" ? "1" : "1000");
  return describe(
    String(Date.UTC(FIRST_YEAR, 0) / (unit === "seconds" ? 1000 : 1)),
    (instant) => sql`floor(extract(epoch FROM ${instant}) * ${perSecond})::bigint`,
    (value) => sql`(${value})::numeric / ${perSecond}`,
  );
}
