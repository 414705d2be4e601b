import { type Owner, WHOLE_READ_LIMITS } from "../archive/archives.ts";
import type { Connection } from "../db/connection.ts";
import type { Database } from "../db/database.ts";
import { messageOf, sqlState } from "../db/errors.ts";
import { outwaitLocks } from "../db/locks.ts";
import { join, raw, type Sql, sql } from "../db/sql.ts";
import { type Finding, finding } from "../findings/catalogue.ts";

/** What the searches of one `verify` have found so far. */
export class Tally {
  readonly rowsByTable: Record<string, number> = {};
  readonly kept: Record<string, number> = {};
  readonly rowsByColumn: Record<string, number> = {};
  readonly checked = new Set<string>();
  readonly archiveIds = new Set<string>();
  readonly hookCallIds = new Set<string>();
  readonly findings: Finding[] = [];
  archives: Owner[] = [];
  drainId: string | undefined;

  add(list: "rowsByTable" | "kept" | "rowsByColumn", label: string, rows: string | undefined): void {
    if (Number(rows) > 0) this[list][label] = (this[list][label] ?? 0) + Number(rows);
  }

  doubt(place: string, cause: string): void {
    const found = finding("not_verified", { place, cause });
    if (!this.findings.some(({ problem }) => problem === found.problem)) this.findings.push(found);
  }

  /** What the server refuses, such as for a missing privilege, ends only the search of this place. */
  async search(place: string, work: () => Promise<void>): Promise<void> {
    try {
      await work();
    } catch (error) {
      if (sqlState(error) === undefined) throw error;
      this.doubt(place, messageOf(error));
    }
  }
}

/** A column with no index is scanned in one statement, so that no row can move out of its sight. */
export function scan<Result>(db: Database, work: (tx: Connection) => Promise<Result>): Promise<Result> {
  const withScans = async (tx: Connection): Promise<Result> => {
    tx.set("enable_seqscan", "on");
    const result = await work(tx);
    // A foreign table may report its failure only when the next statement closes its scan.
    await tx.rows(sql`SELECT`);
    return result;
  };
  return outwaitLocks(() => db.read(withScans, undefined, WHOLE_READ_LIMITS));
}

export function anyOf(conditions: readonly Sql[]): Sql {
  return sql`(${join([raw("false"), ...conditions.map((each) => sql`(${each})`)], " OR ")})`;
}

export function countOf(condition: Sql): Sql {
  return sql`count(*) FILTER (WHERE ${condition})`;
}
