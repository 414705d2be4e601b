import type { Connection } from "../../db/connection.ts";
import { catalog, raw, type Sql, sql } from "../../db/sql.ts";
import type { Row } from "../../rows/row.ts";
import { fromSelection, rowReader, type Selection } from "../../rows/select.ts";

/** How many rows a selection has, and some of them from end to end. */
export interface Survey {
  readonly size: number;
  readonly sample: readonly Row[];
}

export const SAMPLE_ROWS = 2_000;
const MOST_COUNTED = 50_000;
const SAMPLE_BLOCKS = { fewest: 500, most: 2_000 };
/** Fewer rows than this may all lie in a block or two. */
const FEWEST_SAMPLED = 500;

/** One row at random from each of equal parts, since at fixed steps it could fall in with a pattern of the data. */
function sampleQuery(found: Sql): Sql {
  return sql`
    SELECT DISTINCT ON (part) size, tableoid, ctid FROM (
      SELECT *, count(*) OVER () AS size, (row_number() OVER () - 1) * ${SAMPLE_ROWS} / count(*) OVER () AS part
      FROM (${found}) found) numbered ORDER BY part, random()`;
}

/**
 * An index gives the oldest rows first. So where there are too many to read, it takes blocks from all over the table.
 * If those have too few of the rows, `planned` gives their number.
 */
export async function survey(
  tx: Connection,
  rows: Selection,
  needsSample: boolean,
  planned: () => Promise<number>,
): Promise<Survey> {
  const read = async (tableSample: Sql, limit: number | null): Promise<Survey> => {
    const found = sql`SELECT tableoid, ctid FROM ${fromSelection(rows)} ${tableSample} WHERE ${rows.where} LIMIT ${limit}`;
    const result = await tx.rows(needsSample ? sampleQuery(found) : sql`SELECT count(*) FROM (${found}) found`);
    const sample = needsSample ? result.map((row) => row.slice(1)).map(rowReader(rows.source)) : [];
    return { size: Number(result[0]?.[0] ?? 0), sample };
  };
  const first = await read(raw(""), MOST_COUNTED);
  if (first.size < MOST_COUNTED) return first;
  const blocks = await tx.value(catalog`
    SELECT sum(pg_relation_size(oid)) / current_setting('block_size')::int
    FROM unnest(${rows.source.physicalTables.map(({ oid }) => oid)}::oid[]) oid`);
  // A count alone needs less, and must not cost as much as the work on a table that is not very large.
  const wanted = needsSample ? SAMPLE_BLOCKS.most : Math.max(SAMPLE_BLOCKS.fewest, Number(blocks) / 4);
  const share = Math.min(1, Math.min(wanted, SAMPLE_BLOCKS.most) / Number(blocks));
  const { size, sample } = await read(sql`TABLESAMPLE SYSTEM (${100 * share}) REPEATABLE (0)`, null);
  if (size < FEWEST_SAMPLED) return { ...first, size: Math.max(first.size, await planned()) };
  return { sample, size: Math.max(first.size, size / share) };
}
