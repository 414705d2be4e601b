import { fromPhysical } from "../catalog/expressions.ts";
import type { Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { condition, join, raw, type Sql, sql } from "../db/sql.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import { accessByTime, BY_BITMAP, learnAccess, planOf } from "./access.ts";
import { hasGroupIndex } from "./newest.ts";
import type { Expiry } from "./policy.ts";
import { isImmutable } from "./shifting.ts";

// The statements are spelled from a plan. There the server has put a virtual column's expression, which it will index,
// in the place of the column, which it will not. It has also left out the table's name, which a partition does not share.

const BY_SCAN = { seqscan: true, indexscan: false, indexonlyscan: false, bitmapscan: false };

export async function indexFindings(tx: Connection, expiry: Expiry): Promise<Finding[]> {
  const { source, time, newest, where, expiresAt } = expiry;
  // No index can hold what depends on more than the row.
  if (!newest && !(await isImmutable(tx, source, time ? expiresAt : where))) return [];
  if (time && !newest) await learnAccess(tx, expiry, time, source.physicalTables);
  const statements: string[] = [];
  for (const physical of source.physicalTables) {
    const definition = await missingIndex(tx, expiry, physical);
    if (definition) statements.push(`CREATE INDEX CONCURRENTLY ON ${physical.sqlName} ${definition};`);
  }
  if (statements.length === 0) return [];
  return [finding("missing_index", { lookup: subjectOf(expiry), isPerBatch: !!newest, statements })];
}

/** What an index for this expiry is on, for messages. */
export function subjectOf({ source: { table }, time, newest }: Expiry): string {
  if (newest) return `${table.label} (${[...newest.per, newest.order].map(({ name }) => name).join(", ")})`;
  return time?.column ? `${table.label}.${time.name}` : `the ${time ? "expiresAt" : "where"} of ${table.label}`;
}

async function missingIndex(tx: Connection, expiry: Expiry, physical: Table): Promise<string | undefined> {
  const { source, time, newest, where } = expiry;
  const rows = sql`SELECT FROM ${fromPhysical(physical, source)}`;
  const keysFor = async (values: Sql[]): Promise<string> => {
    const keys = (await planOf(tx, sql`${rows} ORDER BY ${join(values, ", ")}`, BY_SCAN))["Sort Key"] ?? [];
    const isColumn = (key: string): boolean => physical.columns.some(({ sqlName }) => sqlName === key);
    return `(${keys.map((key) => (isColumn(key) ? key : `(${key})`)).join(", ")})`;
  };
  if (newest) {
    const values = [...newest.per.map(({ sqlName }) => raw(sqlName)), newest.order.value];
    return hasGroupIndex(expiry, newest, physical) ? undefined : keysFor(values);
  }
  const matching = sql`${rows} WHERE ${condition(where)}`;
  const predicate = async (): Promise<string | undefined> =>
    (await isImmutable(tx, source, where)) ? (await planOf(tx, matching, BY_SCAN)).Filter : undefined;
  if (time) {
    if (await accessByTime(tx, expiry, time, physical)) return undefined;
    // An expression can fail on the rows that the filter leaves out.
    const partial = !time.column && (await predicate());
    return `${await keysFor([time.value])}${partial ? ` WHERE ${partial}` : ""}`;
  }
  const partial = (await planOf(tx, matching, BY_BITMAP))["Node Type"] === "Seq Scan" && (await predicate());
  // The predicate does all the work, and a constant key makes the smallest index.
  return partial ? `((true)) WHERE ${partial}` : undefined;
}
