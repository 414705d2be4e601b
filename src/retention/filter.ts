import { from } from "../catalog/expressions.ts";
import { tablesRead } from "../catalog/validate.ts";
import type { Connection } from "../db/connection.ts";
import { sql } from "../db/sql.ts";
import { type Expiry, isExpired } from "./policy.ts";

/** The tables, as SQL, whose other rows decide whether a row has expired. Fails if the role may not read one. */
export async function filterReads(tx: Connection, expiry: Expiry): Promise<Set<string>> {
  const { source } = expiry;
  const read = await tablesRead(
    tx,
    sql`SELECT FROM ${from(source)} WHERE ${isExpired(expiry, new Date().toISOString())}`,
  );
  // One scan of each physical table is for the row itself.
  const own = new Set(source.physicalTables.map(({ sqlName }) => sqlName));
  return new Set(read.filter((table) => !own.delete(table)));
}
