import { z } from "zod";
import type { Connection } from "../../db/connection.ts";
import { isConnectionLoss, isLockConflict, isRejection, messageOf } from "../../db/errors.ts";
import { raw, sql } from "../../db/sql.ts";
import { DEFAULT_LIMITS, LONG_READ_LIMITS } from "../../db/transaction.ts";
import { NO_COUNTS } from "../../drain/counts.ts";
import type { Stepper } from "../../drain/run-slice.ts";
import type { Slice } from "../../drain/slice.ts";
import { finding } from "../../findings/catalogue.ts";
import { SchemaChanged } from "../../rows/select.ts";
import type { Resolved } from "../policy.ts";
import type { Run } from "../types.ts";
import { ownsSession, setForSession } from "../vacuum-session.ts";
import { countIfExpired, partitionsToDrop, stillToDrop, timelessQuery } from "./find.ts";
import { family, mark, markedPartitions, type Partition, unmark } from "./mark.ts";

export const dropStateSchema = z.object({
  /** The partitions that this run has given up on. */
  passed: z.array(z.string()),
  waitedMs: z.number(),
});
type DropState = z.infer<typeof dropStateSchema>;

/** A concurrent DETACH waits for the transactions that could see the partition. Writers queue only behind a foreign key's lock. */
const DETACH_WAIT_MS = 200;
/** Nobody waits for a table that is detached, so its count may take as long as it needs. */
const COUNT_LIMITS = { ...DEFAULT_LIMITS, statementMs: 3_600_000 };

/** Each step takes one partition a stage further. The stage is read from the catalog, so any run can go on from it. */
export class PartitionDropper implements Stepper {
  readonly #slice: Slice;
  readonly #resolved: Resolved;
  readonly #run: Run;
  readonly #state: DropState;
  /** What is left of the last list. To list all the partitions at each step would take the square of their number. */
  #upcoming: Partition[] | undefined;

  /** Moves `state` on in place. */
  constructor(slice: Slice, resolved: Resolved, run: Run, state: DropState) {
    this.#slice = slice;
    this.#resolved = resolved;
    this.#run = run;
    this.#state = state;
  }

  async step(): Promise<boolean> {
    const [slice, state] = [this.#slice, this.#state];
    const partition = await this.#next();
    await this.#requireUnchanged(partition);
    if (!partition) return true;
    slice.activity = `it is dropping ${partition.sqlName}`;
    const startedAt = performance.now();
    try {
      await this.#advance(partition);
    } catch (error) {
      if (!isLockConflict(error) && !isRejection(error)) throw error;
      this.#upcoming = undefined;
      const now = await this.#afterFailure(partition);
      if (isRejection(error) || state.waitedMs > slice.engine.config.budget.time) this.#giveUp(now, messageOf(error));
      else await slice.waitForLock();
      state.waitedMs += performance.now() - startedAt;
    }
    return false;
  }

  async #next(): Promise<Partition | undefined> {
    const { db } = this.#slice.engine;
    // The drops have changed the schema, and a last look is worth taking only with the new one.
    if (this.#upcoming?.length === 0) await this.#slice.requireCurrentSchema();
    const listed = this.#upcoming?.shift();
    const next = listed && (await db.read((tx) => stillToDrop(tx, this.#resolved, listed)));
    if (next) return next;
    const all = await db.read((tx) => partitionsToDrop(tx, this.#resolved, this.#run));
    this.#upcoming = all.filter(({ oid }) => !this.#state.passed.includes(oid));
    return this.#upcoming.shift();
  }

  /** Each drop changes the schema. To read all of it again after each would take the square of the partitions. */
  async #requireUnchanged(partition: Partition | undefined): Promise<void> {
    const { graph, fingerprints, holdsFor } = this.#resolved.schema;
    const table = partition?.stage === "attached" && graph.table(partition.oid);
    if (!table) return this.#slice.requireCurrentSchema();
    const own = family(table).filter(({ oid }) => fingerprints.has(oid));
    if (!(await holdsFor([...table.partitionOf, ...own], own))) throw new SchemaChanged();
  }

  /** It goes on to the end, so that a slice does not stop between two stages. */
  async #advance(partition: Partition): Promise<void> {
    const { db } = this.#slice.engine;
    if (partition.stage === "attached") {
      const query = timelessQuery(this.#resolved, partition);
      const [timeless] = await db.read((tx) => tx.all([query], true), undefined, LONG_READ_LIMITS);
      if (timeless?.rowCount) return this.#giveUp(partition, "it holds rows with no time, which never expire");
      await this.#detach(partition);
    }
    if (partition.stage === "pending") {
      await this.#commit(async (tx) => {
        tx.set("lock_timeout", DETACH_WAIT_MS);
        await tx.rows(raw(`${detachStatement(partition)} FINALIZE`));
      });
    }
    await this.#drop(partition);
  }

  async #detach(partition: Partition): Promise<void> {
    let isConcurrent = false;
    await this.#commit(async (tx) => {
      // The server has no concurrent DETACH beside a default partition, and only a session can give one a lock timeout.
      const hasDefault = sql`SELECT 1 FROM pg_partitioned_table WHERE partrelid = ${partition.parentOid} AND partdefid <> 0`;
      tx.queue(hasDefault, ({ rowCount }) => (isConcurrent = rowCount === 0));
      isConcurrent = (await ownsSession(tx)) && isConcurrent;
      await tx.all([mark(partition), ...(isConcurrent ? [] : [raw(detachStatement(partition))])]);
    });
    if (!isConcurrent) return;
    await this.#slice.engine.db.withConnection(async (connection) => {
      const restore = await setForSession(connection, { lock_timeout: `${DETACH_WAIT_MS}` });
      await connection.script(`${detachStatement(partition)} CONCURRENTLY`).finally(restore);
    });
  }

  /** Only now can the rows be counted exactly without holding up a writer. If any must stay, the partition goes back. */
  async #drop(partition: Partition): Promise<void> {
    const { sqlName, parentName, bound } = partition;
    let objection: string | undefined;
    await this.#commit(async (tx) => {
      tx.queue(raw(`LOCK TABLE ${sqlName} IN ACCESS EXCLUSIVE MODE`));
      if ((await this.#marked(tx, partition))?.stage !== "detached") return undefined;
      const rows = await countIfExpired(tx, this.#resolved, partition, this.#run.cutoff);
      const outcome = rows === undefined ? undefined : await attemptDrop(tx, sqlName);
      if (outcome === "dropped") return rows;
      objection = outcome ? messageOf(outcome) : "it holds rows that have not expired";
      await tx.all([raw(`ALTER TABLE ${parentName} ATTACH PARTITION ${sqlName} ${bound}`), unmark(partition)]);
      return undefined;
    });
    if (objection) this.#giveUp({ ...partition, stage: "attached" }, objection);
  }

  /** A transaction that is recorded as a batch, so that a pause, a cancelled run or `maxRows` stops it. `work` gives the rows that went. */
  async #commit(work: (tx: Connection) => Promise<number | undefined>): Promise<void> {
    const slice = this.#slice;
    const { label: table } = this.#resolved.expiry.source.table;
    const startedAt = performance.now();
    const report = { ...NO_COUNTS, table, state: slice.state, isLast: false };
    const batch = { ...report, deliveries: [], skippedByKey: {}, partialRows: [] };
    let sentId: string | undefined;
    const transaction = async (tx: Connection): Promise<void> => {
      tx.begin("READ COMMITTED", COUNT_LIMITS);
      await slice.backoff.watchForBlocker(tx, slice.engine.db.pool);
      let transactionId: string | undefined;
      tx.queue(raw("SELECT pg_current_xact_id()"), ({ rows }) => (transactionId = rows[0]?.[0]));
      const rows = await work(tx);
      if (rows) batch.deletedByTable = { [table]: rows };
      await slice.observer.beforeCommit?.(tx.client, batch);
      sentId = transactionId;
      await tx.commit();
    };
    await slice.engine.db.withConnection(transaction).catch(async (error) => {
      if (!sentId || !isConnectionLoss(error) || !(await slice.didCommit(sentId))) throw error;
    });
    // Rows that are dropped cost the server nothing each, so they count against no budget or rate.
    slice.observer.afterCommit?.(batch, (performance.now() - startedAt) / 1000);
    if (table in batch.deletedByTable) await slice.backoff.end();
  }

  async #marked(tx: Connection, { oid }: Partition): Promise<Partition | undefined> {
    return (await markedPartitions(tx, this.#resolved.expiry.source.table, this.#run.policy, oid))[0];
  }

  /** Gives the partition as it is now. One that is still attached loses its mark, in case somebody detaches it to keep it. */
  #afterFailure(partition: Partition): Promise<Partition> {
    return this.#slice.engine.db.withConnection(async (tx) => {
      tx.begin("READ COMMITTED", DEFAULT_LIMITS);
      const now = await this.#marked(tx, partition);
      if (now?.stage === "attached") await tx.rows(unmark(now));
      await tx.commit();
      return now ?? { ...partition, stage: "attached" };
    });
  }

  #giveUp({ oid, sqlName, stage }: Partition, cause: string): void {
    const { setting } = this.#resolved.expiry;
    this.#state.passed.push(oid);
    this.#slice.notice(
      stage === "attached"
        ? finding("partition_not_dropped", { setting, cause: `${sqlName} was not dropped: ${cause}` })
        : finding("partition_detached", { setting, table: sqlName, cause }),
    );
  }
}

function detachStatement({ parentName, sqlName }: Partition): string {
  return `ALTER TABLE ${parentName} DETACH PARTITION ${sqlName}`;
}

/** Never with CASCADE: whatever depends on the table keeps it. */
async function attemptDrop(tx: Connection, sqlName: string): Promise<"dropped" | Error> {
  try {
    await tx.all([raw("SAVEPOINT pgdrain_drop"), raw(`DROP TABLE ${sqlName}`)]);
    return "dropped";
  } catch (error) {
    if (!isRejection(error)) throw error;
    await tx.rows(raw("ROLLBACK TO pgdrain_drop"));
    return error as Error;
  }
}
