import { type Archive, archivesWhere, type Owner, RESTORE_STATUS, type Restore } from "../archive/archives.ts";
import { sql as plainSql } from "../db/sql.ts";
import { type Forecast, firstSample, forecastOf, nextSample } from "../drain/forecast/rate.ts";
import { sql } from "./drizzle.ts";
import type { Store } from "./store.ts";

export interface RestoreView extends Owner, Restore {
  readonly progress: Forecast;
}

const UNFINISHED = archivesWhere(plainSql`a.status = 'restoring' OR ${RESTORE_STATUS} = 'running'`).toQuery().text;

/** Those that run, or have stopped with some of their rows still in the archive. */
export async function unfinishedRestores(store: Store): Promise<RestoreView[]> {
  const { rows } = await store.execute<{ archive: Archive; now: string }>(sql`
    SELECT to_json(found) AS archive, to_json(statement_timestamp()) AS now FROM (${sql.raw(UNFINISHED)} LIMIT 100) found`);
  return rows.flatMap(({ archive: { kind, id, rows: left, restore }, now }) => {
    if (!restore) return [];
    const sample = nextSample(firstSample(Date.parse(restore.startedAt)), restore.rows - left, Date.parse(now));
    const progress = forecastOf(restore.status === "running" ? sample : { ...sample, recentRows: 0 }, restore.rows);
    return [{ kind, id, ...restore, progress }];
  });
}
