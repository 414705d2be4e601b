import { CATALOGUE, type Finding } from "./catalogue.ts";

/** The findings of one kind and severity. */
export interface Group extends Pick<Finding, "code" | "severity"> {
  readonly title: string;
  readonly advice: string;
  readonly findings: readonly [Finding, ...Finding[]];
}

/** Errors first, and then the larger group. */
export function groupFindings(findings: readonly Finding[]): Group[] {
  const groups = [...Map.groupBy(findings, ({ severity, code }) => severity + code).values()].map((same): Group => {
    const { code, severity, remedy } = same[0] as Finding;
    // A newer version may have recorded a code that this one does not know.
    const { title, advice } = CATALOGUE[code] ?? { title: code, advice: remedy };
    return { code, severity, title, advice, findings: same as [Finding] };
  });
  return groups.sort(
    (one, other) => one.severity.localeCompare(other.severity) || other.findings.length - one.findings.length,
  );
}

/** Cuts at a space, so that no name is left half spelled. */
export function clip(text: string, length: number): string {
  if (text.length <= length) return text;
  const end = text.lastIndexOf(" ", length - 2);
  return `${text.slice(0, end > length / 2 ? end : length - 2).toWellFormed()} …`;
}

/** An error's message is one line, in logs and on a drain's record. */
const LONGEST_MESSAGE = 700;
export const WHERE_TO_LOOK = "pg-drain plan --all and doctor --all print every finding.";

export function describeFinding(finding: Finding): string {
  return describeWithin(finding, LONGEST_MESSAGE);
}

function describeWithin({ problem, remedy }: Finding, length: number): string {
  const shown = clip(problem, Math.max(length / 2, length - remedy.length));
  return `${shown} ${clip(remedy, length - shown.length)}`;
}

/** Each in full if they are few. Otherwise the first, and how many there are of each kind. */
export function describeFindings(findings: readonly Finding[]): string {
  const texts = findings.map(({ problem, remedy }) => `${problem} ${remedy}`);
  const whole = texts.map((text, i) => (texts.length > 1 ? `(${i + 1}) ${text}` : text)).join(" ");
  const [first] = findings;
  if (!first || whole.length <= LONGEST_MESSAGE) return whole;
  if (findings.length === 1) return describeFinding(first);
  const kinds = groupFindings(findings).map((group) => `${group.findings.length} × ${group.code}`);
  const tally = `In all there are ${findings.length} findings: ${clip(kinds.join(", "), LONGEST_MESSAGE / 4)}. ${WHERE_TO_LOOK}`;
  return `${describeWithin(first, LONGEST_MESSAGE - tally.length)} ${tally}`;
}
