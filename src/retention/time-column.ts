import { from } from "../catalog/expressions.ts";
import { namedColumn } from "../catalog/settings.ts";
import type { Column, Source } from "../catalog/types.ts";
import type { Policy } from "../config/schema.ts";
import type { Connection } from "../db/connection.ts";
import { raw, type Sql, sql } from "../db/sql.ts";
import { type Finding, usageError } from "../errors.ts";

type Settings = Pick<Policy, "column" | "columnUnit" | "columnZone">;

/** A column that says when a row happened. Conversions apply to the cutoff, so that the column's index stays usable. */
export interface TimeColumn {
  readonly column: Column;
  readonly unit?: Settings["columnUnit"];
  /** The row's time lies before this instant. */
  isBefore(instant: string): Sql;
  /** A value of the column as seconds since 1970. */
  epochOf(value: Sql): Sql;
}

const NUMBER_TYPES = ["integer", "bigint", "numeric", "double precision"];

export function timeColumn({ table }: Source, settings: Settings, setting: string): TimeColumn {
  const { columnUnit: unit, columnZone: zone } = settings;
  const column = namedColumn(table, settings.column, `${setting}.column`);
  const { type } = column;
  const wrong = (remedy: string): Error =>
    usageError("invalid_config", `${setting}: ${table.label}.${column.name} is of type ${type}. ${remedy}`);
  const describe = (bound: (instant: Sql) => Sql, epochOf: TimeColumn["epochOf"]): TimeColumn => ({
    column,
    unit,
    epochOf,
    isBefore: (instant) => sql`${raw(column.sqlName)} < ${bound(sql`${instant}::timestamptz`)}`,
  });

  if (type === "timestamp with time zone") {
    if (unit || zone) throw wrong("Remove columnUnit and columnZone, which it does not need.");
    return describe(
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
      (instant) => sql`(${instant} AT TIME ZONE ${zone}::text)::${raw(type)}`,
      (value) => sql`extract(epoch FROM (${value}::timestamp${end}) AT TIME ZONE ${zone}::text)`,
    );
  }
  if (!NUMBER_TYPES.includes(type)) throw wrong("Choose a column of type timestamptz, timestamp or date, or a number.");
  if (!unit || zone)
    throw wrong('Say what it counts with columnUnit, "seconds" or "milliseconds", and give no columnZone.');
  const perSecond = raw(unit === "seconds" ? "1" : "1000");
  return describe(
    (instant) => sql`floor(extract(epoch FROM ${instant}) * ${perSecond})::bigint`,
    (value) => sql`(${value})::numeric / ${perSecond}`,
  );
}

const EARLIEST_PLAUSIBLE = Date.UTC(1990, 0) / 1000;
const LATEST_PLAUSIBLE = Date.UTC(2300, 0) / 1000;

/** Seconds read as milliseconds would expire the whole table; the reverse would never expire a row. */
export async function unitFindings(tx: Connection, source: Source, time: TimeColumn): Promise<Finding[]> {
  if (!time.unit) return [];
  const newest = await tx.value(sql`SELECT ${time.epochOf(raw(`max(${time.column.sqlName})`))} FROM ${from(source)}`);
  if (newest === undefined || (Number(newest) >= EARLIEST_PLAUSIBLE && Number(newest) <= LATEST_PLAUSIBLE)) return [];
  const when = Number(newest) < EARLIEST_PLAUSIBLE ? "before 1990" : "after 2300";
  const problem = `Read as ${time.unit}, the newest ${source.table.label}.${time.column.name} lies ${when}.`;
  return [{ code: "implausible_unit", severity: "error", problem, remedy: "Check columnUnit." }];
}
