import { equalsAny, from, isScalar } from "../../catalog/expressions.ts";
import type { Column, Source } from "../../catalog/types.ts";
import { validateWhere } from "../../catalog/validate.ts";
import type { Connection } from "../../db/connection.ts";
import type { Database } from "../../db/database.ts";
import { isTimeout, messageOf, sqlState } from "../../db/errors.ts";
import { condition, raw, type Sql, sql } from "../../db/sql.ts";
import { DrainError, usageError } from "../../errors.ts";
import { MOST_LIST_BYTES, requireFewEnough } from "../../rows/key-limits.ts";
import { type KeyList, keysOf, rowsIn } from "../lists/key-list.ts";
import { type Listing, listRows } from "../lists/list-rows.ts";
import { hasKey } from "../lists/listed-rows.ts";

/** Keys as someone gave them: they may repeat, and have no row. */
export interface GivenKeys {
  readonly columns: readonly Column[];
  readonly lists: readonly KeyList[];
}

export type Choice = { readonly where: string } | GivenKeys;

/** The rows that a choice means, on one snapshot. */
export interface Chosen {
  readonly lists: readonly KeyList[];
  readonly matchedRows: number;
  readonly missingKeys: number;
}

/** Lists the rows in physical order, so that a batch's rows lie together. */
export function chooseRows(db: Database, source: Source, choice: Choice, keyOf?: Listing["keyOf"]): Promise<Chosen> {
  const choose = async (tx: Connection): Promise<Chosen> => {
    const where = "where" in choice ? await validated(tx, source, choice.where) : await isGiven(tx, source, choice);
    const order = raw(`${source.table.alias}.tableoid, ${source.table.alias}.ctid`);
    const listing = { source, where, order, keyOf, mostBytes: MOST_LIST_BYTES };
    const { lists, isCut } = await listRows(tx, listing);
    requireFewEnough(rowsIn(lists), isCut ? Number.POSITIVE_INFINITY : 0);
    const matchedRows = rowsIn(lists);
    return {
      lists,
      matchedRows,
      missingKeys: "where" in choice ? 0 : await countMissing(tx, source, choice, matchedRows),
    };
  };
  return db.readAtLength(choose).catch((error) => Promise.reject(explain(error, source)));
}

async function validated(tx: Connection, source: Source, where: string): Promise<Sql> {
  if (where.trim() === "")
    throw usageError(
      "invalid_where",
      "--where is empty. Give an SQL condition; to delete every row, say --where true.",
    );
  await validateWhere(tx, source, where, "--where").catch((error) =>
    Promise.reject(error instanceof DrainError ? usageError("invalid_where", error.message) : error),
  );
  return condition(where);
}

async function isGiven(tx: Connection, source: Source, given: GivenKeys): Promise<Sql> {
  const keys = await shareKeys(tx, given);
  const [first, second] = given.columns;
  // One index scan is faster than a join, but would sort all the keys again for each partition.
  if (first && !second && isScalar(first) && source.physicalTables.length === 1)
    return equalsAny(first, sql`ARRAY(SELECT pgdrain_0::${raw(first.type)} FROM ${keys})`);
  return sql`EXISTS (SELECT FROM ${keys} WHERE ${hasKey(given.columns)})`;
}

async function countMissing(tx: Connection, source: Source, given: GivenKeys, matchedRows: number): Promise<number> {
  // Only with inheritance can one key have several rows.
  if (matchedRows === rowsIn(given.lists) && source.table.heirs.length === 0) return 0;
  const values = raw(given.columns.map(({ type }, i) => `pgdrain_${i}::${type}`).join(", "));
  const missing = await tx.value(sql`
    SELECT count(*) FROM (SELECT DISTINCT ${values} FROM ${sharedKeys(given)}
                          WHERE NOT EXISTS (SELECT FROM ${from(source)} WHERE ${hasKey(given.columns)})) missing`);
  return Number(missing);
}

/** Sends the keys list by list, for the server to keep until the transaction ends. Gives a FROM item of `pgdrain_0`, …. */
export async function shareKeys(tx: Connection, given: GivenKeys): Promise<Sql> {
  for (const [i, list] of given.lists.entries())
    await tx.rows(sql`SELECT set_config(${`pgdrain.list_${i}`}, ${keysOf(list)}, true) IS NULL`);
  return sharedKeys(given);
}

function sharedKeys({ columns, lists }: GivenKeys): Sql {
  const values = columns.map((_, i) => `unnest(keys[:][${i + 1}:${i + 1}]) AS pgdrain_${i}`);
  return raw(`(
    SELECT ${values.join(", ")} FROM (
      SELECT current_setting('pgdrain.list_' || n)::text[] AS keys FROM generate_series(0, ${lists.length - 1}) n OFFSET 0) lists
    ) pgdrain_given`);
}

function explain(error: unknown, { table }: Source): unknown {
  if (isTimeout(error)) {
    const remedy = "Index what the condition looks up, or choose fewer rows.";
    return new DrainError("failed", "listing_timed_out", `Listing the rows of ${table.label} timed out. ${remedy}`);
  }
  if (sqlState(error) === "42501")
    return new DrainError(
      "refused",
      "missing_grant",
      `Cannot list the rows of ${table.label}: ${messageOf(error)}. Use a role that may read them all.`,
    );
  if (!/^(2[125]|P0)/.test(sqlState(error) ?? "")) return error;
  const remedy = "Make it safe for every row, and have it change nothing.";
  return usageError("invalid_where", `--where fails on ${table.label}: ${messageOf(error)}. ${remedy}`);
}
