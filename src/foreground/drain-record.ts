import { openArchive } from "../archive/archives.ts";
import { namingKeys } from "../catalog/indexes.ts";
import { halfEmptiedInBulk } from "../drain/bulk/state.ts";
import type { Engine } from "../drain/engine.ts";
import type { BatchReport, DrainResult, Observer, SavedState } from "../drain/types.ts";
import type { DrainError } from "../errors.ts";
import { soleKeyColumn } from "../rows/parent.ts";
import { forgetEmptyArchive } from "../store/archives.ts";
import { parseId } from "../store/drains.ts";
import { and, eq, type PgUpdateSetSource, sql } from "../store/drizzle.ts";
import { closeSuperseded } from "../store/pauses.ts";
import { storedError } from "../store/runs.ts";
import { type BulkRequest, type DrainRecord, drains } from "../store/schema.ts";
import { HAS_CHANGED_ROWS, IS_HALF_DONE } from "../store/standing.ts";
import { type Store, storeOn } from "../store/store.ts";
import { addedTally, type Claim } from "../store/work.ts";
import { cancelled, ForegroundRecord, REQUESTED, underWay } from "./record.ts";

/** One row, or a bulk job. */
export interface DrainRequest {
  readonly table: string;
  readonly key?: string | Record<string, string>;
  readonly bulk?: BulkRequest;
  /** What else a repeat of it has in common with it. No worker needs a foreground record's `state`, so it is kept there. */
  readonly terms?: { readonly keepParent?: boolean; readonly choice?: string };
}

/** What a state says of its record, so that the next call goes on with it. */
interface Reference {
  readonly id: string;
  /** The request, so that another drain's state cannot touch this record. */
  readonly of: string;
  readonly isArchived: boolean;
}

/** How one call ended. `isAnnounced`: its onFinished hook has returned. */
export interface Ending {
  readonly result?: DrainResult;
  readonly error?: DrainError & { readonly skippedByKey?: Record<string, number> };
  readonly isAnnounced: boolean;
}

export class DrainRecorder {
  readonly record: ForegroundRecord;
  readonly archiveId: string | undefined;
  readonly #store: Store;
  readonly #engine: Engine;
  readonly #request: DrainRequest;

  private constructor(engine: Engine, request: DrainRequest, claim: Claim, archiveId: string | undefined) {
    this.record = new ForegroundRecord(engine, drains, claim);
    this.archiveId = archiveId;
    this.#store = storeOn(engine.db.source);
    this.#engine = engine;
    this.#request = request;
  }

  static async open(
    engine: Engine,
    request: DrainRequest,
    keepMs: number | undefined,
    state: SavedState | undefined,
  ): Promise<DrainRecorder> {
    // The drain itself waits for a locked table, and reports a missing one.
    if (!engine.knownSchema({ table: [request.table] }))
      await engine.tryLoadSchema({ table: [request.table] }).catch(() => {});
    const store = storeOn(engine.db.source);
    const subject = subjectOf(engine, request);
    const earlier = state?.record as Reference | undefined;
    const create = async (): Promise<Claim> => {
      const { bulk, terms: state } = request;
      const values = { ...underWay(engine), ...REQUESTED, ...subject, bulk, state, slices: 1, announced: true };
      return (
        await store.insert(drains).values(values).returning({ id: drains.id, attempt: drains.attempt })
      )[0] as Claim;
    };
    const claim = (earlier?.of === nameOf(request) && (await resume(engine, store, earlier.id))) || (await create());
    const owner = { kind: "drain", id: String(claim.id) } as const;
    const archiveId = keepMs || earlier?.isArchived ? await openArchive(engine.db, owner, keepMs) : undefined;
    return new DrainRecorder(engine, request, claim, archiveId);
  }

  withReference(state: SavedState): SavedState {
    const record: Reference = { id: this.record.id, of: nameOf(this.#request), isArchived: !!this.archiveId };
    return { ...state, record };
  }

  observing(observer: Observer | undefined): Observer {
    const marked = (batch: BatchReport): BatchReport => ({ ...batch, state: this.withReference(batch.state) });
    const marking: Observer = {
      ...observer,
      beforeCommit: async (client, batch) => observer?.beforeCommit?.(client, marked(batch)),
      afterCommit: (batch, seconds) => observer?.afterCommit?.(marked(batch), seconds),
    };
    return this.record.observing(marking, ({ isParentGone, state }) => ({
      ...subjectOf(this.#engine, this.#request),
      isParentGone,
      mayBeGone: true,
      halfEmptied: this.#request.bulk ? (halfEmptiedInBulk(state)[0] ?? null) : null,
    }));
  }

  async end(ending: Ending): Promise<void> {
    const { id } = this.record;
    const hookRows = ending.isAnnounced ? addedTally("hook_rows", { onFinished: 0 }) : undefined;
    await this.record.end({ ...outcomeOf(ending), hookRows });
    const tidy = async (): Promise<void> => {
      if (ending.result?.status === "completed") await closeSuperseded(this.#store, [id]);
      if (ending.error && this.archiveId) await forgetEmptyArchive(this.#store, { kind: "drain", id });
      // Bad input is no request.
      if (ending.error?.kind === "usage")
        await this.#store.execute(sql`DELETE FROM pgdrain.drains WHERE id = ${id} AND batches = 0`);
    };
    await tidy().catch(() => {});
  }
}

const nameOf = ({ table, key }: DrainRequest): string => JSON.stringify([table, key]);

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
async function resume(engine: Engine, store: Store, id: string): Promise<Claim | undefined> {
  const isIt = and(
    eq(drains.id, parseId(id)),

    sql`foreground IS NOT NULL AND status <> 'completed'`,
  );
  const [resumed] = await store
    .update(drains)
    .set({ ...underWay(engine), slices: sql`slices + 1`, isHalfDone: false })
    .where(and(isIt, sql`(status <> 'cancelled' OR error ->> 'code' = 'superseded')`))
    .returning({ id: drains.id, attempt: drains.attempt });
  if (!resumed && (await store.$count(drains, isIt)) > 0) throw cancelled(`Drain ${id}`);
  return resumed;
}

function outcomeOf({ result, error }: Ending): PgUpdateSetSource<typeof drains> {
  if (result?.status === "completed") return { status: "completed", error: null };
  if (!error) return { status: "paused", error: null, isHalfDone: IS_HALF_DONE };
  const failed =
    error.kind === "failed" ? "failed" : sql`CASE WHEN ${HAS_CHANGED_ROWS} THEN 'failed' ELSE 'refused' END`;
  const status = error.code === "interrupted" ? "cancelled" : failed;
  return { status, error: storedError(error), isHalfDone: IS_HALF_DONE, skippedByKey: error.skippedByKey };
}
