import { rowsChanged } from "../drain/counts.ts";
import { type Forecast, forecastOf, roundedRate } from "../drain/forecast/rate.ts";
import { describeTerms, EVERYTHING, pausesInForce } from "./pauses.ts";
import { type Reading, readProgress, withTotals } from "./progress.ts";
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

function forecastFor(record: DrainRecord | RunRecord, { sample, estimate }: Reading, isPaused: boolean): Forecast {
  const { status, startedAt, finishedAt } = record;
  if (status !== "completed")
    return forecastOf(status === "running" && !isPaused ? sample : { ...sample, recentRows: 0 }, estimate);
  const [rows, seconds] = [rowsChanged(record), (Number(finishedAt) - Number(startedAt ?? finishedAt)) / 1000];
  return { rows, estimatedRows: rows, rowsPerSecond: roundedRate(rows, seconds), etaSeconds: 0 };
}

/** What drains and runs show alike. Two queries, however many there are. `ownWait` is what only one kind can wait for. */
export async function recordViews<Found extends DrainRecord | RunRecord>(
  store: Store,
  records: readonly Found[],
  ownWait?: (record: Found) => StoredWait | null | undefined,
): Promise<RecordView[]> {
  const paused = await pausesInForce(store);
  const readings = await readProgress(store, records.map(withTotals));
  return records.map((record, i) => {
    const { id, status, foreground, error, requestedBy, requestedAt, startedAt, finishedAt } = record;
    const pause = pauseOf(record, paused);
    const progress = forecastFor(withTotals(record), readings[i] as Reading, pause !== undefined);
    const waiting = finishedAt ? null : (pause ?? ownWait?.(record) ?? record.waiting);
    const course = { progress, waiting, hooks: hookViews(record.hookRows), error };
    return { id: String(id), status, foreground, ...course, requestedBy, requestedAt, startedAt, finishedAt };
  });
}
