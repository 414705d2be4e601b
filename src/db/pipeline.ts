import pg, { type ClientBase } from "pg";
import type { Sql } from "./sql.ts";

/** What one statement gave. Every value is text, whatever type parsers a host application has installed. */
export interface Result {
  readonly command: string;
  readonly rowCount: number;
  readonly rows: string[][];
}

/** The part of pg's connection that custom queries, such as pg-cursor, write to. */
interface Wire {
  readonly stream: { cork?(): void; uncork?(): void };
  parse(message: { text: string }): void;
  bind(message: { values: unknown[] }): void;
  execute(message: object): void;
  sync(): void;
}

const { prepareValue } = (pg as unknown as { utils: { prepareValue(value: unknown): unknown } }).utils;

/** Why this client cannot send a `Pipeline`, with the remedy. */
export function whyNoPipeline(client: ClientBase): string | undefined {
  const { connection, pipeline } = client as { connection?: object; pipeline?: boolean };
  if (!connection) return "This connection uses pg-native, which cannot send a batch. Pass one of pg itself.";
  if ("writer" in connection) return "This connection comes from pg 8.1 or older. Upgrade pg.";
  // In that mode a client takes only its own copy's queries.
  if (pipeline && !(client instanceof pg.Client))
    return "This connection has pipeline: true, and comes from another copy of pg than pg-drain's. Turn that off, or run: npm dedupe";
  return undefined;
}

/**
 * Several statements in one round trip, on any pg client. Unlike a script, it keeps keys out of the statements' text,
 * and lets no configured `where` start a second statement. The server skips the rest after an error.
 */
export class Pipeline extends pg.Query {
  /** Of the statements that succeeded. */
  readonly results: Result[] = [];
  readonly texts: readonly string[];
  readonly answered: Promise<unknown>;
  #rows: string[][] = [];

  /** `comment` goes before each statement, and is no part of `texts`. */
  constructor(statements: readonly Sql[], comment = "") {
    const { promise, resolve, reject } = Promise.withResolvers();
    const queries = statements.map((statement) => statement.toQuery());
    const texts = queries.map(({ text }) => text);
    super(texts.map((text) => comment + text).join(";\n"), (error) => (error ? reject(error) : resolve(undefined)));
    this.texts = texts;
    this.answered = promise;
    const values = queries.map((query) => query.values.map((value) => prepareValue(value)));
    this.submit = (connection): void => {
      const wire = connection as unknown as Wire;
      wire.stream.cork?.();
      for (const [i, text] of texts.entries()) {
        wire.parse({ text: comment + text });
        wire.bind({ values: values[i] ?? [] });
        wire.execute({});
      }
      wire.sync();
      wire.stream.uncork?.();
    };
  }

  handleDataRow({ fields }: { fields: string[] }): void {
    this.#rows.push(fields);
  }

  handleCommandComplete({ text }: { text: string }): void {
    const words = text.split(" ");
    this.results.push({ command: words[0] ?? "", rowCount: Number(words.at(-1)) || 0, rows: this.#rows });
    this.#rows = [];
  }
}
