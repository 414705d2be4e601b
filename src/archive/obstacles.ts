import { findTable } from "../catalog/names.ts";
import { triggerEntry } from "../catalog/settings.ts";
import type { Config } from "../config/schema.ts";
import type { Connection } from "../db/connection.ts";
import { raw, type Sql, sql } from "../db/sql.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import type { Shape } from "../rows/shape.ts";
import { constraintFindings } from "./constraints.ts";
import { familyOf, readTargets, storedColumns, type Target } from "./target.ts";

// What would stop a restore halfway, and a rehearsal cannot find.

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
    (shape: Shape) => constraintFindings(tx, contents, shape),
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
