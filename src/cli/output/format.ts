import { styleText } from "node:util";
import Table from "cli-table3";
import type { Forecast } from "../../drain/forecast/rate.ts";
import type { Counts } from "../../drain/types.ts";
import type { Finding, Progress } from "../../errors.ts";

type Cell = string | number | Date | null | undefined;

export function number(value: number): string {
  return value.toLocaleString("en-US");
}

export function counted(value: number, one: string, many = `${one}s`): string {
  return `${number(value)} ${value === 1 ? one : many}`;
}

/** Keys and names come from outside, and must not steer the terminal. */
export function printable(text: string): string {
  return text.replace(/\p{Cc}/gu, (character) =>
    JSON.stringify(character)
      .slice(1, -1)
      .replace(/\p{Cc}/u, "?"),
  );
}

function cell(value: Cell): Table.Cell {
  if (typeof value === "number") return { content: number(value), hAlign: "right" };
  if (value instanceof Date) return `${value.toISOString().slice(0, 19).replace("T", " ")}Z`;
  return printable(value ?? "-");
}

const BORDERS = [
  "top",
  "top-mid",
  "top-left",
  "top-right",
  "bottom",
  "bottom-mid",
  "bottom-left",
  "bottom-right",
  "left",
  "left-mid",
  "mid",
  "mid-mid",
  "right",
  "right-mid",
];

/** Columns without borders, so that the output can be cut and searched. `head` may be empty. */
export function table(head: string[], rows: readonly Cell[][]): string {
  const chars = { ...Object.fromEntries(BORDERS.map((name) => [name, ""])), middle: "  " };
  const style = { head: [], border: [], "padding-left": 0, "padding-right": 0 };
  const lines = new Table({ head: head.map((name) => styleText("bold", name)), chars, style });
  lines.push(...rows.map((row) => row.map(cell)));
  return lines.toString().replace(/ +$/gm, "");
}

export function countsTable({ deletedByTable, updatedByTable }: Counts): string {
  const names = [...new Set([...Object.keys(deletedByTable), ...Object.keys(updatedByTable)])].sort();
  if (names.length === 0) return "No rows changed.";
  return table(
    ["Table", "Deleted", "Updated"],
    names.map((name) => [name, deletedByTable[name] ?? 0, updatedByTable[name] ?? 0]),
  );
}

export function progressText(progress: Progress): string {
  const partial = progress.partialRows.map(
    (row) => `Partial: ${printable(row)} stays, but some of the rows below it have gone.`,
  );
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
  readonly skippedByKey: Record<string, number>;
}

/** Empty for a drain of one row. */
export function bulkText({ matchedRows, missingKeys }: Partial<BulkCounts>): string {
  if (matchedRows === undefined) return "";
  const missing = missingKeys ? `, and ${counted(missingKeys, "key has", "keys have")} no row` : "";
  return `${counted(matchedRows, "row matches", "rows match")}${missing}.`;
}

export function findingsText(findings: readonly Finding[], stream: NodeJS.WriteStream = process.stdout): string {
  const label = ({ severity }: Finding): string =>
    styleText(severity === "error" ? "red" : "yellow", `${severity}:`, { stream });
  return findings
    .map((finding) => `${label(finding)} ${printable(finding.problem)}\n  ${printable(finding.remedy)}`)
    .join("\n");
}

export function sections(...parts: (string | false | null | undefined)[]): string {
  return parts.filter(Boolean).join("\n\n");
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
