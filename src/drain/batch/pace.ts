import { z } from "zod";

/** How large the next page of one table should be. */
export const paceSchema = z.object({
  size: z.number().min(1),
  /** Rows changed for each row of the last page. */
  weight: z.number(),
  /** How many more pages to count before trusting a page to fit. */
  doubt: z.number(),
});
export type Pace = z.infer<typeof paceSchema>;

const TARGET_MS = 50;
const MOST_GROWTH = 4;
const PAGES_IN_DOUBT = 4;

/** Nothing is known yet of what lies below a row, so a table with rows below it starts small. */
export function startPace(hasRowsBelow: boolean): Pace {
  return { size: hasRowsBelow ? 16 : 1_000, weight: 1, doubt: hasRowsBelow ? 1 : 0 };
}

/** The size of a page that should change no more than `rows`. */
export function pageSize({ size, weight }: Pace, rows: number): number {
  // Cascades vary from page to page, and one row too many costs the whole batch.
  const fitting = weight > 1 ? (0.85 * rows) / weight : rows;
  return Math.max(1, Math.floor(Math.min(size, fitting)));
}

export function speedUp(pace: Pace, pageRows: number, changedRows: number, milliseconds: number): void {
  const inTime = (pageRows * TARGET_MS) / Math.max(milliseconds, 0.1);
  // The cause of a miss lies somewhere in the next four pages, and growing would only run into it again.
  const grown = pace.doubt > 1 ? pace.size : Math.max(pace.size, Math.min(inTime, pageRows * MOST_GROWTH));
  pace.size = Math.max(1, milliseconds > TARGET_MS ? inTime : grown);
  pace.weight = changedRows / Math.max(1, pageRows);
  pace.doubt = Math.max(0, pace.doubt - 1);
}

export function slowDown(pace: Pace, pageRows: number): void {
  pace.size = Math.max(1, Math.floor(pageRows / 4));
  pace.doubt = PAGES_IN_DOUBT;
}
