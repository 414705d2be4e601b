import { examples, handledBy, program } from "../program.ts";

// The commands that undo a drain, or show that nothing is left of it.

const ID = "the drain's id";
const RUN = "a retention run's id, in place of a drain's";

program
  .command("restore")
  .description("Put back the rows of an archived drain or retention run")
  .argument("[id]", ID)
  .option("--run <id>", RUN)
  .option("-y, --yes", "do not ask")
  .addHelpText("after", examples("restore 17", "restore --run 4 --yes"))
  .action(handledBy(async () => (await import("./restore.ts")).restoreRows));

program
  .command("verify")
  .description("Count what still holds a row's key, also after the row has gone")
  .argument("<table>", "the parent's table, named as in SQL")
  .argument("<key...>", "its key; column=value for each column of a composite key")
  .addHelpText("after", examples("verify users 7", "verify users 7 --json"))
  .action(handledBy(async () => (await import("./verify.ts")).verify));

const archive = program
  .command("archive")
  .description("List, export or erase the archives that restore reads")
  .addHelpText("after", examples("archive list"));

archive
  .command("list")
  .description("List the archives, newest first")
  .addHelpText("after", examples("archive list --json"))
  .action(handledBy(async () => (await import("./manage.ts")).list));

archive
  .command("export")
  .description("Write an archive as JSON Lines, a file a table")
  .argument("[id]", ID)
  .option("--run <id>", RUN)
  .requiredOption("--to <folder>", "a new or empty folder")
  .addHelpText("after", examples("archive export 17 --to drain-17"))
  .action(handledBy(async () => (await import("./manage.ts")).exportRows));

archive
  .command("drop")
  .description("Erase an archive now")
  .argument("[id]", ID)
  .option("--run <id>", RUN)
  .option("-y, --yes", "do not ask")
  .addHelpText("after", examples("archive drop 17"))
  .action(handledBy(async () => (await import("./manage.ts")).drop));
