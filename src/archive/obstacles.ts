import { findTable } from "../catalog/names.ts";
import { triggerEntry } from "../catalog/settings.ts";
import type { Config } from "../config/schema.ts";
import type { Connection } from "../db/connection.ts";
import { sqlState } from "../db/errors.ts";
import { join, raw, type Sql, sql } from "../db/sql.ts";
import type { Finding } from "../errors.ts";
import type { Shape } from "../rows/shape.ts";
import { quoted } from "../rows/shape.ts";
import { ownRowsOf, readTargets, storedColumns, type Target, typedRows } from "./target.ts";

// What would stop a restore halfway. No finding shows a value, since errors end up in logs.

const error = (code: string, problem: string, remedy: string): Finding => ({
  code,
  severity: "error",
  problem,
  remedy,
});

/** An archive's rows, and the tables that they belong in. */
interface Contents {
  readonly shapes: readonly Shape[];
  readonly targets: ReadonlyMap<string, Target>;
  readonly where: Sql;
}

export function columnFindings(shape: Shape, target: Target | undefined): Finding[] {
  const { label } = shape;
  if (shape.format !== 1) return [error("newer_archive", "A newer pg-drain wrote this archive.", "Upgrade.")];
  if (!target) return [error("table_gone", `${label} no longer exists.`, "Create it again, or give it its old name.")];
  const dropped = storedColumns(shape).filter((name) => !target.columns.some((column) => column.name === name));
  const added = target.columns.filter(
    ({ name, needsValue }) => needsValue && !shape.update && !shape.columns.includes(name),
  );
  return [
    ...dropped.map((name) =>
      error("column_gone", `${label}.${name} no longer exists.`, "Add it again, or give it its old name."),
    ),
    ...added.map(({ name }) =>
      error("column_added", `${label}.${name} is new, NOT NULL and has no default.`, "Give it a default."),
    ),
  ];
}

export async function findObstacles(tx: Connection, config: Config, shapes: Shape[], where: Sql): Promise<Finding[]> {
  const targets = await readTargets(tx, shapes);
  const contents = { shapes, targets, where };
  const checks = [
    async (shape: Shape) => columnFindings(shape, targets.get(shape.table)),
    (shape: Shape, target: Target) => tableFindings(tx, config, shape, target),
    (shape: Shape, target: Target) => valueFindings(tx, contents, shape, target),
    async (shape: Shape, target: Target) => [
      ...(await takenKeys(tx, contents, shape, target)),
      ...(await missingParents(tx, contents, shape, target)),
    ],
  ];
  // Each check relies on those before it.
  for (const check of checks) {
    const findings: Finding[] = [];
    for (const shape of shapes) findings.push(...(await check(shape, targets.get(shape.table) as Target)));
    if (findings.length > 0) return [...new Map(findings.map((each) => [each.problem, each])).values()];
  }
  return [];
}

function family({ oid }: Target): Sql {
  return sql`(SELECT ${oid}::oid UNION SELECT relid FROM pg_partition_tree(${oid}::oid))`;
}

async function tableFindings(tx: Connection, config: Config, shape: Shape, target: Target): Promise<Finding[]> {
  const privilege = shape.update ? "UPDATE" : "INSERT";
  if ((await tx.value(sql`SELECT has_any_column_privilege(${target.oid}::oid, ${privilege})`)) !== "t") {
    const remedy = `GRANT ${privilege} ON ${target.table} TO it, or restore as the table's owner.`;
    return [error("missing_privilege", `This role lacks ${privilege} on ${shape.label}.`, remedy)];
  }
  if (shape.update) return [];
  const findings: Finding[] = [];
  const triggers = await tx.rows(sql`
    SELECT tgrelid, tgname, tgrelid::regclass || '.' || quote_ident(tgname) FROM pg_trigger
    WHERE tgrelid IN ${family(target)} AND NOT tgisinternal AND tgparentid = 0 AND tgtype & 4 <> 0 AND tgenabled IN ('O', 'A')`);
  for (const [oid, name, setting] of triggers) {
    let isAccepted = false;
    // A wildcard for the trigger's name was written with DELETE triggers in mind.
    for (const { table, member } of config.allowTriggers.map(triggerEntry))
      isAccepted ||= member === name && (table === "*" || (await findTable(tx, table, "allowTriggers")) === oid);
    const remedy = `Disable it, or accept it with "allowTriggers": [${JSON.stringify(setting)}].`;
    if (!isAccepted) findings.push(error("insert_trigger", `Trigger ${setting} would fire for restored rows.`, remedy));
  }
  const rules = await tx.rows(
    sql`SELECT rulename FROM pg_rewrite WHERE ev_class = ${target.oid} AND ev_type = '3' AND ev_enabled IN ('O', 'A')`,
  );
  for (const [name] of rules)
    findings.push(error("insert_rule", `Rule ${name} rewrites an INSERT into ${shape.label}.`, "Disable it."));
  return findings;
}

/** Whether a query finds a row. An index or constraint on a column that is not archived has nothing to object to. */
async function finds(tx: Connection, query: Sql): Promise<boolean> {
  const found = await tx.rehearse(
    () => tx.value(sql`SELECT EXISTS (${query})`),
    (cause) => sqlState(cause) === "42703",
  );
  return found === "t";
}

async function valueFindings(tx: Connection, { where }: Contents, shape: Shape, target: Target): Promise<Finding[]> {
  const rows = typedRows(target, shape, where, storedColumns(shape));
  const read = await tx.rehearse(
    () => tx.value(sql`SELECT count(pgdrain_row) FROM (${rows} OFFSET 0) pgdrain_row`),
    (cause) => /^2[23]/.test(sqlState(cause) ?? ""),
  );
  if (read instanceof Error) {
    const problem = `Archived values of ${shape.label} no longer fit their column's type (SQLSTATE ${sqlState(read)}).`;
    return [error("type_changed", problem, "Give the column its old type.")];
  }
  const findings: Finding[] = [];
  const checks = await tx.rows(sql`
    SELECT conname::text, pg_get_expr(conbin, conrelid) FROM pg_constraint WHERE conrelid = ${target.oid} AND contype = 'c'
    UNION ALL SELECT 'NOT NULL on ' || attname, quote_ident(attname) || ' IS DISTINCT FROM NULL' FROM pg_attribute
    WHERE attrelid = ${target.oid} AND attnum > 0 AND attnotnull`);
  for (const [name, test] of checks)
    if (await finds(tx, sql`SELECT FROM (${rows}) archived WHERE NOT (${raw(test as string)})`))
      findings.push(error("check_fails", `Archived rows of ${shape.label} break ${name}.`, "Drop that constraint."));
  return findings;
}

async function takenKeys(tx: Connection, { where }: Contents, shape: Shape, target: Target): Promise<Finding[]> {
  const indexes = await tx.objects<{ name: string; parts: string[]; predicate: string }>(sql`
    SELECT indexrelid::regclass::text AS name, coalesce(pg_get_expr(indpred, indrelid), 'true') AS predicate,
           ARRAY(SELECT pg_get_indexdef(indexrelid, n, false) FROM generate_series(1, indnkeyatts) n) AS parts
    FROM pg_index WHERE indrelid = ${target.oid} AND indisunique`);
  const findings: Finding[] = [];
  for (const { name, parts, predicate } of indexes) {
    // An updated row holds its own key, unless the update changed that.
    if (shape.update && !shape.update.set.some((column) => parts.includes(column) || parts.includes(quoted(column))))
      continue;
    const keys = (rows: Sql): Sql => sql`SELECT ${raw(parts.join(", "))} FROM ${rows} WHERE ${raw(predicate)}`;
    const archived = keys(sql`(${typedRows(target, shape, where, storedColumns(shape))}) archived`);
    const names = raw(parts.map((_, i) => `pgdrain_${i}`).join(", "));
    const both = sql`SELECT FROM (${archived}) archived (${names}) JOIN (${keys(ownRowsOf(target))}) live (${names}) USING (${names})`;
    if (!(await finds(tx, both))) continue;
    const problem = `A row of ${shape.label} has taken the key of an archived one, in ${name}.`;
    findings.push(
      error("key_taken", problem, "Delete or change that row. pg-drain archive export shows the archived ones."),
    );
  }
  return findings;
}

async function missingParents(tx: Connection, contents: Contents, shape: Shape, target: Target): Promise<Finding[]> {
  const { shapes, targets, where } = contents;
  const namesIn = (table: string, numbers: string): Sql =>
    raw(`ARRAY(SELECT attname FROM unnest(${numbers}) WITH ORDINALITY k (attnum, n) JOIN pg_attribute a USING (attnum)
               WHERE attrelid = ${table} ORDER BY n)`);
  type Reference = Pick<Target, "table" | "isPartitioned"> & {
    name: string;
    root: string;
    own: string[];
    theirs: string[];
  };
  const references = await tx.objects<Reference>(sql`
    SELECT conname AS name, confrelid::regclass::text AS table, relkind = 'p' AS "isPartitioned",
           coalesce(pg_partition_root(confrelid)::oid, confrelid)::text AS root,
           ${namesIn("conrelid", "conkey")} AS own, ${namesIn("confrelid", "confkey")} AS theirs
    FROM pg_constraint JOIN pg_class c ON c.oid = confrelid WHERE conrelid = ${target.oid} AND contype = 'f' AND conparentid = 0`);
  const findings: Finding[] = [];
  for (const reference of references) {
    const { name, table, root, own, theirs } = reference;
    const has = ({ columns }: Shape, names: string[]): boolean => names.every((each) => columns.includes(each));
    const parents = shapes.filter((each) => targets.get(each.table)?.oid === root);
    // A key that the drain itself has changed comes back in its turn, which only the replay can follow.
    const isRewritten = parents.some(({ update }) => update?.set.some((column) => theirs.includes(column)));
    if (!has(shape, own) || isRewritten) continue;
    const sources = parents
      .filter((each) => !each.update && has(each, theirs))
      .map((each) => sql`(${typedRows(targets.get(each.table) as Target, each, where, theirs)})`);
    const names = raw(own.map((_, i) => `pgdrain_${i}`).join(", "));
    const match = raw(theirs.map((column, i) => `parent.${quoted(column)} = pgdrain_${i}`).join(" AND "));
    // The planner cannot tell how many rows an archive has. Unlike a join, EXCEPT is never a nested loop.
    const outside = join([sql`(${typedRows(target, shape, where, own)})`, ...sources], " EXCEPT ");
    const orphans = sql`
      SELECT FROM (${outside} OFFSET 0) child (${names})
      WHERE num_nulls(${names}) = 0 AND NOT EXISTS (SELECT FROM ${ownRowsOf(reference)} parent WHERE ${match})`;
    if (!(await finds(tx, orphans))) continue;
    const problem = `Archived rows of ${shape.label} point at rows of ${table} that have gone, through ${name}.`;
    findings.push(error("parent_gone", problem, "Put those back first. If a later drain took them, restore that one."));
  }
  return findings;
}
