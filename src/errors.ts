import { closest, distance } from "fastest-levenshtein";

/** `usage`: the input or configuration is wrong. `refused`: nothing was changed. `failed`: the work stopped on its way. */
export type ErrorKind = "usage" | "refused" | "failed";

/** One thing that a check found, with the SQL or configuration that cures it. */
export interface Finding {
  readonly code: string;
  /** An error refuses the drain; a warning lets it go on. */
  readonly severity: "error" | "warning";
  readonly problem: string;
  readonly remedy: string;
  /** The foreign key or link concerned, as `schema.table.column`. */
  readonly key?: string;
}

/** An error whose one-line message names the cause and the remedy. `code` is stable; the wording is not. */
export class DrainError extends Error {
  override readonly name: string = "DrainError";
  readonly kind: ErrorKind;
  readonly code: string;
  readonly findings: readonly Finding[];

  constructor(kind: ErrorKind, code: string, message: string, findings: readonly Finding[] = []) {
    super(message.replace(/\s*\n\s*/g, " "));
    this.kind = kind;
    this.code = code;
    this.findings = findings;
  }
}

export function usageError(code: string, message: string): DrainError {
  return new DrainError("usage", code, message);
}

/** ` Did you mean x?` when one of `known` is close to `typed`, otherwise nothing. */
export function suggestion(typed: string, known: readonly string[]): string {
  if (known.length === 0) return "";
  const match = known.find((name) => name.toLowerCase() === typed.toLowerCase()) ?? closest(typed, known);
  const isClose = distance(typed.toLowerCase(), match.toLowerCase()) <= Math.max(2, typed.length / 3);
  return isClose ? ` Did you mean ${match}?` : "";
}
