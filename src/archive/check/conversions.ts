import { findTable, splitMember } from "../../catalog/names.ts";
import type { Connection } from "../../db/connection.ts";
import { messageOf } from "../../db/errors.ts";
import { catalog, raw, sql } from "../../db/sql.ts";
import { suggestion, usageError } from "../../errors.ts";
import { type Finding, finding } from "../../findings/catalogue.ts";
import { quoted } from "../../rows/shape.ts";
import { ArchivedRows, storedColumns } from "../rows/archived-rows.ts";
import type { Part } from "../rows/parts.ts";
import type { Target, TargetColumn } from "../rows/target.ts";

/** By `table.column` as it is today: SQL over the archived row as it was, or `DEFAULT`. */
export type Using = Readonly<Record<string, string>>;

/** Gives a part of the archives that were checked its table and its conversions. */
export type Placement = (part: Part) => ArchivedRows;

function oldTypeOf({ shape }: ArchivedRows, name: string): string | undefined {
  return shape.types?.[shape.columns.indexOf(name)];
}

/** Today's column is not the archived one of its name, or has another type. A generated one is worked out again. */
function hasChanged(rows: ArchivedRows, { name, declaredType, isGenerated }: TargetColumn): boolean {
  const isRenamedOrNew = rows.sourceOf(name) !== name;
  return !isGenerated && (isRenamedOrNew || (oldTypeOf(rows, name) ?? declaredType) !== declaredType);
}

/** What keeps these rows from their table's columns, unless a conversion is given. */
export function columnFindings(rows: ArchivedRows): Finding[] {
  const { shape, target, conversion } = rows;
  const table = shape.label;
  const isTold = ({ name }: TargetColumn): boolean => !!conversion?.expressions.has(name);
  const setting = (name: string): string => `${target.table}.${sqlNameOf(name)}`;
  const findings: Finding[] = [];
  for (const name of storedColumns(shape)) {
    const [named, successor] = [rows.column(name), rows.successorOf(name)];
    const facts = { table, column: name, old: sqlNameOf(name) };
    if (!named && !(successor && isTold(successor)))
      findings.push(finding("column_gone", { ...facts, renamedTo: successor && setting(successor.name) }));
    if (named && rows.isReplaced(name) && !named.isGenerated && !isTold(named))
      findings.push(finding("column_replaced", { ...facts, setting: setting(name) }));
    const [column, was] = [successor ?? (rows.isReplaced(name) ? undefined : named), oldTypeOf(rows, name)];
    if (column && was && was !== column.declaredType && !column.isGenerated && !isTold(column))
      findings.push(finding("type_changed", { ...facts, was, is: column.declaredType, setting: setting(column.name) }));
  }
  const needsValue = ({ name, notNull, filledBy, isIdentity }: TargetColumn): boolean =>
    notNull && filledBy === null && !isIdentity && !rows.has(name) && !shape.columns.includes(name);
  const added = shape.update ? [] : target.columns.filter(needsValue);
  return [...findings, ...added.map(({ name }) => finding("column_added", { table, column: name }))];
}

const sqlNameOf = (name: string): string => (/^[a-z_][a-z\d_]*$/.test(name) ? name : quoted(name));

interface Entry {
  readonly oid: string;
  readonly column: TargetColumn;
  readonly expression: string;
  /** Some of the rows are from before a change of this column, and it is meant only for those. */
  readonly isForChanged: boolean;
}

async function entryFor(tx: Connection, all: readonly ArchivedRows[], name: string, text: string): Promise<Entry> {
  const wrong = (problem: string): Error => usageError("invalid_using", `--using ${name}: ${problem}`);
  const { table, member } = splitMember(name, "--using");
  const oid = await findTable(tx, table, "--using");
  const own = all.filter(({ target }) => target.oid === oid);
  if (!own[0]) throw wrong(`the archive has no rows of ${table}.`);
  const column = own[0].column(member);
  const names = own[0].target.columns.map((each) => each.name);
  if (!column) throw wrong(`${table} has no column ${member}.${suggestion(member, names)}`);
  if (column.isGenerated) throw wrong("the column is generated, and is worked out again.");
  if (typeof text !== "string" || text.trim() === "") throw wrong("give it an SQL expression.");
  const isForChanged = own.some((rows) => (!rows.shape.update || rows.has(member)) && hasChanged(rows, column));
  return { oid, column, expression: text.trim(), isForChanged };
}

/** Resolves `using`, and has the server parse it. Every part's table must be among `targets`. */
export async function placementOf(
  tx: Connection,
  parts: readonly Part[],
  targets: ReadonlyMap<string, Target>,
  using: Using,
): Promise<Placement> {
  const plain: Placement = (part) => new ArchivedRows(part, targets.get(part.shape.table) as Target);
  const entries: Entry[] = [];
  for (const [name, text] of Object.entries(using)) entries.push(await entryFor(tx, parts.map(plain), name, text));
  if (entries.length === 0) return plain;

  const types = [...new Set(parts.flatMap(({ shape }) => shape.types ?? []))];
  const oldTypes = new Map(
    await tx.rows<[string, string]>(catalog`
      SELECT name, format_type(to_regtype(name), -1) FROM unnest(${types}::text[]) name WHERE to_regtype(name) IS NOT NULL`),
  );
  const placement: Placement = (part) => {
    const rows = plain(part);
    const applies = ({ oid, column, isForChanged }: Entry): boolean =>
      oid === rows.target.oid && (!isForChanged || !part.shape.types || hasChanged(rows, column));
    const expressions = new Map(entries.filter(applies).map(({ column, expression }) => [column.name, expression]));
    return expressions.size > 0 ? new ArchivedRows(part, rows.target, { expressions, oldTypes }) : rows;
  };
  for (const rows of parts.map(placement)) await requireValid(tx, rows);
  return placement;
}

async function requireValid(tx: Connection, rows: ArchivedRows): Promise<void> {
  for (const name of rows.conversion?.expressions.keys() ?? []) {
    if (!rows.has(name)) continue;
    const value = raw(rows.value(rows.column(name) as TargetColumn));
    const outcome = await tx.rehearse(() => tx.rows(sql`SELECT ${value} FROM ${rows.returning} LIMIT 0`));
    if (!(outcome instanceof Error)) continue;
    const hint = rows.shape.types
      ? "It is SQL over the row as it was archived."
      : "An archive from 0.2 has no types, so each of its columns is text here.";
    throw usageError("invalid_using", `--using ${rows.shape.label}.${name}: ${messageOf(outcome)}. ${hint}`);
  }
}
