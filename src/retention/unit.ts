import { from } from "../catalog/expressions.ts";
import type { Source } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { sql } from "../db/sql.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import { FIRST_YEAR, PER_SECOND, type RowOrder, type TimeColumn } from "./time-column.ts";

const SAMPLE_ROWS = 10_000;
/** So many odd values can be markers, such as 1 for "yes" and the year 9999 for "never". */
const MOST_MARKERS = 3;

interface Value {
  readonly value: number;
  readonly rows: number;
}

const startOf = (year: number): number => Date.UTC(year, 0) / 1000;
const rowsOf = (values: readonly Value[]): number => values.reduce((sum, { rows }) => sum + rows, 0);

/** With a wrong unit no row would ever expire, or the wrong ones. The newest values vote, so outliers decide nothing. */
export async function unitFindings(
  tx: Connection,
  source: Source,
  time: RowOrder & Partial<TimeColumn>,
): Promise<Finding[]> {
  if (time.type === "uuid") return versionFindings(tx, source, time as TimeColumn);
  const { unit } = time;
  if (!unit) return [];
  const sample = await newestValues(tx, source, time);
  const within = (first: number, last: number, perSecond = PER_SECOND[unit]): Value[] => {
    const [least, most] = [startOf(first) * perSecond, startOf(last) * perSecond];
    return sample.filter(({ value }) => value >= least && value < most);
  };
  const refuse = (values: readonly Value[], likelyUnit?: string): Finding[] => {
    const isEarly = values.filter(({ value }) => value < startOf(1990) * PER_SECOND[unit]).length > values.length / 2;
    return [finding("implausible_unit", { column: `${source.table.label}.${time.name}`, unit, isEarly, likelyUnit })];
  };

  const plausible = rowsOf(within(1990, 2300));
  for (const [other, perSecond] of Object.entries(PER_SECOND)) {
    // The largest bigint is a common marker, and as nanoseconds lies in 2262.
    const values = within(1990, 2200, perSecond);
    if (rowsOf(values) > plausible) return refuse(values, other);
  }
  const times = new Set(within(FIRST_YEAR, 2300));
  const odd = sample.filter((value) => !times.has(value));
  if (odd.length > Math.max(plausible, MOST_MARKERS)) return refuse(odd);
  return plausible === 0 && times.size > 0 ? refuse([...times]) : [];
}

/** Few random UUIDs lie among those of these centuries, so the index answers quickly. */
async function versionFindings(tx: Connection, source: Source, time: TimeColumn): Promise<Finding[]> {
  const hasOnlyOthers = await tx.value(sql`
    SELECT 1 WHERE NOT EXISTS (SELECT FROM ${from(source)} WHERE ${time.isBefore("2300-01-01T00:00Z")})
      AND EXISTS (SELECT FROM ${from(source)} WHERE ${time.value} IS NOT NULL)`);
  return hasOnlyOthers
    ? [finding("implausible_unit", { column: `${source.table.label}.${time.name}`, isUuid: true })]
    : [];
}

/** The largest value is read apart, since a marker for "never" can fill any sample. */
async function newestValues(tx: Connection, source: Source, { value: column }: RowOrder): Promise<Value[]> {
  const positive = sql`SELECT ${column} FROM ${from(source)} WHERE ${column} > 0`;
  const found = await tx.rows<[string, string]>(sql`
    WITH pgdrain_top AS (${positive} ORDER BY 1 DESC LIMIT ${SAMPLE_ROWS}),
         pgdrain_rest AS (${positive} AND ${column} < (SELECT max(${column}) FROM pgdrain_top) ORDER BY 1 DESC LIMIT ${SAMPLE_ROWS})
    SELECT ${column}, count(*) FROM pgdrain_rest GROUP BY 1
    UNION ALL (SELECT ${column}, count(*) FROM pgdrain_top GROUP BY 1 ORDER BY 1 DESC LIMIT 1)`);
  return found.map(([value, rows]) => ({ value: Number(value), rows: Number(rows) }));
}
