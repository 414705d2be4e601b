import { findArchive } from "../../archive/archives.ts";
import { parseShortDuration } from "../../config/duration.ts";
import { toDrainError } from "../../db/errors.ts";
import type { Engine } from "../../drain/engine.ts";
import { DrainError, errorsAmong, refusal, usageError } from "../../errors.ts";
import { runPolicies } from "../../foreground/policies.ts";
import { dryRunEverywhere } from "../../retention/dry-schemas.ts";
import { findPolicy, roughCutoff } from "../../retention/policy.ts";
import type { RunResult } from "../../retention/types.ts";
import { runWorkload } from "../../retention/workload.ts";
import { archiveText } from "../output/archive-text.ts";
import { costText } from "../output/cost-text.ts";
import { duration, findingsText, largestFirst, number, printable, progressText, sections } from "../output/format.ts";
import { type ProgressReport, reportProgress } from "../output/progress.ts";
import type { EngineFlags, Session } from "../session.ts";
import { concludeAll, concludeOne, type Report } from "./conclude.ts";
import { runQuestion } from "./question.ts";

interface RunOptions extends EngineFlags {
  readonly all?: boolean;
  readonly maxTime?: string;
  readonly yes?: boolean;
  readonly dryRun?: boolean;
}

export async function retentionRun(session: Session, policy: string | undefined, options: RunOptions): Promise<void> {
  if ((policy === undefined) === (options.all === undefined))
    throw usageError("invalid_usage", "Say what to run: a policy's name, or --all.");
  if (options.dryRun && options.maxTime !== undefined)
    throw usageError("invalid_usage", "A dry run has no time limit. Leave out --max-time.");
  // Without a file there would be no policy, and a scheduled job would succeed for ever.
  if (options.all)
    session.requireConfigChoice(
      "--all takes the policies from the configuration, and there is no such file here or above.",
    );
  const maxTimeMs = parseShortDuration(options.maxTime, "--max-time");
  if (maxTimeMs === 0) throw usageError("invalid_usage", "--max-time must be longer than zero.");

  const engine = await session.engine(options);
  const policies = policy === undefined ? Object.keys(engine.config.retention) : [policy];
  const reports: Report[] = [];
  if (options.dryRun) for (const name of policies) reports.push(await rehearse(engine, name));
  else reports.push(...(await run(session, engine, policies, { yes: options.yes, maxTimeMs })));
  return options.all ? concludeAll(session, reports) : concludeOne(session, reports[0] as Report);
}

async function rehearse(engine: Engine, policy: string): Promise<Report> {
  const result = await dryRunEverywhere(engine, policy).catch(toDrainError);
  if (result instanceof DrainError) return { policy, fields: undefined, text: "", error: result, isOverBudget: false };
  const timeless = `Rows with no time or one before 1971, which never expire: ${number(result.rowsWithoutTime)}.`;
  const text = sections(
    `Dry run of policy ${policy}: nothing was changed.`,
    resultText(result),
    result.partitionsToDrop.length > 0 && partitionsText(result.partitionsToDrop),
    timeless,
    result.cost && result.cost.walBytes > 0 && costText(result.cost),
    findingsText(result.findings, { lines: 12 }),
  );
  const error = errorsAmong(result.findings).length > 0 ? refusal(`run policy ${policy}`, result.findings) : undefined;
  return { policy, fields: { dryRun: true, ...result }, text, error, isOverBudget: false };
}

function partitionsText(names: readonly string[]): string {
  const list = names.length > 3 ? `${names[0]} to ${names.at(-1)}, ${number(names.length)} in all` : names.join(", ");
  return printable(`Partitions to drop: ${list}.`);
}

async function run(
  session: Session,
  engine: Engine,
  policies: readonly string[],
  { yes, maxTimeMs }: { yes?: boolean; maxTimeMs?: number },
): Promise<Report[]> {
  for (const policy of policies) findPolicy(engine.config, policy);
  for (const policy of policies) await session.confirm(yes, () => runQuestion(engine, policy));
  const signal = session.interruption();
  const observe = (policy: string): ProgressReport => {
    const settings = findPolicy(engine.config, policy);
    const workload = runWorkload(engine, policy, roughCutoff(settings));
    return reportProgress(session.logger.child({ policy }), engine, { policy, table: settings.table, workload });
  };
  const outcomes = await runPolicies(engine, policies, { signal, maxTimeMs, observe });
  const report = async ({ result, ...outcome }: (typeof outcomes)[number]): Promise<Report> => {
    if (!result) return { ...outcome, fields: undefined, text: "" };
    const { id, policy } = result;
    const isArchived = id && findPolicy(engine.config, policy).archive;
    const archive = isArchived ? await findArchive(engine.db, { kind: "run", id }) : undefined;
    const record = archiveText(archive) ?? (id && `Its receipt: pg-drain show --run ${id}`);
    return { ...outcome, fields: { ...result, archive }, text: sections(resultText(result), record) };
  };
  return Promise.all(outcomes.map(report));
}

function resultText(result: RunResult): string {
  const { cutoff, skippedByKey, overdueSeconds } = result;
  const overdue =
    overdueSeconds === 0
      ? "No row is overdue."
      : overdueSeconds && `The oldest row is overdue by ${duration(overdueSeconds)}.`;
  return sections(
    `Cutoff: ${cutoff}`,
    progressText(result),
    largestFirst({ Skipped: skippedByKey }, 5, "Protected by"),
    overdue || false,
  );
}
