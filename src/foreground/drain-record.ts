import { namingKeys } from "../catalog/indexes.ts";
import { progressOf } from "../drain/counts.ts";
import type { Engine } from "../drain/engine.ts";
import type { BatchReport, SavedState } from "../drain/types.ts";
import type { DrainError, Progress } from "../errors.ts";
import { soleKeyColumn } from "../rows/parent.ts";
import { drainBatch, findDrain, parseId, supersedeDrains } from "../store/drains.ts";
import { sql } from "../store/drizzle.ts";
import { addedTally, endedBy, IS_HALF_DONE } from "../store/records.ts";
import { type DrainRecord, drains } from "../store/schema.ts";
import { type Store, storeOn } from "../store/store.ts";
import { cancelled, commitsLost, ForegroundRecord, REQUESTED, underWay } from "./record.ts";

/** One row, or a bulk job. */
export interface DrainRequest extends Partial<Pick<DrainRecord, "bulk" | "request">> {
  readonly table: string;
  readonly key?: string | Record<string, string>;
}

/** What a state says of its record, so that the next call goes on with it. */
export interface Reference {
  readonly id: string;
  /** The request, so that another drain's state cannot touch this record. */
  readonly of: string;
  readonly isArchived: boolean;
  /** Absent from the states of older releases. */
  readonly batches?: number;
}

/** The record of a drain in the foreground, as one call has opened it. */
export class DrainRecorder extends ForegroundRecord {
  readonly #request: DrainRequest;
  readonly #opened: DrainRecord;

  private constructor(engine: Engine, request: DrainRequest, opened: DrainRecord, batches = opened.batches) {
    super(engine, drains, { ...opened, batches });
    this.#request = request;
    this.#opened = opened;
  }

  static async open(engine: Engine, request: DrainRequest, earlier?: Reference): Promise<DrainRecorder> {
    // The drain itself waits for a locked table, and reports a missing one.
    if (!engine.knownSchema({ table: [request.table] }))
      await engine.tryLoadSchema({ table: [request.table] }).catch(() => {});
    const store = storeOn(engine.db.source);
    const resumed = earlier?.of === nameOf(request) ? await resume(engine, store, earlier.id) : undefined;
    if (resumed) return new DrainRecorder(engine, request, resumed, earlier?.batches);
    const values = { ...underWay(engine), ...REQUESTED, ...request, ...subjectOf(engine, request) };
    const [opened] = await store
      .insert(drains)
      .values({ ...values, slices: 1, announced: true })
      .returning();
    return new DrainRecorder(engine, request, opened as DrainRecord);
  }

  withReference(state: SavedState): SavedState {
    const [{ id }, { batches }] = [this.owner, this.claim];
    const record: Reference = { id, of: nameOf(this.#request), isArchived: !!this.archiveId, batches };
    return { ...state, record };
  }

  override reported(batch: BatchReport): BatchReport {
    return { ...batch, state: this.withReference(batch.state) };
  }

  /** Throws `commits_lost` if the record has fewer batches than are known to have committed. */
  async count(tx: Store, batch: BatchReport): Promise<void> {
    const values = { ...drainBatch(batch, !!this.#request.bulk), ...subjectOf(this.engine, this.#request) };
    if ((await this.write(tx, { ...values, mayBeGone: true })) <= this.claim.batches) throw commitsLost();
  }

  /** After `commits_lost`: where to go on from, and what is left of this call's work. */
  async rewind(): Promise<{ state?: SavedState; progress: Progress }> {
    const [now, then] = [await findDrain(this.store, this.claim.id), this.#opened];
    this.claim.batches = now.batches;
    const counts = {
      deletedByTable: gained(now.deletedByTable, then.deletedByTable),
      updatedByTable: gained(now.updatedByTable, then.updatedByTable),
    };
    return {
      state: now.state ?? undefined,
      progress: progressOf(counts, now.partialRows.slice(then.partialRows.length)),
    };
  }

  /** Ends this call, which leaves the drain paused unless it has completed or has an error. */
  async endCall(isCompleted: boolean, error: DrainError | undefined, isAnnounced: boolean): Promise<void> {
    const outcome =
      isCompleted || error
        ? endedBy(drains, isCompleted ? undefined : error)
        : ({ status: "paused", waiting: null, isHalfDone: IS_HALF_DONE } as const);
    await this.end({ ...outcome, hookRows: isAnnounced ? addedTally("hook_rows", { onFinished: 0 }) : undefined });
    if (isCompleted) await supersedeDrains(this.store, [this.owner.id]).catch(() => {});
    if (error?.kind === "usage") await this.forget();
  }
}

const nameOf = ({ table, key }: DrainRequest): string => JSON.stringify([table, key]);

function gained(now: Record<string, number>, then: Record<string, number>): Record<string, number> {
  const gains = Object.entries(now).map(([table, rows]) => [table, rows - (then[table] ?? 0)] as const);
  return Object.fromEntries(gains.filter(([, rows]) => rows > 0));
}

/** As the queue would name it, or until the catalog knows it as it was given. */
function subjectOf(engine: Engine, { table: name, key }: DrainRequest): Pick<DrainRecord, "table" | "key"> {
  const table = engine.knownSchema({ table: [name] })?.graph.root.table;
  const column = typeof key === "string" && table && namingKeys(table).length > 0 ? soleKeyColumn(table) : undefined;
  return {
    table: table?.sqlName ?? name,
    key: typeof key === "string" ? { [column?.name ?? ""]: key } : (key ?? null),
  };
}

/** Gives nothing if that record has been completed or pruned. Two calls with one state may share it. */
async function resume(engine: Engine, store: Store, id: string): Promise<DrainRecord | undefined> {
  const isIt = sql`id = ${parseId(id)} AND foreground IS NOT NULL AND status <> 'completed'`;
  const [resumed] = await store
    .update(drains)
    .set({ ...underWay(engine), slices: sql`slices + 1`, isHalfDone: false })
    .where(sql`${isIt} AND (status <> 'cancelled' OR error ->> 'code' = 'superseded')`)
    .returning();
  if (!resumed && (await store.$count(drains, isIt)) > 0) throw cancelled({ kind: "drain", id });
  return resumed;
}
