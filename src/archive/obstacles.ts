import { findTable } from "../catalog/names.ts";
import { triggerEntry } from "../catalog/settings.ts";
import type { Config } from "../config/schema.ts";
import type { Connection } from "../db/connection.ts";
import { sqlState } from "../db/errors.ts";
import { join, raw, type Sql, sql } from "../db/sql.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import { quoted, type Shape } from "../rows/shape.ts";
import { familyOf, ownRowsOf, readTargets, storedColumns, type Target, typedRows } from "./target.ts";

// What would stop a restore halfway, and a rehearsal cannot find.

/** An archive's rows, and the tables that they belong in. */
interface Contents {
  readonly shapes: readonly Shape[];
  readonly targets: ReadonlyMap<string, Target>;
  readonly where: Sql;
}

export function columnFindings(shape: Shape, target: Target | undefined): Finding[] {
  const table = shape.label;
  if (shape.format !== 1) return [finding("newer_archive")];
  if (!target) return [finding("table_gone", { table })];
  const dropped = storedColumns(shape).filter((name) => !target.columns.some((column) => column.name === name));
  const added = target.columns.filter(
    ({ name, needsValue }) => needsValue && !shape.update && !shape.columns.includes(name),
  );
  return [
    ...dropped.map((column) => finding("column_gone", { table, column })),
    ...added.map(({ name }) => finding("column_added", { table, column: name })),
  ];
}

export async function findObstacles(tx: Connection, shapes: Shape[], where: Sql): Promise<Finding[]> {
  const targets = await readTargets(tx, shapes);
  const contents = { shapes, targets, where };
  const checks = [
    async (shape: Shape) => columnFindings(shape, targets.get(shape.table)),
    (shape: Shape, target: Target) => tableFindings(tx, shape, target),
    (shape: Shape, target: Target) => constraintFindings(tx, contents, shape, target),
  ];
  // Each check relies on those before it.
  for (const check of checks) {
    const findings: Finding[] = [];
    for (const shape of shapes) findings.push(...(await check(shape, targets.get(shape.table) as Target)));
    if (findings.length > 0) return [...new Map(findings.map((each) => [each.problem, each])).values()];
  }
  return [];
}

/** One finding for all, with one setting to paste. */
export async function triggerFindings(tx: Connection, config: Config, shapes: readonly Shape[]): Promise<Finding[]> {
  const tables = shapes.filter(({ update }) => !update).map(({ table }) => table);
  const triggers = await tx.rows(sql`
    SELECT DISTINCT tgrelid, tgname, tgrelid::regclass || '.' || quote_ident(tgname)
    FROM unnest(${tables}::text[]) name, LATERAL ${familyOf(raw("to_regclass(name)"))} family (member) JOIN pg_trigger ON tgrelid = member
    WHERE NOT tgisinternal AND tgparentid = 0 AND tgtype & 4 <> 0 AND tgenabled IN ('O', 'A') ORDER BY 3`);
  const entries = config.allowTriggers.map(triggerEntry);
  const settings: string[] = [];
  for (const [oid, name, setting = ""] of triggers) {
    let isAccepted = false;
    // A wildcard for the trigger's name was written with DELETE triggers in mind.
    for (const { table, member } of entries)
      isAccepted ||= member === name && (table === "*" || (await findTable(tx, table, "allowTriggers")) === oid);
    if (!isAccepted) settings.push(setting);
  }
  return settings.length > 0 ? [finding("insert_trigger", { entries: settings })] : [];
}

async function tableFindings(tx: Connection, shape: Shape, target: Target): Promise<Finding[]> {
  const privilege = shape.update ? "UPDATE" : "INSERT";
  if ((await tx.value(sql`SELECT has_any_column_privilege(${target.oid}::oid, ${privilege})`)) !== "t")
    return [finding("missing_privilege", { table: shape.label, privilege, sqlName: target.table })];
  if (shape.update) return [];
  const rules = await tx.rows(
    sql`SELECT rulename FROM pg_rewrite WHERE ev_class = ${target.oid} AND ev_type = '3' AND ev_enabled IN ('O', 'A')`,
  );
  return rules.map(([name = ""]) => finding("insert_rule", { table: shape.label, name }));
}

/** Whether a query finds a row. A constraint on a column that is not archived has nothing to object to, and the rehearsal reports a bad value. */
async function finds(tx: Connection, query: Sql): Promise<boolean> {
  const found = await tx.rehearse(
    () => tx.value(sql`SELECT EXISTS (${query})`),
    (cause) => /^(42703|2[23])/.test(sqlState(cause) ?? ""),
  );
  return found === "t";
}

/** One that the server checks only as a statement ends, on the table or on one of its partitions. */
interface Constraint extends Pick<Target, "table" | "isPartitioned"> {
  readonly name: string;
  readonly isForeignKey: boolean;
  /** Which of the table's rows it binds. */
  readonly bounds: string;
  readonly own: string[];
  /** `table` and these are what a foreign key points at, or else the constraint's own. */
  readonly root: string;
  readonly theirs: string[];
}

function readConstraints(tx: Connection, target: Target): Promise<Constraint[]> {
  const namesIn = (table: string, numbers: string): Sql =>
    raw(`ARRAY(SELECT attname FROM unnest(${numbers}) WITH ORDINALITY k (attnum, n) JOIN pg_attribute a USING (attnum)
               WHERE attrelid = ${table} ORDER BY n)`);
  return tx.objects(sql`
    SELECT conname AS name, contype = 'f' AS "isForeignKey", c.oid::regclass::text AS table, relkind = 'p' AS "isPartitioned",
           coalesce(pg_get_partition_constraintdef(conrelid), 'true') AS bounds,
           coalesce(pg_partition_root(c.oid)::oid, c.oid)::text AS root,
           ${namesIn("conrelid", "conkey")} AS own, ${namesIn("c.oid", "coalesce(confkey, conkey)")} AS theirs
    FROM pg_constraint JOIN pg_class c ON c.oid = CASE contype WHEN 'f' THEN confrelid ELSE conrelid END
    WHERE conrelid IN ${familyOf(sql`${target.oid}`)} AND conparentid = 0
      AND (contype = 'f' OR contype IN ('p', 'u') AND condeferrable)`);
}

/** Foreign keys and deferrable unique keys, which a rehearsal does not get as far as. */
async function constraintFindings(
  tx: Connection,
  contents: Contents,
  shape: Shape,
  target: Target,
): Promise<Finding[]> {
  const { shapes, targets, where } = contents;
  const has = ({ columns }: Shape, names: string[]): boolean => names.every((each) => columns.includes(each));
  const findings: Finding[] = [];
  for (const constraint of await readConstraints(tx, target)) {
    const { name, table, root, own, theirs, bounds } = constraint;
    // An update leaves its other columns as they are.
    if (!has(shape, own) || (shape.update && !shape.update.set.some((column) => own.includes(column)))) continue;
    const archived = sql`(SELECT ${raw(own.map(quoted).join(", "))}
      FROM (${typedRows(target, shape, where, storedColumns(shape))}) archived WHERE ${raw(bounds)})`;
    const names = raw(own.map((_, i) => `pgdrain_${i}`).join(", "));
    const match = raw(theirs.map((column, i) => `live.${quoted(column)} = pgdrain_${i}`).join(" AND "));
    const isLive = sql`EXISTS (SELECT FROM ${ownRowsOf(constraint)} live WHERE ${match})`;
    if (!constraint.isForeignKey) {
      if (await finds(tx, sql`SELECT FROM ${archived} own (${names}) WHERE ${isLive}`))
        findings.push(finding("key_taken", { table: shape.label, constraint: name }));
      continue;
    }
    const parents = shapes.filter((each) => targets.get(each.table)?.oid === root);
    // A key that the drain itself has changed comes back in its turn, which only the replay can follow.
    if (parents.some(({ update }) => update?.set.some((column) => theirs.includes(column)))) continue;
    const sources = parents
      .filter((each) => !each.update && has(each, theirs))
      .map((each) => sql`(${typedRows(targets.get(each.table) as Target, each, where, theirs)})`);
    // The planner cannot tell how many rows an archive has. Unlike a join, EXCEPT is never a nested loop.
    const outside = join([archived, ...sources], " EXCEPT ");
    const orphans = sql`SELECT FROM (${outside} OFFSET 0) child (${names}) WHERE num_nulls(${names}) = 0 AND NOT ${isLive}`;
    if (await finds(tx, orphans))
      findings.push(finding("parent_gone", { table: shape.label, parent: table, constraint: name }));
  }
  return findings;
}
