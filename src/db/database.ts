import type { ClientBase, Pool } from "pg";
import { usageError } from "../errors.ts";
import { withTimeout } from "../timers.ts";
import { AS_TEXT, Connection } from "./connection.ts";
import { endsSession } from "./errors.ts";
import { outwaitLocks } from "./locks.ts";
import { type Result as StatementResult, whyNoPipeline } from "./pipeline.ts";
import type { Sql } from "./sql.ts";
import { DEFAULT_LIMITS, type Limits, LONG_READ_LIMITS, type TransactionMode } from "./transaction.ts";
import { heedUrlSchema, noteSearchPath } from "./url-schema.ts";
import { watched } from "./watched.ts";

const CLIENT_ANSWER_MS = 5_000;

const reservedClients = new WeakSet<object>();
const usablePools = new WeakSet<object>();

/** A pool, or one client that is not in a transaction. Every query on it has a deadline: see `deadlines`. */
export class Database {
  readonly source: Pool | ClientBase;

  constructor(source: Pool | ClientBase) {
    if (typeof source?.query !== "function" || typeof source.connect !== "function") {
      throw usageError(
        "invalid_connection",
        "A drain commits its own batches. Pass a pg Pool, not a transaction or a URL.",
      );
    }
    this.source = watched(source);
    heedUrlSchema(this.pool);
  }

  get pool(): Pool | undefined {
    return "totalCount" in this.source ? this.source : undefined;
  }

  /** Lends a connection to `work`, and rolls back what it leaves uncommitted. */
  async withConnection<Result>(work: (connection: Connection) => Promise<Result>): Promise<Result> {
    const pooled = await this.pool?.connect();
    const connection = new Connection(pooled ?? (this.source as ClientBase));
    let isBroken = false;
    const markBroken = (): void => {
      isBroken = true;
    };
    connection.client.on("error", markBroken);
    try {
      return await work(connection);
    } catch (error) {
      // The server's last words arrive before its socket closes.
      if (endsSession(error)) markBroken();
      throw error;
    } finally {
      await connection.rollBack().catch(markBroken);
      if (!isBroken) connection.client.off("error", markBroken);
      pooled?.release(isBroken);
    }
  }

  /** Runs `work` on one snapshot, and commits nothing. */
  read<Result>(
    work: (tx: Connection) => Promise<Result>,
    mode: TransactionMode = "REPEATABLE READ READ ONLY",
    limits: Limits = DEFAULT_LIMITS,
  ): Promise<Result> {
    return this.withConnection(async (tx) => {
      tx.begin(mode, limits);
      return work(tx);
    });
  }

  /** Some statements on one snapshot, in one round trip. */
  readAll(statements: readonly Sql[]): Promise<StatementResult[]> {
    return this.read((tx) => tx.all(statements, true));
  }

  /** For one statement that may take long, outside a slice: it waits for locks, and may run `work` more than once. */
  readAtLength<Result>(work: (tx: Connection) => Promise<Result>): Promise<Result> {
    return outwaitLocks(() => this.read(work, undefined, LONG_READ_LIMITS));
  }

  /** The same for a query's first value, in one round trip. undefined if it gives no row. */
  valueAtLength(query: Sql, settings: Record<string, string> = {}): Promise<string | null | undefined> {
    return this.readAtLength(async (tx) => {
      for (const [name, value] of Object.entries(settings)) tx.set(name, value);
      return (await tx.all([query], true))[0]?.rows[0]?.[0];
    });
  }

  /** Two drains on one client would share their transactions. */
  async reserve<Result>(work: () => Promise<Result>): Promise<Result> {
    if (reservedClients.has(this.source))
      throw usageError("invalid_connection", "Another drain is using this client. Pass a pool, or await that drain.");
    if (!this.pool) reservedClients.add(this.source);
    return work().finally(() => reservedClients.delete(this.source));
  }

  /** Refuses a pool or client on which batches could not run. */
  async requireUsable(): Promise<void> {
    if (usablePools.has(this.source)) return;
    const unusable = (message: string): Error => usageError("invalid_connection", message);
    const query = { text: "SELECT $1::int AS one", values: [1], types: AS_TEXT };
    const ask = (): Promise<unknown> =>
      this.withConnection(async ({ client }) => {
        const problem = whyNoPipeline(client);
        if (problem) throw unusable(problem);
        return (await client.query(query)).rows[0].one;
      });
    // A client that is not connected queues its queries for ever.
    const isSilent = (): Error => unusable("This client does not answer. Await its connect() first, or pass a pool.");
    if ((await (this.pool ? ask() : withTimeout(ask, CLIENT_ANSWER_MS, isSilent))) !== "1")
      throw unusable("This connection reads values in binary, and keys must stay text. Pass one without binary: true.");
    if (this.pool) return void usablePools.add(this.source);
    await this.#refuseOpenTransaction();
    await this.withConnection(noteSearchPath);
  }

  async #refuseOpenTransaction(): Promise<void> {
    const [[[isFirstStatement] = []] = []] = await this.withConnection((connection) =>
      connection.script("SELECT transaction_timestamp() = statement_timestamp()"),
    );
    if (isFirstStatement === "t") return;
    const remedy = "Pass a pool, or call enqueue() in the transaction instead.";
    throw usageError("inside_transaction", `Cannot drain inside a transaction: each batch commits alone. ${remedy}`);
  }
}
