import { from } from "../catalog/expressions.ts";
import { CLOCK, isDefault } from "../catalog/set.ts";
import type { Source } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { isRejection, sqlState } from "../db/errors.ts";
import { raw, type Sql, sql } from "../db/sql.ts";

/** `unknown`: the columns whose expression gives another value each time. Only the record of a drain can vouch for those. */
export async function readBlanking(
  tx: Connection,
  root: Source,
  isRow: Sql,
): Promise<{ isBlanked: boolean; unknown: string[] }> {
  const { tombstone = [] } = root.table;
  const result = { isBlanked: true, unknown: [] as string[] };
  const stamps: string[] = [];
  for (const assignment of tombstone) {
    const { name, sqlName, typeCategory } = assignment.column;
    const { value, stored = value } = assignment;
    // Few of the user-defined types, such as json, have an equality.
    const cast = "UG".includes(typeCategory) ? "::text" : "";
    const wanted = raw(stored + cast);
    const test = sql`
      SELECT bool_and(${raw(sqlName + cast)} IS NOT DISTINCT FROM ${wanted}), bool_and(${wanted} IS NOT DISTINCT FROM ${wanted}),
             bool_and(${raw(sqlName)} IS NOT NULL)
      FROM ${from(root)} WHERE ${isRow}`;
    // An expression that writes, as nextval does, fails here.
    const found = await tx.rehearse(
      () => tx.rows(test),
      (error) => sqlState(error) === "25006" || isRejection(error),
    );
    const [isEqual, isSteady, isSet] = found instanceof Error ? ["f", "f", "t"] : (found[0] ?? []);
    const code = (isDefault(assignment) ? stored : value).replace(/'(?:[^']|'')*'/g, "");
    const readsClock = code.search(CLOCK) >= 0;
    const words = code.toLowerCase().split(/[^\p{L}\p{N}_$]+/u);
    const readsBlanked = tombstone.some(({ column }) => words.includes(column.name.toLowerCase()));
    if (isEqual === "t") continue;
    if (isSet === "t" && readsClock && typeCategory === "D") stamps.push(name);
    else if (isSet === "t" && (readsClock || isSteady === "f" || readsBlanked)) result.unknown.push(name);
    else result.isBlanked = false;
  }
  // A time of deletion holds nothing of the row, but it alone shows nothing either.
  return stamps.length === tombstone.length ? { ...result, unknown: stamps } : result;
}
