import { type Owner, openArchive } from "../archive/archives.ts";
import type { Engine } from "../drain/engine.ts";
import type { BatchReport } from "../drain/types.ts";
import { DrainError } from "../errors.ts";
import { and, eq, type SQL, sql } from "../store/drizzle.ts";
import { endRecords, type RecordTable, type RecordValues } from "../store/records.ts";
import { drains } from "../store/schema.ts";
import { type Store, storeOn } from "../store/store.ts";
import type { Claim } from "../store/work.ts";
import { aliveUntil, Lease, thisProcess } from "./lease.ts";

/** The columns of a record that this process is at work on. */
export const underWay = (engine: Engine) =>
  ({
    status: "running",
    foreground: thisProcess(),
    aliveUntil: aliveUntil(engine),
    finishedAt: null,
    waiting: null,
    error: null,
  }) as const;

export const REQUESTED = { requestedBy: sql`session_user`, startedAt: sql`now()`, dispatched: true } as const;

/** Another batch of the same run holds the record until its commit. */
const WAITS_ITS_TURN = sql`set_config('lock_timeout', '2s', true) IS NOT NULL`;

/** The record of a drain or a run, for as long as this process works on it. */
export abstract class ForegroundRecord {
  readonly owner: Owner;
  readonly claim: Claim;
  readonly lease: Lease;
  archiveId: string | undefined;
  protected readonly engine: Engine;
  protected readonly store: Store;
  readonly #table: RecordTable;
  readonly #isOurs: SQL;

  constructor(engine: Engine, table: RecordTable, { id, attempt, batches }: Claim) {
    this.owner = { kind: table === drains ? "drain" : "run", id: String(id) };
    this.claim = { id, attempt, batches };
    this.engine = engine;
    this.store = storeOn(engine.db.source);
    this.#table = table;
    this.#isOurs = and(eq(table.id, id), eq(table.attempt, attempt)) as SQL;
    this.lease = new Lease(engine, table, this.#isOurs);
  }

  /** Runs inside each batch's transaction. */
  abstract count(tx: Store, batch: BatchReport): Promise<void>;

  /** A batch as the caller's observer gets it. */
  reported(batch: BatchReport): BatchReport {
    return batch;
  }

  async openArchive(keepMs: number | undefined): Promise<string | undefined> {
    this.archiveId = await openArchive(this.engine.db, this.owner, keepMs);
    return this.archiveId;
  }

  /** Gives the number of batches that it then has. Throws if the record is no longer ours. */
  protected async write(tx: Store, values: RecordValues): Promise<number> {
    const [written] = await tx
      .update(this.#table)
      .set({ ...underWay(this.engine), ...values })
      .where(and(this.#isOurs, WAITS_ITS_TURN))
      .returning({ batches: this.#table.batches });
    if (written) return written.batches;
    throw cancelled(this.owner);
  }

  /** If this cannot be written, the record says that its process was lost. The work's own outcome matters more. */
  protected async end(values: RecordValues): Promise<void> {
    await this.lease.end();
    // Another call of drain() with the same state may still be at work on it.
    await endRecords(this.store, this.#table, this.#isOurs, { ...values, attempt: undefined }).catch(() => {});
  }

  /** For work that could not begin, which leaves no record. */
  async forget(): Promise<void> {
    await this.lease.end();
    const isEmpty = and(this.#isOurs, eq(this.#table.batches, 0));
    await endRecords(this.store, this.#table, isEmpty, { status: "refused", finishedAt: sql`now()` })
      .then(() => this.store.delete(this.#table).where(isEmpty))
      .catch(() => {});
  }
}

export function commitsLost(): DrainError {
  const message = "The server has lost commits of this work, as in a failover. Run it again.";
  return new DrainError("failed", "commits_lost", message);
}

export function cancelled({ kind, id }: Owner): DrainError {
  const work = `${kind === "drain" ? "Drain" : "Run"} ${id}`;
  return new DrainError("failed", "cancelled", `${work} has been cancelled, or other work has taken its place.`);
}
