import { childrenFirst } from "../../catalog/order.ts";
import { join, raw, type Sql, sql } from "../../db/sql.ts";
import { quoted } from "../../rows/shape.ts";
import type { ArchivedRows } from "./archived-rows.ts";
import type { Constraint, Operand } from "./constraints.ts";
import { hasMark } from "./marks.ts";

// The SQL that holds archived rows against a constraint. The planner cannot tell how many rows an archive has, so two
// sets of them meet in a GROUP BY or a window, which unlike a join is never a nested loop.

/** Archived rows, a constraint that binds them, and the archived rows that they may point at. */
export interface Binding<Of = Constraint> {
  readonly constraint: Of;
  readonly rows: ArchivedRows;
  readonly parents: readonly ArchivedRows[];
}

type Reference = Pick<Constraint, "pairs" | "bounds" | "parentBounds" | "alias" | "liveRows" | "hasPeriod">;

export function bindingsOf(all: readonly ArchivedRows[], constraints: readonly Constraint[]): Binding[] {
  const byOid = Map.groupBy(all, ({ target }) => target.oid);
  const rowsOf = (oids: readonly string[]): ArchivedRows[] => oids.flatMap((oid) => byOid.get(oid) ?? []);
  return constraints.flatMap((constraint) => {
    const { kind, pairs } = constraint;
    const above = rowsOf(constraint.parents);
    // A key that the drain itself has changed comes back in its turn, which only the replay can follow.
    if (kind !== "unique" && above.some((rows) => pairs.some(({ theirs }) => rows.sets(theirs.name)))) return [];
    const parents = above.filter(({ shape }) => !shape.update);
    // An update leaves its other columns as they are.
    return rowsOf(constraint.children)
      .filter((rows) => !rows.shape.update || pairs.some(({ own }) => rows.sets(own.name)))
      .map((rows) => ({ constraint, rows, parents }));
  });
}

const compared = ({ name, suffix }: Operand): string => quoted(name) + suffix;

/** The rows' values on one side of the constraint, as `pgdrain_0` and so on. Each is a `pgdrain_row` or a `pgdrain_parent`. */
function valuesOf(rows: ArchivedRows, constraint: Reference, side: "own" | "theirs", filter = "true"): Sql {
  const { pairs, bounds, parentBounds, alias } = constraint;
  const values = pairs.map((pair, i) => `${compared(pair[side])} AS pgdrain_${i}`).join(", ");
  const [ids, where] =
    side === "own"
      ? ["pgdrain_row, NULL::int8 AS pgdrain_parent", bounds]
      : ["NULL::int8 AS pgdrain_row, pgdrain_row AS pgdrain_parent", parentBounds];
  const table = rows.asTable(`${values} ${where}`, alias);
  return sql`SELECT ${raw(`${ids}, ${values}`)} FROM ${table} WHERE ${raw(`${where} AND ${filter}`)}`;
}

const namesOf = ({ pairs }: Reference): string[] => pairs.map((_, i) => `pgdrain_${i}`);

/** A FROM item and its WHERE, for the values of both sides that hold no NULL. */
function bothSides({ constraint, rows, parents }: Binding<Reference>, isParent?: string): Sql {
  const above = parents.map((each) => valuesOf(each, constraint, "theirs", isParent));
  const every = join([valuesOf(rows, constraint, "own"), ...above], " UNION ALL ");
  return sql`(${every} OFFSET 0) every WHERE ${raw(`num_nulls(${namesOf(constraint)}) = 0`)}`;
}

/** The FROM and WHERE of a query for the live rows that match `pgdrain_0` and so on. */
function liveMatches({ pairs, liveRows }: Reference): Sql {
  const matches = pairs.map(({ theirs, operator }, i) => `live.${compared(theirs)} ${operator} pgdrain_${i}`);
  return sql`FROM ${liveRows} live WHERE ${raw(matches.join(" AND "))}`;
}

/** A query for `pgdrain_row` of the rows whose parent is not live, nor one of the archived ones that meets `isParent`. */
export function orphans(binding: Binding<Reference>, isParent?: string): Sql {
  const { constraint } = binding;
  const names = namesOf(constraint);
  const every = bothSides(binding, isParent);
  if (!constraint.hasPeriod)
    return sql`
      SELECT unnest(pgdrain_rows) FROM (
        SELECT ${raw(names.join())}, array_agg(pgdrain_row) AS pgdrain_rows FROM ${every}
        GROUP BY ${raw(names.join())} HAVING count(pgdrain_parent) = 0 OFFSET 0) child
      WHERE NOT EXISTS (SELECT ${liveMatches(constraint)})`;
  const [key, period] = [raw(names.slice(0, -1).join()), raw(names.at(-1) as string)];
  const live = raw(`range_agg(live.${constraint.pairs.map(({ theirs }) => quoted(theirs.name)).at(-1)})`);
  return sql`
    SELECT pgdrain_row FROM (
      SELECT *, range_agg(${period}) FILTER (WHERE pgdrain_row IS NULL) OVER (PARTITION BY ${key}) AS covered FROM ${every}) child
    WHERE pgdrain_row IS NOT NULL
      AND NOT ${period} <@ (coalesce(covered, '{}') + coalesce((SELECT ${live} ${liveMatches(constraint)}), '{}'))`;
}

/** For rows that can lie below others of their own table: the bindings of that cycle. */
export function cyclesOf(bindings: readonly Binding[]): Map<ArchivedRows, Binding[]> {
  const byRows = Map.groupBy(
    bindings.filter(({ constraint }) => !constraint.hasPeriod),
    ({ rows }) => rows,
  );
  const from = (rows: ArchivedRows): Binding[] => byRows.get(rows) ?? [];
  const cycles = new Map<ArchivedRows, Binding[]>();
  for (const group of childrenFirst(byRows.keys(), (rows) => from(rows).flatMap(({ parents }) => parents))) {
    const cycle = group.flatMap(from).filter(({ parents }) => parents.some((rows) => group.includes(rows)));
    if (cycle.length > 0) for (const rows of group) cycles.set(rows, cycle);
  }
  return cycles;
}

/**
 * A query for the values of `pgdrain_row` that `start` gives, and those of all rows below them in a cycle. With
 * `unlessShared`, it passes over a row whose parent has another version too, live or archived.
 *
 * A join would read all the rows again at each level of a chain. So they are read once, into arrays that are sorted by
 * parent, which width_bucket searches as an index would.
 */
export function withChains(start: Sql, cycle: readonly Binding[] | undefined, unlessShared = false): Sql {
  if (!cycle) return start;
  const pairsOf = (binding: Binding): Sql => {
    const names = raw(namesOf(binding.constraint).join());
    const isSole = sql`cardinality(pgdrain_parents) = 1 AND NOT EXISTS (SELECT ${liveMatches(binding.constraint)})`;
    return sql`
      SELECT parent, child FROM (
        SELECT ${names}, array_remove(array_agg(pgdrain_parent), NULL) AS pgdrain_parents, array_remove(array_agg(pgdrain_row), NULL) AS pgdrain_rows
        FROM ${bothSides(binding)} GROUP BY ${names} OFFSET 0) alike, unnest(pgdrain_parents) parent, unnest(pgdrain_rows) child
      WHERE ${unlessShared ? isSole : raw("true")}`;
  };
  const upTo = (id: string): Sql => raw(`width_bucket(${id}, (SELECT parents FROM pgdrain_sorted))`);
  return sql`
    WITH RECURSIVE pgdrain_sorted AS MATERIALIZED (
      SELECT array_agg(parent) AS parents, array_agg(child) AS children
      FROM (${join(cycle.map(pairsOf), " UNION ALL ")} ORDER BY parent) pairs),
    pgdrain_below (id) AS (
      (${start}) UNION
      SELECT unnest((SELECT children FROM pgdrain_sorted)[${upTo("id - 1")} + 1:${upTo("id")}]) FROM pgdrain_below)
    TABLE pgdrain_below`;
}

/** A query for the rows whose values in a unique key a live row has. */
export function takenKeys({ constraint, rows }: Binding): Sql {
  const pairs = constraint.pairs.map((pair) => ({ ...pair, operator: rows.column(pair.own.name)?.equals ?? "=" }));
  const own = valuesOf(rows, constraint, "own", `NOT ${hasMark("replaces")}`);
  return sql`SELECT FROM (${own}) own WHERE EXISTS (SELECT ${liveMatches({ ...constraint, pairs })})`;
}
