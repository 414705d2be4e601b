import type { Connection } from "../../db/connection.ts";
import { raw, type Sql, sql } from "../../db/sql.ts";
import { addTallies } from "../../drain/counts.ts";
import { type Finding, finding } from "../../findings/catalogue.ts";
import type { Archive, Owner, Restore, Restored } from "../archives.ts";
import { hasMark } from "../rows/marks.ts";
import { hooksThatRan } from "./hooks.ts";

export interface RestoreResult extends Owner, Restored {
  /** `incomplete`: rows or references that the work took are not back, and `findings` says which. */
  readonly status: "restored" | "incomplete";
  /** All that were restored. `kind` and `id` are those of the first. */
  readonly archives: readonly Owner[];
  readonly unarchivedByTable: Record<string, number>;
  readonly findings: readonly Finding[];
}

/** Adds counts to the record of an archive's restore. */
export function addToRecord(archiveId: string, counts: Partial<Restored>): Sql {
  return sql`
    UPDATE pgdrain.archives SET restore = coalesce(restore, '{}') || (
      SELECT jsonb_object_agg(key, pgdrain.add_tallies(coalesce(restore -> key, '{}'), value)) FROM jsonb_each(${JSON.stringify(counts)}::jsonb))
    WHERE id = ${archiveId}`;
}

type Fate = "missing" | "duplicate" | "changed" | "not found";

/** The rows that are still in an archive, by table and by why. */
function readLeftRows(tx: Connection, archiveId: string): Promise<{ table: string; fate: Fate; rows: number }[]> {
  return tx.objects(sql`
    SELECT shape ->> 'label' AS table, count(*) AS rows,
           CASE WHEN ${raw(hasMark("missing"))} THEN 'missing' WHEN ${raw(hasMark("duplicate"))} THEN 'duplicate'
                WHEN shape #> '{update,hasKey}' = 'true' THEN 'changed' ELSE 'not found' END AS fate
    FROM pgdrain.archive_rows, ROWS FROM (unnest(marks), generate_series(1, row_count)) every (pgdrain_marks)
    WHERE archive_id = ${archiveId} GROUP BY 1, 3`);
}

/**
 * Closes the records once every batch has been tried. A row with a key that the application has changed or deleted since
 * is as it would be without the drain. One without a key may be there still, and lack its reference.
 */
export async function endRestore(
  tx: Connection,
  archives: readonly Archive[],
  warnings: readonly Finding[],
): Promise<RestoreResult> {
  const findings = [...warnings.filter(({ code }) => code !== "hook_has_run"), ...(await hooksThatRan(tx, archives))];
  const records: Restore[] = [];
  for (const { kind, id, archiveId, lacks, emptiedTables } of archives) {
    const left = await readLeftRows(tx, archiveId);
    const tally = (...fates: Fate[]): Record<string, number> =>
      addTallies(...left.filter(({ fate }) => fates.includes(fate)).map(({ table, rows }) => ({ [table]: rows })));
    const lost = left.filter(({ fate }) => fate === "missing" || fate === "not found");
    const ending = {
      skippedByTable: tally("changed", "not found"),
      missingByTable: tally("missing"),
      duplicateByTable: tally("duplicate"),
      status: lost.length + lacks.length + emptiedTables.length === 0 ? "completed" : "incomplete",
      error: null,
    };
    findings.push(...lost.filter(({ fate }) => fate === "not found").map((each) => finding("not_found_again", each)));
    const record = await tx.value(sql`
      UPDATE pgdrain.archives SET status = 'restored',
        restore = coalesce(restore, '{}') || ${JSON.stringify(ending)}::jsonb || jsonb_build_object('finishedAt', clock_timestamp())
      WHERE id = ${archiveId} RETURNING restore`);
    records.push(JSON.parse(record as string));
    if (kind === "drain")
      tx.queue(sql`
        UPDATE pgdrain.drains SET is_half_done = false, partial_rows = '[]', half_emptied = NULL, alive_until = NULL,
          status = CASE status WHEN 'completed' THEN status ELSE 'cancelled' END, finished_at = coalesce(finished_at, now())
        WHERE id = ${id}`);
  }
  const sum = (name: keyof Restored): Record<string, number> => addTallies(...records.map((each) => each[name] ?? {}));
  const owners = archives.map(({ kind, id }) => ({ kind, id }));
  return {
    status: records.every(({ status }) => status === "completed") ? "restored" : "incomplete",
    ...(owners[0] as Owner),
    archives: owners,
    insertedByTable: sum("insertedByTable"),
    updatedByTable: sum("updatedByTable"),
    skippedByTable: sum("skippedByTable"),
    missingByTable: sum("missingByTable"),
    duplicateByTable: sum("duplicateByTable"),
    unarchivedByTable: addTallies(...archives.map(({ unarchivedByTable }) => unarchivedByTable)),
    withdrawnByHook: sum("withdrawnByHook"),
    triedByHook: sum("triedByHook"),
    findings,
  };
}
