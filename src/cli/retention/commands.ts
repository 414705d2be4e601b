import { examples, FAST_CASCADE, handledBy, PAGE_SIZE, program } from "../program.ts";

// The commands for retention policies.

const POLICY = "its name in the configuration";

const retention = program
  .command("retention")
  .description("Run, request and inspect retention policies")
  .addHelpText("after", examples("retention list"));

retention
  .command("run")
  .description("Run a policy now, in the foreground")
  .argument("[policy]", POLICY)
  .option("--all", "every policy, one after another")
  .option("--max-time <duration>", "stop after this long, such as 9m, and exit with 0")
  .option("-y, --yes", "do not ask")
  .option("--dry-run", "change nothing, and show what would go")
  .option("--fast-cascade", FAST_CASCADE)
  .addHelpText(
    "after",
    examples(
      "retention run succeeded --dry-run",
      "retention run succeeded --yes",
      "retention run --all --max-time 9m --yes",
    ),
  )
  .action(handledBy(async () => (await import("./run.ts")).retentionRun));

retention
  .command("enqueue")
  .description("Request a run of a policy, for the workers to share")
  .argument("<policy>", POLICY)
  .option("-y, --yes", "do not ask")
  .addHelpText("after", examples("retention enqueue succeeded"))
  .action(handledBy(async () => (await import("./enqueue.ts")).retentionEnqueue));

retention
  .command("list")
  .description("List the policies, each with its latest run")
  .option("--max-results <number>", PAGE_SIZE)
  .option("--page-token <token>", "go on from an earlier page")
  .addHelpText("after", examples("retention list --json"))
  .action(handledBy(async () => (await import("./list.ts")).retentionList));
