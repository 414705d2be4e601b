import type { ClientBase, Pool, QueryArrayResult } from "pg";
import { usageError } from "../errors.ts";
import { withTimeout } from "../timers.ts";
import { isRejection } from "./errors.ts";
import { outwaitLocks } from "./locks.ts";
import { raw, type Sql, sql } from "./sql.ts";

export interface Limits {
  readonly statementMs: number;
  readonly lockMs: number;
}

export const DEFAULT_LIMITS: Limits = { statementMs: 5_000, lockMs: 50 };

export const LONG_READ_LIMITS: Limits = { ...DEFAULT_LIMITS, statementMs: 120_000 };

/** How long the server lets a frozen client keep its locks. */
export const IDLE_TRANSACTION_MS = 15_000;

export type TransactionMode = "READ COMMITTED" | "REPEATABLE READ" | "REPEATABLE READ READ ONLY";

/** Everything is LOCAL, so nothing outlives the transaction on a pooled connection. */
export function beginScript(mode: TransactionMode, limits: Limits): string {
  return [
    `BEGIN ISOLATION LEVEL ${mode}`,
    `SET LOCAL statement_timeout = ${limits.statementMs}`,
    `SET LOCAL idle_in_transaction_session_timeout = ${IDLE_TRANSACTION_MS}`,
    // A row that a policy hides from us must be an error, not a row that we overlook.
    "SET LOCAL row_security = off",
    // Left alone, the planner answers a LIMIT or a list of addresses with a scan of the whole table.
    "SET LOCAL enable_seqscan = off",
    "SET LOCAL jit = off",
    // Keys travel as text, and only these forms read back exactly.
    "SET LOCAL datestyle = ISO",
    "SET LOCAL extra_float_digits = 1",
    "SET LOCAL max_parallel_workers_per_gather = 0",
    // Giving up well before deadlock_timeout means that we yield, and the application does not.
    `SELECT set_config('lock_timeout', least(${limits.lockMs},
       ceil(100 * extract(epoch FROM current_setting('deadlock_timeout')::interval)))::text, true)`,
  ].join("; ");
}

// A host application may have installed type parsers that round keys.
const AS_TEXT = { getTypeParser: (): ((value: string) => string) => (value) => value };

/** One connection, on which every value arrives as text. */
export class Connection {
  readonly client: ClientBase;
  inTransaction = false;

  constructor(client: ClientBase) {
    this.client = client;
  }

  async rows<Row extends (string | null)[] = string[]>(query: Sql): Promise<Row[]> {
    return (await this.#query(query)).rows as Row[];
  }

  /** The first column of the first row. */
  async value(query: Sql): Promise<string | undefined> {
    return (await this.rows(query))[0]?.[0] ?? undefined;
  }

  /** Rows as objects, by way of JSON. For the catalog only: JSON numbers would round keys. */
  async objects<Row>(query: Sql): Promise<Row[]> {
    return JSON.parse((await this.value(sql`SELECT json_agg(found) FROM (${query}) found`)) ?? "[]");
  }

  /** The number of rows that the statement itself changed. */
  async change(statement: Sql): Promise<number> {
    return (await this.#query(statement)).rowCount ?? 0;
  }

  /** Several statements in one round trip; gives the rows of each. */
  async script(text: string): Promise<string[][][]> {
    this.inTransaction ||= text.startsWith("BEGIN");
    const results = await this.client.query({ text, rowMode: "array", types: AS_TEXT });
    return [results].flat().map((result) => result.rows);
  }

  async canWrite(): Promise<boolean> {
    return (await this.value(raw("SHOW transaction_read_only"))) === "off";
  }

  /** Runs `work` and undoes it. Gives its result, or the error with which the server rejected it. */
  async rehearse<Result>(work: () => Promise<Result>): Promise<Result | Error> {
    await this.script("SAVEPOINT pgdrain_rehearsal");
    const result = await work().catch((error: Error) => (isRejection(error) ? error : Promise.reject(error)));
    await this.script("ROLLBACK TO pgdrain_rehearsal; RELEASE pgdrain_rehearsal");
    return result;
  }

  async commit(): Promise<void> {
    const { command } = await this.#query(raw("COMMIT"));
    this.inTransaction = false;
    if (command !== "COMMIT") throw new Error("The transaction was rolled back: a statement in it had failed.");
  }

  #query(query: Sql): Promise<QueryArrayResult> {
    // The extended protocol takes one statement only, whatever a configured `where` holds.
    const config = { ...query.toQuery(), rowMode: "array", types: AS_TEXT, queryMode: "extended" } as const;
    return this.client.query(config);
  }
}

const CLIENT_ANSWER_MS = 5_000;

const reservedClients = new WeakSet<object>();

/** A pool, or one client that is not in a transaction. */
export class Database {
  readonly source: Pool | ClientBase;

  constructor(source: Pool | ClientBase) {
    if (typeof source?.query !== "function" || typeof source.connect !== "function") {
      throw usageError("invalid_connection", "A drain commits its own batches. Pass a pg Pool, not a transaction.");
    }
    this.source = source;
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
    } finally {
      if (connection.inTransaction) await connection.client.query("ROLLBACK").catch(markBroken);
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
      await tx.script(beginScript(mode, limits));
      return work(tx);
    });
  }

  /** For one statement that may take long, outside a slice: it waits for locks, and may run `work` more than once. */
  readAtLength<Result>(work: (tx: Connection) => Promise<Result>): Promise<Result> {
    return outwaitLocks(() => this.read(work, undefined, LONG_READ_LIMITS));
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
    const unusable = (message: string): Error => usageError("invalid_connection", message);
    const ask = (): Promise<unknown> => this.withConnection((connection) => connection.value(raw("SELECT 1")));
    // A client that is not connected queues its queries for ever.
    const isSilent = (): Error => unusable("This client does not answer. Await its connect() first, or pass a pool.");
    if ((await (this.pool ? ask() : withTimeout(ask, CLIENT_ANSWER_MS, isSilent))) !== "1")
      throw unusable("This connection reads values in binary, and keys must stay text. Pass one without binary: true.");
    if (!this.pool) await this.#refuseOpenTransaction();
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
