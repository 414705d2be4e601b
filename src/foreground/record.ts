import { openArchive } from "../archive/archives.ts";
import type { Engine } from "../drain/engine.ts";
import type { BatchReport, Observer } from "../drain/types.ts";
import type { DrainError } from "../errors.ts";
import { keyValues, type Parent } from "../rows/parent.ts";
import { parseId } from "../store/drains.ts";
import { eq, sql } from "../store/drizzle.ts";
import { requireMigrated } from "../store/migrations.ts";
import { storedError } from "../store/runs.ts";
import { drains, runs } from "../store/schema.ts";
import { type Store, storeOn } from "../store/store.ts";
import { countedBatch } from "../store/work.ts";

/** A record is written as ended, so that no worker takes it up and it is true as it stands if the process dies. */
const UNFINISHED = {
  status: "cancelled",
  error: { code: "unfinished", message: "A foreground process is at work on it, or stopped before its end." },
  requestedBy: sql`session_user`,
  startedAt: sql`now()`,
  finishedAt: sql`now()`,
} as const;

/** The record of an archived drain in the foreground. Its id is what `restore` takes. */
export interface ForegroundRecord {
  readonly id: string;
  readonly archiveId?: string;
  observing(observer: Observer | undefined): Observer;
  end(partialRows: readonly string[], error?: DrainError): Promise<void>;
}

/** Without a `key` it is a bulk job's. With `earlierId` it goes on with that record. */
export async function recordDrain(
  engine: Engine,
  { table: name, key }: Pick<Parent, "table"> & Partial<Parent>,
  keepMs: number | undefined,
  earlierId: string | undefined,
): Promise<ForegroundRecord> {
  const store = storeOn(engine.db.source);
  await requireMigrated(store);
  const create = async (): Promise<bigint> => {
    const { table } = (await engine.schema({ table: [name] })).graph.root;
    const values = { table: table.sqlName, key: key === undefined ? null : keyValues(table, key), announced: true };
    const [created] = await store
      .insert(drains)
      .values({ ...UNFINISHED, ...values })
      .returning({ id: drains.id });
    return created?.id as bigint;
  };
  const id = earlierId === undefined ? await create() : parseId(earlierId);
  const archiveId = await openArchive(engine.db, { kind: "drain", id: String(id) }, keepMs);
  const withId = (batch: BatchReport): BatchReport => ({ ...batch, state: { ...batch.state, recordId: String(id) } });
  return {
    id: String(id),
    archiveId,
    observing: (observer) => ({
      ...observer,
      afterCommit: (batch, seconds) => observer?.afterCommit?.(withId(batch), seconds),
      async beforeCommit(client, batch): Promise<void> {
        await storeOn(client)
          .update(drains)
          .set({ ...countedBatch(batch), isParentGone: batch.isParentGone, finishedAt: sql`now()` })
          .where(eq(drains.id, id));
        await observer?.beforeCommit?.(client, withId(batch));
      },
    }),
    async end(partialRows, error): Promise<void> {
      // `failed` is for drains that wait for a retry, and is never pruned.
      const isRefused = sql`${error?.kind !== "failed"} AND deleted_by_table = '{}' AND updated_by_table = '{}'`;
      const status = error ? sql`CASE WHEN ${isRefused} THEN 'refused' ELSE 'cancelled' END` : "completed";
      if (error) await store.execute(sql`DELETE FROM pgdrain.archives WHERE drain_id = ${id} AND batches = 0`);
      await store
        .update(drains)
        .set({
          status,
          error: error ? storedError(error) : null,
          partialRows: [...partialRows],
          finishedAt: sql`now()`,
        })
        .where(eq(drains.id, id));
    },
  };
}

/** Gives the id of an archived run's record, which `recordForegroundRun` completes. */
export async function recordRunStart(store: Store, policy: string, definition: string): Promise<bigint> {
  await requireMigrated(store);
  const [created] = await store
    .insert(runs)
    .values({ ...UNFINISHED, policy, definition })
    .returning({ id: runs.id });
  return created?.id as bigint;
}

export async function forgetRun(store: Store, id: bigint): Promise<void> {
  await store.execute(
    sql`WITH archive AS (DELETE FROM pgdrain.archives WHERE run_id = ${id}) DELETE FROM pgdrain.runs WHERE id = ${id}`,
  );
}
