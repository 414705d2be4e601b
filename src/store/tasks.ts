import type { Run, TaskReport } from "../retention/types.ts";
import { and, eq, getTableColumns, type SQL, sql } from "./drizzle.ts";
import { addToOutbox } from "./outbox.ts";
import { OWN_DEFINITION, runBatch } from "./runs.ts";
import { runs, type TaskRecord, tasks } from "./schema.ts";
import type { Store } from "./store.ts";
import { afterBatch, type Claim, claim, isHeld, type WorkSource } from "./work.ts";

export type ClaimedTask = TaskRecord & { readonly run: Run; readonly definition: string };

export function claimTask(store: Store, source: WorkSource, id: bigint): Promise<ClaimedTask | undefined> {
  const run: SQL<Run> = sql`(SELECT frozen FROM pgdrain.runs WHERE runs.id = tasks.run_id)`;
  const definition: SQL<string> = sql`(SELECT ${OWN_DEFINITION} FROM pgdrain.runs WHERE runs.id = tasks.run_id)`;
  return claim(store, source, id, { ...getTableColumns(tasks), run, definition });
}

/** Runs inside the batch. Says whether that may commit. */
export async function recordTaskBatch(tx: Store, task: ClaimedTask, batch: TaskReport): Promise<boolean> {
  const isAllowed = and(isHeld(tasks, task), sql`pgdrain.may_commit(${task.run.policy})`);
  if ((await tx.update(tasks).set(afterBatch(batch)).where(isAllowed)).rowCount !== 1) return false;
  await addToOutbox(tx, batch.deliveries, { kind: "run", id: String(task.runId) });
  await tx.update(runs).set(runBatch(batch)).where(eq(runs.id, task.runId));
  return true;
}

export async function removeTask(tx: Store, task: Claim): Promise<void> {
  await tx.delete(tasks).where(isHeld(tasks, task));
}
