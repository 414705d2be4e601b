import type { Database } from "../db/database.ts";
import { isConnectionLoss, messageOf } from "../db/errors.ts";
import { raw } from "../db/sql.ts";

const LIMITS = { statementMs: 2_000, lockMs: 100 };

/** A throttle query that holds work up: it gave true, or else `failure`. */
export interface Objection {
  readonly name: string;
  readonly failure?: string;
}

/** Runs each query in a read-only transaction of its own. No row and NULL count as false, and any other type fails. */
export async function askQueries(db: Database, queries: Readonly<Record<string, string>>): Promise<Objection[]> {
  const objections: Objection[] = [];
  for (const [name, query] of Object.entries(queries)) {
    const statement = raw(`SELECT bool_or(answer IS TRUE) FROM (${query.replace(/[;\s]+$/, "")}\n) query (answer)`);
    try {
      const [result] = await db.read((tx) => tx.all([statement], true), undefined, LIMITS);
      if (result?.rows[0]?.[0] === "t") objections.push({ name });
    } catch (error) {
      if (isConnectionLoss(error)) throw error;
      objections.push({ name, failure: messageOf(error) });
    }
  }
  return objections;
}
