import { inspect } from "node:util";
import { namingKeys } from "../catalog/indexes.ts";
import type { Column, Table } from "../catalog/types.ts";
import type { Database } from "../db/database.ts";
import { messageAboutInput, sqlState } from "../db/errors.ts";
import { join, raw, sql } from "../db/sql.ts";
import { usageError } from "../errors.ts";

export type KeyValue = string | number | bigint;
/** One value, or a value for each column of a composite key. */
export type ParentKey = KeyValue | Record<string, KeyValue>;

export interface Parent {
  /** As in SQL: `projects`, `"My App"."Org"`. */
  readonly table: string;
  readonly key: ParentKey;
}

/** For all of a key's values together. The SQL function `request` has the same limit. */
const MOST_KEY_BYTES = 8_192;

function requireShort(values: readonly unknown[]): void {
  const bytes = values.reduce<number>((sum, each) => sum + (typeof each === "string" ? Buffer.byteLength(each) : 0), 0);
  if (bytes <= MOST_KEY_BYTES) return;
  const problem = `A key of ${bytes} bytes is past the limit of ${MOST_KEY_BYTES}.`;
  throw usageError("invalid_key", `${problem} Pass the row's key, not its contents.`);
}

function valueAsText(value: unknown): string {
  if (typeof value === "string" && !value.includes("\0") && value.isWellFormed()) return value;
  if (typeof value === "bigint" || Number.isSafeInteger(value)) return String(value);
  const problem = typeof value === "number" ? "is not a safe integer, and may have been rounded" : "is not a key";
  const shown = inspect(value, { depth: 0, maxStringLength: 100, maxArrayLength: 5 }).slice(0, 200);
  throw usageError("invalid_key", `${shown} ${problem}. Pass the key as a string or a bigint.`);
}

/** Keys travel as text, and the server parses them. */
export function keyAsText(key: ParentKey): string | Record<string, string> {
  const isComposite =
    typeof key === "object" && key !== null && [Object.prototype, null].includes(Object.getPrototypeOf(key));
  requireShort(isComposite ? Object.values(key) : [key]);
  if (!isComposite) return valueAsText(key);
  return Object.fromEntries(Object.entries(key).map(([column, value]) => [column, valueAsText(value)]));
}

export function requireKeys(table: Table): [Column[], ...Column[][]] {
  const [first, ...others] = namingKeys(table);
  if (first) return [first, ...others];
  throw usageError("no_key", `${table.sqlName} has no key to name a row by. Add a primary key or a unique constraint.`);
}

/** The key that consists of exactly these columns. */
export function keyWith(table: Table, names: readonly string[]): Column[] {
  const keys = requireKeys(table);
  const key = keys.find(
    (columns) => columns.length === names.length && columns.every(({ name }) => names.includes(name)),
  );
  if (key) return key;
  const lists = keys.map((columns) => `(${columns.map(({ name }) => name).join(", ")})`).join(" or ");
  const example = keys[0].map(({ name }) => `${name}=…`).join(" ");
  const remedy =
    keys.length > 1 ? `It has no primary key, so name the columns of one: ${example}` : `Give exactly that: ${example}`;
  throw usageError("invalid_key", `The key of ${table.sqlName} is ${lists}. ${remedy}`);
}

/** Sequences and random UUIDs give each value once. A slug, a name or a date can pass to another row. */
export function canBeReused(key: readonly Column[]): boolean {
  return key.some(({ type }) => !["smallint", "integer", "bigint", "uuid"].includes(type));
}

/** The column that a bare value stands for, if only one can be meant. */
export function soleKeyColumn(table: Table): Column | undefined {
  const [column, other] = requireKeys(table)
    .filter((columns) => columns.length === 1)
    .flat();
  return other ? undefined : column;
}

/** The key by column, in the key's own order. */
export function keyValues(table: Table, key: ParentKey): Record<string, string> {
  const text = keyAsText(key);
  const given = typeof text === "string" ? { [soleKeyColumn(table)?.name ?? ""]: text } : text;
  return Object.fromEntries(keyWith(table, Object.keys(given)).map(({ name }) => [name, given[name] as string]));
}

/** Has the server parse the key, so that a malformed one is not mistaken for a failure of the drain. */
export async function checkKey(db: Database, table: Table, values: Record<string, string>): Promise<void> {
  const key = keyWith(table, Object.keys(values));
  const casts = key.map(({ name, type }) => sql`${values[name]}::${raw(type)}`);
  try {
    await db.withConnection((connection) => connection.rows(sql`SELECT ${join(casts, ", ")}`));
  } catch (error) {
    if (!/^(22|42)/.test(sqlState(error) ?? "")) throw error;
    const columns = key.map(({ name, type }) => `${name} (${type})`);
    throw usageError(
      "invalid_key",
      `Not a key of ${table.sqlName}: ${messageAboutInput(error)}. Give its ${columns.join(" and ")}.`,
    );
  }
}
