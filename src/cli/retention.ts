import type { Command } from "@commander-js/extra-typings";
import { raw } from "../db/sql.ts";
import { total } from "../drain/counts.ts";
import { errorsAmong, refusal } from "../errors.ts";
import { checkPolicy } from "../retention/check.ts";
import { findPolicy } from "../retention/policy.ts";
import { pageBody } from "../store/pages.ts";
import { listPolicies, type PolicyView, runViews } from "../store/run-views.ts";
import { requestRun } from "../store/runs.ts";
import { duration, number, printable, sections, table } from "./format.ts";
import { policyQuestion, retentionRunCommand } from "./retention-run.ts";
import { type Cli, example } from "./session.ts";

export function retentionCommands(cli: Cli): void {
  const retention = cli.program
    .command("retention")
    .description("Run, request and inspect retention policies")
    .addHelpText("after", example("retention list"));
  retentionRunCommand(cli, retention);
  enqueueCommand(cli, retention);
  listCommand(cli, retention);
}

function enqueueCommand(cli: Cli, retention: Command): void {
  retention
    .command("enqueue")
    .description("Request a run of a policy, for the workers to share")
    .argument("<policy>", "its name in the configuration")
    .option("-y, --yes", "do not ask")
    .addHelpText("after", example("retention enqueue succeeded"))
    .action(async (policy, { yes }) => {
      const session = cli.session();
      const engine = await session.engine();
      const findings = await checkPolicy(engine, policy);
      if (errorsAmong(findings).length > 0) throw refusal(`run policy ${policy}`, findings);
      const store = await session.store();
      await session.confirm(yes, () => policyQuestion(findPolicy(engine.config, policy)));
      const user = await engine.db.withConnection((connection) => connection.value(raw("SELECT session_user")));
      const [run] = await runViews(store, [await requestRun(store, policy, user as string)]);
      if (run)
        session.print(
          run,
          `Run ${run.id} of policy ${policy} is ${run.status}. Follow it with: pg-drain retention list`,
        );
    });
}

function listCommand(cli: Cli, retention: Command): void {
  retention
    .command("list")
    .description("List the policies, each with its latest run")
    .option("--max-results <number>", "the size of a page: 100 unless given, and 1000 at most")
    .option("--page-token <token>", "go on from an earlier page")
    .addHelpText("after", example("retention list --json"))
    .action(async (request) => {
      const session = cli.session();
      const page = await listPolicies(await session.store(), await session.config(), request);
      const more = page.nextPageToken && `There are more. Add: --page-token ${page.nextPageToken}`;
      session.print(
        pageBody("policies", page),
        page.items.length > 0 ? sections(policiesText(page.items), more) : "The configuration has no policies.",
      );
    });
}

function policiesText(policies: readonly PolicyView[]): string {
  const rows = policies.map(({ name, table: tableName, schedule, paused, latestRun: run }) => [
    name,
    tableName,
    paused ? "paused" : (schedule ?? "on request"),
    run && [run.status, run.phase].filter(Boolean).join(": "),
    run?.finishedAt,
    run && total(run.deletedByTable),
    run && total(run.skippedByKey),
    typeof run?.overdueSeconds === "number" ? duration(run.overdueSeconds) : null,
  ]);
  const notes = policies.flatMap(({ name, latestRun: run }) =>
    [
      run?.error?.message,
      run?.waiting && `waiting: ${run.waiting.detail}`,
      ...Object.entries(run?.skippedByKey ?? {}).map(
        ([key, skipped]) => `${key} protects ${number(skipped)} expired rows.`,
      ),
      ...(run?.findings ?? []).map(({ problem, remedy }) => `${problem} ${remedy}`),
    ].flatMap((note) => (note ? [printable(`${name}: ${note}`)] : [])),
  );
  return sections(
    table(["Policy", "Table", "Schedule", "Latest run", "Finished", "Deleted", "Skipped", "Overdue"], rows),
    notes.join("\n"),
  );
}
