import { styleText } from "node:util";
import { rowsChanged } from "../drain/counts.ts";
import { type DrainError, describeFindings, type ErrorKind, errorsAmong } from "../errors.ts";
import { findingsText, wrap } from "./output/findings-text.ts";
import { printable, progressText } from "./output/format.ts";

export const EXIT_CODES: Record<ErrorKind, number> = { failed: 1, usage: 2, refused: 3 };

/** A longer message is printed as the findings that it sums up. */
const LONGEST_LINE = { oneFinding: 500, several: 150 };

function errorText({ message, findings }: DrainError): string {
  const errors = errorsAmong(findings);
  const [before, after] = errors.length > 0 ? message.split(describeFindings(errors)) : [];
  const isShort = message.length <= (errors.length > 1 ? LONGEST_LINE.several : LONGEST_LINE.oneFinding);
  if (after === undefined || isShort) return printable(message);
  const hint = "pg-drain plan suggests a configuration, and --json has every finding";
  return [wrap(before ?? "").join("\n"), findingsText(errors, { stream: process.stderr, hint }), ...wrap(after)]
    .join("\n")
    .trim();
}

/** The cause and the remedy, and never a stack trace. `result` is what a command has to show all the same, in place of the counts. */
export function reportError(error: DrainError, asJson: boolean, result?: object): void {
  const { kind, code, message, findings, progress } = error;
  process.exitCode = EXIT_CODES[kind];
  if (asJson) {
    const status = (result ?? progress) && kind !== "usage" ? { status: kind, ...(result ?? progress) } : {};
    console.log(JSON.stringify({ ...status, error: { code, message, ...(findings.length > 0 && { findings }) } }));
    return;
  }
  if (!result && progress && rowsChanged(progress) > 0) console.log(progressText(progress));
  console.error(`${styleText("red", "pg-drain:", { stream: process.stderr })} ${errorText(error)}`);
}
