import type { Connection } from "../db/connection.ts";
import { raw, sql } from "../db/sql.ts";
import type { Part } from "../rows/shape.ts";
import type { Target } from "./target.ts";

export const isLate = ({ shape }: Part): boolean => shape.update?.hasKey === false;

const root = (oid: string): string => `coalesce(pg_partition_root(${oid})::oid, ${oid})`;

/**
 * The parts of one batch, by the statement that writes them. Foreign keys are checked at the end of a statement, so one
 * for all tables needs no order and satisfies cycles. But a CHECK's function or a BEFORE trigger runs at once, and may
 * look for the row's parent. So its table comes a statement after those above it, and takes those below it along.
 */
export async function inStatements(
  tx: Connection,
  parts: readonly Part[],
  targets: ReadonlyMap<string, Target>,
): Promise<Part[][]> {
  const all = [...targets.values()];
  const readers = all.filter(({ hasBeforeTrigger, readingChecks }) => hasBeforeTrigger || readingChecks.length > 0);
  const oidsOf = (some: readonly Target[]): string[] => some.map(({ oid }) => oid);
  const query = sql`
    WITH RECURSIVE edges AS (
      SELECT DISTINCT ${raw(root("conrelid"))} AS child, ${raw(root("confrelid"))} AS parent
      FROM pg_constraint WHERE contype = 'f' AND NOT condeferred),
    below (reader, member) AS (
      SELECT oid, oid FROM unnest(${oidsOf(readers)}::oid[]) oid
      UNION SELECT reader, child FROM below JOIN edges ON parent = member WHERE child = ANY (${oidsOf(all)}::oid[]))
    SELECT member, count(*) FROM below GROUP BY 1`;
  const readersAbove = new Map(readers.length > 0 && all.length > 1 ? await tx.rows<[string, string]>(query) : []);
  const turnOf = ({ shape }: Part): number => Number(readersAbove.get((targets.get(shape.table) as Target).oid) ?? 0);
  const early = parts.filter((part) => !isLate(part)).sort((one, other) => turnOf(one) - turnOf(other));
  // Rows without a key follow part by part, or two parts could pick the same one.
  return [...Map.groupBy(early, turnOf).values(), ...parts.filter(isLate).map((part) => [part])];
}
