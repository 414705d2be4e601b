import type { ClientBase } from "pg";
import { findTable } from "../catalog/names.ts";
import type { Connection } from "../db/connection.ts";
import { isConnectionLoss, isLockConflict, sqlState } from "../db/errors.ts";
import { outwaitLocks } from "../db/locks.ts";
import { sql } from "../db/sql.ts";
import { Backoff } from "../drain/backoff.ts";
import { total } from "../drain/counts.ts";
import type { Engine } from "../drain/engine.ts";
import type { Observer } from "../drain/types.ts";
import { DrainError, errorsAmong, type Finding, refusal } from "../errors.ts";
import { definitionOf } from "../retention/policy.ts";
import { readParts, type Shape, useExactText } from "../rows/shape.ts";
import { type Archive, inTransaction, requireFinished, requireRows, WHOLE_READ_LIMITS } from "./archives.ts";
import { findObstacles } from "./obstacles.ts";
import { addRestored, type Restored, replayBatch } from "./replay.ts";

export interface RestoreOptions extends Pick<Observer, "onWait"> {
  readonly signal?: AbortSignal;
  /** Runs inside each batch's transaction. */
  beforeCommit?(tx: ClientBase): void | Promise<void>;
  afterCommit?(batch: Restored, seconds: number): void;
}

/** Throws a refusal if the restore would not get through, and otherwise gives its warnings. Changes nothing. */
export async function checkRestore(engine: Engine, archive: Archive): Promise<Finding[]> {
  requireRows(archive);
  requireFinished(archive);
  const check = async (tx: Connection): Promise<Finding[]> => {
    tx.set("enable_seqscan", "on");
    useExactText(tx);
    const where = sql`archive_id = ${archive.archiveId}`;
    const shapes = (await readParts(tx, where)).map(({ shape }) => shape);
    return [
      ...(await findObstacles(tx, engine.config, shapes, where)),
      ...(await threats(tx, engine, archive, shapes)),
    ];
  };
  const findings = await outwaitLocks(() => engine.db.read(check, undefined, WHOLE_READ_LIMITS));
  if (errorsAmong(findings).length > 0) throw refusal(`restore ${archive.kind} ${archive.id}`, findings);
  return findings;
}

/** The requests and policies that would, or could, delete the rows again. */
async function threats(tx: Connection, { config }: Engine, archive: Archive, shapes: Shape[]): Promise<Finding[]> {
  const tables = shapes.filter(({ update }) => !update).map(({ table }) => table);
  const finding = (isCertain: boolean, who: string, remedy: string): Finding => ({
    code: "deleted_again",
    severity: isCertain ? "error" : "warning",
    problem: `${who} ${isCertain ? "would" : "may"} delete restored rows again.`,
    remedy,
  });
  const drains = await tx.rows(sql`
    SELECT other.id, (other.parent_table, other.parent_key) = (own.parent_table, own.parent_key) AS is_same
    FROM pgdrain.drains other LEFT JOIN pgdrain.drains own ON own.id = ${archive.kind === "drain" ? archive.id : null}
    WHERE (other.finished_at IS NULL OR other.status = 'running' AND other.alive_until > now())
      AND other.parent_table = ANY (${[archive.subject, ...tables]}::text[])
    ORDER BY is_same DESC NULLS LAST, other.id LIMIT 5`);
  const findings = drains.map(([id, isSame]) =>
    finding(isSame === "t", `Drain ${id}`, `See pg-drain show ${id}, and cancel it.`),
  );
  const definition =
    archive.kind === "run" && (await tx.value(sql`SELECT definition FROM pgdrain.runs WHERE id = ${archive.id}`));
  for (const [name, policy] of Object.entries(config.retention)) {
    const oid = await findTable(tx, policy.table, `retention.${name}`);
    const [[isPaused, isAmong] = []] = await tx.rows(sql`
      SELECT EXISTS (SELECT FROM pgdrain.pauses WHERE scope IN ('*', ${name})),
             ${oid}::oid IN (SELECT to_regclass(name) FROM unnest(${tables}::text[]) name)`);
    const isSame = name === archive.subject && definition === definitionOf(policy);
    const remedy = `Change the policy, or hold it with: pg-drain pause --policy ${name}`;
    if (isSame || isAmong === "t") findings.push(finding(isSame && isPaused !== "t", `Policy ${name}`, remedy));
  }
  return findings;
}

/** Plays the batches backwards. Each takes its rows out of the archive as it commits, so a second call goes on. */
export async function restore(engine: Engine, archive: Archive, options: RestoreOptions = {}): Promise<Restored> {
  const { signal } = options;
  const backoff = new Backoff({ onWait: options.onWait }, signal);
  let restored = addRestored();
  while (!signal?.aborted) {
    const startedAt = performance.now();
    try {
      const wait = await engine.throttle.check();
      if (wait) {
        await backoff.wait(wait, Number.POSITIVE_INFINITY);
        continue;
      }
      const batch = await inTransaction(engine.db, (tx) => restoreLatestBatch(tx, archive, options));
      if (!batch) return restored;
      restored = addRestored(restored, batch);
      engine.throttle.spend(total(batch.insertedByTable) + total(batch.updatedByTable), startedAt);
      options.afterCommit?.(batch, (performance.now() - startedAt) / 1000);
      await backoff.end();
    } catch (error) {
      if (!isLockConflict(error) && !isConnectionLoss(error)) throw explained(error, archive);
      await backoff.after(isLockConflict(error) ? "lock" : "connection", Number.POSITIVE_INFINITY);
    }
  }
  throw new DrainError("failed", "interrupted", "Stopped after a batch. Run the same command again to finish.");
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
  const batch = await tx.value(sql`SELECT max(batch) FROM pgdrain.archive_rows WHERE archive_id = ${archiveId}`);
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
  const restored = await replayBatch(tx, where);
  tx.queue(sql`DELETE FROM pgdrain.archive_rows WHERE ${where}`);
  tx.queue(sql`
    UPDATE pgdrain.archives SET restore = restore || (
      SELECT jsonb_object_agg(key, pgdrain.add_tallies(coalesce(restore -> key, '{}'), value)) FROM jsonb_each(${JSON.stringify(restored)}::jsonb))
    WHERE id = ${archiveId}`);
  await options.beforeCommit?.(tx.client);
  return restored;
}

/** The server's message for a bad value quotes it. */
function explained(error: unknown, { kind, id }: Archive): unknown {
  const state = sqlState(error);
  if (!state || !/^(2[23]|P0)/.test(state)) return error;
  const cause = state.startsWith("22")
    ? `a value no longer fits its column (SQLSTATE ${state})`
    : (error as Error).message;
  const remedy = "Its batch was rolled back, and is still in the archive. Remove the cause, and restore again.";
  return new DrainError("failed", "restore_rejected", `The restore of ${kind} ${id} stopped: ${cause}. ${remedy}`);
}
