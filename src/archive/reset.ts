import type { Connection } from "../db/connection.ts";
import { raw, type Sql, sql } from "../db/sql.ts";
import { asText, quoted, type Shape } from "../rows/shape.ts";
import { familyOf, ownRowsOf, storedColumns, type Target, typedRows } from "./target.ts";

/**
 * Takes back what triggers have just done to the rows of one batch. These were archived before that batch changed
 * anything, so a counter on one of them already includes the children that its trigger has now added again.
 */
export async function resetRows(
  tx: Connection,
  shapes: readonly Shape[],
  targets: ReadonlyMap<string, Target>,
  where: Sql,
): Promise<void> {
  tx.queue(raw("SET CONSTRAINTS ALL IMMEDIATE"));
  // Asked first, so that a role needs more than INSERT only on a table that has been updated.
  const updated = await tx.rows(sql`
    SELECT oid FROM unnest(${[...targets.values()].map(({ oid }) => oid)}::oid[]) oid
    WHERE (SELECT sum(pg_stat_get_xact_tuples_updated(member)) FROM ${familyOf(raw("oid"))} family (member)) > 0`);
  for (const shape of shapes) {
    const target = targets.get(shape.table) as Target;
    const reset = !shape.update && updated.flat().includes(target.oid) && resetStatement(shape, target, where);
    if (reset) tx.queue(reset);
  }
}

/** Rows without a key cannot be found again. */
function resetStatement(shape: Shape, target: Target, where: Sql): Sql | undefined {
  const stored = storedColumns(shape);
  const { key } = target;
  const names = target.columns
    .filter(({ name, isGenerated, isIdentity }) => !isGenerated && !isIdentity && stored.includes(name))
    .flatMap(({ name }) => (key?.includes(name) ? [] : [name]));
  if (!key?.every((name) => stored.includes(name)) || names.length === 0) return undefined;

  const textsOf = (row: string): string =>
    `ARRAY[${names.map((name) => `${asText(`${row}.${quoted(name)}`)} COLLATE "C"`)}]`;
  const isSameRow = key.map((name) => `live.${quoted(name)} = archived.${quoted(name)}`).join(" AND ");
  const hasChanged = raw(`${isSameRow} AND ${textsOf("live")} <> ${textsOf("archived")}`);
  const archived = sql`(${typedRows(target, shape, where, [...key, ...names])}) archived`;
  const assignments = raw(names.map((name) => `${quoted(name)} = archived.${quoted(name)}`).join(", "));
  return sql`UPDATE ${ownRowsOf(target)} live SET ${assignments} FROM ${archived} WHERE ${hasChanged}`;
}
