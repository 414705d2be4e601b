import { join, raw, type Sql, sql } from "../../db/sql.ts";
import { quoted } from "../../rows/shape.ts";
import type { ArchivedRows } from "./archived-rows.ts";
import type { Constraint, Operand } from "./constraints.ts";
import { hasMark } from "./marks.ts";

// The SQL that holds archived rows against a constraint. The planner cannot tell how many rows an archive has, so two
// sets of them meet in a GROUP BY or a window, which unlike a join is never a nested loop.

type Reference = Pick<Constraint, "pairs" | "bounds" | "alias" | "liveRows" | "hasPeriod">;

const compared = ({ name, suffix }: Operand): string => quoted(name) + suffix;

/** The rows' values on one side of the constraint, as `pgdrain_0` and so on. A parent has no `pgdrain_row`. */
function valuesOf(
  rows: ArchivedRows,
  { pairs, bounds, alias }: Reference,
  side: "own" | "theirs",
  filter = "true",
): Sql {
  const values = pairs.map((pair, i) => `${compared(pair[side])} AS pgdrain_${i}`).join(", ");
  const [row, where] = side === "own" ? ["pgdrain_row", bounds] : ["NULL::int8", "true"];
  const table = rows.asTable(`${values} ${where}`, alias);
  return sql`SELECT ${raw(`${row} AS pgdrain_row, ${values}`)} FROM ${table} WHERE ${raw(`${where} AND ${filter}`)}`;
}

/** The FROM and WHERE of a query for the live rows that match `pgdrain_0` and so on. */
function liveMatches({ pairs, liveRows }: Reference): Sql {
  const matches = pairs.map(({ theirs, operator }, i) => `live.${compared(theirs)} ${operator} pgdrain_${i}`);
  return sql`FROM ${liveRows} live WHERE ${raw(matches.join(" AND "))}`;
}

/** A query for `pgdrain_row` of those of `children` whose parent is not live, nor one of `parents` that meets `isParent`. */
export function orphans(
  constraint: Reference,
  children: ArchivedRows,
  parents: readonly ArchivedRows[],
  isParent = "true",
): Sql {
  const names = constraint.pairs.map((_, i) => `pgdrain_${i}`);
  const isSet = raw(`num_nulls(${names}) = 0`);
  const sides = [
    valuesOf(children, constraint, "own"),
    ...parents.map((rows) => valuesOf(rows, constraint, "theirs", isParent)),
  ];
  const every = sql`(${join(sides, " UNION ALL ")}) every`;
  if (!constraint.hasPeriod)
    return sql`
      SELECT unnest(pgdrain_rows) FROM (
        SELECT ${raw(names.join())}, array_agg(pgdrain_row) AS pgdrain_rows FROM ${every}
        GROUP BY ${raw(names.join())} HAVING count(pgdrain_row) = count(*) OFFSET 0) child
      WHERE ${isSet} AND NOT EXISTS (SELECT ${liveMatches(constraint)})`;
  const [key, period] = [raw(names.slice(0, -1).join()), raw(names.at(-1) as string)];
  const live = raw(`range_agg(live.${constraint.pairs.map(({ theirs }) => quoted(theirs.name)).at(-1)})`);
  return sql`
    SELECT pgdrain_row FROM (
      SELECT *, range_agg(${period}) FILTER (WHERE pgdrain_row IS NULL) OVER (PARTITION BY ${key}) AS covered FROM ${every}) child
    WHERE pgdrain_row IS NOT NULL AND ${isSet}
      AND NOT ${period} <@ (coalesce(covered, '{}') + coalesce((SELECT ${live} ${liveMatches(constraint)}), '{}'))`;
}

/** A query for the rows whose values in a unique key a live row has. */
export function takenKeys(constraint: Constraint, rows: ArchivedRows): Sql {
  const pairs = constraint.pairs.map((pair) => ({ ...pair, operator: rows.column(pair.own.name)?.equals ?? "=" }));
  const own = valuesOf(rows, constraint, "own", `NOT ${hasMark("replaces")}`);
  return sql`SELECT FROM (${own}) own WHERE EXISTS (SELECT ${liveMatches({ ...constraint, pairs })})`;
}
