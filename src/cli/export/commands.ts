import { examples, handledBy, program } from "../program.ts";

program
  .command("export")
  .description("Write the rows that a drain would change as JSON Lines, and change nothing")
  .argument("<table>", "the parent's table, named as in SQL")
  .argument("<key...>", "its key; column=value for each column of a composite key")
  .requiredOption("--to <folder>", "a new or empty folder")
  .addHelpText("after", examples("export users 7 --to user-7"))
  .action(handledBy(async () => (await import("./export.ts")).exportToFolder));
