import { rowsChanged } from "../drain/counts.ts";
import type { Forecast } from "../drain/forecast/rate.ts";
import { tallyOf } from "../retention/tally.ts";
import { EVERYTHING, pausedScopes } from "./pauses.ts";
import { forecastsOf } from "./progress.ts";
import { historyOf } from "./runs.ts";
import type { DrainRecord, RunRecord } from "./schema.ts";
import type { Store } from "./store.ts";
import type { HookView, RecordView, StoredWait } from "./types.ts";

const HOOKS = ["beforeDelete", "afterDelete", "onFinished"] as const;

function hookViews(hookRows: Record<string, number>): HookView[] {
  return HOOKS.flatMap((hook) =>
    Object.entries(hookRows)
      .filter(([name]) => name.startsWith(hook))
      .map(([name, rows]) =>
        name === hook ? { hook, table: null, rows: null } : { hook, table: name.slice(hook.length + 1), rows },
      ),
  );
}

function pauseOf(record: DrainRecord | RunRecord, paused: readonly string[]): StoredWait | undefined {
  if (record.status !== "queued" && record.status !== "running") return undefined;
  if (paused.includes(EVERYTHING)) return { reason: "paused", detail: "everything is paused" };
  if ("policy" in record && paused.includes(record.policy)) return { reason: "paused", detail: "its policy is paused" };
  return undefined;
}

/** What drains and runs show alike. Two queries, however many there are. */
export async function recordViews(store: Store, records: readonly (DrainRecord | RunRecord)[]): Promise<RecordView[]> {
  const paused = await pausedScopes(store);
  const measured = records.map((record) => ({
    ...record,
    work: `${"policy" in record ? "run" : "drain"} ${record.id}`,
    rows: rowsChanged("policy" in record ? tallyOf(historyOf(record)) : record),
    isPaused: pauseOf(record, paused) !== undefined,
  }));
  const forecasts = await forecastsOf(store, measured);
  return records.map((record, i) => {
    const { id, status, foreground, error, requestedBy, requestedAt, startedAt, finishedAt } = record;
    const waiting = finishedAt ? null : (pauseOf(record, paused) ?? record.waiting);
    const course = { progress: forecasts[i] as Forecast, waiting, hooks: hookViews(record.hookRows), error };
    return { id: String(id), status, foreground, ...course, requestedBy, requestedAt, startedAt, finishedAt };
  });
}
