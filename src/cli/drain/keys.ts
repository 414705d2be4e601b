import { isText } from "../../catalog/tables.ts";
import type { Table } from "../../catalog/types.ts";
import { usageError } from "../../errors.ts";
import { keyValues, requireKeys, soleKeyColumn } from "../../rows/parent.ts";

/** Reads keys from the command line: one word each, or else a `column=value` word for each column. */
export function parseKeys(table: Table, words: readonly string[]): Record<string, string>[] {
  const only = soleKeyColumn(table);
  const keys = requireKeys(table);
  const namesColumn = (word: string): boolean => keys.flat().some(({ name }) => word.startsWith(`${name}=`));
  if (only && !(keys.length > 1 && words.every(namesColumn))) {
    // A text key may itself look like id=1, so only other types can shed that prefix.
    const value = (word: string): string =>
      !isText(only) && word.startsWith(`${only.name}=`) ? word.slice(only.name.length + 1) : word;
    return words.map((word) => keyValues(table, value(word)));
  }
  const pairs = words.map((word) => /^([^=]*)=(.*)$/s.exec(word)?.slice(1) ?? ["", word]);
  const width = new Set(pairs.map(([column]) => column)).size;
  return Array.from({ length: Math.ceil(pairs.length / width) }, (_, i) =>
    keyValues(table, Object.fromEntries(pairs.slice(i * width, (i + 1) * width))),
  );
}

export function parseKey(table: Table, words: readonly string[]): Record<string, string> {
  const [key, another] = parseKeys(table, words);
  if (key && !another) return key;
  throw usageError("invalid_key", "This command takes one key. Quote a key that holds spaces; enqueue takes several.");
}
