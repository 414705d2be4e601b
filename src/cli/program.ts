import { Command, Option } from "@commander-js/extra-typings";
import { VERSION } from "../version.ts";
import type { Session } from "./session.ts";

type Handler<Inputs extends unknown[]> = (session: Session, ...inputs: Inputs) => Promise<void>;

const TABLE = "the parent's table, named as in SQL";
const POLICY = "its name in the configuration";
const PAGE_SIZE = "the size of a page: 100 unless given, and 1000 at most";

function examples(...lines: string[]): string {
  return `\nExample${lines.length > 1 ? "s" : ""}:\n${lines.map((line) => `  pg-drain ${line}`).join("\n")}`;
}

/** A command's file is loaded only when it runs: the queue's libraries alone take most of a second. */
function handledBy<Inputs extends unknown[]>(
  load: () => Promise<Handler<Inputs>>,
): (...inputs: Inputs) => Promise<void> {
  return async (...inputs) => {
    const [{ Session }, handler] = await Promise.all([import("./session.ts"), load()]);
    const session = new Session(program.opts());
    await handler(session, ...inputs).finally(() => session.close());
  };
}

export const program = new Command("pg-drain")
  .description("Delete a large PostgreSQL row and all below it, and enforce retention, without a long transaction.")
  .version(VERSION)
  .option("--config <file>", "default: the nearest pg-drain.config.{ts,mjs,json}, here or above")
  .option("--no-config", "use no configuration file")
  .option("--json", "print one JSON object")
  .configureHelp({ showGlobalOptions: true, subcommandTerm: (command) => command.name() })
  .configureOutput({ outputError: () => {} })
  .exitOverride()
  .addHelpText("after", examples("plan projects 42", "run projects 42", "run --help"))
  .addHelpText("afterAll", "\nThe connection comes from DATABASE_URL or the PG* variables.");

program
  .command("init")
  .description("Write a starting configuration that deletes nothing")
  .addHelpText("after", examples("init"))
  .action(handledBy(async () => (await import("./init.ts")).init));

program
  .command("plan")
  .description("Show what a drain would do and what stops it")
  .argument("<table>", TABLE)
  .argument("[key...]", "with a key, count the rows and check them too")
  .addOption(new Option("--format <format>", "how to draw the tables").choices(["tree", "mermaid"] as const))
  .addOption(new Option("--sql", "print the statements that lock and change rows").conflicts("format"))
  .addHelpText("after", examples("plan projects 42", "plan projects --sql", "plan projects --format mermaid"))
  .action(handledBy(async () => (await import("./plan.ts")).plan));

program
  .command("run")
  .description("Drain one row now, in the foreground")
  .argument("<table>", TABLE)
  .argument("<key...>", "its key; column=value for each column of a composite key")
  .option("-y, --yes", "do not ask")
  .option("--if-exists", "succeed if the row is already gone")
  .option("--keep-parent", "remove all below the row, and leave the row itself")
  .option("--now", "do not heed the parent's configured delay")
  .addHelpText("after", examples("run projects 42", "run boards tenant=a id=1 --yes --json"))
  .action(handledBy(async () => (await import("./run.ts")).run));

program
  .command("doctor")
  .description("Check the configuration against the database")
  .option("--grants", "print the least privileges that a worker needs")
  .addOption(new Option("--role <name>", "print them for this role, not the current one").implies({ grants: true }))
  .addHelpText("after", examples("doctor", "doctor --grants --role drain_worker"))
  .action(handledBy(async () => (await import("./doctor.ts")).doctor));

program
  .command("migrate")
  .description("Install or upgrade the schemas pgdrain and pgdrain_boss")
  .option("--allow-publication <names...>", "go on although these publications would carry our tables")
  .addHelpText("after", examples("migrate"))
  .action(handledBy(async () => (await import("./migrate.ts")).migrate));

program
  .command("worker")
  .description("Run queued drains and scheduled retention; serve /metrics")
  .addHelpText("after", examples("worker --config /etc/pg-drain/pg-drain.config.json"))
  .action(handledBy(async () => (await import("./worker.ts")).worker));

program
  .command("enqueue")
  .description("Request drains, for a worker to carry out")
  .argument("<table>", "the parents' table, which the configuration must list")
  .argument("<keys...>", "one or more keys; column=value for each column of a composite key")
  .option("-y, --yes", "do not ask")
  .option("--if-exists", "accept a row that is already gone")
  .option("--delay <duration>", "wait at least this long, such as '7 days'")
  .option("--requested-by <name>", "who asked (default: the database user)")
  .addHelpText(
    "after",
    examples("enqueue projects 42", "enqueue projects 7 8 9 --delay '2 hours' --requested-by ticket-1234 --yes"),
  )
  .action(handledBy(async () => (await import("./enqueue.ts")).enqueue));

program
  .command("list")
  .description("List drains, newest first")
  .option("--status <status>", "only those with this status, such as queued or failed")
  .option("--max-results <number>", PAGE_SIZE)
  .option("--page-token <token>", "go on from an earlier page")
  .addHelpText("after", examples("list --status failed"))
  .action(handledBy(async () => (await import("./list.ts")).list));

program
  .command("show")
  .description("Show a drain's status, its counts, and what it waits for")
  .argument("<id>", "the drain")
  .addHelpText("after", examples("show 17"))
  .action(handledBy(async () => (await import("./show.ts")).show));

program
  .command("wait")
  .description("Wait until a drain ends; exit with 0 only if it completed")
  .argument("<id>", "the drain")
  .option("--timeout <duration>", "give up after this long, such as '10 minutes'")
  .addHelpText("after", examples("wait 17 --timeout '10 minutes'"))
  .action(handledBy(async () => (await import("./wait.ts")).wait));

for (const [verb, description] of [
  ["pause", "Stop a drain, a policy or everything; no later batch commits"],
  ["resume", "Lift a pause"],
] as const) {
  program
    .command(verb)
    .description(description)
    .argument("[id]", "one drain")
    .option("--all", "every drain, policy and hook")
    .option("--policy <name>", "one retention policy")
    .addHelpText("after", examples(`${verb} 17`, `${verb} --policy succeeded`, `${verb} --all`))
    .action(handledBy(async () => (await import("./pause.ts"))[verb]));
}

program
  .command("cancel")
  .description("Withdraw a drain, or end a policy's current run")
  .argument("[id]", "the drain")
  .option("--force", "also if the drain has changed rows, which stay changed")
  .option("--policy <name>", "end this policy's unfinished run instead")
  .addHelpText("after", examples("cancel 17", "cancel --policy succeeded"))
  .action(handledBy(async () => (await import("./cancel.ts")).cancel));

program
  .command("retry")
  .description("Let a failed, refused or cancelled drain go on")
  .argument("<id>", "the drain")
  .addHelpText("after", examples("retry 17"))
  .action(handledBy(async () => (await import("./retry.ts")).retry));

const retention = program
  .command("retention")
  .description("Run, request and inspect retention policies")
  .addHelpText("after", examples("retention list"));

retention
  .command("run")
  .description("Run a policy now, in the foreground")
  .argument("<policy>", POLICY)
  .option("-y, --yes", "do not ask")
  .option("--dry-run", "change nothing, and show what would go")
  .addHelpText("after", examples("retention run succeeded --dry-run", "retention run succeeded --yes"))
  .action(handledBy(async () => (await import("./retention-run.ts")).retentionRun));

retention
  .command("enqueue")
  .description("Request a run of a policy, for the workers to share")
  .argument("<policy>", POLICY)
  .option("-y, --yes", "do not ask")
  .addHelpText("after", examples("retention enqueue succeeded"))
  .action(handledBy(async () => (await import("./retention-enqueue.ts")).retentionEnqueue));

retention
  .command("list")
  .description("List the policies, each with its latest run")
  .option("--max-results <number>", PAGE_SIZE)
  .option("--page-token <token>", "go on from an earlier page")
  .addHelpText("after", examples("retention list --json"))
  .action(handledBy(async () => (await import("./retention-list.ts")).retentionList));
