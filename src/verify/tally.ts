import type { Owner } from "../archive/archives.ts";
import { messageOf, sqlState } from "../db/errors.ts";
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

export function anyOf(conditions: readonly Sql[]): Sql {
  return sql`(${join([raw("false"), ...conditions.map((each) => sql`(${each})`)], " OR ")})`;
}

export function countOf(condition: Sql): Sql {
  return sql`count(*) FILTER (WHERE ${condition})`;
}
