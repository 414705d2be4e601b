import type { Connection } from "../db/connection.ts";
import { catalog } from "../db/sql.ts";
import { suggestion, usageError } from "../errors.ts";
import { type Entry, labelOf, tableNames } from "./entries.ts";

/** Columns of the table with this oid, however a setting has spelled them. Either may be `*`. */
export interface Place {
  readonly oid: string;
  readonly columns: readonly string[];
}

export function identify({ oid, columns }: Place): string {
  return JSON.stringify([oid, columns.toSorted()]);
}

export function isIgnored(ignored: readonly Place[], { oid, columns }: Place): boolean {
  return ignored.some(
    (each) =>
      ["*", oid].includes(each.oid) &&
      (each.columns.includes("*") || each.columns.every((column) => columns.includes(column))),
  );
}

/** For the entries of `ignore` and their places. Their tables are not loaded, since no drain need touch them. */
export async function requireIgnorable(
  tx: Connection,
  entries: readonly Entry[],
  places: readonly Place[],
): Promise<void> {
  if (entries.length === 0) return;
  const relations = await tx.objects<Place & { actingKeys: string[][] }>(catalog`
    SELECT c.oid, ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum > 0 AND NOT attisdropped) AS columns,
           ARRAY(SELECT to_json(ARRAY(SELECT attname FROM pg_attribute WHERE attrelid = c.oid AND attnum = ANY (conkey)))
                 FROM pg_constraint WHERE conrelid = c.oid AND contype = 'f' AND confdeltype NOT IN ('a', 'r')) AS "actingKeys"
    FROM unnest(${places.map(({ oid }) => (oid === "*" ? 0 : oid))}::oid[]) WITH ORDINALITY c (oid, position) ORDER BY position`);
  for (const [i, { oid, columns: known, actingKeys }] of relations.entries()) {
    const [entry, place] = [entries[i] as Entry, places[i] as Place];
    const unknown = place.oid !== "*" && place.columns.find((name) => name !== "*" && !known.includes(name));
    if (unknown) {
      const remedy = suggestion(unknown, known) || ` Its columns are ${known.join(", ")}.`;
      throw usageError(
        "unknown_column",
        `${labelOf(entry)}: ${tableNames(entry)[0]} has no column ${unknown}.${remedy}`,
      );
    }
    if (!actingKeys.some((columns) => identify({ oid, columns }) === identify(place))) continue;
    const problem = `the server deletes or changes the rows of ${entry.from}, as its foreign key says.`;
    throw usageError("invalid_config", `${labelOf(entry)}: ${problem} To keep them, list it in protect or detach.`);
  }
}
