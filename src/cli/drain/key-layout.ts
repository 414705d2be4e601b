import type { Options } from "csv-parse";
import { parse } from "csv-parse/sync";
import type { Column, Table } from "../../catalog/types.ts";
import { type DrainError, usageError } from "../../errors.ts";
import { requireKeys, soleKeyColumn } from "../../rows/parent.ts";
import type { Line } from "./key-lines.ts";

/** Where a file has its keys. */
export interface Layout {
  readonly options: Options;
  readonly columns: readonly Column[];
  /** The field of each column. */
  readonly positions: readonly number[];
  /** 0 without a header. */
  readonly headerLine: number;
  /** The lines above the header. */
  readonly titles: readonly Line[];
  /** How many fields a line must have: with more or fewer, its key could be in another place. */
  readonly width: number;
}

export const DELIMITERS = [",", ";", "\t", "|"];
/** No key can hold this, so a whole line is one field. */
const WHOLE_LINE = "\0\0\0\0";

const CSV: Options = {
  bom: true,
  record_delimiter: ["\r\n", "\n", "\r"],
  relax_quotes: true,
  relax_column_count: true,
  skip_empty_lines: true,
  skip_records_with_empty_values: true,
  max_record_size: 10e6,
};

/** A title or a comment may push the header down this far. */
const MOST_LINES_TO_HEADER = 20;

/** A file has a header if one of its first lines names a key's columns, and otherwise one key a line. */
export function layoutOf(table: Table, start: Buffer, file: string): Layout {
  const [first] = DELIMITERS.flatMap((delimiter) => headedLayout(table, start, delimiter, file) ?? []).sort(
    (one, other) => one.headerLine - other.headerLine,
  );
  if (first) return first;
  const column = soleKeyColumn(table);
  if (!column) throw malformed(file, 1, `the key's columns are not named. ${headerAdvice(table)}`);
  const [top] = firstLines(start, WHOLE_LINE);
  // Excel's way to name the separator.
  const skipped = top && /^sep=.$/i.test(top.fields.join()) ? top.number : 0;
  const options = { ...CSV, delimiter: WHOLE_LINE, from_line: skipped + 1 };
  return { options, columns: [column], positions: [0], width: 1, headerLine: 0, titles: [] };
}

function headedLayout(table: Table, start: Buffer, delimiter: string, file: string): Layout | undefined {
  const lines = firstLines(start, delimiter);
  for (const [i, { number, fields: header }] of lines.entries()) {
    for (const columns of requireKeys(table)) {
      const found = columns.map((column) => fieldsNamed(header, column));
      if (found.some((fields) => fields.length === 0)) continue;
      if (found.some((fields) => fields.length > 1))
        throw usageError("invalid_key", `The header of ${file} names a column of the key twice. Rename or remove one.`);
      // Spaces can be part of a key, unless the header shows that they are padding.
      const trim = header.some((name) => name !== name.trim());
      const width = header.length;
      const options = { ...CSV, trim, delimiter: width > 1 ? delimiter : WHOLE_LINE, from_line: number + 1 };
      const titles = lines
        .slice(0, i)
        .map((line) => (width > 1 ? line : { ...line, fields: [line.fields.join(delimiter)] }));
      return { options, columns, positions: found.flat(), width, headerLine: number, titles };
    }
  }
  return undefined;
}

export function malformed(file: string, line: unknown, problem: string): DrainError {
  return usageError("invalid_key", `${file}, line ${line}: ${problem}`);
}

export function headerAdvice(table: Table): string {
  const headers = requireKeys(table).map((key) => key.map(({ name }) => name).join(","));
  return `Start a CSV file with a header that has ${headers.join(" or ")}.`;
}

function firstLines(start: Buffer, delimiter: string): Line[] {
  const lines: Line[] = [];
  parse(start, {
    ...CSV,
    delimiter,
    to: MOST_LINES_TO_HEADER,
    // With the wrong delimiter a quote can seem to stay open.
    skip_records_with_error: true,
    on_record: (fields: string[], { lines: number }) => {
      lines.push({ number, fields });
      return fields;
    },
  });
  return lines;
}

function fieldsNamed(header: readonly string[], { name }: Column): number[] {
  const names = header.map((each) => each.trim().replace(/^"(.*)"$/, "$1"));
  const where = (matches: (each: string) => boolean): number[] => names.flatMap((each, i) => (matches(each) ? i : []));
  const exact = where((each) => each === name);
  return exact.length > 0 ? exact : where((each) => each.toLowerCase() === name.toLowerCase());
}
