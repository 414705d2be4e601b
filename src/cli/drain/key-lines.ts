import { finished } from "node:stream/promises";
import { promisify } from "node:util";
import { type Options, Parser } from "csv-parse";

export interface Line {
  /** Of the record's last line, from 1. */
  readonly number: number;
  readonly fields: string[];
}

/** More lines than this holds would live long enough to make the heap grow. */
const PIECE_BYTES = 16_384;

/** Collects its records. Handing them on one by one, or with `info`, takes longer than parsing them. */
class LineParser extends Parser {
  readonly found: Line[] = [];

  override push(fields: string[] | null): boolean {
    if (fields === null) return super.push(null);
    this.found.push({ number: this.info.lines, fields });
    return true;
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
