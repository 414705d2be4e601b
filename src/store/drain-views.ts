import { progressOf } from "../drain/counts.ts";
import { findDrain } from "./drains.ts";
import { and, desc, lt } from "./drizzle.ts";
import { type Page, type PageRequest, readPage } from "./pages.ts";
import { describeTerms } from "./pauses.ts";
import { recordViews } from "./record-views.ts";
import { DRAIN_COLUMNS, hasStatus } from "./records.ts";
import { type DrainRecord, type DrainStatus, drains, type StoredWait } from "./schema.ts";
import type { Store } from "./store.ts";
import type { DrainView, RecordView } from "./types.ts";

export type { DrainView };

export function describeKey(key: DrainView["key"]): string {
  if (typeof key === "string") return key;
  return Object.entries(key)
    .map(([column, value]) => `${column}=${value}`)
    .join(" ");
}

function drainView(drain: DrainRecord, common: RecordView): DrainView {
  const { table, bulk, skippedByKey, slices, dueAt, progressAt } = drain;
  const values = Object.values(drain.key ?? {});
  const key = values.length === 1 ? (values[0] as string) : (drain.key ?? {});
  const inHand = drain.halfEmptied ?? `${table} ${describeKey(key)}`;
  const progress = progressOf(drain, [...drain.partialRows, ...(drain.isHalfDone ? [inHand] : [])]);
  const { columns: _columns, where: _where, ...chosen } = bulk ?? {};
  return { ...common, table, key, ...(bulk && { ...chosen, skippedByKey }), slices, ...progress, dueAt, progressAt };
}

function ownWait(drain: DrainRecord): StoredWait | undefined {
  const { status, delay, dueAt, foreground, pauseReason: reason, pausedUntil: until } = drain;
  if (foreground && status === "paused")
    return { reason: "paused", detail: "drain() has not been called again with its state" };
  if (status === "paused" && (reason || until))
    return { reason: "paused", detail: `it is paused${describeTerms({ reason, until })}` };
  if (status !== "queued" && status !== "running") return undefined;
  if (!dueAt)
    return delay && !drain.waiting
      ? { reason: "delay", detail: `its grace period lasts at least ${delay}` }
      : undefined;
  if (dueAt <= new Date()) return undefined;
  return { reason: "delay", detail: `its grace period ends at ${dueAt.toISOString()}` };
}

export async function drainViews(store: Store, records: readonly DrainRecord[]): Promise<DrainView[]> {
  return (await recordViews(store, records, ownWait)).map((common, i) => drainView(records[i] as DrainRecord, common));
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
