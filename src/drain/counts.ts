import type { Progress } from "../errors.ts";
import type { Counts } from "./types.ts";

export const NO_COUNTS: Counts = { deletedByTable: {}, updatedByTable: {} };

export function addTallies(...tallies: Record<string, number>[]): Record<string, number> {
  const sum: Record<string, number> = {};
  for (const [name, rows] of tallies.flatMap(Object.entries)) sum[name] = (sum[name] ?? 0) + rows;
  return sum;
}

export function addCounts(...counts: Counts[]): Counts {
  return {
    deletedByTable: addTallies(...counts.map((each) => each.deletedByTable)),
    updatedByTable: addTallies(...counts.map((each) => each.updatedByTable)),
  };
}

export function total(tally: Record<string, number>): number {
  return Object.values(tally).reduce((sum, rows) => sum + rows, 0);
}

export function rowsChanged(counts: Counts): number {
  return total(counts.deletedByTable) + total(counts.updatedByTable);
}

export function progressOf({ deletedByTable, updatedByTable }: Counts, partialRows: readonly string[]): Progress {
  return { deletedByTable, updatedByTable, partial: partialRows.length > 0, partialRows };
}
