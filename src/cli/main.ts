#!/usr/bin/env node
import { setFlagsFromString } from "node:v8";
import { CommanderError } from "@commander-js/extra-typings";
import { toDrainError } from "../db/errors.ts";
import { usageError } from "../errors.ts";
import { program } from "./commands.ts";
import { EXIT_CODES, reportError } from "./exit.ts";

function report(error: unknown): void {
  // After --, it is a key.
  const asJson = process.argv.find((word) => word === "--json" || word === "--") === "--json";
  if (!(error instanceof CommanderError)) {
    reportError(toDrainError(error), asJson);
  } else if (error.exitCode !== 0) {
    // Given no command, commander has printed the help, and its message is a placeholder.
    const hasPrintedHelp = error.code === "commander.help";
    const problem = hasPrintedHelp ? "missing command" : error.message.replace(/^error: |\.$/g, "");
    const [cause, remedy = "See --help."] = problem.split(/\n\((.*)\)/);
    if (hasPrintedHelp && !asJson) process.exitCode = EXIT_CODES.usage;
    else reportError(usageError("invalid_usage", `${cause}. ${remedy}`), asJson);
  }
}

// V8 sizes its young generation by the machine, and under steady work lets it fill with over 100 MB of garbage.
setFlagsFromString("--semi-space-growth-factor=1");
// Listed rows and keys pass through, and it would let the heap grow to four times what is in use before it frees any.
setFlagsFromString("--heap-growing-percent=100");

// A reader that has left, as head does, stops no work. But a result that could not be written is no success.
process.stderr.on("error", () => {});
process.stdout.on("error", (error) => {
  if (error.code === "EPIPE") return;
  console.error(`pg-drain: Cannot write the output: ${error.message}. What the command did stays done.`);
  process.exitCode ||= EXIT_CODES.failed;
});

await program.parseAsync().catch(report);
// A hook that never returned, or a client that the configuration opened, must not keep the process alive.
for (const stream of [process.stdout, process.stderr]) await new Promise((done) => stream.write("", done));
process.exit();
