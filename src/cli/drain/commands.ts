import { InvalidArgumentError, Option } from "@commander-js/extra-typings";
import { examples, FAST_CASCADE, handledBy, program } from "../program.ts";

// The commands that delete rows, or show what would go.

const TABLE = "the parent's table, named as in SQL";

/** Taking only the last of two would delete other rows than were meant. */
const onlyOnce =
  (remedy: string) =>
  (value: string, earlier: string | undefined): string => {
    if (earlier !== undefined) throw new InvalidArgumentError(`The option may be given only once\n(${remedy})`);
    return value;
  };

const where = () =>
  new Option("--where <sql>", "every row that meets this condition, as one job")
    .conflicts("keysFrom")
    .argParser(onlyOnce("Join the conditions with AND or OR."));
const keysFrom = () =>
  new Option("--keys-from <file>", "the rows whose keys are in this file, or with - on stdin, as one job")
    .conflicts("ifExists")
    .argParser(onlyOnce("Put all the keys in one file."));

program
  .command("plan")
  .description("Show what a drain would do and what stops it")
  .argument("<table>", TABLE)
  .argument("[key...]", "with a key, count the rows and check them too")
  .addOption(where())
  .addOption(keysFrom())
  .addOption(
    new Option("--all", "print every table and finding, and each trigger's source").conflicts(["format", "sql"]),
  )
  .addOption(new Option("--format <format>", "only draw the tables").choices(["tree", "mermaid"] as const))
  .addOption(new Option("--sql", "print the statements that lock and change rows").conflicts("format"))
  .option("--fast-cascade", FAST_CASCADE)
  .addHelpText(
    "after",
    examples(
      "plan projects 42",
      "plan projects 42 --all",
      "plan users --where is_spam",
      "plan projects --sql",
      "plan projects --format mermaid",
    ),
  )
  .action(handledBy(async () => (await import("./plan.ts")).plan));

program
  .command("run")
  .description("Drain a row, or many, now, in the foreground")
  .argument("<table>", TABLE)
  .argument("[key...]", "its key; column=value for each column of a composite key")
  .addOption(where())
  .addOption(keysFrom())
  .option("-y, --yes", "do not ask")
  .option("--if-exists", "succeed if the row is already gone")
  .addOption(
    new Option("--keep-parent", "remove all below the row, and leave the row itself").conflicts(["where", "keysFrom"]),
  )
  .option("--now", "do not heed the parent's configured delay")
  .option("--archive <duration>", "keep the rows for this long, such as '30 days', so that restore can undo it")
  .option("--fast-cascade", FAST_CASCADE)
  .addHelpText(
    "after",
    examples("run projects 42", "run boards tenant=a id=1 --yes --json", "run users --where is_spam"),
  )
  .action(handledBy(async () => (await import("./run.ts")).run));

program
  .command("enqueue")
  .description("Request drains, for a worker to carry out")
  .argument("<table>", "the parents' table, which the configuration must list")
  .argument("[keys...]", "a key for each drain; column=value for each column of a composite key")
  .addOption(where())
  .addOption(keysFrom())
  .option("-y, --yes", "do not ask")
  .option("--if-exists", "accept a row that is already gone")
  .option("--delay <duration>", "wait at least this long, such as '7 days'")
  .option("--requested-by <name>", "who asked (default: the database user)")
  .addHelpText(
    "after",
    examples(
      "enqueue projects 42",
      "enqueue projects 7 8 9 --delay '2 hours' --requested-by ticket-1234 --yes",
      "enqueue users --keys-from ids.csv",
    ),
  )
  .action(handledBy(async () => (await import("./enqueue.ts")).enqueue));
