import { DrainError, errorsAmong, refusal } from "../../errors.ts";
import { runInForeground } from "../../foreground/retention.ts";
import { dryRun } from "../../retention/dry-run.ts";
import { findPolicy } from "../../retention/policy.ts";
import type { RunResult } from "../../retention/types.ts";
import { reportError } from "../exit.ts";
import { duration, findingsText, number, progressText, sections, table } from "../output/format.ts";
import { reportProgress } from "../output/progress.ts";
import type { Session } from "../session.ts";
import { policyQuestion } from "./question.ts";

interface RunOptions {
  readonly yes?: boolean;
  readonly dryRun?: boolean;
}

export function retentionRun(session: Session, policy: string, options: RunOptions): Promise<void> {
  return options.dryRun ? rehearse(session, policy) : run(session, policy, options.yes);
}

async function rehearse(session: Session, policy: string): Promise<void> {
  const result = await dryRun(await session.engine(), policy);
  const timeless = `Rows with no time or one before 1971, which never expire: ${number(result.rowsWithoutTime)}.`;
  const text = sections(
    `Dry run of policy ${policy}: nothing was changed.`,
    resultText(result),
    timeless,
    findingsText(result.findings),
  );
  const error = errorsAmong(result.findings).length > 0 ? refusal(`run policy ${policy}`, result.findings) : undefined;
  conclude(session, { dryRun: true, ...result }, text, error);
}

async function run(session: Session, policy: string, yes: boolean | undefined): Promise<void> {
  const engine = await session.engine();
  const settings = findPolicy(engine.config, policy);
  await session.confirm(yes, () => policyQuestion(settings));
  const observer = await reportProgress(session.logger.child({ policy }));
  const options = { signal: session.interruption(), observer };
  const { result, error } = await runInForeground(engine, policy, options).finally(observer.end);
  conclude(session, result, resultText(result), error);
}

function conclude(session: Session, result: object, text: string, error: DrainError | undefined): void {
  if (!error || !session.wantsJson) session.print({ status: "completed", ...result }, text);
  if (error)
    reportError(new DrainError(error.kind, error.code, error.message, error.findings), session.wantsJson, result);
}

function resultText(result: RunResult): string {
  const { cutoff, skippedByKey, overdueSeconds } = result;
  const skipped = Object.entries(skippedByKey);
  const overdue =
    overdueSeconds === 0
      ? "No row is overdue."
      : overdueSeconds && `The oldest row is overdue by ${duration(overdueSeconds)}.`;
  return sections(
    `Cutoff: ${cutoff}`,
    progressText(result),
    skipped.length > 0 && table(["Protected by", "Skipped"], skipped),
    overdue || false,
  );
}
