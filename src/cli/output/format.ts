import { styleText } from "node:util";
import Table from "cli-table3";
import type { Forecast } from "../../drain/forecast/rate.ts";
import type { Counts } from "../../drain/types.ts";
import type { Progress } from "../../errors.ts";
import { clip } from "../../findings/summary.ts";
import { counted, number, printable, sections } from "./text.ts";

export { findingsText } from "./findings-text.ts";
export { counted, number, printable, sections };

type Cell = string | number | Date | null | undefined;

function cell(value: Cell): Table.Cell {
  if (typeof value === "number") return { content: number(value), hAlign: "right" };
  if (value instanceof Date) return `${value.toISOString().slice(0, 19).replace("T", " ")}Z`;
  return printable(value ?? "-");
}

const BORDERS = Object.keys(new Table().options.chars);

/** Columns without borders, so that the output can be cut and searched. `head` may be empty. */
export function table(head: string[], rows: readonly Cell[][]): string {
  const chars = { ...Object.fromEntries(BORDERS.map((name) => [name, ""])), middle: "  " };
  const style = { head: [], border: [], "padding-left": 0, "padding-right": 0 };
  const lines = new Table({ head: head.map((name) => styleText("bold", name)), chars, style });
  lines.push(...rows.map((row) => row.map(cell)));
  return lines.toString().replace(/ +$/gm, "");
}

/** Rows by table in each of some columns, without the tables that have none. Those past `most` share a line. */
export function largestFirst(columns: Record<string, Record<string, number>>, most: number, heading = "Table"): string {
  const tallies = Object.values(columns);
  const sum = (rows: number[]): number => rows.reduce((all, each) => all + each, 0);
  const lines = [...new Set(tallies.flatMap(Object.keys))]
    .sort()
    .map((name) => ({ name, rows: tallies.map((tally) => tally[name] ?? 0) }))
    .filter(({ rows }) => sum(rows) > 0)
    .sort((one, other) => Math.max(...other.rows) - Math.max(...one.rows));
  const rest = lines.length > most + 1 ? lines.splice(most) : [];
  if (rest.length > 0) {
    const rows = tallies.map((_, i) => sum(rest.map((line) => line.rows[i] ?? 0)));
    lines.push({ name: `… and ${number(rest.length)} more`, rows });
  }
  return lines.length === 0
    ? ""
    : table(
        [heading, ...Object.keys(columns)],
        lines.map(({ name, rows }) => [name, ...rows]),
      );
}

export function countsTable({ deletedByTable, updatedByTable }: Counts, most = 15): string {
  return largestFirst({ Deleted: deletedByTable, Updated: updatedByTable }, most) || "No rows changed.";
}

const MOST_PARTIAL_ROWS = 3;

export function progressText(progress: Progress): string {
  const { partialRows } = progress;
  const partial = partialRows
    .slice(0, MOST_PARTIAL_ROWS)
    .map((row) => `Partial: ${clip(printable(row), 100)} stays, but some of the rows below it have gone.`);
  const rest = partialRows.length - partial.length;
  if (rest > 0) partial.push(`… and ${counted(rest, "more partial row")}, which --json lists.`);
  return sections(countsTable(progress), partial.join("\n"));
}

export function forecastText({ rows, estimatedRows, rowsPerSecond, etaSeconds }: Forecast): string {
  const parts = [
    estimatedRows === null ? counted(rows, "row") : `${number(rows)} of about ${counted(estimatedRows, "row")}`,
    rowsPerSecond > 0 && `${number(Math.ceil(rowsPerSecond))} a second`,
    etaSeconds && `${duration(etaSeconds)} left`,
  ];
  return parts.filter(Boolean).join(", ");
}

/** What a bulk job adds to a drain's counts. */
export interface BulkCounts {
  readonly matchedRows: number;
  readonly missingKeys: number;
  /** Listed rows that no longer met the condition when their turn came. */
  readonly unmatchedRows?: number;
  readonly skippedByKey: Record<string, number>;
}

/** Empty for a drain of one row. */
export function bulkText({ matchedRows, missingKeys, unmatchedRows }: Partial<BulkCounts>): string {
  if (matchedRows === undefined) return "";
  const missing = missingKeys ? `, and ${counted(missingKeys, "key has", "keys have")} no row` : "";
  if (unmatchedRows)
    return `${counted(matchedRows, "row")} matched. ${counted(unmatchedRows, "row no longer does, and stays", "rows no longer do, and stay")}.`;
  return `${counted(matchedRows, "row matches", "rows match")}${missing}.`;
}

export function duration(seconds: number): string {
  const [unit, size] = (
    [
      ["days", 86_400],
      ["hours", 3_600],
      ["minutes", 60],
    ] as const
  ).find(([, each]) => seconds >= 2 * each) ?? ["s", 1];
  return `${number(Math.round((10 * seconds) / size) / 10)} ${unit}`;
}
