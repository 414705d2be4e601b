import type { Connection } from "../db/connection.ts";
import { sqlState } from "../db/errors.ts";
import { join, raw, type Sql, sql } from "../db/sql.ts";
import { asWarning, type Finding, finding } from "../findings/catalogue.ts";
import { quoted, type Shape } from "../rows/shape.ts";
import { collateOf, familyOf, ownRowsOf, restoredRows, type Target } from "./target.ts";

// Foreign keys and deferrable unique keys. The server checks them as a statement ends, which a rehearsal does not reach.

/** An archive's rows, and the tables that they belong in. */
export interface Contents {
  readonly shapes: readonly Shape[];
  readonly targets: ReadonlyMap<string, Target>;
  readonly where: Sql;
}

/** A column, and the cast and collation under which the constraint compares it. */
interface Operand {
  readonly name: string;
  readonly suffix: string;
}

/** One on a table or on one of its partitions. */
interface Constraint extends Pick<Target, "table" | "isPartitioned"> {
  readonly name: string;
  readonly isForeignKey: boolean;
  /** Its last column is a range, which the rows that it points at must cover between them. */
  readonly hasPeriod: boolean;
  /** Which of the table's rows it binds. */
  readonly bounds: string;
  /** With `table` and `theirs`, what a foreign key points at, or else the constraint's own. */
  readonly root: string;
  readonly pairs: readonly { readonly own: Operand; readonly theirs: Operand; readonly operator: string }[];
}

function readConstraints(tx: Connection, target: Target): Promise<Constraint[]> {
  const operand = (column: string, side: string): Sql => sql`
    json_build_object('name', ${raw(column)}.attname, 'suffix',
      concat((SELECT '::' || format_type(oid, -1) FROM pg_type WHERE oid = o.${raw(side)} AND typtype <> 'p'), ${collateOf("theirs.attcollation")}))`;
  // Before PostgreSQL 18 there are no columns conperiod and conenforced.
  return tx.objects(sql`
    SELECT conname AS name, contype = 'f' AS "isForeignKey", c.oid::regclass::text AS table, relkind = 'p' AS "isPartitioned",
           (to_jsonb(k) -> 'conperiod' = 'true') IS TRUE AS "hasPeriod", coalesce(pg_get_partition_constraintdef(conrelid), 'true') AS bounds,
           coalesce(pg_partition_root(c.oid)::oid, c.oid)::text AS root, ARRAY(
      SELECT json_build_object('own', ${operand("own", "oprright")}, 'theirs', ${operand("theirs", "oprleft")},
               'operator', coalesce('OPERATOR(' || oprnamespace::regnamespace || '.' || oprname || ')', '='))
      FROM unnest(conkey, coalesce(confkey, conkey), conpfeqop) WITH ORDINALITY pair (child, parent, operator, position)
      JOIN pg_attribute own ON (own.attrelid, own.attnum) = (conrelid, child)
      JOIN pg_attribute theirs ON (theirs.attrelid, theirs.attnum) = (c.oid, parent)
      LEFT JOIN pg_operator o ON o.oid = operator ORDER BY position) AS pairs
    FROM pg_constraint k JOIN pg_class c ON c.oid = CASE contype WHEN 'f' THEN confrelid ELSE conrelid END
    WHERE conrelid IN ${familyOf(sql`${target.oid}`)} AND conparentid = 0
      AND (contype = 'f' OR contype IN ('p', 'u') AND condeferrable) AND (to_jsonb(k) -> 'conenforced' = 'false') IS NOT TRUE
      AND NOT EXISTS (SELECT FROM pg_trigger WHERE tgconstraint = k.oid AND tgtype & 4 <> 0 AND tgenabled IN ('D', 'R'))`);
}

/** Whether a query finds a row. The rehearsal reports a bad value, and a default that writes, such as nextval, cannot be foreseen. */
async function finds(tx: Connection, query: Sql): Promise<boolean> {
  const found = await tx.rehearse(
    () => tx.value(sql`SELECT EXISTS (${query})`),
    (cause) => /^(42703|25006|2[23])/.test(sqlState(cause) ?? ""),
  );
  return found === "t";
}

const compared = ({ name, suffix }: Operand): string => quoted(name) + suffix;
const namesOf = (operands: readonly Operand[]): string[] => operands.map(({ name }) => name);

/** Some columns of a shape's rows once they are back, as `pgdrain_0` and so on. */
function valuesOf({ targets, where }: Contents, shape: Shape, operands: readonly Operand[], bounds = "true"): Sql {
  const values = operands.map((operand, i) => `${compared(operand)} AS pgdrain_${i}`);
  const rows = restoredRows(targets.get(shape.table) as Target, shape, where, namesOf(operands));
  return sql`(SELECT ${raw(values.join(", "))} FROM (${rows}) archived WHERE ${raw(bounds)})`;
}

/** The FROM and WHERE of a query for the table's rows that match `pgdrain_0` and so on. */
function liveRows(constraint: Constraint): Sql {
  const matches = constraint.pairs.map(
    ({ theirs, operator }, i) => `live.${compared(theirs)} ${operator} pgdrain_${i}`,
  );
  return sql`FROM ${ownRowsOf(constraint)} live WHERE ${raw(matches.join(" AND "))}`;
}

/** The planner cannot tell how many rows an archive has. Unlike a join, EXCEPT and GROUP BY are never a nested loop. */
function orphans(constraint: Constraint, children: Sql, parents: readonly Sql[]): Sql {
  const names = constraint.pairs.map((_, i) => `pgdrain_${i}`);
  const isSet = raw(`num_nulls(${names}) = 0`);
  if (!constraint.hasPeriod)
    return sql`SELECT FROM (${join([children, ...parents], " EXCEPT ")} OFFSET 0) child
               WHERE ${isSet} AND NOT EXISTS (SELECT ${liveRows(constraint)})`;
  const [key, period] = [raw(names.slice(0, -1).join()), raw(names.at(-1) as string)];
  const both = [children, ...parents].map(
    (rows, i) => sql`SELECT *, ${raw(String(i > 0))} AS is_parent FROM ${rows} one`,
  );
  const covered = raw(`range_agg(live.${constraint.pairs.map(({ theirs }) => quoted(theirs.name)).at(-1)})`);
  return sql`
    SELECT FROM (
      SELECT ${key}, range_agg(${period}) FILTER (WHERE NOT is_parent) - coalesce(range_agg(${period}) FILTER (WHERE is_parent), '{}') AS ${period}
      FROM (${join(both, " UNION ALL ")}) every GROUP BY ${key}) child
    WHERE ${isSet} AND NOT ${period} <@ coalesce((SELECT ${covered} ${liveRows(constraint)}), '{}')`;
}

export async function constraintFindings(tx: Connection, contents: Contents, shape: Shape): Promise<Finding[]> {
  const { shapes, targets } = contents;
  const target = targets.get(shape.table) as Target;
  const findings: Finding[] = [];
  for (const constraint of await readConstraints(tx, target)) {
    const { name, table, root, pairs, bounds } = constraint;
    const [own, theirs] = [pairs.map((pair) => pair.own), pairs.map((pair) => pair.theirs)];
    const sets = ({ update }: Shape, operands: readonly Operand[]): boolean =>
      operands.some((operand) => update?.set.includes(operand.name));
    const added = namesOf(own).find((column) => !shape.columns.includes(column));
    // An update leaves its other columns as they are, and the archive need not have them.
    if (shape.update && (added || !sets(shape, own))) continue;
    const parents = shapes.filter((each) => targets.get(each.table)?.oid === root);
    // A key that the drain itself has changed comes back in its turn, which only the replay can follow.
    if (constraint.isForeignKey && parents.some((each) => sets(each, theirs))) continue;

    const archived = valuesOf(contents, shape, own, bounds);
    const returning = parents.filter(({ update }) => !update).map((each) => valuesOf(contents, each, theirs));
    const facts = { table: shape.label, constraint: name };
    const [query, found] = constraint.isForeignKey
      ? [orphans(constraint, archived, returning), finding("parent_gone", { ...facts, parent: table, added })]
      : [sql`SELECT FROM ${archived} own WHERE EXISTS (SELECT ${liveRows(constraint)})`, finding("key_taken", facts)];
    // A trigger may give a new column another value than its default.
    if (await finds(tx, query)) findings.push(added && target.hasBeforeTrigger ? asWarning(found) : found);
  }
  return findings;
}
