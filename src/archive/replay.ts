import type { Connection } from "../db/connection.ts";
import { join, raw, type Sql, sql } from "../db/sql.ts";
import { addTallies } from "../drain/counts.ts";
import { DrainError, refusal } from "../errors.ts";
import { asText, type Part, quoted, readParts, type Shape, storedRows } from "../rows/shape.ts";
import { columnFindings } from "./obstacles.ts";
import { resetRows } from "./reset.ts";
import { ownRowsOf, readTargets, storedColumns, type Target, typedRows, typedValue } from "./target.ts";

export interface Restored {
  readonly insertedByTable: Record<string, number>;
  readonly updatedByTable: Record<string, number>;
  /** Rows with a reference that was not put back, because they have gone or been pointed elsewhere since. */
  readonly skippedByTable: Record<string, number>;
}

type Update = NonNullable<Shape["update"]>;

export function addRestored(...all: Partial<Restored>[]): Restored {
  const sum = (name: keyof Restored): Record<string, number> => addTallies(...all.map((each) => each[name] ?? {}));
  return {
    insertedByTable: sum("insertedByTable"),
    updatedByTable: sum("updatedByTable"),
    skippedByTable: sum("skippedByTable"),
  };
}

/** The parts of the one batch whose records `where` picks, by the statement that writes them. */
export async function planReplay(
  tx: Connection,
  where: Sql,
): Promise<{ groups: Part[][]; targets: Map<string, Target> }> {
  const parts = await readParts(tx, where);
  const shapes = parts.map(({ shape }) => shape);
  const targets = await readTargets(tx, shapes);
  const findings = shapes.flatMap((shape) => columnFindings(shape, targets.get(shape.table)));
  if (findings.length > 0) throw refusal("restore", findings);
  // Foreign keys are checked at the end of a statement, so one for all tables needs no order and satisfies cycles.
  // Rows without a key follow part by part, or two parts could pick the same one.
  const groups = [parts.filter((part) => !isLate(part)), ...parts.filter(isLate).map((part) => [part])];
  return { groups: groups.filter(({ length }) => length > 0), targets };
}

const isLate = ({ shape }: Part): boolean => shape.update?.hasKey === false;

/** A WITH that writes these parts back, and an array of the rows that each has written. */
export function writesOf(
  tx: Connection,
  parts: readonly Part[],
  targets: ReadonlyMap<string, Target>,
  where: Sql,
): { writes: Sql; counts: Sql } {
  // The planner takes any archive for a few rows, and no index helps to match whole rows.
  if (parts.some(isLate)) {
    tx.set("enable_nestloop", "off");
    tx.set("enable_seqscan", "on");
  }
  const writes = parts.map(
    ({ shape }, i) => sql`${raw(`pgdrain_${i}`)} AS (${writeBack(targets.get(shape.table) as Target, shape, where)})`,
  );
  const counts = parts.map((_, i) => `(SELECT count(*) FROM pgdrain_${i} WHERE is_back)`);
  return { writes: sql`WITH ${join(writes, ", ")}`, counts: raw(`ARRAY[${counts.join(", ")}]`) };
}

/** Undoes the one batch whose records `where` picks. */
export async function replayBatch(tx: Connection, where: Sql): Promise<Restored> {
  const { groups, targets } = await planReplay(tx, where);
  const results: Partial<Restored>[] = [];
  for (const group of groups) {
    const { writes, counts } = writesOf(tx, group, targets, where);
    const written = await tx.rows(sql`${writes} SELECT unnest(${counts})`);
    results.push(...group.map((part, i) => outcomeOf(part, Number(written[i]?.[0]))));
  }
  await resetRows(
    tx,
    groups.flat().map(({ shape }) => shape),
    targets,
    where,
  );
  return addRestored(...results);
}

function outcomeOf({ shape: { label, update }, rows }: Part, written: number): Partial<Restored> {
  const tally = (count: number): Record<string, number> => (count > 0 ? { [label]: count } : {});
  if (update) return { updatedByTable: tally(written), skippedByTable: tally(rows - written) };
  if (written === rows) return { insertedByTable: tally(written) };
  const problem = `A trigger on ${label} dropped ${rows - written} of the rows that were put back.`;
  throw new DrainError("failed", "restore_rejected", `${problem} Disable it, and restore again.`);
}

function writeBack(target: Target, shape: Shape, where: Sql): Sql {
  if (shape.update) return (shape.update.hasKey ? updateByKey : updateByContents)(target, shape, shape.update, where);
  const names = storedColumns(shape).filter((name) =>
    target.columns.some((column) => column.name === name && !column.isGenerated),
  );
  const list = names.length > 0 ? `(${names.map(quoted).join(", ")}) OVERRIDING SYSTEM VALUE` : "";
  return sql`INSERT INTO ${raw(`${target.table} ${list}`)} ${typedRows(target, shape, where, names)} RETURNING true AS is_back`;
}

const live = (name: string): string => `pgdrain_live.${quoted(name)}`;

/** Each reference goes back unless the application has changed it. One may have been left as it was, where two share a column. */
function updateByKey(target: Target, shape: Shape, { set, references }: Update, where: Sql): Sql {
  const oldValue = (name: string): string => typedValue(target, name, shape.columns.indexOf(name));
  const newValue = (name: string): string => typedValue(target, name, shape.columns.length + set.indexOf(name));
  const isUntouched = (name: string): string =>
    `(${live(name)} IS NOT DISTINCT FROM ${newValue(name)} OR ${live(name)} IS NOT DISTINCT FROM ${oldValue(name)})`;
  const goesBack = (name: string): string =>
    references
      .filter((names) => names.includes(name))
      .flat()
      .map(isUntouched)
      .join(" AND ");
  const assignments = set.map(
    (name) => `${quoted(name)} = CASE WHEN ${goesBack(name)} THEN ${oldValue(name)} ELSE ${live(name)} END`,
  );
  const key = shape.columns.filter((name) => !set.includes(name)).map((name) => `${live(name)} = ${oldValue(name)}`);
  return sql`
    UPDATE ${ownRowsOf(target)} pgdrain_live SET ${raw(assignments.join(", "))} FROM ${storedRows(shape, where)} stored
    WHERE ${raw(key.join(" AND "))} AND (${raw(set.map(goesBack).join(" OR "))})
    RETURNING ${raw(set.map((name) => `${live(name)} IS NOT DISTINCT FROM ${oldValue(name)}`).join(" AND "))} AS is_back`;
}

/** Rows that are equal in every column are as good as each other, so the nth such row takes the nth old value. */
function updateByContents(target: Target, shape: Shape, { set }: Update, where: Sql): Sql {
  const others = storedColumns(shape).filter((name) => !set.includes(name));
  const newValues = set.map((name, i) => typedValue(target, name, shape.columns.length + i));
  const numbered = (texts: string[]): Sql => {
    const contents = `ARRAY[${texts.join(", ")}]::text[]::text COLLATE "C"`;
    return raw(`${contents} AS pgdrain_contents, row_number() OVER (PARTITION BY ${contents}) AS pgdrain_nth`);
  };
  const stored = numbered([
    ...others.map((name) => `pgdrain_values[${shape.columns.indexOf(name) + 1}]`),
    ...newValues.map(asText),
  ]);
  const found = numbered([...others, ...set].map((name) => `${asText(quoted(name))} COLLATE "C"`));
  const assignments = set.map((name) => `${quoted(name)} = ${typedValue(target, name, shape.columns.indexOf(name))}`);
  return sql`
    UPDATE ${ownRowsOf(target)} pgdrain_live SET ${raw(assignments.join(", "))}
    FROM (SELECT pgdrain_values, ${stored} FROM ${storedRows(shape, where)} stored) stored
    JOIN (SELECT tableoid AS pgdrain_table, ctid AS pgdrain_ctid, ${found} FROM ${ownRowsOf(target)}) found
      USING (pgdrain_contents, pgdrain_nth)
    WHERE pgdrain_live.tableoid = pgdrain_table AND pgdrain_live.ctid = pgdrain_ctid RETURNING true AS is_back`;
}
