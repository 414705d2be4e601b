import { rowsChanged } from "../drain/counts.ts";
import type { Forecast } from "../drain/forecast/rate.ts";
import { tallyOf } from "../retention/tally.ts";
import { describeTerms, EVERYTHING, pausesInForce } from "./pauses.ts";
import { forecastsOf } from "./progress.ts";
import { historyOf } from "./runs.ts";
import type { DrainRecord, Pause, RunRecord } from "./schema.ts";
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

function pauseOf(record: DrainRecord | RunRecord, paused: readonly Pause[]): StoredWait | undefined {
  if (record.status !== "queued" && record.status !== "running") return undefined;
  const pause = paused.find(({ scope }) => scope === EVERYTHING || ("policy" in record && scope === record.policy));
  const subject = pause?.scope === EVERYTHING ? "everything" : "its policy";
  return pause && { reason: "paused", detail: `${subject} is paused${describeTerms(pause)}` };
}

/** What drains and runs show alike. Two queries, however many there are. */
export async function recordViews(store: Store, records: readonly (DrainRecord | RunRecord)[]): Promise<RecordView[]> {
  const paused = await pausesInForce(store);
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
