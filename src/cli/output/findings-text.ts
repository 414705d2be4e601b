import { styleText } from "node:util";
import type { Finding } from "../../errors.ts";
import { clip, type Group, groupFindings } from "../../findings/summary.ts";
import { number, printable } from "./text.ts";

/** Prose wraps here. */
const WIDTH = 120;

/** Breaks at spaces outside quotes, so that a statement or a setting can still be pasted. */
export function wrap(text: string, indent = "", hanging = indent): string[] {
  const lines = [indent];
  for (const word of printable(text).match(/(?:"[^"]{0,70}"|\S)+/g) ?? []) {
    const line = lines.pop() as string;
    if (line.trim() === "") lines.push(line + word);
    else if (line.length + word.length < WIDTH) lines.push(`${line} ${word}`);
    else lines.push(line, hanging + word);
  }
  return lines;
}

export interface Detail {
  /** How many findings of a group to print; its advice stands for the others. */
  readonly examples: number;
  /** The most characters of a problem, and of a remedy. */
  readonly length: number;
}

export const IN_FULL: Detail = { examples: Number.POSITIVE_INFINITY, length: Number.POSITIVE_INFINITY };

/** From the most to the least. */
export const DETAILS: readonly Detail[] = [
  IN_FULL,
  { examples: 5, length: 1_000 },
  { examples: 3, length: 450 },
  { examples: 2, length: 220 },
  { examples: 1, length: 220 },
  { examples: 0, length: 0 },
];

export function groupLines(group: Group, { examples, length }: Detail, stream: NodeJS.WriteStream): string[] {
  const { severity, title, advice, findings } = group;
  const label = styleText(severity === "error" ? "red" : "yellow", `${severity}:`, { stream });
  const heading = `${label} ${title}${findings.length > 1 ? ` (${number(findings.length)})` : ""}`;
  if (examples === 0) return [`${heading}. ${clip(advice, WIDTH + 20 - title.length)}`];
  const shown = findings.slice(0, examples);
  const rest = findings.length - shown.length;
  return [
    heading,
    ...shown.flatMap(({ problem, remedy }) => [
      ...wrap(clip(problem, length), "  "),
      ...wrap(clip(remedy, length), "    "),
    ]),
    ...(rest > 0 ? [`  … and ${number(rest)} more`] : []),
  ];
}

interface Room {
  readonly stream?: NodeJS.WriteStream;
  /** The most lines. */
  readonly lines?: number;
  /** How to see what has been left out. */
  readonly hint?: string;
}

/** Grouped by kind, in as much detail as there is room for. */
export function findingsText(
  findings: readonly Finding[],
  { stream = process.stdout, lines = 24, hint = "--json has them all" }: Room = {},
): string {
  const groups = groupFindings(findings);
  const layouts = DETAILS.map((detail) => [
    ...groups.flatMap((group) => groupLines(group, detail, stream)),
    ...(detail === IN_FULL ? [] : [`This is shortened: ${hint}.`]),
  ]);
  return (layouts.find(({ length }) => length <= lines) ?? (layouts.at(-1) as string[])).join("\n");
}
