import type { Connection } from "../../db/connection.ts";
import { catalog, join, raw, type Sql, sql } from "../../db/sql.ts";
import { DrainError } from "../../errors.ts";
import { storedRows } from "../../rows/shape.ts";
import type { Restored } from "../archives.ts";
import type { ArchivedRows } from "../rows/archived-rows.ts";
import { IS_LEFT_OUT } from "../rows/marks.ts";
import { storeAgain } from "../rows/parts.ts";
import { familyOf, VERSION } from "../rows/target.ts";
import { resetRows, writeBack } from "./write-back.ts";

/** What one batch has put back. */
type Replayed = Pick<Restored, "insertedByTable" | "updatedByTable">;

const isKeyless = ({ shape }: ArchivedRows): boolean => shape.update?.hasKey === false;

/**
 * The parts of one batch, by the statement that writes them. `turnOf` orders their tables. An update goes first, since it
 * may free a key. Rows without a key follow part by part, or two parts could pick the same one.
 */
export function inStatements(all: readonly ArchivedRows[], turnOf: (rows: ArchivedRows) => number): ArchivedRows[][] {
  const isInsert = ({ shape }: ArchivedRows): number => Number(!shape.update);
  const keyed = all
    .filter((rows) => !isKeyless(rows))
    .sort((one, other) => turnOf(one) - turnOf(other) || isInsert(one) - isInsert(other));
  return [...Map.groupBy(keyed, turnOf).values(), ...all.filter(isKeyless).map((rows) => [rows])];
}

/** A WITH that writes these parts back, and for each an array of the rows that it has written and of those that are back. */
export function writesOf(tx: Connection, group: readonly ArchivedRows[]): { writes: Sql; counts: Sql } {
  // The planner takes any archive for a few rows, and no index helps to match whole rows.
  if (group.some(isKeyless)) {
    tx.set("enable_nestloop", "off");
    tx.set("enable_seqscan", "on");
  }
  const writes = group.map((rows, i) => writeBack(rows, `pgdrain_${i}`));
  const counts = group.map((_, i) => `(SELECT ARRAY[count(*), count(*) FILTER (WHERE is_back)] FROM pgdrain_${i})`);
  return { writes: sql`WITH ${join(writes, ", ")}`, counts: raw(`ARRAY[${counts.join(", ")}]`) };
}

/** For the end of that WITH: archives again the rows that were left out, and the updated ones that are not back. */
function keepTheRest({ part, shape }: ArchivedRows, i: number): Sql {
  if (!shape.update && part.leftOut === 0) return raw("");
  const back = `FROM pgdrain_${i} WHERE is_back`;
  const stays = shape.update
    ? `(SELECT count(*) ${back}) < ${part.rows} AND (pgdrain_row IN (SELECT pgdrain_row ${back})) IS NOT TRUE`
    : IS_LEFT_OUT;
  const from = sql`${storedRows(part)} stored WHERE ${raw(stays)}`;
  return sql`, ${raw(`pgdrain_kept_${i}`)} AS (${storeAgain(part, { from, isPassed: true })})`;
}

function rejected(problem: string): DrainError {
  return new DrainError("failed", "restore_rejected", problem);
}

/** Undoes one batch, and takes what is back out of the archive. `turns` is by a table's oid. */
export async function replayBatch(
  tx: Connection,
  all: readonly ArchivedRows[],
  turns: ReadonlyMap<string, number>,
): Promise<Replayed> {
  const replayed: Replayed = { insertedByTable: {}, updatedByTable: {} };
  const count = ({ shape: { label, update }, part }: ArchivedRows, written = 0, back = 0): void => {
    const tally = update ? replayed.updatedByTable : replayed.insertedByTable;
    if (back > 0) tally[label] = (tally[label] ?? 0) + back;
    const dropped = update ? 0 : part.rows - part.leftOut - written;
    if (dropped > 0)
      throw rejected(
        `A trigger on ${label} dropped ${dropped} of the rows that were put back. Disable it, and restore again.`,
      );
  };
  for (const group of inStatements(all, ({ target }) => turns.get(target.oid) ?? 0)) {
    const { writes, counts } = writesOf(tx, group);
    tx.queue(sql`${writes}${join(group.map(keepTheRest), "")} SELECT to_json(${counts})`, ({ rows }) => {
      const written: number[][] = JSON.parse(rows[0]?.[0] ?? "[]");
      for (const [i, each] of group.entries()) count(each, ...(written[i] ?? []));
    });
  }
  tx.queue(raw("SET CONSTRAINTS ALL IMMEDIATE"));

  // The writes hold their tables, so one that is as it was checked stays so. A role needs UPDATE only where a trigger has updated.
  const tables = await tx.rows(catalog`
    SELECT oid, ${VERSION}, (SELECT sum(pg_stat_get_xact_tuples_updated(member)) > 0 FROM ${familyOf(raw("c.oid"))} family (member))
    FROM unnest(${all.map(({ target }) => target.table)}::regclass[]::oid[]) c (oid)`);
  for (const [i, rows] of all.entries()) {
    const [oid, version, isUpdated] = tables[i] ?? [];
    if (oid !== rows.target.oid || version !== rows.target.version)
      throw rejected(`${rows.shape.label} was altered during the restore. Restore again, which checks the rest anew.`);
    const reset = isUpdated === "t" && !rows.shape.update && resetRows(rows);
    if (reset) tx.queue(reset);
  }
  tx.queue(sql`DELETE FROM pgdrain.archive_rows WHERE id = ANY (${all.flatMap(({ part }) => part.ids)}::int8[])`);
  return replayed;
}
