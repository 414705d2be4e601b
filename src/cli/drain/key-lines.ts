import { finished } from "node:stream/promises";
import { promisify } from "node:util";
import { type Options, Parser } from "csv-parse";
import { parse } from "csv-parse/sync";

export interface Line {
  /** Of the record's last line, from 1. */
  readonly number: number;
  readonly fields: string[];
  /** It spans lines and is not strict CSV, so a quote may have swallowed the lines of other keys. */
  readonly hasStrayQuote?: boolean;
}

/** More lines than this holds would live long enough to make the heap grow. */
const PIECE_BYTES = 16_384;

/** Collects its records. Handing them on one by one, or with `info`, takes longer than parsing them. */
class LineParser extends Parser {
  readonly found: Line[] = [];
  readonly #given: Options;
  #lastLine = 0;
  /** The parser counts a CRLF within quotes as two lines. */
  #extraLines = 0;

  constructor(options: Options) {
    super({ ...options, raw: true });
    this.#given = options;
  }

  override push(parsed: { record: string[]; raw: string } | null): boolean {
    if (parsed === null) return super.push(null);
    const { record: fields, raw } = parsed;
    const long = this.info.lines > this.#lastLine + 1 ? fields.filter((field) => /[\r\n]/.test(field)) : [];
    for (const field of long) this.#extraLines += field.split("\r\n").length - 1;
    this.#lastLine = this.info.lines;
    // The parser gives a field back its opening quote if text follows the closing one.
    const hasStrayQuote = long.some((field) => field.startsWith('"')) && !this.#isStrict(raw);
    this.found.push({ number: this.#lastLine - this.#extraLines, fields, hasStrayQuote });
    return true;
  }

  #isStrict(raw: string): boolean {
    return (
      parse(raw, { ...this.#given, from_line: 1, relax_quotes: false, skip_records_with_error: true }).length === 1
    );
  }
}

/** Gives the records of CSV, some at a time. */
export async function* linesOf(chunks: AsyncIterable<Buffer>, options: Options): AsyncGenerator<Line[]> {
  // The callback of `write` gets the error too.
  const parser = new LineParser(options).on("error", () => {});
  const write = promisify((piece: Buffer, done: (error?: Error | null) => void) => parser.write(piece, done));
  for await (const chunk of chunks) {
    for (let at = 0; at < chunk.length; at += PIECE_BYTES) {
      await write(chunk.subarray(at, at + PIECE_BYTES));
      yield parser.found.splice(0);
    }
  }
  await finished(parser.end().resume());
  yield parser.found;
}
