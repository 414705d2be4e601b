import type { ClientBase, DatabaseError } from "pg";
import type { Connection } from "../db/connection.ts";
import { isConnectionLoss, isLockConflict, sqlState } from "../db/errors.ts";
import { outwaitLocks } from "../db/locks.ts";
import { sql } from "../db/sql.ts";
import { Backoff } from "../drain/backoff.ts";
import { total } from "../drain/counts.ts";
import type { Engine } from "../drain/engine.ts";
import type { Observer } from "../drain/types.ts";
import { DrainError, errorsAmong, type Finding, refusal } from "../errors.ts";
import { readParts, useExactText } from "../rows/shape.ts";
import { type Archive, inTransaction, requireFinished, requireRows, WHOLE_READ_LIMITS } from "./archives.ts";
import { findObstacles, triggerFindings } from "./obstacles.ts";
import { rehearseBatch } from "./rehearse.ts";
import { addRestored, type Restored, replayBatch } from "./replay.ts";
import { threats } from "./threats.ts";

/** The batch of the references that a restore has skipped. They stay until the archive expires, for an export. */
const SKIPPED = 0;

export interface RestoreOptions extends Pick<Observer, "onWait" | "onNotice"> {
  readonly signal?: AbortSignal;
  /** Runs inside each batch's transaction. */
  beforeCommit?(tx: ClientBase): void | Promise<void>;
  afterCommit?(batch: Restored, seconds: number): void;
}

/** Throws a refusal for what reading can find against a restore, and otherwise gives its warnings. */
export async function checkRestore(engine: Engine, archive: Archive): Promise<Finding[]> {
  requireRows(archive);
  requireFinished(archive);
  const check = async (tx: Connection): Promise<Finding[]> => {
    tx.set("enable_seqscan", "on");
    useExactText(tx);
    const where = sql`archive_id = ${archive.archiveId} AND batch > ${SKIPPED}`;
    const shapes = (await readParts(tx, where)).map(({ shape }) => shape);
    return [
      ...(await findObstacles(tx, shapes, where)),
      ...(await triggerFindings(tx, engine.config, shapes)),
      ...(await threats(tx, engine, archive, shapes)),
    ];
  };
  const findings = await outwaitLocks(() => engine.db.read(check, undefined, WHOLE_READ_LIMITS));
  if (errorsAmong(findings).length > 0) throw refusal(`restore ${archive.kind} ${archive.id}`, findings);
  return findings;
}

/** Runs `work` in a transaction once the throttle allows, and again after a lock conflict or an outage. */
type Retrying = <Result>(work: (tx: Connection) => Promise<Result>) => Promise<Result>;

function withBackoff({ db, throttle }: Engine, archive: Archive, { signal, onWait }: RestoreOptions): Retrying {
  const backoff = new Backoff({ onWait }, signal);
  return async (work) => {
    while (!signal?.aborted) {
      try {
        const wait = await throttle.check();
        if (!wait) return await inTransaction(db, work).then((result) => backoff.end().then(() => result));
        await backoff.wait(wait, Number.POSITIVE_INFINITY);
      } catch (error) {
        if (!isLockConflict(error) && !isConnectionLoss(error)) throw explained(error, archive);
        await backoff.after(isLockConflict(error) ? "lock" : "connection", Number.POSITIVE_INFINITY);
      }
    }
    throw new DrainError("failed", "interrupted", "Stopped after a batch. Run the same command again to finish.");
  };
}

/**
 * Rehearses every batch, and then plays them backwards. Each takes its rows out of the archive as it commits, so a
 * second call goes on.
 */
export async function restore(engine: Engine, archive: Archive, options: RestoreOptions = {}): Promise<Restored> {
  const retrying = withBackoff(engine, archive, options);
  if (archive.status === "kept") await rehearse(retrying, archive, options);
  for (let restored = addRestored(); ; ) {
    let startedAt = 0;
    const batch = await retrying((tx) => {
      startedAt = performance.now();
      return restoreLatestBatch(tx, archive, options);
    });
    if (!batch) return restored;
    restored = addRestored(restored, batch);
    engine.throttle.spend(total(batch.insertedByTable) + total(batch.updatedByTable), startedAt);
    options.afterCommit?.(batch, (performance.now() - startedAt) / 1000);
  }
}

/** It ends early once another restore has begun, which has passed its own. */
async function rehearse(retrying: Retrying, archive: Archive, { onNotice }: RestoreOptions): Promise<void> {
  const isOwn = sql`archive_id = ${archive.archiveId}`;
  const shapes = (await retrying((tx) => readParts(tx, isOwn))).map(({ shape }) => shape);
  const batches = await retrying((tx) => tx.rows(sql`SELECT DISTINCT batch FROM pgdrain.archive_rows WHERE ${isOwn}`));
  const findings = new Map<string, Finding>();
  for (const [batch] of batches) {
    const found = await retrying(async (tx) => {
      useExactText(tx);
      const own = await rehearseBatch(tx, sql`${isOwn} AND batch = ${batch}`, shapes);
      // Asked afterwards: the rows that another restore has put back commit together with this status.
      const status = await tx.value(sql`SELECT status FROM pgdrain.archives WHERE id = ${archive.archiveId}`);
      return status === "kept" && own;
    });
    if (!found) return;
    for (const finding of found) findings.set(finding.problem, finding);
  }
  const all = [...findings.values()];
  if (errorsAmong(all).length > 0) throw refusal(`restore ${archive.kind} ${archive.id}`, all);
  for (const finding of all) onNotice?.(finding);
}

/** The first one closes the archive, and so stops a foreground drain that is still writing to it. */
async function restoreLatestBatch(
  tx: Connection,
  archive: Archive,
  options: RestoreOptions,
): Promise<Restored | undefined> {
  const { archiveId } = archive;
  const status = await tx.value(sql`SELECT status FROM pgdrain.archives WHERE id = ${archiveId} FOR UPDATE`);
  if (status === "restored") return undefined;
  requireRows({ ...archive, status: (status ?? "dropped") as Archive["status"] });
  const batch = await tx.value(
    sql`SELECT max(batch) FROM pgdrain.archive_rows WHERE archive_id = ${archiveId} AND batch > ${SKIPPED}`,
  );
  tx.queue(sql`
    UPDATE pgdrain.archives SET status = ${batch ? "restoring" : "restored"}, written_at = now() WHERE id = ${archiveId}`);
  if (!batch) {
    if (archive.kind === "drain")
      tx.queue(sql`
        UPDATE pgdrain.drains SET is_half_done = false, partial_rows = '[]', half_emptied = NULL,
          status = CASE status WHEN 'completed' THEN status ELSE 'cancelled' END
        WHERE id = ${archive.id}`);
    return undefined;
  }
  const where = sql`archive_id = ${archiveId} AND batch = ${batch}`;
  useExactText(tx);
  const restored = await replayBatch(tx, archiveId, where);
  tx.queue(sql`DELETE FROM pgdrain.archive_rows WHERE ${where}`);
  tx.queue(sql`UPDATE pgdrain.archive_rows SET batch = ${SKIPPED} WHERE archive_id = ${archiveId} AND batch IS NULL`);
  tx.queue(sql`
    UPDATE pgdrain.archives SET restore = restore || (
      SELECT jsonb_object_agg(key, pgdrain.add_tallies(coalesce(restore -> key, '{}'), value)) FROM jsonb_each(${JSON.stringify(restored)}::jsonb))
    WHERE id = ${archiveId}`);
  await options.beforeCommit?.(tx.client);
  return restored;
}

/** The server's message for a bad value quotes it, and a trigger's may. Class 57 is a timeout or a shutdown. */
function explained(error: unknown, { kind, id }: Archive): unknown {
  const state = sqlState(error);
  if (!state || state.startsWith("57")) return error;
  const { message, where: context } = error as DatabaseError;
  let cause = message;
  if (context) cause = `a trigger or function failed (SQLSTATE ${state}), as the server's log explains`;
  else if (state.startsWith("22")) cause = `a value no longer fits its column (SQLSTATE ${state})`;
  else if (!state.startsWith("23")) return error;
  const remedy = "Its batch was rolled back, and is still in the archive. Remove the cause, and restore again.";
  return new DrainError("failed", "restore_rejected", `The restore of ${kind} ${id} stopped: ${cause}. ${remedy}`);
}
