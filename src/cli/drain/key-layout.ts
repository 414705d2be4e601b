import type { Options } from "csv-parse";
import { parse } from "csv-parse/sync";
import type { Column, Table } from "../../catalog/types.ts";
import { usageError } from "../../errors.ts";
import { requireKeys, soleKeyColumn } from "../../rows/parent.ts";

/** Where a file has its keys. */
export interface Layout {
  readonly options: Options;
  readonly columns: readonly Column[];
  /** The field of each column. */
  readonly positions: readonly number[];
  readonly hasHeader: boolean;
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

/** A file has a header if its first line names a key's columns, and otherwise one key a line. */
export function layoutOf(table: Table, start: Buffer, file: string): Layout {
  for (const delimiter of DELIMITERS) {
    const header = firstRecord(start, delimiter);
    for (const columns of requireKeys(table)) {
      const found = columns.map((column) => fieldsNamed(header, column));
      if (found.some((fields) => fields.length === 0)) continue;
      if (found.some((fields) => fields.length > 1))
        throw usageError("invalid_key", `The header of ${file} names a column of the key twice. Rename or remove one.`);
      // Spaces can be part of a key, unless the header shows that they are padding.
      const trim = header.some((name) => name !== name.trim());
      const options = { ...CSV, trim, delimiter: header.length > 1 ? delimiter : WHOLE_LINE };
      return { options, columns, positions: found.flat(), hasHeader: true, width: header.length };
    }
  }
  const column = soleKeyColumn(table);
  if (column)
    return {
      options: { ...CSV, delimiter: WHOLE_LINE },
      columns: [column],
      positions: [0],
      hasHeader: false,
      width: 1,
    };
  throw usageError("invalid_key", `${file}, line 1: the key's columns are not named. ${headerAdvice(table)}`);
}

export function headerAdvice(table: Table): string {
  const headers = requireKeys(table).map((key) => key.map(({ name }) => name).join(","));
  return `Start a CSV file with a header that has ${headers.join(" or ")}.`;
}

function firstRecord(start: Buffer, delimiter: string): string[] {
  // With the wrong delimiter a quote can seem to stay open.
  return parse(start, { ...CSV, delimiter, to: 1, skip_records_with_error: true })[0] ?? [];
}

function fieldsNamed(header: readonly string[], { name }: Column): number[] {
  const names = header.map((each) => each.trim().replace(/^"(.*)"$/, "$1"));
  const where = (matches: (each: string) => boolean): number[] => names.flatMap((each, i) => (matches(each) ? i : []));
  const exact = where((each) => each === name);
  return exact.length > 0 ? exact : where((each) => each.toLowerCase() === name.toLowerCase());
}
