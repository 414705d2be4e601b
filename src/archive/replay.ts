import type { Connection } from "../db/connection.ts";
import { join, raw, type Sql, sql } from "../db/sql.ts";
import { addTallies } from "../drain/counts.ts";
import { DrainError, refusal } from "../errors.ts";
import { insertRecords } from "../rows/records.ts";
import { asText, type Part, quoted, readParts, type Shape, storedNames, storedRows } from "../rows/shape.ts";
import { columnFindings } from "./obstacles.ts";
import { inStatements, isLate } from "./order.ts";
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
  return { groups: await inStatements(tx, parts, targets), targets };
}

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

/** For the end of that WITH: archives again, as yet without a batch, the updated rows that are not back. */
function keepSkipped(archiveId: string, parts: readonly Part[], where: Sql): Sql {
  const items = parts.flatMap(({ shape, rows }, i) => {
    if (!shape.update) return [];
    const back = raw(`FROM pgdrain_${i} WHERE is_back`);
    const skipped = sql`SELECT * FROM ${storedRows(shape, where)} stored EXCEPT ALL SELECT pgdrain_values ${back}`;
    const from = sql`(${skipped} OFFSET 0) skipped WHERE (SELECT count(*) ${back}) < ${rows}`;
    const values = storedNames(shape).map((_, position) => `pgdrain_values[${position + 1}]`);
    return sql`, ${raw(`pgdrain_skipped_${i}`)} AS (${insertRecords(archiveId, { shape, values, from, mostRows: rows })})`;
  });
  return join(items, "");
}

/** Undoes the one batch whose records `where` picks. */
export async function replayBatch(tx: Connection, archiveId: string, where: Sql): Promise<Restored> {
  const { groups, targets } = await planReplay(tx, where);
  const results: Partial<Restored>[] = [];
  for (const group of groups) {
    const { writes, counts } = writesOf(tx, group, targets, where);
    const written = await tx.rows(sql`${writes}${keepSkipped(archiveId, group, where)} SELECT unnest(${counts})`);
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
    RETURNING ${raw(set.map((name) => `${live(name)} IS NOT DISTINCT FROM ${oldValue(name)}`).join(" AND "))} AS is_back, pgdrain_values`;
}

/**
 * Rows that are equal in every column are as good as each other, so the nth such row takes the nth old value. A column
 * that a trigger has touched may have moved again, also by this restore, and so only orders them: first those that are
 * as the drain left them, then those written last.
 */
function updateByContents(target: Target, shape: Shape, { set, touched = [] }: Update, where: Sql): Sql {
  const others = storedColumns(shape).filter((name) => !set.includes(name) && !touched.includes(name));
  const storedAt = (position: number): string => `pgdrain_values[${position + 1}]`;
  const liveText = (name: string): string => `${asText(quoted(name))} COLLATE "C"`;
  const outputs = (contents: string[], marks: string[]): Sql =>
    raw(
      `ARRAY[${contents}]::text[]::text COLLATE "C" AS pgdrain_contents, ARRAY[${marks}]::text[]::text COLLATE "C" AS pgdrain_marks`,
    );
  const stored = outputs(
    [
      ...others.map((name) => `${asText(typedValue(target, name, shape.columns.indexOf(name)))} COLLATE "C"`),
      ...set.map((name, i) => `${asText(typedValue(target, name, shape.columns.length + i))} COLLATE "C"`),
    ],
    touched.map((_, i) => storedAt(shape.columns.length + set.length + i)),
  );
  const found = outputs([...others, ...set].map(liveText), touched.map(liveText));
  const nth = (order: string): Sql =>
    raw(
      `row_number() OVER (PARTITION BY pgdrain_contents ${touched.length > 0 ? `ORDER BY ${order}` : ""}) AS pgdrain_nth`,
    );
  const isAsLeft = "(pgdrain_contents, pgdrain_marks) IN (SELECT pgdrain_contents, pgdrain_marks FROM pgdrain_stored)";
  const assignments = set.map((name) => `${quoted(name)} = ${typedValue(target, name, shape.columns.indexOf(name))}`);
  return sql`
    WITH pgdrain_stored AS (SELECT pgdrain_values, ${stored} FROM ${storedRows(shape, where)} stored)
    UPDATE ${ownRowsOf(target)} pgdrain_live SET ${raw(assignments.join(", "))}
    FROM (SELECT *, ${nth("pgdrain_marks")} FROM pgdrain_stored) stored
    JOIN (SELECT *, ${nth(`CASE WHEN ${isAsLeft} THEN pgdrain_marks END, pgdrain_age`)} FROM (
            SELECT tableoid AS pgdrain_table, ctid AS pgdrain_ctid, age(xmin) AS pgdrain_age, ${found} FROM ${ownRowsOf(target)}) own) found
      USING (pgdrain_contents, pgdrain_nth)
    WHERE pgdrain_live.tableoid = pgdrain_table AND pgdrain_live.ctid = pgdrain_ctid RETURNING true AS is_back, pgdrain_values`;
}
