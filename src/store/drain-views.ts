import { progressOf, rowsChanged } from "../drain/counts.ts";
import type { Forecast } from "../drain/forecast/rate.ts";
import { findDrain } from "./drains.ts";
import { and, desc, lt } from "./drizzle.ts";
import { hookViews } from "./outbox.ts";
import { type Page, type PageRequest, readPage } from "./pages.ts";
import { EVERYTHING, pausedScopes } from "./pauses.ts";
import { forecastsOf, type Measured } from "./progress.ts";
import { type DrainRecord, type DrainStatus, drains, type StoredWait } from "./schema.ts";
import { DRAIN_COLUMNS, hasStatus } from "./standing.ts";
import type { Store } from "./store.ts";
import type { DrainView } from "./types.ts";

export type { DrainView };

export function describeKey(key: DrainView["key"]): string {
  return typeof key === "string"
    ? key
    : Object.entries(key)
        .map(([column, value]) => `${column}=${value}`)
        .join(" ");
}

function drainView(drain: DrainRecord, paused: readonly string[], progress: Forecast): DrainView {
  const { bulk, skippedByKey } = drain;
  const values = Object.values(drain.key ?? {});
  const key = values.length === 1 ? (values[0] as string) : (drain.key ?? {});
  const inHand = drain.halfEmptied ?? `${drain.table} ${describeKey(key)}`;
  const partialRows = [...drain.partialRows, ...(drain.isHalfDone ? [inHand] : [])];
  return {
    id: String(drain.id),
    table: drain.table,
    key,
    ...(bulk && { matchedRows: bulk.matchedRows, missingKeys: bulk.missingKeys, skippedByKey }),
    status: drain.status,
    foreground: drain.foreground,
    slices: drain.slices,
    ...progressOf(drain, partialRows),
    hooks: hookViews(drain.hookRows),
    progress,
    waiting: waitOf(drain, paused),
    error: drain.error,
    requestedBy: drain.requestedBy,
    requestedAt: drain.requestedAt,
    dueAt: drain.dueAt,
    startedAt: drain.startedAt,
    progressAt: drain.progressAt,
    finishedAt: drain.finishedAt,
  };
}

function waitOf(
  { status, delay, dueAt, waiting, foreground }: DrainRecord,
  paused: readonly string[],
): StoredWait | null {
  if (foreground && status === "paused")
    return { reason: "paused", detail: "drain() has not been called again with its state" };
  if (status !== "queued" && status !== "running") return null;
  if (paused.includes(EVERYTHING)) return { reason: "paused", detail: "everything is paused" };
  if (!dueAt && delay) return { reason: "delay", detail: `its grace period lasts at least ${delay}` };
  if (dueAt && dueAt > new Date())
    return { reason: "delay", detail: `its grace period ends at ${dueAt.toISOString()}` };
  return waiting;
}

export function measuredDrain(
  drain: Pick<DrainRecord, "id" | "status" | "deletedByTable" | "updatedByTable" | "startedAt" | "finishedAt">,
  paused: readonly string[] = [],
): Measured {
  const { id, status, startedAt, finishedAt } = drain;
  return {
    work: `drain ${id}`,
    rows: rowsChanged(drain),
    status,
    startedAt,
    finishedAt,
    isPaused: paused.includes(EVERYTHING),
  };
}

/** Two queries, however many drains there are. */
export async function drainViews(store: Store, records: readonly DrainRecord[]): Promise<DrainView[]> {
  const paused = await pausedScopes(store);
  const forecasts = await forecastsOf(
    store,
    records.map((record) => measuredDrain(record, paused)),
  );
  return records.map((record, i) => drainView(record, paused, forecasts[i] as Forecast));
}

export async function showDrain(store: Store, id: bigint): Promise<DrainView> {
  return (await drainViews(store, [await findDrain(store, id)]))[0] as DrainView;
}

/** Newest first. */
export async function listDrains(store: Store, request: PageRequest, status?: DrainStatus): Promise<Page<DrainView>> {
  const read = async (after: string | undefined, limit: number): Promise<DrainView[]> => {
    const filter = and(after ? lt(drains.id, BigInt(after)) : undefined, status && hasStatus(status));
    const records = await store.select(DRAIN_COLUMNS).from(drains).where(filter).orderBy(desc(drains.id)).limit(limit);
    return drainViews(store, records);
  };
  return readPage(store, `drains ${status ?? ""}`, request, read, ({ id }) => id);
}
