import { isText } from "../catalog/tables.ts";
import type { Table } from "../catalog/types.ts";
import { usageError } from "../errors.ts";
import { keyColumns, keyValues } from "../rows/parent.ts";

/** Reads keys from the command line: one word each, or for a composite key a `column=value` word for each column. */
export function parseKeys(table: Table, words: readonly string[]): Record<string, string>[] {
  const columns = keyColumns(table);
  const [only] = columns;
  if (only && columns.length === 1) {
    // A text key may itself look like id=1, so only other types can shed that prefix.
    const value = (word: string): string =>
      !isText(only) && word.startsWith(`${only.name}=`) ? word.slice(only.name.length + 1) : word;
    return words.map((word) => ({ [only.name]: value(word) }));
  }
  return Array.from({ length: Math.ceil(words.length / columns.length) }, (_, i) => {
    const pairs = words
      .slice(i * columns.length, (i + 1) * columns.length)
      .map((word) => /^([^=]*)=(.*)$/s.exec(word)?.slice(1) ?? ["", word]);
    return keyValues(table, Object.fromEntries(pairs));
  });
}

export function parseKey(table: Table, words: readonly string[]): Record<string, string> {
  const [key, another] = parseKeys(table, words);
  if (key && !another) return key;
  throw usageError("invalid_key", "This command takes one key. Quote a key that holds spaces; enqueue takes several.");
}
