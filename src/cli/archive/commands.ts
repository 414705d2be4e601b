import { examples, handledBy, program } from "../program.ts";

// The commands that undo a drain, or show that nothing is left of it.

const ID = "the drain's id";
const RUN = "a retention run's id, in place of a drain's";

const repeated = (value: string, earlier: string[] | undefined): string[] => [...(earlier ?? []), value];

program
  .command("restore")
  .description("Put back the rows of archived drains or retention runs")
  .argument("[id...]", "a drain's id; several are restored as one")
  .option("--run <id>", "a retention run's id; may be repeated", repeated)
  .option("--using <column=expression>", "how to convert a column that has changed; may be repeated", repeated)
  .option("--skip-missing", "leave rows whose parent has gone in the archive")
  .option("-y, --yes", "do not ask")
  .addHelpText(
    "after",
    examples("restore 17", "restore --run 4 --yes", "restore 17 --using 'orders.price=price * 100'"),
  )
  .action(handledBy(async () => (await import("./restore.ts")).restoreRows));

program
  .command("verify")
  .description("Prove that nothing is left of a row, also after it has gone")
  .argument("<table>", "the parent's table, named as in SQL")
  .argument("<key...>", "its key; column=value for each column of a composite key")
  .option("--value <text>", "also search every text, array and JSON column for this; may be repeated", repeated)
  .addHelpText("after", examples("verify users 7", "verify users 7 --value ann@example.com"))
  .action(handledBy(async () => (await import("./verify.ts")).verify));

const archive = program
  .command("archive")
  .description("List, export, import or erase the archives that restore reads")
  .addHelpText("after", examples("archive list"));

archive
  .command("list")
  .description("List the archives, newest first")
  .addHelpText("after", examples("archive list --json"))
  .action(handledBy(async () => (await import("./manage.ts")).list));

archive
  .command("export")
  .description("Write an archive as JSON Lines, a file a table, with a manifest")
  .argument("[id]", ID)
  .option("--run <id>", RUN)
  .requiredOption("--to <folder>", "a new or empty folder")
  .addHelpText("after", examples("archive export 17 --to drain-17"))
  .action(handledBy(async () => (await import("./manage.ts")).exportRows));

archive
  .command("import")
  .description("Make an export an archive again, and print its id")
  .argument("<folder>", "one that archive export wrote")
  .addHelpText("after", examples("archive import drain-17"))
  .action(handledBy(async () => (await import("./manage.ts")).importRows));

archive
  .command("erase")
  .description("Remove one row, and all below it, from every archive")
  .argument("<table>", "the row's table, named as in SQL")
  .argument("<key...>", "its key; column=value for each column of a composite key")
  .option("-y, --yes", "do not ask")
  .addHelpText("after", examples("archive erase users 7"))
  .action(handledBy(async () => (await import("./erase.ts")).eraseRow));

archive
  .command("drop")
  .description("Erase a whole archive now")
  .argument("[id]", ID)
  .option("--run <id>", RUN)
  .option("-y, --yes", "do not ask")
  .addHelpText("after", examples("archive drop 17"))
  .action(handledBy(async () => (await import("./manage.ts")).drop));
