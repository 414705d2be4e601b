import { pipeline } from "node:stream";
import { type Options, parse } from "csv-parse";
import { parse as parseNow } from "csv-parse/sync";
import { isText } from "../../catalog/tables.ts";
import type { Column, Table } from "../../catalog/types.ts";
import { type DrainError, usageError } from "../../errors.ts";
import { requireKeys, soleKeyColumn } from "../../rows/parent.ts";

export interface Line {
  /** Of the record's last line, from 1. */
  readonly number: number;
  readonly fields: string[];
  /** It spans lines and is not strict CSV, so a quote may have swallowed the lines of other keys. */
  readonly hasStrayQuote: boolean;
}

/** Where a file has its keys. */
export interface Layout {
  readonly options: Options;
  readonly columns: readonly Column[];
  /** The field of each column. */
  readonly positions: readonly number[];
  /** 0 without a header. */
  readonly headerLine: number;
  /** How many fields a line must have: with more or fewer, its key could be in another place. */
  readonly width: number;
}

export const DELIMITERS = [",", ";", "\t", "|"];
/** No key can hold this, so a whole line is one field. */
const WHOLE_LINE = "\0\0\0\0";
/** A title or a comment may push the header down this far. */
const MOST_LINES_TO_HEADER = 100;
/** A lone "#" heads a column of line numbers. */
const MAY_BE_COMMENT = /^\s*(#|--|\/\/)\s*\S/;

const CSV: Options = {
  bom: true,
  record_delimiter: ["\r\n", "\n", "\r"],
  relax_quotes: true,
  relax_column_count: true,
  max_record_size: 10e6,
};

/** The records that are not blank, some at a time: to wait for each takes longer than to parse it. */
export async function* linesOf(bytes: Buffer[] | AsyncIterable<Buffer>, options: Options): AsyncGenerator<Line[]> {
  // An error ends the loop below, so the callback has nothing to do.
  const parser = pipeline(bytes, parse({ ...CSV, ...options, raw: true }), () => {});
  const strict = { ...CSV, ...options, relax_quotes: false, skip_records_with_error: true };
  // The parser's own line numbers are slow to get, and count a CRLF within quotes twice.
  let number = 0;
  for await (const first of parser) {
    const lines: Line[] = [];
    for (let parsed = first; parsed; parsed = parser.read()) {
      const fields: string[] = parsed.record;
      const text = fields.join("");
      const breaks = text.match(/\r\n?|\n/g)?.length ?? 0;
      number += 1 + breaks;
      // The parser gives a field back its opening quote if text follows the closing one.
      const isInDoubt = breaks > 0 && fields.some((field) => /^".*[\r\n]/s.test(field));
      const hasStrayQuote = isInDoubt && parseNow(parsed.raw, strict).length !== 1;
      if (text.trim()) lines.push({ number, fields, hasStrayQuote });
    }
    yield lines;
  }
}

/** The first line that names a key's columns is the header, and so gives the separator. Without one, each line is a key. */
export async function layoutOf(table: Table, start: Buffer, file: string): Promise<Layout> {
  const firstLines = async (delimiter: string): Promise<Line[]> => {
    // With the wrong separator a quote can seem to stay open.
    const options = { delimiter, to: MOST_LINES_TO_HEADER, skip_records_with_error: true };
    const lines: Line[] = [];
    for await (const some of linesOf([start], options)) lines.push(...some);
    return lines;
  };
  const told = (await firstLines(WHOLE_LINE)).flatMap((line) => separatorIn(line) ?? []);
  const headers: (Layout & { doubt: number })[] = [];
  for (const delimiter of [WHOLE_LINE, ...told, ...DELIMITERS])
    for (const line of await firstLines(delimiter))
      for (const layout of asHeader(table, line, delimiter)) headers.push({ ...layout, doubt: doubtOf(line, layout) });
  const least = Math.min(...headers.map(({ doubt }) => doubt));
  const [first, ...later] = headers
    .filter(({ doubt }) => doubt === least)
    .sort((one, other) => one.headerLine - other.headerLine);
  if (!first) {
    const column = soleKeyColumn(table);
    if (!column) throw malformed(file, 1, `the key's columns are not named. ${headerAdvice(table)}`);
    return { options: { delimiter: WHOLE_LINE }, columns: [column], positions: [0], width: 1, headerLine: 0 };
  }
  const { headerLine, columns, positions } = first;
  if (positions.length > columns.length)
    throw malformed(file, headerLine, "the header names a column of the key twice. Rename or remove one.");
  // Had a title been taken for the header, the server would accept the wrong column's values as text.
  const rival = later.find((each) => each.headerLine > headerLine && `${each.positions}` !== `${positions}`);
  const problem = `this or line ${headerLine} could be the header. Remove any title, or keep only the key's columns.`;
  if (rival && columns.every(isText)) throw malformed(file, rival.headerLine, problem);
  return first;
}

/**
 * A comment may list the columns, and a title may end in ", id". But a header, too, can begin as in "# of posts", or have
 * spaces. For a text key nothing would show that the wrong line was taken, so a title is in no more doubt.
 */
function doubtOf({ fields }: Line, { options, columns }: Layout): number {
  if (MAY_BE_COMMENT.test(fields[0] ?? "")) return 2;
  return options.trim && !columns.every(isText) ? 1 : 0;
}

/** Excel's way to name the separator. */
export function separatorIn({ number, fields }: Line): string | undefined {
  return number === 1 ? /^sep=(.)$/i.exec(fields.join())?.[1] : undefined;
}

function asHeader(table: Table, { number, fields }: Line, delimiter: string): Layout[] {
  // Spaces can be part of a key, unless the header shows that they are padding.
  const options = { delimiter, trim: fields.some((name) => name !== name.trim()) };
  return requireKeys(table).flatMap((columns) => {
    const found = columns.map((column) => fieldsNamed(fields, column));
    if (found.some(({ length }) => length === 0)) return [];
    return { options, columns, positions: found.flat(), width: fields.length, headerLine: number };
  });
}

function fieldsNamed(header: readonly string[], { name }: Column): number[] {
  const names = header.map((each) => each.trim().replace(/^"(.*)"$/, "$1"));
  const where = (matches: (each: string) => boolean): number[] => names.flatMap((each, i) => (matches(each) ? i : []));
  const exact = where((each) => each === name);
  return exact.length > 0 ? exact : where((each) => each.toLowerCase() === name.toLowerCase());
}

export function malformed(file: string, line: unknown, problem: string): DrainError {
  return usageError("invalid_key", `${file}, line ${line}: ${problem}`);
}

export function headerAdvice(table: Table): string {
  const headers = requireKeys(table).map((key) => key.map(({ name }) => name).join(","));
  return `Start a CSV file with a header that has ${headers.join(" or ")}.`;
}
