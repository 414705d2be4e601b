import { DrainError } from "../../errors.ts";
import type { PolicyOutcome } from "../../foreground/policies.ts";
import { printable, sections } from "../output/format.ts";
import type { Session } from "../session.ts";

/** What a command has to say of one policy. `fields` is its JSON. */
export interface Report extends Pick<PolicyOutcome, "policy" | "error" | "isOverBudget"> {
  readonly fields: object | undefined;
  readonly text: string;
}

const OUT_OF_TIME = "The time ran out. The next run goes on with what is left.";
/** Someone has decided so, and a scheduled job should not fail for it. */
const SKIPPED = ["paused", "already_running"];

export function concludeOne(session: Session, { fields, text, error, isOverBudget }: Report): void {
  const problem = isOverBudget ? undefined : error;
  if (problem && !fields) throw problem;
  const status = problem?.kind ?? (isOverBudget ? "over_budget" : "completed");
  session.print({ status, ...fields }, sections(text, isOverBudget && OUT_OF_TIME), problem);
}

function statusOf({ error, isOverBudget }: Report): string {
  if (isOverBudget) return "over_budget";
  if (!error) return "completed";
  if (SKIPPED.includes(error.code)) return "skipped";
  return error.kind === "failed" ? "failed" : "refused";
}

export function concludeAll(session: Session, reports: readonly Report[]): void {
  const runs = reports.map((report) => {
    const { policy, fields, error, isOverBudget } = report;
    const why = error && !isOverBudget ? { code: error.code, message: error.message } : undefined;
    return { policy, status: statusOf(report), ...fields, error: why };
  });
  const texts = runs.map(({ policy, status, error }, i) =>
    sections(`Policy ${policy}: ${status}`, reports[i]?.text || false, error ? printable(error.message) : false),
  );
  const isOverBudget = reports.some((report) => report.isOverBudget);
  const text = sections(...texts, isOverBudget && OUT_OF_TIME) || "The configuration has no retention policy.";
  const failed = runs.filter(({ status }) => status === "failed" || status === "refused").map(({ policy }) => policy);
  const message = `These policies did not complete: ${failed.join(", ")}. Each one's result has its error.`;
  const problem = failed.length > 0 ? new DrainError("failed", "policy_failed", message) : undefined;
  session.print({ status: problem?.kind ?? (isOverBudget ? "over_budget" : "completed"), runs }, text, problem);
}
