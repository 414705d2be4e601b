import { describeRejection } from "../catalog/culprit.ts";
import { columnValues } from "../catalog/expressions.ts";
import type { Graph } from "../catalog/graph.ts";
import type { Table } from "../catalog/types.ts";
import type { Connection } from "../db/connection.ts";
import { isRejection, isTimeout } from "../db/errors.ts";
import { sql } from "../db/sql.ts";
import { type Finding, finding } from "../findings/catalogue.ts";
import { identityOf } from "../rows/row.ts";
import { fromSelection, type PhysicalSelection, type Selection } from "../rows/select.ts";
import { deleteStatement } from "../rows/write.ts";

/** In the message of an error with which a rehearsal ends itself. */
export const MARK = "pgdrain_probe_";

export function keptRow(table: Table): string {
  const names = table.triggers.filter((each) => each.onDelete && each.isBefore).map(({ sqlName }) => sqlName);
  return `${names.length > 0 ? `trigger ${names.join(" or ")}` : "a trigger or rule"} on ${table.label} keeps the row`;
}

/** `unknown`: it timed out. A trigger that itself works through the rows below is slow only while they are there. */
export type Probed = "goes" | "kept" | "unknown" | Error;

export function isRejectionOrTimeout(error: unknown): boolean {
  return isRejection(error) || isTimeout(error);
}

/**
 * Sends the DELETE of `count` rows in a statement that then fails, with the number of those that went in its message.
 * So it meets every BEFORE trigger, and stops short of the cascade.
 */
export async function probeDelete(tx: Connection, rows: Selection, count: number): Promise<Probed> {
  const statement = sql`
    WITH pgdrain_gone AS (${deleteStatement(rows)} RETURNING 1) SELECT (${MARK}::text || count(*))::int FROM pgdrain_gone`;
  const error = (await tx.rehearse(() => tx.rows(statement), isRejectionOrTimeout)) as Error;
  const [, gone] = error.message.split(MARK);
  if (gone === undefined) return isTimeout(error) ? "unknown" : error;
  return Number.parseInt(gone, 10) < count ? "kept" : "goes";
}

export function probeFindings(probed: Probed, graph: Graph, table: Table): Finding[] {
  if (probed instanceof Error) return [finding("delete_rejected", { cause: describeRejection(probed, graph) })];
  return probed === "kept" ? [finding("delete_rejected", { cause: keptRow(table) })] : [];
}

/** One version of a row, for which a probe's answer holds. */
export interface Version {
  readonly physical: Table;
  readonly identity: string[];
  readonly id: string;
}

/** Adds the rows' versions to `versions`, once the connection has been flushed. */
export function queueVersions(tx: Connection, rows: PhysicalSelection, versions: Version[]): void {
  const { physical } = rows;
  tx.queue(
    sql`SELECT xmin, ${columnValues(identityOf(physical))} FROM ${fromSelection(rows)} WHERE ${rows.where}`,
    (found) => {
      for (const row of found.rows)
        versions.push({ physical, identity: row.slice(1), id: JSON.stringify([physical.oid, ...row]) });
    },
  );
}
