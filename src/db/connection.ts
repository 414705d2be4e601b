import type { ClientBase } from "pg";
import { failedStatements, isRejection, TimeIsUp } from "./errors.ts";
import { currentComment } from "./label.ts";
import { Pipeline, type Result } from "./pipeline.ts";
import { AROUND_CATALOG, ownDateStyle, setLocal } from "./settings.ts";
import { CatalogSql, catalog, raw, type Sql, sql } from "./sql.ts";
import { beginStatements, type Limits, type TransactionMode } from "./transaction.ts";

// A host application may have installed type parsers that round keys.
export const AS_TEXT = { getTypeParser: (): ((value: string) => string) => (value) => value };

const AFTER_CATALOG = raw(AROUND_CATALOG.after);

/** One connection, on which every value arrives as text. Statements can be queued, to share a round trip. */
export class Connection {
  readonly client: ClientBase;
  /** Goes before each statement, to say in pg_stat_activity what it is for. */
  readonly comment = currentComment();
  inTransaction = false;
  #queued: { statement: Sql; onResult?: (result: Result) => void }[] = [];
  #isBeginQueued = false;
  #begunAt = 0;
  #endsAt: number | undefined;
  #names = 0;

  constructor(client: ClientBase) {
    this.client = client;
  }

  begin(mode: TransactionMode, limits: Limits): void {
    this.#isBeginQueued = !this.inTransaction;
    this.inTransaction = true;
    this.#begunAt = performance.now();
    this.#queued.push(...beginStatements(mode, limits).map((statement) => ({ statement })));
    const dateStyle = ownDateStyle(this.client);
    if (dateStyle) this.set("datestyle", `'${dateStyle}'`);
  }

  /** Has all the statements from here on end within this time together; or with undefined, each within its own. */
  limitTime(milliseconds: number | undefined): void {
    this.#endsAt = milliseconds === undefined ? undefined : performance.now() + milliseconds;
  }

  /** Runs `work`, whose time does not count toward `limitTime`. Each of its statements may take `statementMs`. */
  async offTheClock<Outcome>(statementMs: number, work: () => Promise<Outcome>): Promise<Outcome> {
    this.set("statement_timeout", statementMs);
    await this.flush();
    const left = this.#endsAt && this.#endsAt - performance.now();
    this.limitTime(undefined);
    return work().finally(() => this.limitTime(left));
  }

  /** Queues a SET LOCAL. */
  set(name: string, value: string | number): void {
    this.#queued.push({ statement: raw(`SET LOCAL ${name} = ${value}`) });
  }

  /** Queues an array for the server to keep until the transaction ends, and gives the expression for its text. */
  share(values: readonly (string | null)[]): Sql {
    const name = `'pgdrain.keys_${++this.#names}'`;
    this.#queued.push({ statement: sql`SELECT pg_catalog.set_config(${raw(name)}, ${values}, true) IS NULL` });
    return raw(`pg_catalog.current_setting(${name})`);
  }

  /**
   * Sends a statement with the next round trip. What `onResult` throws is that round trip's error.
   * `_example` gives rows that it might return, for a `Transcript`.
   */
  queue(statement: Sql, onResult?: (result: Result) => void, _example?: () => string[][]): void {
    const limit = this.#timeLimit();
    if (!(statement instanceof CatalogSql)) {
      if (limit) this.#queued.push({ statement: raw(`SELECT ${limit}`) });
      this.#queued.push({ statement, onResult });
      return;
    }
    // Neighbours share one switch of the settings.
    if (this.#queued.at(-1)?.statement === AFTER_CATALOG) this.#queued.pop();
    else this.#queued.push({ statement: raw(AROUND_CATALOG.before + (limit ? `, ${limit}` : "")) });
    this.#queued.push({ statement, onResult }, { statement: AFTER_CATALOG });
  }

  /** statement_timeout starts anew with each statement, and transaction_timeout would end the session. */
  #timeLimit(): string | undefined {
    if (this.#endsAt === undefined) return undefined;
    if (performance.now() > this.#endsAt) throw new TimeIsUp();
    const elapsed = "1000 * extract(epoch FROM pg_catalog.clock_timestamp() - CURRENT_TIMESTAMP)";
    return setLocal(
      "statement_timeout",
      `greatest(1, ${Math.ceil(this.#endsAt - this.#begunAt)} - ${elapsed})::int::text`,
    );
  }

  async flush(): Promise<void> {
    const queued = this.#queued.splice(0);
    if (queued.length === 0) return;
    this.#isBeginQueued = false;
    const pipeline = new Pipeline(
      queued.map(({ statement }) => statement),
      this.comment,
    );
    const [outcome] = await Promise.allSettled([this.client.query(pipeline)]);
    for (const [i, result] of pipeline.results.entries()) queued[i]?.onResult?.(result);
    if (outcome.status === "fulfilled") return;
    failedStatements.set(outcome.reason, pipeline.texts[pipeline.results.length] ?? "");
    throw outcome.reason;
  }

  /** Several statements in one round trip. With `isLast`, the transaction is rolled back in the same one. */
  async all(statements: readonly Sql[], isLast = false): Promise<Result[]> {
    const results: Result[] = [];
    for (const statement of statements) this.queue(statement, (result) => results.push(result));
    if (isLast) this.#queued.push({ statement: raw("ROLLBACK") });
    await this.flush();
    if (isLast) this.inTransaction = false;
    return results;
  }

  async rows<Row extends (string | null)[] = string[]>(query: Sql): Promise<Row[]> {
    return (await this.all([query]))[0]?.rows as Row[];
  }

  /** The first column of the first row. */
  async value(query: Sql): Promise<string | undefined> {
    return (await this.rows(query))[0]?.[0] ?? undefined;
  }

  /** Rows as objects, by way of JSON. For the catalog only: JSON numbers would round keys. */
  async objects<Row>(query: Sql): Promise<Row[]> {
    const tag = query instanceof CatalogSql ? catalog : sql;
    return JSON.parse((await this.value(tag`SELECT pg_catalog.json_agg(found) FROM (${query}) found`)) ?? "[]");
  }

  /** Text that may hold several statements and no parameter; gives the rows of each. */
  async script(text: string): Promise<string[][][]> {
    await this.flush();
    this.inTransaction ||= /^\s*BEGIN/.test(text);
    const results = [await this.client.query({ text: this.comment + text, rowMode: "array", types: AS_TEXT })].flat();
    if (results.at(-1)?.command === "COMMIT") this.inTransaction = false;
    return results.map((result) => result.rows);
  }

  async canWrite(): Promise<boolean> {
    return (await this.value(raw("SHOW transaction_read_only"))) === "off";
  }

  /** Runs `work` and undoes it. Gives its result, or the error with which the server rejected it. */
  async rehearse<Outcome>(work: () => Promise<Outcome>, isExpected = isRejection): Promise<Outcome | Error> {
    const savepoint = `pgdrain_${++this.#names}`;
    this.#queued.push({ statement: raw(`SAVEPOINT ${savepoint}`) });
    const outcome = await work().catch((error: Error) => (isExpected(error) ? error : Promise.reject(error)));
    for (const verb of ["ROLLBACK TO", "RELEASE"]) this.#queued.push({ statement: raw(`${verb} ${savepoint}`) });
    return outcome;
  }

  /** Costs no round trip if the server has not heard of the transaction. */
  async rollBack(): Promise<void> {
    const isOpen = this.inTransaction && !this.#isBeginQueued;
    this.inTransaction = false;
    if (isOpen) await this.client.query("ROLLBACK");
  }

  async commit(): Promise<void> {
    this.limitTime(undefined);
    const [result] = await this.all([raw("COMMIT")]);
    this.inTransaction = false;
    if (result?.command !== "COMMIT") throw new Error("The transaction was rolled back: a statement in it had failed.");
  }
}
