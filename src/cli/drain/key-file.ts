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
import { counted } from "../output/text.ts";
import {
  DELIMITERS,
  headerAdvice,
  type Layout,
  type Line,
  layoutOf,
  linesOf,
  malformed,
  separatorIn,
} from "./key-layout.ts";

const MOST_MEGABYTES = 500;
const HEADER_BYTES = 65_536;
/** More lines than this holds would live long enough to make the heap grow. */
const PIECE_BYTES = 16_384;
/** In characters. A shorter key cannot be past the limit in bytes. */
const LONG_KEY = 2_000;
/** As a spreadsheet writes it. 21.000 may be in thousands, and beyond 15 digits it has been rounded. */
const WHOLE_NUMBER = /^([-+]?\d{1,15})[.,](?!000$)0+$/;
const COMMENT = /^\s*(#+|--|\/\/) +\S/;

interface KeyFile extends Layout {
  readonly file: string;
  readonly table: Table;
}

interface KeyLine {
  readonly number: number;
  readonly key: string[];
}

/** Reads all of a file, or with `-` of stdin, and has the server parse each key. */
export async function readKeyFile(db: Database, table: Table, path: string): Promise<GivenKeys> {
  const file = path === "-" ? "stdin" : path;
  try {
    if (path !== "-" && (await stat(path)).size > MOST_MEGABYTES * 1e6) throw tooLarge(file);
    const pieces = piecesOf(path === "-" ? process.stdin : createReadStream(path), file);
    const { value: start = Buffer.alloc(0) } = await pieces.next();
    const source = { ...(await layoutOf(table, start, file)), file, table };
    const whole = async function* (): AsyncGenerator<Buffer> {
      yield start;
      yield* pieces;
    };
    return await collectKeys(db, source, linesOf(whole(), source.options));
  } catch (error) {
    if (error instanceof CsvError)
      throw malformed(file, error.lines, `this is not CSV (${error.code}). Check the quotes there and above.`);
    const isOfFile = error instanceof Error && "syscall" in error && /^(open|stat|read)$/.test(String(error.syscall));
    if (!isOfFile || isConnectionLoss(error)) throw error;
    throw usageError("invalid_usage", `Cannot read the keys: ${error.message}. Give a file, or - for stdin.`);
  }
}

/** The first piece is large enough for a header. */
async function* piecesOf(source: AsyncIterable<Buffer>, file: string): AsyncGenerator<Buffer, undefined> {
  const start: Buffer[] = [];
  let bytes = 0;
  for await (const chunk of source) {
    const isStart = bytes < HEADER_BYTES;
    bytes += chunk.length;
    if (bytes > MOST_MEGABYTES * 1e6) throw tooLarge(file);
    if (isStart) start.push(chunk);
    else for (let at = 0; at < chunk.length; at += PIECE_BYTES) yield chunk.subarray(at, at + PIECE_BYTES);
    if (isStart && bytes >= HEADER_BYTES) yield Buffer.concat(start);
  }
  if (bytes < HEADER_BYTES) yield Buffer.concat(start);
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

function valuesOf({ columns }: Layout, key: readonly string[]): Record<string, string> {
  return Object.fromEntries(columns.map(({ name }, i) => [name, key[i] as string]));
}

/** As in "# count,21" or "Spam, 2027". */
function seemsProse({ positions }: Layout, { fields }: Line): boolean {
  return positions.some((at) => at > 0 && (COMMENT.test(fields[0] ?? "") || fields[at]?.startsWith(" ")));
}

/** In a file that was sorted or joined, or that lists a key named like its column, it is no title. */
async function checkTitle(db: Database, source: KeyFile, title: Line, keyLines: readonly Line[]): Promise<void> {
  const { file, table, columns, positions, headerLine } = source;
  const { number, fields } = title;
  const standsOut = seemsProse(source, title) && !keyLines.some((line) => seemsProse(source, line));
  if (standsOut && !columns.every(isText)) return;
  const key = columns.map((column, i) => valueIn(fields[positions[i] as number] ?? "", column));
  const query = sql`SELECT 1 FROM ${from(wholeTable(table))} WHERE ${hasValues(table, valuesOf(source, key))}`;
  const isBadValue = (error: unknown): boolean => /^22/.test(sqlState(error) ?? "");
  const isRow = await db.valueAtLength(query).catch((error) => (isBadValue(error) ? null : Promise.reject(error)));
  const problem = `this is a row's key, and stands above the header in line ${headerLine}. Remove it if it is a title, or else put a header first.`;
  if (isRow) throw malformed(file, number, problem);
}

async function collectKeys(db: Database, source: KeyFile, pieces: AsyncIterable<Line[]>): Promise<GivenKeys> {
  const { file, table, columns, headerLine } = source;
  const heading = { leafOid: table.oid, columns: columns.map(({ name }) => name) };
  const writer = new ListWriter();
  let count = 0;
  let delimitersInEveryLine = headerLine ? [] : DELIMITERS;
  const titles: Line[] = [];
  for await (const piece of pieces) {
    titles.push(...piece.filter((line) => line.number < headerLine));
    const found = piece.filter((line) => line.number > headerLine && !separatorIn(line));
    if (found.length > 0) for (const title of titles.splice(0)) await checkTitle(db, source, title, found);
    const lines = found.map((line) => ({ number: line.number, key: keyIn(source, line) }));
    await checkLines(db, source, lines);
    const entries = lines.map(({ key }) => entryOf(key));
    writer.add(heading, entries);
    count += lines.length;
    requireFewEnough(count, writer.bytes);
    delimitersInEveryLine = delimitersInEveryLine.filter((each) =>
      found.every(({ fields }) => fields[0]?.includes(each)),
    );
  }
  if (count === 0) throw usageError("invalid_key", `${file} has no keys. Give one a line, or CSV with a header.`);
  if (count === 1 || delimitersInEveryLine.length === 0) return { columns, lists: writer.flush() };
  const problem = "every line has several fields, and the first does not name the key.";
  throw malformed(file, 1, `${problem} ${headerAdvice(table)}`);
}

function keyIn({ file, columns, positions, width }: KeyFile, { number, fields, hasStrayQuote }: Line): string[] {
  const wrong = (problem: string): DrainError => malformed(file, number, problem);
  if (hasStrayQuote) throw wrong("a quote that opens above ends within a field. Check the quotes there and above.");
  if (fields.length !== width) {
    const remedy =
      fields.length > width ? "Quote a value that holds the separator." : "Complete the line, or remove it.";
    throw wrong(`it has ${counted(fields.length, "field")}, and the header ${width}. ${remedy}`);
  }
  return columns.map((column, i) => {
    const field = fields[positions[i] as number] as string;
    if (field.trim() === "") throw wrong(`${column.name} is empty. Fill it in, or remove the line.`);
    if (/[\0\uFFFD]/.test(field)) throw wrong("this is not UTF-8 text. Save the file as CSV in UTF-8.");
    return valueIn(field, column);
  });
}

/** The server parses them all at once, and halving finds the first that it rejects. */
async function checkLines(db: Database, source: KeyFile, lines: readonly KeyLine[]): Promise<void> {
  const [first, second] = lines;
  if (first && !second) return checkLine(db, source, first);
  for (const line of lines) if (line.key.join("").length > LONG_KEY) await checkLine(db, source, line);
  const counts = source.columns.map(
    ({ type }, i) =>
      sql`(SELECT count(value::${raw(type)}) FROM unnest(${lines.map(({ key }) => key[i])}::text[]) value)`,
  );
  try {
    await db.withConnection((connection) => connection.rows(sql`SELECT ${join(counts, ", ")}`));
  } catch (error) {
    if (!/^(22|42)/.test(sqlState(error) ?? "")) throw error;
    await checkLines(db, source, lines.slice(0, lines.length >> 1));
    await checkLines(db, source, lines.slice(lines.length >> 1));
    throw error;
  }
}

async function checkLine(db: Database, source: KeyFile, { number, key }: KeyLine): Promise<void> {
  const { file, table, headerLine } = source;
  const values = valuesOf(source, key);
  try {
    keyAsText(values);
    await checkKey(db, table, values);
  } catch (error) {
    if (!(error instanceof DrainError)) throw error;
    throw malformed(file, number, headerLine ? error.message : `${error.message} ${headerAdvice(table)}`);
  }
}
