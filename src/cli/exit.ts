import { styleText } from "node:util";
import { rowsChanged } from "../drain/counts.ts";
import type { DrainError, ErrorKind } from "../errors.ts";
import { printable, progressText } from "./output/format.ts";

export const EXIT_CODES: Record<ErrorKind, number> = { failed: 1, usage: 2, refused: 3 };

/** One line with the cause and the remedy, and never a stack trace. `result` is what a command has to show all the same. */
export function reportError(error: DrainError, asJson: boolean, result: object | undefined = error.progress): void {
  const { kind, code, message, findings, progress } = error;
  process.exitCode = EXIT_CODES[kind];
  if (asJson) {
    const status = result && kind !== "usage" ? { status: kind, ...result } : {};
    console.log(JSON.stringify({ ...status, error: { code, message, ...(findings.length > 0 && { findings }) } }));
    return;
  }
  if (progress && rowsChanged(progress) > 0) console.log(progressText(progress));
  console.error(`${styleText("red", "pg-drain:", { stream: process.stderr })} ${printable(message)}`);
}
