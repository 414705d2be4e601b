import type { ClientBase } from "pg";
import type { Connection } from "../db/connection.ts";
import { type Sql, sql } from "../db/sql.ts";
import { total } from "../drain/counts.ts";
import type { Engine } from "../drain/engine.ts";
import type { Observer } from "../drain/types.ts";
import { DrainError, type Finding } from "../errors.ts";
import { COMMIT_TIME, useExactText } from "../rows/shape.ts";
import { lockArchives } from "./access.ts";
import { nameOf } from "./archives.ts";
import { type RestorePlan, refuseOnErrors } from "./check.ts";
import { explained } from "./restore/failure.ts";
import { withdrawHookCalls } from "./restore/hooks.ts";
import { addToRecord, endRestore, type RestoreResult } from "./restore/outcome.ts";
import { rehearseBatch } from "./restore/rehearse.ts";
import { replayBatch } from "./restore/replay.ts";
import { type Retrying, type Waiting, withBackoff } from "./retrying.ts";
import { readParts } from "./rows/parts.ts";

export interface RestoreOptions extends Waiting, Pick<Observer, "onNotice"> {
  /** Runs inside each batch's transaction. */
  beforeCommit?(tx: ClientBase): void | Promise<void>;
  /** `rows` are those of the batch, whether or not they came back. */
  afterCommit?(rows: number, seconds: number): void;
}

/**
 * Rehearses every batch, and then plays them backwards. The archives alone say which batch is next and what has come
 * back, and each batch changes them as it commits. So a second call goes on, and a COMMIT that got no answer or that a
 * failover has lost changes no count.
 */
export async function restore(engine: Engine, plan: RestorePlan, options: RestoreOptions = {}): Promise<RestoreResult> {
  const withRetries = withBackoff(engine, options);
  const retrying: Retrying = (work) =>
    withRetries(work).catch((error) => Promise.reject(explained(error, plan.archives, plan.all)));
  const findings = [...plan.findings, ...(await rehearse(retrying, plan, options))];
  for (;;) {
    let startedAt = 0;
    const outcome = await retrying(async (tx) => {
      startedAt = performance.now();
      await begin(tx, plan);
      return (await restoreLatestBatch(tx, plan, options)) ?? endRestore(tx, plan.archives, findings);
    });
    if ("status" in outcome) return outcome;
    engine.throttle.spend(outcome.written, startedAt);
    options.afterCommit?.(outcome.rows, (performance.now() - startedAt) / 1000);
  }
}

const inBatch = (archiveId: string, batch: string): Sql => sql`archive_id = ${archiveId} AND batch = ${batch}`;

/** It ends early once another restore has begun, which has passed its own. Gives its warnings. */
async function rehearse(retrying: Retrying, plan: RestorePlan, { onNotice }: RestoreOptions): Promise<Finding[]> {
  const ids = plan.archives.filter(({ status }) => status !== "restoring").map(({ archiveId }) => archiveId);
  const batches = await retrying((tx) =>
    tx.rows(sql`SELECT DISTINCT archive_id, batch FROM pgdrain.archive_rows WHERE archive_id = ANY (${ids}::int8[])`),
  );
  const updates = plan.all.filter(({ shape }) => shape.update);
  const findings = new Map<string, Finding>();
  for (const [archiveId = "", batch = ""] of batches) {
    if (Number(batch) > Number(plan.batches.get(archiveId))) continue;
    const before = plan.archives.find((archive) => archive.archiveId === archiveId)?.status;
    const found = await retrying(async (tx) => {
      useExactText(tx);
      const parts = await readParts(tx, inBatch(archiveId, batch));
      const own = await rehearseBatch(tx, parts.map(plan.placement), updates);
      // Asked afterwards: the rows that another restore has put back commit together with this status.
      return (await tx.value(sql`SELECT status FROM pgdrain.archives WHERE id = ${archiveId}`)) === before && own;
    });
    if (!found) return [];
    for (const finding of found) findings.set(finding.problem, finding);
  }
  refuseOnErrors(plan.archives, [...findings.values()]);
  for (const finding of findings.values()) onNotice?.(finding);
  return [...findings.values()];
}

/** Locks the archives. The first batch closes them, and so stops a foreground drain that is still writing to one. */
async function begin(tx: Connection, { archives, batches, all }: RestorePlan): Promise<void> {
  const locked = await lockArchives(tx, archives);
  useExactText(tx);
  for (const archive of archives) {
    const now = locked.find(({ id }) => id === archive.archiveId);
    if (now?.batches !== batches.get(archive.archiveId))
      throw new DrainError(
        "refused",
        "unfinished",
        `The ${nameOf([archive])} has gone on since the check. Restore again.`,
      );
    if (now?.status !== "restoring")
      tx.queue(addToRecord(archive.archiveId, await withdrawHookCalls(tx, archive, all)));
  }
  tx.queue(sql`
    UPDATE pgdrain.archives SET status = 'restoring', written_at = now() WHERE id = ANY (${[...batches.keys()]}::int8[])`);
}

/** Within an archive the numbers tell which batch is the latest, and between archives the times. */
async function restoreLatestBatch(
  tx: Connection,
  { batches, placement, turns }: RestorePlan,
  { beforeCommit }: RestoreOptions,
): Promise<{ rows: number; written: number } | undefined> {
  const [[archiveId, batch = ""] = []] = await tx.rows(sql`
    SELECT archive, batch FROM unnest(${[...batches.keys()]}::int8[]) archive, LATERAL (
      SELECT batch, ${COMMIT_TIME} AS time FROM pgdrain.archive_rows WHERE archive_id = archive AND batch >= 0 ORDER BY batch DESC LIMIT 1) latest
    ORDER BY time DESC LIMIT 1`);
  if (!archiveId) return undefined;
  const parts = await readParts(tx, inBatch(archiveId, batch));
  const replayed = await replayBatch(tx, parts.map(placement), turns);
  tx.queue(addToRecord(archiveId, replayed));
  // The caller's statements are sent at once, and must not come before ours.
  await tx.flush();
  await beforeCommit?.(tx.client);
  const rows = parts.reduce((sum, part) => sum + part.rows, 0);
  return { rows, written: total(replayed.insertedByTable) + total(replayed.updatedByTable) };
}
