import { createReadStream } from "node:fs";
import { stat } from "node:fs/promises";
import { CsvError } from "csv-parse";
import { from } from "../../catalog/expressions.ts";
import { isText, wholeTable } from "../../catalog/tables.ts";
import type { Column, Table } from "../../catalog/types.ts";
import type { Database } from "../../db/database.ts";
import { isConnectionLoss, sqlState } from "../../db/errors.ts";
import { join, raw, sql } from "../../db/sql.ts";
import type { GivenKeys } from "../../drain/bulk/choose.ts";
import { entryOf, ListWriter } from "../../drain/lists/key-list.ts";
import { DrainError, usageError } from "../../errors.ts";
import { requireFewEnough } from "../../rows/key-limits.ts";
import { checkKey, keyAsText } from "../../rows/parent.ts";
import { hasValues } from "../../rows/row.ts";
import { DELIMITERS, headerAdvice, type Layout, layoutOf } from "./key-layout.ts";
import { type Line, linesOf } from "./key-lines.ts";

const MOST_MEGABYTES = 500;
const HEADER_BYTES = 65_536;
/** In characters. A shorter key cannot be past the limit in bytes. */
const LONG_KEY = 2_000;
/** As a spreadsheet writes it. 21.000 may be in thousands, and beyond 15 digits it has been rounded. */
const WHOLE_NUMBER = /^([-+]?\d{1,15})[.,](?!000$)0+$/;

interface KeyLine {
  readonly number: number;
  readonly key: string[];
}

/** Reads all of a file, or with `-` of stdin, and has the server parse each key. */
export async function readKeyFile(db: Database, table: Table, path: string): Promise<GivenKeys> {
  const file = path === "-" ? "stdin" : path;
  try {
    if (path !== "-" && (await stat(path)).size > MOST_MEGABYTES * 1e6) throw tooLarge(file);
    const chunks = upToLimit(path === "-" ? process.stdin : createReadStream(path), file);
    const { value: start = Buffer.alloc(0) } = await chunks.next();
    const layout = layoutOf(table, start, file);
    const reader = new KeyReader(db, table, file, layout);
    await reader.checkTitles();
    const whole = async function* (): AsyncGenerator<Buffer> {
      yield start;
      yield* chunks;
    };
    for await (const lines of linesOf(whole(), layout.options)) await reader.add(lines);
    return reader.end();
  } catch (error) {
    if (error instanceof CsvError)
      throw usageError(
        "invalid_key",
        `${file}, line ${error.lines}: this is not CSV (${error.code}). Check the quotes there and above.`,
      );
    const isOfFile = error instanceof Error && "syscall" in error && /^(open|stat|read)$/.test(String(error.syscall));
    if (!isOfFile || isConnectionLoss(error)) throw error;
    throw usageError("invalid_usage", `Cannot read the keys: ${error.message}. Give a file, or - for stdin.`);
  }
}

/** The first chunk is large enough for a header. */
async function* upToLimit(source: AsyncIterable<Buffer>, file: string): AsyncGenerator<Buffer, undefined> {
  const held: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of source) {
    bytes += chunk.length;
    if (bytes > MOST_MEGABYTES * 1e6) throw tooLarge(file);
    held.push(chunk);
    if (bytes >= HEADER_BYTES) yield Buffer.concat(held.splice(0));
  }
  if (held.length > 0) yield Buffer.concat(held);
}

function tooLarge(file: string): DrainError {
  return usageError(
    "too_many_keys",
    `${file} is past the limit of ${MOST_MEGABYTES} MB. Keep only the key's columns, or split it.`,
  );
}

function valueIn(field: string, column: Column): string {
  if (isText(column)) return field;
  return /^(smallint|integer|bigint)$/.test(column.type) ? field.trim().replace(WHOLE_NUMBER, "$1") : field.trim();
}

function isBadValue(error: unknown): boolean {
  return sqlState(error)?.startsWith("22") === true;
}

class KeyReader {
  readonly #db: Database;
  readonly #table: Table;
  readonly #file: string;
  readonly #layout: Layout;
  readonly #writer = new ListWriter();
  #keys = 0;
  /** Those that every line so far has. */
  #delimiters = DELIMITERS;

  constructor(db: Database, table: Table, file: string, layout: Layout) {
    this.#db = db;
    this.#table = table;
    this.#file = file;
    this.#layout = layout;
  }

  /** In a file that was sorted or joined, or that lists a key named like its column, they are no titles. */
  async checkTitles(): Promise<void> {
    const { columns, positions, titles, headerLine } = this.#layout;
    for (const { number, fields } of titles) {
      const key = columns.map((column, i) => valueIn(fields[positions[i] as number] ?? "", column));
      const query = sql`SELECT 1 FROM ${from(wholeTable(this.#table))} WHERE ${hasValues(this.#table, this.#valuesOf(key))}`;
      const isRow = await this.#db
        .valueAtLength(query)
        .catch((error) => (isBadValue(error) ? undefined : Promise.reject(error)));
      if (isRow)
        throw this.#malformed(
          number,
          `this is a row's key, and stands above the header in line ${headerLine}. Put a header first.`,
        );
    }
  }

  async add(found: readonly Line[]): Promise<void> {
    const lines = found.map((line) => ({ number: line.number, key: this.#keyIn(line) }));
    if (lines.length > 0) await this.#check(lines);
    const heading = { leafOid: this.#table.oid, columns: this.#layout.columns.map(({ name }) => name) };
    const entries = lines.map(({ key }) => entryOf(key));
    this.#writer.add(heading, entries);
    this.#keys += lines.length;
    requireFewEnough(this.#keys, this.#writer.bytes);
  }

  end(): GivenKeys {
    if (this.#keys === 0)
      throw usageError("invalid_key", `${this.#file} has no keys. Give one a line, or CSV with a header.`);
    if (!this.#layout.headerLine && this.#keys > 1 && this.#delimiters.length > 0)
      throw this.#malformed(
        1,
        `every line has several fields, and the first does not name the key. ${headerAdvice(this.#table)}`,
      );
    return { columns: this.#layout.columns, lists: this.#writer.flush() };
  }

  #keyIn({ number: line, fields, hasStrayQuote }: Line): string[] {
    const { columns, positions, width } = this.#layout;
    if (hasStrayQuote)
      throw this.#malformed(line, "a quote that opens above ends within a field. Check the quotes there and above.");
    if (fields.length !== width)
      throw this.#malformed(
        line,
        `it has ${fields.length} fields, and the header ${width}. Quote a value that holds the separator.`,
      );
    if (this.#delimiters.length > 0) this.#delimiters = this.#delimiters.filter((each) => fields[0]?.includes(each));
    return columns.map((column, i) => {
      const field = fields[positions[i] as number] as string;
      if (field.trim() === "") throw this.#malformed(line, `${column.name} is empty. Fill it in, or remove the line.`);
      if (/[\0\uFFFD]/.test(field))
        throw this.#malformed(line, "this is not UTF-8 text. Save the file as CSV in UTF-8.");
      return valueIn(field, column);
    });
  }

  /** The server parses them all at once, and halving finds the first that it rejects. */
  async #check(lines: readonly KeyLine[]): Promise<void> {
    const [first, second] = lines;
    if (first && !second) return this.#checkLine(first);
    for (const line of lines) if (line.key.join("").length > LONG_KEY) await this.#checkLine(line);
    const counts = this.#layout.columns.map(
      ({ type }, i) =>
        sql`(SELECT count(value::${raw(type)}) FROM unnest(${lines.map(({ key }) => key[i])}::text[]) value)`,
    );
    try {
      await this.#db.withConnection((connection) => connection.rows(sql`SELECT ${join(counts, ", ")}`));
    } catch (error) {
      if (!/^(22|42)/.test(sqlState(error) ?? "")) throw error;
      await this.#check(lines.slice(0, lines.length >> 1));
      await this.#check(lines.slice(lines.length >> 1));
      throw error;
    }
  }

  async #checkLine({ number, key }: KeyLine): Promise<void> {
    const values = this.#valuesOf(key);
    try {
      keyAsText(values);
      await checkKey(this.#db, this.#table, values);
    } catch (error) {
      if (!(error instanceof DrainError)) throw error;
      throw this.#malformed(
        number,
        `${error.message} ${this.#layout.headerLine ? "" : headerAdvice(this.#table)}`.trim(),
      );
    }
  }

  #valuesOf(key: readonly string[]): Record<string, string> {
    return Object.fromEntries(this.#layout.columns.map(({ name }, i) => [name, key[i] as string]));
  }

  #malformed(line: number, problem: string): DrainError {
    return usageError("invalid_key", `${this.#file}, line ${line}: ${problem}`);
  }
}
