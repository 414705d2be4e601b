import { join, raw, type Sql, sql } from "../../db/sql.ts";
import { quoted } from "../../rows/shape.ts";
import type { ArchivedRows } from "../rows/archived-rows.ts";
import { addMarks } from "../rows/marks.ts";
import { keyIndexOf, mentions, type UniqueIndex } from "../rows/target.ts";

// An application can insert a row again after a batch has deleted it, and a later batch then archives its key a second
// time. The row as it was first archived wins.

/** The deleted rows of one table that are from several batches, and a unique index in which two of them could meet. */
export interface Overlap {
  readonly index: UniqueIndex;
  readonly all: readonly ArchivedRows[];
}

const textOf = ({ expressions, predicate }: UniqueIndex): string => [...expressions, predicate].join(" ");

/** Whether an update of these rows has changed their place in the index. */
export function movesIn(rows: ArchivedRows, index: UniqueIndex): boolean {
  return rows.target.columns.some((column) => rows.sets(column.name) && mentions(textOf(index), column));
}

export function overlapsOf(every: readonly ArchivedRows[]): Overlap[] {
  return [...Map.groupBy(every, ({ target }) => target)].flatMap(([target, own]) => {
    const all = own.filter(({ shape }) => !shape.update);
    if (all.reduce((sum, { part }) => sum + part.batches, 0) < 2) return [];
    const isKnown = (index: UniqueIndex): boolean =>
      target.columns.every(
        (column) =>
          column.isGenerated || all.every((rows) => rows.has(column.name)) || !mentions(textOf(index), column),
      );
    // One of two such rows may get other values back before the other returns.
    const indexes = target.uniqueIndexes.filter((index) => isKnown(index) && !own.some((rows) => movesIn(rows, index)));
    return indexes.map((index) => ({ index, all }));
  });
}

/** A query for the rows in the index, with `pgdrain_key` for their table's key and `pgdrain_0` and so on for its values. */
function entriesOf({ index, all }: Overlap): Sql {
  const { expressions, predicate, hasDistinctNulls } = index;
  const key = keyIndexOf((all[0] as ArchivedRows).target)?.key;
  const identity = key ? `ROW(${key.map(quoted)})` : "pgdrain_row";
  const outputs = [`${identity} AS pgdrain_key`, ...expressions.map((each, i) => `${each} AS pgdrain_${i}`)].join(", ");
  const where = `(${predicate})${hasDistinctNulls ? ` AND num_nulls(${expressions}) = 0` : ""}`;
  const each = (rows: ArchivedRows): Sql =>
    sql`SELECT pgdrain_row, pgdrain_time, ${raw(outputs)} FROM ${rows.asTable(outputs + where)} WHERE ${raw(where)}`;
  return join(all.map(each), " UNION ALL ");
}

const valuesOf = ({ index }: Overlap): Sql => raw(index.expressions.map((_, i) => `pgdrain_${i}`).join());

/** A query for the values that rows of two batches have. Rows of one batch are for the rehearsal to judge. */
export function duplicates(overlap: Overlap): Sql {
  return sql`SELECT FROM (${entriesOf(overlap)}) entries GROUP BY ${valuesOf(overlap)} HAVING min(pgdrain_time) < max(pgdrain_time)`;
}

/** Leaves out the later rows that are not versions of the first. */
export function markLaterRows(overlap: Overlap): Sql {
  const later = sql`
    SELECT pgdrain_row FROM (
      SELECT pgdrain_row, pgdrain_time > first_value(pgdrain_time) OVER same AND pgdrain_key <> first_value(pgdrain_key) OVER same AS is_later
      FROM (${entriesOf(overlap)}) entries WINDOW same AS (PARTITION BY ${valuesOf(overlap)} ORDER BY pgdrain_time)) ranked WHERE is_later`;
  return addMarks(later, ["duplicate"]);
}

/** For the table's key. The last version comes back first, for the rows that point at it, and each earlier one replaces it. */
export function markEarlierVersions(overlap: Overlap): Sql {
  const earlier = sql`
    SELECT pgdrain_row FROM (
      SELECT pgdrain_row, pgdrain_time < max(pgdrain_time) OVER (PARTITION BY ${valuesOf(overlap)}) AS is_earlier
      FROM (${entriesOf(overlap)}) entries) ranked WHERE is_earlier`;
  return addMarks(earlier, ["replaces"]);
}
