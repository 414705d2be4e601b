import { PROCESS_LOST } from "../archive/archives.ts";
import type { Engine } from "../drain/engine.ts";
import type { Observer } from "../drain/types.ts";
import { DrainError } from "../errors.ts";
import type { RunOutcome } from "../retention/run.ts";
import { and, eq, sql } from "../store/drizzle.ts";
import { IS_OUR_SCHEMAS, policyVersion, queuedRun, statusAfter, storedError, unfinishedRun } from "../store/runs.ts";
import { type RunRecord, runs } from "../store/schema.ts";
import { IS_LOST } from "../store/standing.ts";
import { type Store, storeOn } from "../store/store.ts";
import { addedTally, ENDED } from "../store/work.ts";
import { pause } from "../timers.ts";
import { ForegroundRecord, REQUESTED, underWay } from "./record.ts";

const LOOK_MS = 200;

/** A worker starts a run only while no foreground one is alive, so this stops one that has been taken for lost. */
const NO_WORKER_HAS_BEGUN = sql`NOT EXISTS (
  SELECT FROM pgdrain.runs queued WHERE queued.policy = runs.policy AND queued.table_schema IN ('', runs.table_schema) AND queued.finished_at IS NULL AND queued.started_at IS NOT NULL)`;

/** Refuses beside another run. One that may have been killed gets the rest of its lease to show that it was not. */
export async function recordRun(
  engine: Engine,
  policy: string,
  signal: AbortSignal | undefined,
): Promise<ForegroundRecord> {
  const store = storeOn(engine.db.source);
  let seen: RunRecord | undefined;
  for (;;) {
    const lost = { ...ENDED, finishedAt: undefined, status: "failed", error: PROCESS_LOST } as const;
    await store
      .update(runs)
      .set(lost)
      .where(and(eq(runs.policy, policy), IS_LOST));
    const other = await unfinishedRun(store, policy);
    if (other && (!other.aliveUntil || Number(other.aliveUntil) > Number(seen?.aliveUntil) || signal?.aborted))
      throw alreadyRunning(other);
    seen = other;
    const record = other ? await pause(LOOK_MS, signal) : await insertRun(engine, store, policy);
    if (record) return record;
  }
}

/** Each side writes its own record before it looks for the other's, so a request that overlaps this is seen or waits. */
async function insertRun(engine: Engine, store: Store, policy: string): Promise<ForegroundRecord | undefined> {
  const [claim] = await store
    .insert(runs)
    .values({ ...underWay(engine), ...REQUESTED, ...(await policyVersion(store, engine.config, policy)) })
    .onConflictDoNothing()
    .returning({ id: runs.id, attempt: runs.attempt });
  if (!claim) return undefined;
  if ((await queuedRun(store, policy, IS_OUR_SCHEMAS)) === undefined) return new ForegroundRecord(engine, runs, claim);
  await store.delete(runs).where(eq(runs.id, claim.id));
  return undefined;
}

function alreadyRunning({
  id,
  policy,
  status,
  foreground,
}: Pick<RunRecord, "id" | "policy" | "status"> & Partial<RunRecord>): DrainError {
  const place = foreground ? `, in process ${foreground.pid} on ${foreground.host}` : "";
  const remedy = `Let ${foreground ? "it finish" : "a worker finish it"}, or end it with: pg-drain cancel --policy ${policy}`;
  return new DrainError("refused", "already_running", `Run ${id} of policy ${policy} is ${status}${place}. ${remedy}`);
}

/** For a run without a record, which cannot tell of itself. */
export async function refuseBesideQueuedRun(store: Store, policy: string): Promise<void> {
  const queued = await queuedRun(store, policy);
  if (queued) throw alreadyRunning(queued);
}

export function observingRun(record: ForegroundRecord, observer: Observer | undefined): Observer {
  return record.observing(
    observer,
    ({ skippedByKey }) => ({ skippedByKey: addedTally("skipped_by_key", skippedByKey) }),
    NO_WORKER_HAS_BEGUN,
  );
}

export function endRunRecord(record: ForegroundRecord, { run, history, result, error }: RunOutcome): Promise<void> {
  return record.end({
    frozen: run,
    history: [...history],
    overdueSeconds: result.overdueSeconds,
    findings: [...result.findings],
    status: statusAfter(error),
    error: error ? storedError(error) : null,
  });
}

/** For a run that was refused before its first phase. */
export async function forgetRun(record: ForegroundRecord, store: Store, archiveId: string | undefined): Promise<void> {
  await record.end({ status: "refused" });
  if (archiveId) await store.execute(sql`DELETE FROM pgdrain.archives WHERE id = ${archiveId}`);
  await store.delete(runs).where(eq(runs.id, BigInt(record.id)));
}
