import { closest, distance } from "fastest-levenshtein";
import type { ErrorCode } from "./error-codes.ts";
import { errorsAmong, type Finding } from "./findings/catalogue.ts";
import { describeFinding, describeFindings } from "./findings/summary.ts";

export { describeFinding, describeFindings, errorsAmong, type Finding };

/** `usage`: the input or configuration is wrong. `refused`: nothing was changed. `failed`: the work stopped on its way. */
export type ErrorKind = "usage" | "refused" | "failed";

/** `subject` completes "Cannot …". */
export function refusal(subject: string, findings: readonly Finding[]): DrainError {
  const errors = errorsAmong(findings);
  return new DrainError(
    "refused",
    errors[0]?.code ?? "refused",
    `Cannot ${subject}: ${describeFindings(errors)}`,
    findings,
  );
}

/** For work that a finding stops on its way. */
export function failure(found: Finding): DrainError {
  return new DrainError("failed", found.code, describeFinding(found), [found]);
}

export interface Progress {
  readonly deletedByTable: Record<string, number>;
  readonly updatedByTable: Record<string, number>;
  /** Some row has lost part of what lay below it, and stays. */
  readonly partial: boolean;
  /** Those rows, each as its table and key. */
  readonly partialRows: readonly string[];
}

/** An error whose one-line message names the cause and the remedy. `code` is stable; the wording is not. */
export class DrainError extends Error {
  override readonly name: string = "DrainError";
  readonly kind: ErrorKind;
  readonly code: ErrorCode;
  readonly findings: readonly Finding[];
  /** What had been committed when a drain stopped. */
  progress?: Progress;

  constructor(kind: ErrorKind, code: ErrorCode, message: string, findings: readonly Finding[] = []) {
    super(message.replace(/\s*\n\s*/g, " "));
    this.kind = kind;
    this.code = code;
    this.findings = findings;
  }
}

export function usageError(code: ErrorCode, message: string): DrainError {
  return new DrainError("usage", code, message);
}

/** Work that has changed rows is never refused. */
export function afterChanges(error: DrainError): DrainError {
  if (error.kind === "failed") return error;
  return new DrainError("failed", error.code, `${error.message} The rows that have gone stay gone.`, error.findings);
}

/** The configuration no longer fits the database. That is no fault of a request, which waits until it is mended. */
export function isStaleSetting({ code }: DrainError): boolean {
  return code === "invalid_config" || code === "unknown_column";
}

const OF_THE_ROLE = ["missing_grant", "fast_cascade_denied", "row_security"];
const DENIED = /permission denied for (schema|table|(materialized )?view|foreign table|sequence|function|procedure) /;

/**
 * That is no fault of a request or a row either. Where a trigger, a hook, a `set` or the archive lacks a grant, the code is
 * that of a rejection, and only the server's words tell the two apart.
 */
export function lacksGrant({ code, message, findings }: DrainError): boolean {
  return (
    [code, ...findings.map((each) => each.code)].some((each) => OF_THE_ROLE.includes(each)) || DENIED.test(message)
  );
}

/** ` Did you mean x?` when one of `known` is close to `typed`, otherwise nothing. */
export function suggestion(typed: string, known: readonly string[], show: (name: string) => string = String): string {
  if (known.length === 0) return "";
  const match = known.find((name) => name.toLowerCase() === typed.toLowerCase()) ?? closest(typed, known);
  const isClose = distance(typed.toLowerCase(), match.toLowerCase()) <= Math.max(2, typed.length / 3);
  return isClose ? ` Did you mean ${show(match)}?` : "";
}

/** A misplaced or mistyped option could be the one that was meant to keep rows. */
export function rejectUnknownKeys(
  given: unknown,
  known: readonly string[],
  subject: string,
  code: ErrorCode = "invalid_usage",
): void {
  const isObject = typeof given === "object" && given !== null;
  const unknown = isObject ? Object.keys(given).find((key) => !known.includes(key)) : undefined;
  if (isObject && unknown === undefined) return;
  const problem = isObject ? `has an unknown key "${unknown}"` : "must be an object";
  throw usageError(
    code,
    `${subject} ${problem}.${(unknown && suggestion(unknown, known)) || ` Its keys are ${known.join(", ")}.`}`,
  );
}
