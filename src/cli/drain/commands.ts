import { Option } from "@commander-js/extra-typings";
import { examples, handledBy, program } from "../program.ts";

// The commands that delete rows, or show what would go.

const TABLE = "the parent's table, named as in SQL";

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
