import type { ClientBase, QueryArrayResult } from "pg";
import { isRejection } from "./errors.ts";
import { raw, type Sql, sql } from "./sql.ts";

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
    this.inTransaction ||= /^\s*BEGIN/.test(text);
    const results = [await this.client.query({ text, rowMode: "array", types: AS_TEXT })].flat();
    if (results.at(-1)?.command === "COMMIT") this.inTransaction = false;
    return results.map((result) => result.rows);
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
